"""prepare: read and clean the log, fix `as_of`, and store the blocks for later jobs."""

import csv
import io
import logging
from dataclasses import asdict

from alsolike import clock
from alsolike.data.goal import Goal
from alsolike.data.source_stats import SourceStats
from alsolike.errors import InputError, redacted
from alsolike.pipeline import guards
from alsolike.pipeline.job import Job
from alsolike.pipeline.publications import stored_log
from alsolike.pipeline.work import Work
from alsolike.scoring.user_lists import IdTypes
from alsolike.store.inputs import Prepared
from alsolike.store.workspace import Step

logger = logging.getLogger(__name__)


def prepare(job: Job) -> None:
    prepared, goal = read(job)
    guards.check_source(job, prepared, goal)
    store(job, prepared)


def read(job: Work) -> tuple[Prepared, Goal]:
    prepared = read_log(job)
    return prepared, job.config.goal(prepared.log)


def read_log(job: Work) -> Prepared:
    with job.stage("prepare", "Reading the log"):
        prepared = job.config.read(job.spark, job.as_of, job.config.limits.events_per_block)
        _track(job, prepared)
        return prepared


def store(job: Job, prepared: Prepared, passed_over: bool = False) -> None:
    """With `passed_over`, later jobs take it only if they ask for its `as_of`."""
    log = prepared.log
    with job.stage("store_log", f"Storing the log as of {clock.show(log.summary.as_of)}"):
        step = job.workspace.begin("logs", job.run, log.summary.as_of)
        step.write_shards("blocks", log.blocks)
        step.write_value("index", (log.catalogue, log.summary))
        if prepared.set_aside:
            _write_unreadable(step, prepared)
        counts = {"events": log.summary.events, "dropped": prepared.dropped, "source": asdict(prepared.source)}
        inputs = {"inputs": job.config.inputs_hash, "as_of_given": prepared.as_of_given, "passed_over": passed_over}
        step.complete({**inputs, "id_types": prepared.id_types.names(), **counts})
        job.clean_up("logs", job.config.keep.logs)


def load(job: Job) -> tuple[Prepared, Goal]:
    """The log that was prepared last, or last for the job's `as_of`."""
    steps = job.workspace.steps("logs") if job.as_of is None else job.steps_as_of("logs", job.as_of)
    if not steps:
        when = "" if job.as_of is None else f" for {clock.show(job.as_of)}"
        raise InputError(f"No log has been prepared{when} under {job.config.output}. Run `alsolike prepare` first.")
    wanted = (step for step in reversed(steps) if job.as_of is not None or not step.manifest().get("passed_over"))
    manifest = (step := next(wanted, steps[-1])).manifest()
    is_given = job.as_of is not None or (manifest.get("as_of_given", False) and not manifest.get("passed_over"))
    if manifest["inputs"] != job.config.inputs_hash:
        raise InputError("The config's sources have changed since the log was prepared. Run `alsolike prepare` again.")
    with job.stage("load_log", f"Loading the log as of {clock.show(step.as_of)}"):
        prepared = Prepared(
            stored_log(step),
            IdTypes.named(manifest["id_types"]),
            manifest["dropped"],
            stats=SourceStats(**manifest["source"]) if "source" in manifest else None,
            as_of_given=is_given,
            run=step.run if "as_of_given" in manifest else "",
        )
        _track(job, prepared)
        return prepared, job.config.goal(prepared.log)


def _write_unreadable(step: Step, prepared: Prepared) -> None:
    rows = [(redacted(place), found.reason, row) for place, found in prepared.set_aside for row in found.examples]
    csv.writer(text := io.StringIO()).writerows([("source", "reason", "row"), *rows])
    step.files.write_text(path := f"{step.folder}/unreadable.csv", text.getvalue())
    logger.info("Set %s unreadable rows aside in %s", f"{len(rows):,}", path)


def _track(job: Work, prepared: Prepared) -> None:
    summary = prepared.log.summary
    job.tracker.tags["alsolike.as_of"] = clock.show(summary.as_of)
    job.tracker.metrics |= {
        "input.rows": prepared.rows_read,
        "input.events": summary.events,
        "input.users": summary.users,
        "input.items": int(prepared.log.known_items.sum()),
        **{f"input.dropped.{reason}": count for reason, count in prepared.dropped.items()},
        **{f"input.kept.{found.reason}": found.count for found in prepared.oddities},
    }
