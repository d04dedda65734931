"""rollback: put back the tables as they were before the last publishing."""

from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame

from alsolike import clock
from alsolike.errors import InputError, suggest
from alsolike.pipeline.job import Job
from alsolike.store.files import Files, literal
from alsolike.store.tables import Table, our_tables

Note = dict[str, Any]

_NIGHTLY = {"recommendations", "recommendations_wide", "popular", "related"}


def rollback(job: Job, table: str | None = None) -> None:
    """Each table gets a new commit with its earlier rows and their note, so another rollback goes further back."""
    if job.as_of is not None:
        raise InputError("`rollback` goes back one publishing at a time. Leave --as-of out.")
    with job.writing():
        names = our_tables(job.spark, job.config.output)
        notes = {name: note for name in names if "as_of" in (note := job.table(name).note())}
        if not notes:
            raise InputError(f"Nothing is published under {job.config.output}, so there is nothing to roll back.")
        lead = table or ("recommendations" if "recommendations" in notes else next(iter(notes)))
        if lead not in notes:
            raise InputError(f"No table {lead!r} can be rolled back. {suggest(lead, notes)}")
        undone = notes.pop(lead)
        earlier, restored = _earlier(job.table(lead), undone), {}
        # One night's tables may come from separate jobs, and a retry may have written some of them twice.
        night = undone["as_of"] if earlier[1]["as_of"] != undone["as_of"] else None
        for name, note in ({} if table else notes).items():
            belongs = note["run"] == undone["run"] or (note["as_of"] == night and {lead, name} <= _NIGHTLY)
            if belongs and note["before"] is not None:
                found = _earlier(job.table(name), note, night)
                if night is not None or found[1]["as_of"] == undone["as_of"]:
                    restored[name] = found
        # The lead goes last, so that a rerun finishes the same work.
        for name, (rows, note) in (restored | {lead: earlier}).items():
            job.tracker.metrics[f"delta_version.{name}"] = job.table(name).rewrite(rows, note | {"rollback": job.run})
            print(f"{name} is back at the run {note['run']}, as of {clock.show(note['as_of'])}.")


def _earlier(table: Table, note: Note, passing: int | None = None) -> tuple[DataFrame, Note]:
    """The rows that the commit with this note replaced, and their own note. Those as of `passing` are passed over."""
    gone = InputError(
        f"{table.path} has no earlier version: it is the first, or those before were erased or are older than "
        "`keep.versions`. Nothing was changed."
    )
    if note["before"] is None or not (commit := table.last_commit(up_to=note["before"])):
        raise gone
    if commit.note["as_of"] == passing and commit.note["before"] is not None:
        return _earlier(table, commit.note, passing)
    try:
        rows = table.version(note["before"])
        needed = {path.rpartition("/")[2] for path in rows.inputFiles()}
    except AnalysisException:
        raise gone from None
    if not needed <= Files(table.spark).changed_at(f"{literal(table.path)}/part-*").keys():
        raise gone
    return rows, commit.note
