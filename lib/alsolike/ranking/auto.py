"""`auto`: a `two_stage` whose candidate models, half-lives, weights and ranker are chosen by backtesting."""

from contextlib import suppress
from typing import Any, Literal

import numpy as np
from pydantic import Field

from alsolike.dataset.log import Log
from alsolike.errors import InputError
from alsolike.models.base import Model
from alsolike.models.space import SearchSpace
from alsolike.ranking.blend import blend_importance, fit_blend
from alsolike.ranking.drawn_future import can_draw_future
from alsolike.ranking.first_stage import FeatureSchema
from alsolike.ranking.half_lives import best_half_lives
from alsolike.ranking.learning import LabelSettings, SecondStageSettings, has_enough_labels
from alsolike.ranking.reranking import Reranking
from alsolike.ranking.training_set import TrainingSet
from alsolike.ranking.two_stage import TwoStage
from alsolike.scoring.goal import Goal
from alsolike.settings import format_duration

_MIN_UNIQUE_GAIN = 0.005
_MIN_IMPORTANCE = 0.02
_RANKER = {"objective": "classifier", "trees": 200, "stop_early": False, "learning_rate": 0.06}
_UNDATED_WEIGHTS = {"share.als": 1, "share.rp3beta": 1, "share.similar_attributes": 0.2, "share.recent": 0.1}
_UNDATED_WEIGHTS |= {"share.ease": 1, "share.similar_text": 0.2, "pair.had": 2, "pair.weight": 1}
"""The blend's weights, if none can be learnt, for a log without times. Popularity predicts less there."""
_MOST_ITEMS_FOR_EASE = 100_000  # it solves a regression for each item, from counts that every worker holds
_VALIDATION_TREES = 100
_MIN_HITS_FOR_RANKER = 4000
_FEWEST_WINDOWS = 2  # one to train on, and a later one to validate on


class Auto(LabelSettings, Model):
    """The default: a `two_stage` configured by backtesting. Its budget is counted in fits and users, not seconds."""

    type: Literal["auto"] = "auto"
    events: int = Field(12_000_000, ge=1)
    """Limits the cost of backtesting on large logs. The number of windows is this divided by the log's number of
    events, but at least 2 and at most `windows`. A log without times has 2."""
    ranker: bool = True
    """Whether to try a ranker on top of the blend. It is tried only with at least 4,000 hits to train on, and kept only
    if it beats the blend in a later window."""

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
        # More random draws from one log add next to nothing.
        affordable = self.events // max(log.summary.events, 1) if log.summary.dated else 0
        windows = min(max(affordable, _FEWEST_WINDOWS), self.windows)
        leak_free = self.model_copy(update={"windows": windows}).without_leaks(log, goal)
        shared_keys = {"windows", "sample", "leave_out", "confidence"}
        settings = leak_free.model_dump(mode="json", exclude_unset=True, include=shared_keys)
        settings |= {"type": "two_stage", "name": self.label, "rankers": [_RANKER] * self.ranker}
        schema = TwoStage.model_validate(settings).feature_schema(log, goal)
        models = _candidate_models(log, schema)
        with_all_models = TwoStage.model_validate(settings | {"candidates": list(models.values())})
        if not has_enough_labels(training_set := with_all_models.training_set(log, schema)):
            fixed = with_all_models.model_copy(update={} if log.summary.dated else {"weights": _UNDATED_WEIGHTS})
            return fixed.fit_scorer(log, schema, fixed.learn(None))
        weights = fit_blend(training_set)
        # Keep the lists by segment: they also serve cold users, who are not in the training set.
        if redundant := [name for name in _redundant_models(training_set, weights) if "segment" not in models[name]]:
            training_set = training_set.without(redundant)
            weights = fit_blend(training_set, weights)
        # With few hits, trees mostly learn noise, and even a clear win on held-out users is often luck.
        try_ranker = self.ranker and np.count_nonzero(training_set.gain) >= _MIN_HITS_FOR_RANKER
        validation = SecondStageSettings.model_validate(
            {"rankers": [_RANKER | {"trees": _VALIDATION_TREES}] if try_ranker else []}
        ).run_validation(training_set, True)
        ranker_wins = validation.lead > 0
        settings |= {
            "candidates": [models[name] for name in training_set.listed],
            "weights": weights,
            "rankers": [_RANKER] * ranker_wins,
        }
        chosen = TwoStage.model_validate(settings)
        return chosen.fit_scorer(log, schema, validation.added_to(chosen.learn(training_set)))


def _candidate_models(log: Log, schema: FeatureSchema) -> dict[str, dict[str, Any]]:
    """The settings of the complementary candidate models that suit this log and fit the limits, by label."""
    goal, dated = schema.goal, log.summary.dated
    half_lives = best_half_lives(log, goal) if goal.confidence.half_life == "auto" else {}
    models: list[dict[str, Any]] = [{"type": "popular", "name": "recent", "depth": 50, **half_lives.get("popular", {})}]
    if goal.repeats or goal.other_kinds(log):
        models.append({"type": "buy_again", "depth": 60, **half_lives.get("buy_again", {})})
    if dated:
        steady = {"half_life": format_duration(8 * goal.horizon)}
        next_item = {
            "window": 10,
            "direction": "forward",
            "distance_decay": 0.85,
            "similarity": "cosine",
            "shrinkage": 5,
        }
        models += [
            {"type": "popular", "name": "steady", "depth": 20, "confidence": steady},
            {"type": "trending", "depth": 10},
            {"type": "cooccurrence", "name": "next", "depth": 20, "history": 10, "neighbours": 50, **next_item},
        ]
    models += [
        {"type": "rp3beta", "depth": 25, "beta": 0.3, "history": 200, "longest": 200, "neighbours": 60},
        {"type": "als", "depth": 30, "rank": 32, "iterations": 6},
    ]
    if can_draw_future(log, goal) and np.count_nonzero(log.summary.item_events) <= _MOST_ITEMS_FOR_EASE:
        models.append({"type": "ease", "depth": 30, "history": 200, "longest": 200})
    segments = {name: len(code.commonest) for name, code in schema.codes.users.items() if code.commonest}
    if segments:
        segment = max(segments, key=lambda name: segments[name])
        models.append({"type": "popular", "depth": 10, "segment": segment, "fewest_users": 30})
    if schema.codes.tokens:
        models.append({"type": "similar_attributes", "depth": 10, "attributes": list(schema.codes.tokens)})
    if (text := schema.log_for(None, log).catalogue.text) and text.vectors.any():
        models.append({"type": "similar_text", "depth": 10})
    usable = {}
    for settings in models:
        with suppress(InputError):
            (model,) = TwoStage.model_validate({"candidates": settings}).candidates
            model.check_size(log, goal)
            model.check(log, goal)
            usable[model.label] = settings
    return usable


def _redundant_models(training_set: TrainingSet, weights: dict[str, float]) -> list[str]:
    """The candidate models, except the first, that add almost no hits and have almost no weight in the blend."""
    importance = blend_importance(weights, training_set)
    dropped: list[str] = []
    for name in reversed(list(training_set.listed)[1:]):
        others = np.any([rows for other, rows in training_set.listed.items() if other not in (name, *dropped)], axis=0)
        unique_gain = training_set.gain[training_set.listed[name] & ~others].sum() / training_set.gain.sum()
        in_blend = importance.get(f"share.{name}", 0) + importance.get(f"rank.{name}", 0)
        if unique_gain < _MIN_UNIQUE_GAIN and in_blend < _MIN_IMPORTANCE:
            dropped.append(name)
    return dropped
