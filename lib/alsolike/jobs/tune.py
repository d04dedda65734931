"""tune: search config keys on past horizons, then report on a last one that the search never saw."""

import hashlib
import json
import logging
from collections.abc import Iterator
from pathlib import Path

from ruamel.yaml import YAML

from alsolike.api.tuning import check_space, run_search
from alsolike.config.config import Config
from alsolike.dataset.log import Log
from alsolike.errors import InputError, masked
from alsolike.evaluation.tuning import Trial
from alsolike.folders import is_ours
from alsolike.io.artifact_layout import new_run_id
from alsolike.jobs.job import Job
from alsolike.jobs.printing import show_metrics
from alsolike.jobs.publishing.metric_tables import check_metric_tables, write_results

logger = logging.getLogger(__name__)

_HEADER = "# Written by `alsolike tune`.\n"


def tune(job: Job) -> None:
    config, best_file = job.config, Path(job.config.tune.write_to)
    if best_file.exists() and not is_ours(best_file, _HEADER):
        raise InputError(f"{best_file} is not from `tune`. Name another file in `tune.write_to`.")
    if not best_file.parent.is_dir():
        raise InputError(f"There is no folder {best_file.parent} for `tune.write_to`.")
    check_space(config)
    check_metric_tables(job)
    trials = StoredTrials(job, (data := job.embedded(job.read())).log)
    found = run_search(data, list(trials), trials.add)
    job.clean_up("trials", config.keep.models)
    _write(found.tuned, best_file)
    job.tracker.tags["alsolike.best"] = json.dumps(found.best)
    write_results(job, "tune", data.goal, {found.evaluated.past.summary.as_of: found.evaluated.measured})
    show_metrics(job, "on a horizon that the search never saw", found.evaluated.measured)
    best = json.dumps(found.best) if found.best else "the config as it was"
    print(f"The best of {len(found.trials)} trials is in {best_file}: {best}")


def _write(config: Config, path: Path) -> None:
    """Masks credentials, which may have been passed with --set to keep them out of files."""
    settings = config.model_dump(mode="json", exclude_unset=True)
    if (safe := masked(settings)) != settings:
        logger.warning("Credentials are written as *** in %s. Give them with --set when you run it.", path)
    with path.open("w", encoding="utf-8") as file:
        file.write(_HEADER)
        YAML().dump(safe, file)


class StoredTrials:
    """Stores each trial when it ends, so that an interrupted search can resume."""

    def __init__(self, job: Job, log: Log) -> None:
        described = job.config.model_dump(mode="json", exclude={"tune": {"trials", "time", "write_to"}, "spark": True})
        self._key = hashlib.sha256(json.dumps([described, log.summary.events], sort_keys=True).encode()).hexdigest()
        self._job, self._as_of = job, log.summary.as_of

    def __iter__(self) -> Iterator[Trial]:
        stored = (each.manifest() for each in self._job.workspace.artifacts("trials") if each.as_of == self._as_of)
        return (trial for trial in stored if trial["search"] == self._key)

    def add(self, number: int, trial: Trial) -> None:
        self._job.workspace.begin("trials", new_run_id(), self._as_of).complete({"search": self._key, **trial})
        if trial["value"] is not None:
            metrics = {self._job.config.evaluation.metric: trial["value"], "seconds": trial["seconds"]}
            self._job.tracker.nested(f"trial {number}", trial["changes"], metrics)
