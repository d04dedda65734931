"""clean: delete our own files that are older than `keep` says. Every publishing job ends with it."""

import logging
from datetime import timedelta

from pyspark.sql import functions as F

from alsolike.dataset.columns import USER
from alsolike.evaluation.report import REPORT_MARK
from alsolike.io.artifact_layout import SNAPSHOTS, ArtifactKind, new_run_id
from alsolike.io.delta.commits import delete_uncommitted
from alsolike.io.delta.history import newest_version
from alsolike.io.delta.tables import Table, of_users, our_tables
from alsolike.io.delta.vacuum import LONGEST_WRITE, data_files, moment_before
from alsolike.io.files import Files, escape_glob
from alsolike.jobs.job import Job
from alsolike.jobs.publishing import snapshots

logger = logging.getLogger(__name__)

_USER_TABLES = ("recommendations", "recommendations_wide", "predicted_ratings")


def clean(job: Job, now: bool = False) -> None:
    """With `now`, keeps only the current tables, the newest artifacts, and artifacts that may be in progress."""
    keep = job.config.keep

    def kept_for(duration: timedelta) -> timedelta:
        return timedelta(0) if now else duration

    durations: dict[ArtifactKind, timedelta] = {
        "logs": keep.logs,
        "models": keep.models,
        "lists": keep.lists + job.config.horizon,
        "carousels": keep.lists + job.config.horizon,
        "choices": keep.choice,
        "trials": keep.models,
        "checkpoints": timedelta(0),
    }
    with job.writing():
        for name in SNAPSHOTS:  # first, as they hold on to other artifacts
            snapshots.delete_replaced(job, job.workspace, name, kept_for(keep.snapshots))
        for kind, duration in durations.items():
            job.clean_up(kind, kept_for(duration))
        for name, rows in our_tables(job.spark, job.config.output).items():
            table = Table.under(job.spark, job.config.output, name)
            if USER in rows.columns and name != "recommendations":
                _drop_departed_users(job, table, name)
            if table.delete_versions(kept_for(keep.versions)):
                logger.info("Deleted the files of earlier versions of %s", name)
        delete_first_writes(job, max(kept_for(keep.versions), LONGEST_WRITE))
        delete_report(job, kept_for(keep.report))


def _drop_departed_users(job: Job, table: Table, name: str) -> None:
    """Removes users who no longer have a list from a stale table, which would otherwise keep them for ever."""
    current, files = Table.under(job.spark, job.config.output, "recommendations"), Files(job.spark)
    note = {"run": "", **table.note()}
    # If our commit has expired, the rows are at least as old as their files.
    run = note["run"] or new_run_id(min((file.changed_at for file in data_files(files, table.path)), default=0))
    if run >= new_run_id(moment_before(job.config.keep.lists or timedelta.resolution)) or table.is_copy():
        return
    if run >= current.note().get("run", "") or (lists := current.read()) is None or current.span() is None:
        return
    for (departed,) in table.query(lambda rows: of_users(rows, lists, wanted=False).select(F.count("*"))):
        if departed and (rows := table.read()) is not None:
            job.table(name).rewrite(of_users(rows, lists), {"run": run, "as_of": note.get("as_of") or table.as_of()})
            logger.info("Removed %s rows from %s, which is old, as their users have no list", f"{departed:,}", name)


def delete_first_writes(job: Job, after: timedelta) -> None:
    """Deletes the files of a table of users if its first write never committed."""
    files = Files(job.spark)
    for log in files.glob(f"{escape_glob(files.absolute(job.config.output))}/{{{','.join(_USER_TABLES)}}}/_delta_log"):
        if newest_version(files, table := log.rpartition("/")[0]) is None:
            delete_uncommitted(files, table, moment_before(after))


def delete_report(job: Job, after: timedelta) -> None:
    files = Files(job.spark)
    folder = files.absolute(job.config.output)
    for name, written in files.changed_at(f"{escape_glob(folder)}/report.html{{,.partial}}").items():
        path = f"{folder}/{name}"
        if written < moment_before(after) and files.is_file(path) and REPORT_MARK in files.head(path, 1000):
            files.delete(path)
            logger.info("Deleted %s, which showed users' histories", path)
