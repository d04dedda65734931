"""prepare: read and clean the log, fix `as_of`, and store the blocks for later jobs."""

import csv
import io
import logging
from dataclasses import asdict

from alsolike import clock
from alsolike.api.dataset import Dataset, record_input
from alsolike.dataset.source_stats import SourceStats
from alsolike.errors import InputError, redacted
from alsolike.io.artifacts import Artifact
from alsolike.io.frames import IdTypes
from alsolike.io.sources.inputs import Prepared
from alsolike.jobs.job import Job
from alsolike.jobs.publishing import guards
from alsolike.jobs.publishing.publications import stored_log

logger = logging.getLogger(__name__)


def prepare(job: Job) -> None:
    data = job.read()
    guards.check_source(job, data.prepared, data.goal)
    store(job, job.embedded(data).prepared)


def store(job: Job, prepared: Prepared, passed_over: bool = False) -> None:
    """With `passed_over`, as for a backfill, later jobs use this log only if they ask for its `as_of`."""
    log = prepared.log
    with job.tracker.stage("store_log", f"Storing the log as of {clock.show(log.summary.as_of)}"):
        artifact = job.workspace.begin("logs", job.run, log.summary.as_of)
        artifact.write_shards("blocks", log.blocks)
        artifact.write_value("index", (log.catalogue, log.summary))
        if prepared.set_aside:
            _write_unreadable(artifact, prepared)
        counts = {"events": log.summary.events, "dropped": prepared.dropped, "source": asdict(prepared.source)}
        inputs = {"inputs": job.config.inputs_hash, "as_of_given": prepared.as_of_given, "passed_over": passed_over}
        artifact.complete({**inputs, "id_types": prepared.id_types.names(), **counts})
        job.clean_up("logs", job.config.keep.logs)


def load(job: Job) -> Dataset:
    """The log that was prepared last, or last for the job's `as_of`."""
    artifacts = job.workspace.artifacts("logs") if job.as_of is None else job.artifacts_as_of("logs", job.as_of)
    if not artifacts:
        when = "" if job.as_of is None else f" for {clock.show(job.as_of)}"
        raise InputError(f"No log has been prepared{when} under {job.config.output}. Run `alsolike prepare` first.")
    wanted = (each for each in reversed(artifacts) if job.as_of is not None or not each.manifest().get("passed_over"))
    manifest = (artifact := next(wanted, artifacts[-1])).manifest()
    is_given = job.as_of is not None or (manifest.get("as_of_given", False) and not manifest.get("passed_over"))
    if manifest["inputs"] != job.config.inputs_hash:
        raise InputError("The config's sources have changed since the log was prepared. Run `alsolike prepare` again.")
    with job.tracker.stage("load_log", f"Loading the log as of {clock.show(artifact.as_of)}"):
        prepared = Prepared(
            stored_log(artifact),
            IdTypes.named(manifest["id_types"]),
            manifest["dropped"],
            stats=SourceStats(**manifest["source"]) if "source" in manifest else None,
            as_of_given=is_given,
            run=artifact.run if "as_of_given" in manifest else "",
        )
    record_input(job.tracker, prepared)
    return Dataset(job.config, job.spark, prepared, job.tracker)


def _write_unreadable(artifact: Artifact, prepared: Prepared) -> None:
    rows = [(redacted(place), found.reason, row) for place, found in prepared.set_aside for row in found.examples]
    csv.writer(text := io.StringIO()).writerows([("source", "reason", "row"), *rows])
    artifact.files.write_text(path := f"{artifact.folder}/unreadable.csv", text.getvalue())
    logger.info("Set %s unreadable rows aside in %s", f"{len(rows):,}", path)
