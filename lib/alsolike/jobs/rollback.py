"""rollback: put back the tables as they were before the last publishing."""

import logging

from alsolike import clock
from alsolike.errors import InputError, suggest
from alsolike.io.artifact_layout import SNAPSHOTS, ArtifactKind, started_at
from alsolike.io.delta.notes import Note
from alsolike.io.delta.tables import Table, our_tables
from alsolike.jobs.export import export_again
from alsolike.jobs.job import Job
from alsolike.jobs.publishing import snapshots

logger = logging.getLogger(__name__)

_NIGHTLY = {"recommendations", "recommendations_wide", "popular", "related"}
_MADE_FROM: dict[str, list[ArtifactKind]] = {
    "recommendations": ["logs", "models", "lists", "list_snapshots"],
    "related": ["carousels", "carousel_snapshots"],
}


def rollback(job: Job, table: str | None = None) -> None:
    """Each table gets a new commit with its earlier rows and their note, so another rollback goes further back."""
    if job.as_of is not None:
        raise InputError("`rollback` goes back one publishing at a time. Leave --as-of out.")
    with job.writing():
        names = our_tables(job.spark, job.config.output)
        notes = {name: note for name in names if "as_of" in (note := job.table(name).note())}
        main_table = table or ("recommendations" if "recommendations" in names else next(iter(notes or names), None))
        if main_table is None:
            raise InputError(f"Nothing is published under {job.config.output}, so there is nothing to roll back.")
        if main_table not in notes:
            if main_table in names and job.table(main_table).note().get("before") is None:
                raise _no_earlier_version(job.table(main_table))
            raise InputError(f"No table {main_table!r} can be rolled back. {suggest(main_table, notes)}")
        undone = notes[main_table]
        earlier, restored = _previous_version(job.table(main_table), undone), {}
        # One night's tables may come from separate jobs, and a retry may have written some of them twice.
        night = undone["as_of"] if earlier[1]["as_of"] != undone["as_of"] else None
        for name, note in ({} if table else notes).items():
            belongs = note["run"] == undone["run"] or (note["as_of"] == night and {main_table, name} <= _NIGHTLY)
            if belongs and name != main_table and note["before"] is not None:
                found = _previous_version(job.table(name), note, night)
                if night is not None or found[1]["as_of"] == undone["as_of"]:
                    restored[name] = found
        # The main table goes last, so that a rerun finishes the same work.
        for name, (version, note) in (restored | {main_table: earlier}).items():
            _mark_artifacts_rolled_back(job, _MADE_FROM.get(name, []), notes[name], note)
            version = job.table(name).restore(version, note | {"rollback": job.run})
            job.tracker.metrics[f"delta_version.{name}"] = version
            run = f"the run {note['run']}" if note["run"] else "its earlier rows"
            print(f"{name} is back at {run}, as of {clock.show(note['as_of'])}.")
            if name in SNAPSHOTS and not snapshots.exists(job, name, note["run"]):
                logger.warning("What %s was made from is no longer stored, so `serve` cannot follow until a run.", name)
    export_again(job)


def _previous_version(table: Table, note: Note, skip_as_of: int | None = None) -> tuple[int, Note]:
    """The version that the commit with this note replaced, and its note. Skips versions as of `skip_as_of`."""
    if note["before"] is None or not (earlier := table.note_of(note["before"])):
        raise _no_earlier_version(table)
    if earlier["as_of"] == skip_as_of and earlier["before"] is not None:
        return _previous_version(table, earlier, skip_as_of)
    return note["before"], earlier


def _no_earlier_version(table: Table) -> InputError:
    return InputError(
        f"{table.path} has no earlier version: it is the first, or those before were erased, vacuumed, or are older "
        "than `keep.versions` or Delta's log. Nothing was changed."
    )


def _mark_artifacts_rolled_back(job: Job, kinds: list[ArtifactKind], undone: Note, restored: Note) -> None:
    """Marks what was made between the two publishings, so that later jobs and `clean` do not take it for the newest."""
    for kind in kinds if undone["run"] else []:
        for artifact in job.workspace.artifacts(kind):
            run = restored["run"]
            is_later = artifact.started > started_at(run) if run else artifact.as_of > restored["as_of"]
            is_backfill = artifact.as_of < min(undone["as_of"], restored["as_of"])
            if is_later and not is_backfill and artifact.started <= started_at(undone["run"]):
                artifact.mark_rolled_back()
