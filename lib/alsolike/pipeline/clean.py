"""clean: delete our own files that are older than `keep` says. Every publishing job ends with it."""

import logging
from datetime import timedelta

from alsolike import clock
from alsolike.data.columns import USER
from alsolike.evaluation.report import REPORT_MARK
from alsolike.pipeline.job import Job
from alsolike.store.files import Files, literal
from alsolike.store.tables import Table, of_users, our_tables
from alsolike.store.workspace import Kind, new_run_id

logger = logging.getLogger(__name__)


def clean(job: Job, now: bool = False) -> None:
    """With `now`, all goes but the current tables, the newest steps, and those that may still be being written."""
    keep = job.config.keep

    def kept_for(duration: timedelta) -> timedelta:
        return timedelta(0) if now else duration

    durations: dict[Kind, timedelta] = {
        "logs": keep.logs,
        "models": keep.models,
        "lists": keep.lists + job.config.horizon,
        "carousels": keep.lists + job.config.horizon,
        "choices": keep.choice,
        "trials": keep.models,
        "checkpoints": timedelta(0),
    }
    with job.writing():
        for kind, duration in durations.items():
            job.workspace.clean_up(kind, kept_for(duration))
        for name in our_tables(job.spark, job.config.output):
            _drop_departed_users(job, name)
            delete_versions(job, name, kept_for(keep.versions))
        delete_report(job, kept_for(keep.report))


def _drop_departed_users(job: Job, name: str) -> None:
    """A table that is no longer written would otherwise keep them for ever."""
    table, current = (Table.under(job.spark, job.config.output, each) for each in (name, "recommendations"))
    note = table.note()
    if note["run"] >= min(new_run_id(_before(job.config.keep.lists)), current.note().get("run", "")):
        return
    if (rows := table.read()) is None or USER not in rows.columns or (lists := current.read()) is None:
        return
    if departed := of_users(rows, lists, wanted=False).count():
        job.table(name).rewrite(of_users(rows, lists), {"run": note["run"], "as_of": note["as_of"]})
        logger.info("Removed %s rows from %s, which is old, as their users have no list", f"{departed:,}", name)


def delete_versions(job: Job, table: str, after: timedelta) -> None:
    if files := Table.under(job.spark, job.config.output, table).delete_versions(_before(after)):
        logger.info("Deleted %s files of earlier versions of %s", f"{files:,}", table)


def delete_report(job: Job, after: timedelta) -> None:
    files = Files(job.spark)
    folder = files.absolute(job.config.output)
    for name, written in files.changed_at(f"{literal(folder)}/report.html{{,.partial}}").items():
        path = f"{folder}/{name}"
        if written < _before(after) and files.is_file(path) and REPORT_MARK in files.head(path, 1000):
            files.delete(path)
            logger.info("Deleted %s, which showed users' histories", path)


def _before(age: timedelta) -> int:
    """No age means everything, even if the file system's clock is ahead of ours."""
    return clock.now() - clock.micros(age) if age else 2**62
