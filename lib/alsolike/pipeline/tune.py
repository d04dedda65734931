"""tune: search config keys on past horizons, then report on a last one that the search never saw."""

import json
import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from alsolike import clock
from alsolike.data.confidence import Confidence
from alsolike.data.goal import Goal, check_kinds_occur
from alsolike.data.log import Log
from alsolike.errors import InputError, masked
from alsolike.evaluation.backtest import Fit, contest
from alsolike.evaluation.folds import Fold, rolling
from alsolike.evaluation.metrics import measure, pooled
from alsolike.evaluation.tallies import Yardstick
from alsolike.evaluation.verdicts import ranked
from alsolike.models.space import Range
from alsolike.pipeline import judging, prepare, rules
from alsolike.pipeline.job import Job
from alsolike.pipeline.trials import Journal, StoredTrials, Trial, search, value_of
from alsolike.pipeline.work import Task, Work
from alsolike.scoring.recommender import Recommender
from alsolike.settings import overridden, validated

logger = logging.getLogger(__name__)

_TUNABLE = ("model", "fallback", "confidence")
_HEADER = "# Written by `alsolike tune`.\n"


@dataclass(frozen=True)
class Searched:
    trials: list[Trial]
    best: dict[str, Any]
    """The keys that the best trial changed."""
    tuned: Task
    judged: judging.Judged
    """On the last horizon: the tuned model, the model as it was, and the baselines."""


def tune(job: Job) -> None:
    config, best_file = job.config, Path(job.config.tune.write_to)
    if best_file.exists() and not (best_file.is_file() and best_file.read_bytes().startswith(_HEADER.encode())):
        raise InputError(f"{best_file} is not from `tune`. Name another file in `tune.write_to`.")
    if not best_file.parent.is_dir():
        raise InputError(f"There is no folder {best_file.parent} for `tune.write_to`.")
    check_space(config)
    judging.check_tables(job)
    prepared, goal = prepare.read(job)
    found = searched(job, prepared.log, goal, StoredTrials(job, prepared.log))
    job.clean_up("trials", config.keep.models)
    _write(found.tuned, best_file)
    job.tracker.tags["alsolike.best"] = json.dumps(found.best)
    judging.write(job, "tune", goal, {found.judged.past.summary.as_of: found.judged.measured})
    judging.show(job, "on a horizon that the search never saw", found.judged.measured)
    best = json.dumps(found.best) if found.best else "the config as it was"
    print(f"The best of {len(found.trials)} trials is in {best_file}: {best}")


def searched(job: Work, log: Log, goal: Goal, journal: Journal) -> Searched:
    config, goal = job.config, rules.with_matches(job, goal)
    *folds, last = rolling(log, goal, config.tune.folds + 1)
    folds = [replace(fold, cases=fold.cases.keep()) for fold in folds]
    first, *others = (config.model.search_space(fold.past, fold.goal) for fold in [*folds, last])
    # A kind has a weight to tune only if it is positive in every fold.
    space = config.tune.space or {key: tried for key, tried in first.items() if all(key in each for each in others)}
    weighted = [key.partition("confidence.weights.")[2] for key in space]
    check_kinds_occur("tune.space", list(filter(None, weighted)), folds[0].past)
    judging.check_settings(job, last.past)
    with job.stage("search", f"Searching {', '.join(space)}"):
        trials = search(job, space, journal, lambda changes: _score(_changed(config, changes), folds))
    best = max((trial for trial in trials if trial["value"] is not None), key=lambda trial: trial["value"])["changes"]
    tuned = _changed(config, best)
    with job.stage("final", f"Scoring the best on the horizon after {clock.show(last.past.summary.as_of)}"):
        fits: dict[str, Fit] = {f"{config.model.label} tuned": partial(_fit, tuned), config.model.label: config.fit}
        fits |= judging.baseline_fits(log, goal, {config.model.label: config.model})
        judged = judging.judge(job, last.past, last.goal, contest(last, fits, max(config.ks)).cases, fit_vectors=True)
    return Searched(trials, best, tuned, judged)


def _write(config: Task, path: Path) -> None:
    """Credentials may have come from --set precisely so that no file holds them."""
    settings = config.model_dump(mode="json", exclude_unset=True)
    if (safe := masked(settings)) != settings:
        logger.warning("Credentials are written as *** in %s. Give them with --set when you run it.", path)
    with path.open("w", encoding="utf-8") as file:
        file.write(_HEADER)
        YAML().dump(safe, file)


def _changed(config: Task, changes: dict[str, Any]) -> Task:
    given = config.model_dump(mode="json", exclude_unset=True)
    given["model"] = config.model.model_dump(mode="json", exclude_unset=True)
    for key, value in changes.items():
        given = overridden(given, key.split("."), value)
    return validated(type(config), given, "`tune.space`")


def check_space(config: Task) -> None:
    for key, tried in config.tune.space.items():
        if key.partition(".")[0] not in _TUNABLE:
            raise InputError(f"`tune.space` has {key!r}, but only keys under {', '.join(_TUNABLE)} change the model.")
        if key.removeprefix("confidence.") in _keys_of(config.model.confidence):
            raise InputError(f"`tune.space` has {key!r}, which the model's own value overrides. Use 'model.{key}'.")
        for draw in tried.numbers if isinstance(tried, Range) else range(len(tried)):
            _changed(config, {key: value_of(tried, draw)})


def _keys_of(confidence: Confidence) -> set[str]:
    return confidence.model_fields_set | {f"weights.{kind}" for kind in confidence.weights}


def _fit(config: Task, log: Log, goal: Goal) -> Recommender:
    """The folds' goal has the confidence of the config as it was given."""
    return config.fit(log, replace(goal, confidence=config.confidence))


def _score(config: Task, folds: list[Fold]) -> float:
    k, results = config.ks[0], []
    for fold in folds:
        cases = contest(fold, {"": partial(_fit, config)}, k).cases
        results.append(measure(cases, Yardstick([k]), fold.past.known_items))
        judging.check_truth(results[-1], fold.past, fold.goal)
    return ranked(pooled(results).metrics, config.evaluation.metric, k)[0].value
