"""erase: remove some users from all that is stored under `output`, at once."""

import logging
from datetime import timedelta

import pyarrow as pa
from pyspark.sql import functions as F

from alsolike.dataset.columns import USER
from alsolike.dataset.ids import Ids
from alsolike.errors import InputError
from alsolike.io.artifact_layout import RECOMMENDATIONS, SNAPSHOTS, ArtifactKind
from alsolike.io.artifacts import Workspace
from alsolike.io.delta.tables import of_users, our_tables
from alsolike.io.files import Files
from alsolike.jobs.clean import delete_first_writes, delete_report
from alsolike.jobs.erased_artifacts import REWRITTEN, rewrite_all
from alsolike.jobs.export import export_again
from alsolike.jobs.job import Job
from alsolike.jobs.publishing import snapshots
from alsolike.jobs.traces import UserSearch, workspaces

logger = logging.getLogger(__name__)

_MOST_NAMED = 20


def erase(job: Job, user: list[str]) -> None:
    """Every step is idempotent, so a rerun finishes an interrupted erasure."""
    if not len(given := Ids.encode(pa.array(user, pa.string()))[0]):
        raise InputError("--user names nobody. Give one id or more.")
    output, names = job.config.output, sorted(given.text.to_pylist())
    with job.writing():
        with job.tracker.stage("find", f"Looking for {len(names):,} users under {output}"):
            unknown = (search := UserSearch(job, given)).missing(set(names) - job.workspace.being_erased(names))
            mentions = search.unreadable_rows(unknown) if unknown else []
            for path in mentions:
                Files(job.spark).delete(path)
        if found := [name for name in names if name not in unknown]:
            job.workspace.mark_being_erased(found)
            _erase(job, Ids.encode(pa.array(found, pa.string()))[0])
            job.workspace.mark_being_erased(found, ended=True)
    if unknown:
        done = "Only unreadable rows that mention such an id were deleted" if mentions else "Nothing was changed"
        raise InputError(
            f"Nothing under {output} has the {'user' if len(unknown) == 1 else 'users'} "
            f"{', '.join(map(repr, sorted(unknown)))}. {'The others are erased' if found else done}. "
            "Write each id as the log does; a user who was erased before is not found either."
        )


def _erase(job: Job, users: Ids) -> None:
    with job.tracker.stage("erase", f"Erasing {len(users):,} users"):
        spaces = workspaces(job)
        for workspace in spaces:
            snapshots.delete_replaced(job, workspace, RECOMMENDATIONS, timedelta(0))
            for kind in SNAPSHOTS.values():  # while the logs that they use are still there
                rewrite_all(workspace, kind, users)
            _drop_work_in_progress(job, workspace)
        delete_report(job, timedelta(0))
        delete_first_writes(job, timedelta(0))
        for workspace in spaces:
            for kind in (kind for kind in REWRITTEN if kind not in SNAPSHOTS.values()):
                rewrite_all(workspace, kind, users)
        tables = our_tables(job.spark, job.config.output)
        rows = sum(_from_table(job, name, users) for name, frame in tables.items() if USER in frame.columns)
        for workspace in spaces:  # a job that began meanwhile may have read what was not yet rewritten
            _drop_work_in_progress(job, workspace)
    export_again(job)
    with job.tracker.stage("verify", "Checking that they are gone"), job.writing():
        if places := UserSearch(job, users).places():
            more = f" and {len(places) - _MOST_NAMED:,} more" * (len(places) > _MOST_NAMED)
            raise InputError(
                f"The users are still in {', '.join(places[:_MOST_NAMED])}{more}. alsolike does not change others' "
                "files, nor a table that has lost files. Remove them there, or publish that table, and erase again."
            )
    print(
        f"Erased {len(users):,} users, with {rows:,} published rows, and found them nowhere afterwards. The prepared "
        "logs are deleted: remove the users from the source before the next `prepare`."
    )


def _drop_work_in_progress(job: Job, workspace: Workspace) -> None:
    """Jobs that are under way would bring the users back, and so would the prepared logs."""
    erasure = workspace.begin_erasure()
    kinds: list[ArtifactKind] = ["logs", "checkpoints", *REWRITTEN]
    for kind in kinds:
        staying = workspace.artifacts(kind, rolled_back=True) if kind in REWRITTEN else []
        for artifact in workspace.all_artifacts(kind):
            if artifact not in staying and artifact.run < erasure and artifact.run != job.run:
                artifact.delete()


def _from_table(job: Job, name: str, users: Ids) -> int:
    table = job.table(name)
    counts = table.query(lambda rows: of_users(rows, users).select(F.count("*")))
    if not counts or (rows := table.read()) is None:
        return 0  # it has lost files, and the check at the end names it
    # Even if no current row matches: earlier versions, and rows that another program deleted, may still be in files.
    table.purge(of_users(rows, users, wanted=False), table.note() | {"erase": job.run})
    return int(counts[0][0])
