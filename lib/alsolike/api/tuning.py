"""Searching config keys on past horizons, then evaluating on a last one that the search never saw."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from pyspark.sql import DataFrame, SparkSession

from alsolike import clock
from alsolike.api.evaluation import check_evaluation_settings, evaluate_fold
from alsolike.config.config import Config
from alsolike.dataset.confidence import Confidence
from alsolike.dataset.log import Log
from alsolike.errors import InputError
from alsolike.evaluation.comparison import Fit, compare_models
from alsolike.evaluation.folds import Fold, rolling
from alsolike.evaluation.results import FoldResult, baseline_fits, check_truth
from alsolike.evaluation.tuning import Trial, search, value_of
from alsolike.io.metric_frames import labels_of, metrics_frame
from alsolike.metrics.measures import measure, pooled
from alsolike.metrics.sums import MetricSettings
from alsolike.metrics.verdicts import ranked
from alsolike.models.space import Range
from alsolike.ranking.fallback_chain import fit_models
from alsolike.scoring.goal import Goal, check_kinds_occur
from alsolike.scoring.scorer_chain import ScorerChain
from alsolike.settings import overridden, validated

if TYPE_CHECKING:
    from alsolike.api.dataset import Dataset


logger = logging.getLogger(__name__)

_TUNABLE = ("model", "fallback", "confidence")


@dataclass(frozen=True)
class SearchResult:
    trials: list[Trial]
    best: dict[str, Any]
    """The keys that the best trial changed."""
    tuned: Config
    evaluated: FoldResult
    """On the last horizon: the tuned model, the untuned model, and the baselines."""


@dataclass(frozen=True)
class Tuned:
    model: dict[str, Any]
    """The best settings of the model, for `Dataset.fit` or a config."""
    changes: dict[str, Any]
    """The config keys that the best trial changed, including those outside `model`."""
    trials: list[dict[str, Any]] = field(repr=False)
    """Each with its `changes`, `seconds` and `value`, which is None if the settings were refused."""
    metrics: DataFrame = field(repr=False)
    """For the tuned model, the untuned model and the baselines, on a horizon that the search never saw."""

    @staticmethod
    def of(spark: SparkSession, found: SearchResult) -> "Tuned":
        rows = {found.evaluated.past.summary.as_of: found.evaluated.measured.metrics}
        trials = [{key: trial[key] for key in ("changes", "seconds", "value")} for trial in found.trials]
        metrics = metrics_frame(spark, labels_of("tune", found.evaluated.goal), rows)
        return Tuned(found.tuned.described_models()[0], found.best, trials, metrics)


def check_space(config: Config) -> None:
    for key, tried in config.tune.space.items():
        if key.partition(".")[0] not in _TUNABLE:
            raise InputError(f"`tune.space` has {key!r}, but only keys under {', '.join(_TUNABLE)} change the model.")
        if key.removeprefix("confidence.") in _keys_of(config.model.confidence):
            raise InputError(f"`tune.space` has {key!r}, which the model's own value overrides. Use 'model.{key}'.")
        for draw in tried.numbers if isinstance(tried, Range) else range(len(tried)):
            _with_changes(config, {key: value_of(tried, draw)})


def run_search(
    data: "Dataset", earlier: Sequence[Trial] = (), on_trial: Callable[[int, Trial], None] | None = None
) -> SearchResult:
    config, log, goal, trials = data.config, data.log, data.goal_with_rules, list(earlier)
    *folds, last = rolling(log, goal, config.tune.folds + 1)
    folds = [replace(fold, held_out=fold.held_out.keep()) for fold in folds]
    first, *others = (config.model.search_space(fold.past, fold.goal) for fold in [*folds, last])
    # A kind has a weight to tune only if it is positive in every fold.
    space = config.tune.space or {key: tried for key, tried in first.items() if all(key in each for each in others)}
    weighted = [key.partition("confidence.weights.")[2] for key in space]
    check_kinds_occur("tune.space", list(filter(None, weighted)), folds[0].past)
    check_evaluation_settings(data, last.past)
    with data.record.stage("search", f"Searching {', '.join(space)}"):
        for trial in search(config.tune, space, earlier, lambda changes: _score(_with_changes(config, changes), folds)):
            trials.append(trial)
            if on_trial:
                on_trial(len(trials), trial)
            if trial["value"] is not None:
                outcome = f"{config.evaluation.metric} {trial['value']:.4f} {json.dumps(trial['changes'])}"
                logger.info("Trial %d of %d: %s", len(trials), config.tune.trials, outcome)
    best = max((trial for trial in trials if trial["value"] is not None), key=lambda trial: trial["value"])["changes"]
    tuned = _with_changes(config, best)
    with data.record.stage("final", f"Scoring the best on the horizon after {clock.show(last.past.summary.as_of)}"):
        fits: dict[str, Fit] = {
            f"{config.model.label} tuned": partial(_fit, tuned),
            config.model.label: partial(_fit, config),
        }
        fits |= baseline_fits(log, goal, {config.model.label: config.model})
        held_out = compare_models(last, fits, max(config.ks)).held_out
        evaluated = evaluate_fold(data, last.past, last.goal, held_out, fit_vectors=True)
    return SearchResult(trials, best, tuned, evaluated)


def _with_changes(config: Config, changes: dict[str, Any]) -> Config:
    given = config.model_dump(mode="json", exclude_unset=True)
    given["model"] = config.model.model_dump(mode="json", exclude_unset=True)
    for key, value in changes.items():
        given = overridden(given, key.split("."), value)
    return validated(type(config), given, "`tune.space`")


def _keys_of(confidence: Confidence) -> set[str]:
    return confidence.model_fields_set | {f"weights.{kind}" for kind in confidence.weights}


def _fit(config: Config, log: Log, goal: Goal) -> ScorerChain:
    """The folds' goal has the untuned `confidence`, so the trial's replaces it."""
    return fit_models(config, log, replace(goal, confidence=config.confidence))


def _score(config: Config, folds: list[Fold]) -> float:
    k, results = config.ks[0], []
    for fold in folds:
        held_out = compare_models(fold, {"": partial(_fit, config)}, k).held_out
        results.append(measure(held_out, MetricSettings([k]), fold.past.known_items))
        check_truth(results[-1], fold.past, fold.goal)
    return ranked(pooled(results).metrics, config.evaluation.metric, k)[0].value
