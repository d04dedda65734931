"""`auto`: a `two_stage` whose sources, half-lives, weights and ranker are chosen by backtesting on the log itself."""

from contextlib import suppress
from typing import Any, Literal

import numpy as np
from pydantic import Field

from alsolike.dataset.log import Log
from alsolike.errors import InputError
from alsolike.models.base import Model
from alsolike.models.space import SearchSpace
from alsolike.ranking.blend import fit_blend, spreads
from alsolike.ranking.first_stage import FeatureSchema
from alsolike.ranking.half_lives import best_half_lives
from alsolike.ranking.learning import Labelling, Learning, has_enough_labels
from alsolike.ranking.reranking import Reranking
from alsolike.ranking.training_set import TrainingSet
from alsolike.ranking.two_stage import TwoStage
from alsolike.scoring.goal import Goal
from alsolike.settings import format_duration

_LEAST_OWN_GAIN = 0.005
_LEAST_IMPORTANCE = 0.02
_RANKER = {"objective": "classifier", "trees": 200, "stop_early": False, "learning_rate": 0.06}
_WITHOUT_TIMES = {"share.als": 1, "share.rp3beta": 1, "share.similar_attributes": 0.2, "share.recent": 0.1}
_WITHOUT_TIMES |= {"pair.had": 2, "pair.weight": 1}
"""Popularity is then no forecast, and counts for less."""
_TRIAL_TREES = 100
_AMPLE_HITS = 4000
_FEWEST_WINDOWS = 2  # one to learn from, and a later one to validate on


class Auto(Labelling, Model):
    """The default: a `two_stage` that is chosen by backtesting. Its budget is in fits and users, not in seconds."""

    type: Literal["auto"] = "auto"
    events: int = Field(12_000_000, ge=1)
    """The budget of fits: a log gets this divided by its events as its number of windows, but no fewer than two."""
    ranker: bool = True
    """Whether a ranker is tried on top of the blend, given 4,000 hits. It stays only if it wins in a later window."""

    @property
    def has_stages(self) -> bool:
        return True

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        self.check_columns(log, self.label)

    def check_size(self, log: Log, goal: Goal) -> None:
        TwoStage(candidates=["popular"]).check_size(log, goal)

    def search_space(self, log: Log, goal: Goal) -> SearchSpace:
        return {"model.windows": [2, 4, 8], "model.ranker": [True, False], **self.weights_of_kinds(log, goal)}

    def fit(self, log: Log, goal: Goal) -> Reranking:
        windows = min(max(self.events // max(log.summary.events, 1), _FEWEST_WINDOWS), self.windows)
        safe = self.model_copy(update={"windows": windows}).without_leaks(log, goal)
        settings = safe.model_dump(
            mode="json", exclude_unset=True, include={"windows", "sample", "leave_out", "confidence"}
        )
        settings |= {"type": "two_stage", "name": self.label, "rankers": [_RANKER] * self.ranker}
        feature_schema = TwoStage.model_validate(settings).feature_schema(log, goal)
        sources = _sources(log, feature_schema)
        if not log.summary.dated:
            settings["weights"] = _WITHOUT_TIMES
        wide = TwoStage.model_validate(settings | {"candidates": list(sources.values())})
        if not has_enough_labels(training_set := wide.training_set(log, feature_schema)):
            return wide.finished(log, feature_schema, wide.learn(None))
        weights = fit_blend(training_set)
        # The lists by segment are also for cold users, whom the lesson lacks.
        if idle := [name for name in _idle_sources(training_set, weights) if "segment" not in sources[name]]:
            training_set = training_set.without(idle)
            weights = fit_blend(training_set, weights)
        # With few hits, trees mostly learn noise, and even a clear win on held-out users is often luck.
        tried = self.ranker and np.count_nonzero(training_set.gain) >= _AMPLE_HITS
        trial = Learning.model_validate({"rankers": [_RANKER | {"trees": _TRIAL_TREES}] if tried else []}).trial(
            training_set, True
        )
        wins = trial.lead > 0
        settings |= {
            "candidates": [sources[name] for name in training_set.listed],
            "weights": weights,
            "rankers": [_RANKER] * wins,
        }
        chosen = TwoStage.model_validate(settings)
        return chosen.finished(log, feature_schema, trial.added_to(chosen.learn(training_set)))


def _sources(log: Log, feature_schema: FeatureSchema) -> dict[str, dict[str, Any]]:
    """All that the log can serve within the limits, by label. Each counts what the others do not."""
    goal, dated = feature_schema.goal, log.summary.dated
    lives = best_half_lives(log, goal) if goal.confidence.half_life == "auto" else {}
    sources: list[dict[str, Any]] = [{"type": "popular", "name": "recent", "depth": 50, **lives.get("popular", {})}]
    if goal.repeats or goal.other_kinds(log):
        sources.append({"type": "buy_again", "depth": 60, **lives.get("buy_again", {})})
    if dated:
        steady = {"half_life": format_duration(8 * goal.horizon)}
        next_item = {
            "window": 10,
            "direction": "forward",
            "distance_decay": 0.85,
            "similarity": "cosine",
            "shrinkage": 5,
        }
        sources += [
            {"type": "popular", "name": "steady", "depth": 20, "confidence": steady},
            {"type": "trending", "depth": 10},
            {"type": "cooccurrence", "name": "next", "depth": 20, "history": 10, "neighbours": 50, **next_item},
        ]
    sources += [
        {"type": "rp3beta", "depth": 25, "beta": 0.3, "history": 200, "longest": 200, "neighbours": 60},
        {"type": "als", "depth": 30, "rank": 32, "iterations": 6},
    ]
    segments = {name: len(code.commonest) for name, code in feature_schema.codes.users.items() if code.commonest}
    if segments:
        sources.append(
            {
                "type": "popular",
                "depth": 10,
                "segment": max(segments, key=lambda name: segments[name]),
                "fewest_users": 30,
            }
        )
    if feature_schema.codes.tokens:
        sources.append({"type": "similar_attributes", "depth": 10, "attributes": list(feature_schema.codes.tokens)})
    usable = {}
    for settings in sources:
        with suppress(InputError):
            (model,) = TwoStage.model_validate({"candidates": settings}).candidates
            model.check_size(log, goal)
            model.check(log, goal)
            usable[model.label] = settings
    return usable


def _idle_sources(training_set: TrainingSet, weights: dict[str, float]) -> list[str]:
    """Those that find almost nothing of their own and have almost no say in the order. The first always stays."""
    importance = spreads(weights, training_set)
    idle: list[str] = []
    for name in reversed(list(training_set.listed)[1:]):
        others = np.any([rows for other, rows in training_set.listed.items() if other not in (name, *idle)], axis=0)
        own_gain = training_set.gain[training_set.listed[name] & ~others].sum() / training_set.gain.sum()
        if (
            own_gain < _LEAST_OWN_GAIN
            and importance.get(f"share.{name}", 0) + importance.get(f"rank.{name}", 0) < _LEAST_IMPORTANCE
        ):
            idle.append(name)
    return idle
