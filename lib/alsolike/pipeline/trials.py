"""The search of `tune`: Optuna proposes, and every trial is stored."""

import hashlib
import json
import logging
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import optuna

from alsolike.data.log import Log
from alsolike.errors import input_error_in
from alsolike.models.space import Range, Space
from alsolike.pipeline.job import Job
from alsolike.pipeline.work import Work
from alsolike.settings import format_duration
from alsolike.store.workspace import new_run_id

logger = logging.getLogger(__name__)

Trial = dict[str, Any]
"""changes: config keys and their values; draws: the same as Optuna sees them; value, or None if the
settings were refused; seconds."""


class StoredTrials:
    """Each is stored when it ends, so the same search resumes there."""

    def __init__(self, job: Job, log: Log) -> None:
        described = job.config.model_dump(mode="json", exclude={"tune": {"trials", "time", "write_to"}, "spark": True})
        self._key = hashlib.sha256(json.dumps([described, log.summary.events], sort_keys=True).encode()).hexdigest()
        self._workspace, self._as_of = job.workspace, log.summary.as_of

    def __iter__(self) -> Iterator[Trial]:
        stored = (step.manifest() for step in self._workspace.steps("trials") if step.as_of == self._as_of)
        return (trial for trial in stored if trial["search"] == self._key)

    def append(self, trial: Trial) -> None:
        self._workspace.begin("trials", new_run_id(), self._as_of).complete({"search": self._key, **trial})


Journal = StoredTrials | list[Trial]


def search(job: Work, space: Space, journal: Journal, score: Callable[[dict[str, Any]], float]) -> list[Trial]:
    """The first trial is the config as it is."""
    settings, distributions = job.config.tune, {name: _distribution(tried) for name, tried in space.items()}
    if trials := list(journal):
        logger.info("Resuming after %d trials", len(trials))
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    time_limit = (settings.time or timedelta.max).total_seconds()
    while len(trials) < settings.trials and sum(trial["seconds"] for trial in trials) < time_limit:
        start, draws = time.perf_counter(), _propose(trials[1:], distributions, settings.seed) if trials else {}
        changes = {name: value_of(space[name], draw) for name, draw in draws.items()}
        try:
            value = score(changes)
        except Exception as error:
            if not trials or not (refusal := input_error_in(error)):
                raise
            value = None
            logger.warning("These settings cannot be used: %s", refusal)
        seconds, metric = time.perf_counter() - start, job.config.evaluation.metric
        trials.append({"draws": draws, "changes": changes, "value": value, "seconds": seconds})
        journal.append(trials[-1])
        if value is not None:
            job.tracker.nested(f"trial {len(trials)}", changes, {metric: value, "seconds": seconds})
            logger.info("Trial %d of %d: %s %.4f %s", len(trials), settings.trials, metric, value, json.dumps(changes))
    return trials


def _propose(trials: list[Trial], distributions: dict[str, Any], seed: int) -> dict[str, Any]:
    """A function of the trials so far alone, so a resumed search goes on as an unbroken one would."""
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed + len(trials)))
    for trial in trials:
        value = trial["value"] or 0.0  # steers the search away from settings that were refused
        study.add_trial(optuna.create_trial(params=trial["draws"], distributions=distributions, value=value))
    return dict(study.ask(distributions).params)


def _distribution(tried: Range | list[object]) -> Any:
    if not isinstance(tried, Range):
        return optuna.distributions.CategoricalDistribution(range(len(tried)))
    low, high = tried.numbers
    if isinstance(low, int) and isinstance(high, int):
        return optuna.distributions.IntDistribution(low, high, log=tried.log)
    return optuna.distributions.FloatDistribution(low, high, log=tried.log)


def value_of(tried: Range | list[object], draw: Any) -> Any:
    """Rounded to three digits, for a config that people read."""
    if not isinstance(tried, Range):
        return tried[draw]
    if not isinstance(tried.low, timedelta):
        return draw if isinstance(draw, int) else float(f"{draw:.3g}")
    unit = next(unit for unit in (86_400, 3_600, 60, 1) if draw >= 10 * unit or unit == 1)
    return format_duration(timedelta(seconds=round(draw / unit) * unit))
