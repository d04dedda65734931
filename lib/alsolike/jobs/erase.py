"""erase: remove some users from all that is stored under `output`, at once."""

import logging
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from alsolike.dataset.block import Block
from alsolike.dataset.columns import USER
from alsolike.dataset.ids import Ids
from alsolike.errors import InputError, input_error_in
from alsolike.io.artifacts import Artifact, ArtifactKind, DamagedArtifact, Workspace, new_run_id
from alsolike.io.delta.tables import of_users, our_tables
from alsolike.io.files import Files
from alsolike.io.model_artifact import read_model, read_recommender, replace_recommender, write_model
from alsolike.jobs.clean import delete_first_writes, delete_report
from alsolike.jobs.job import Job
from alsolike.jobs.traces import UserSearch, known_users, workspaces
from alsolike.ranking.fitted_model import RefreshSettings
from alsolike.ranking.reranking import Reranking
from alsolike.scoring.pooled import PooledFactors
from alsolike.scoring.scorer import Scorer
from alsolike.scoring.scorer_chain import ScorerChain
from alsolike.scoring.user_lists import UserLists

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
            _drop_work_in_progress(job, workspace)
        delete_report(job, timedelta(0))
        delete_first_writes(job, timedelta(0))
        for workspace in spaces:
            for kind, rewrite in _REWRITTEN.items():
                for artifact in workspace.artifacts(kind, rolled_back=True):
                    _rewrite_or_delete(artifact, rewrite, workspace, users)
        tables = our_tables(job.spark, job.config.output)
        rows = sum(_from_table(job, name, users) for name, frame in tables.items() if USER in frame.columns)
        for workspace in spaces:  # a job that began meanwhile may have read what was not yet rewritten
            _drop_work_in_progress(job, workspace)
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


def without_vectors_of(users: Ids, sources: dict[str, Scorer]) -> dict[str, Scorer]:
    """The scorers that store user vectors, with these users' vectors removed."""
    changed: dict[str, Scorer] = {}
    for name, scorer in sources.items():
        if isinstance(scorer, PooledFactors) and (known := scorer.users):
            kept = ~np.isin(known.hashes, users.hashes)
            known = replace(known, hashes=known.hashes[kept], vectors=known.vectors[kept])
            changed[name] = replace(scorer, users=known)
        elif isinstance(scorer, Reranking) and (inner := without_vectors_of(users, scorer.first.scorers)):
            changed[name] = replace(scorer, first=replace(scorer.first, scorers=scorer.first.scorers | inner))
    return changed


def _drop_work_in_progress(job: Job, workspace: Workspace) -> None:
    """Jobs that are under way would bring the users back, and so would the prepared logs."""
    erasure = workspace.begin_erasure()
    kinds: list[ArtifactKind] = ["logs", "checkpoints", *_REWRITTEN]
    for kind in kinds:
        staying = workspace.artifacts(kind, rolled_back=True) if kind in _REWRITTEN else []
        for artifact in workspace.all_artifacts(kind):
            if artifact not in staying and artifact.run < erasure and artifact.run != job.run:
                artifact.delete()


def _rewrite_or_delete(
    artifact: Artifact, rewrite: Callable[[Artifact, Workspace, Ids], None], workspace: Workspace, users: Ids
) -> None:
    """A damaged artifact is deleted: it is of no use, and may hold the users."""
    is_ours = False
    try:
        is_ours = bool(artifact.manifest())
        rewrite(artifact, workspace, users)
    except Exception as error:
        if not isinstance(error, DamagedArtifact) and not (is_ours and input_error_in(error)):
            raise
        logger.warning("Deleting %s, which is damaged", artifact.folder)
        artifact.delete()


def _from_table(job: Job, name: str, users: Ids) -> int:
    table = job.table(name)
    counts = table.query(lambda rows: of_users(rows, users).select(F.count("*")))
    if not counts or (rows := table.read()) is None:
        return 0  # it has lost files, and the check at the end names it
    # Even if no current row matches: earlier versions, and rows that another program deleted, may still be in files.
    table.purge(of_users(rows, users, wanted=False), table.note() | {"erase": job.run})
    return int(counts[0][0])


def _from_model(artifact: Artifact, _: Workspace, users: Ids) -> None:
    recommender = read_recommender(artifact)
    if known_users(recommender.scorers):
        replace_recommender(artifact, _recommender_without(users, recommender))


def _from_lists(artifact: Artifact, workspace: Workspace, users: Ids) -> None:
    """If the stored lists have any of the users, replaces them by a filtered copy with the same start time."""

    def others(lists: UserLists) -> list[UserLists]:
        rows = np.flatnonzero(users.find(lists.users) < 0)
        arrays = {name: getattr(lists, name) for name in ("users", "items", "scores", "sources", "because", "reason")}
        kept = {name: array[rows] for name, array in arrays.items() if array is not None}
        return [replace(lists, **kept)] if len(rows) else []

    stored = artifact.read_shards("lists")
    if any(stored.map(lambda lists: bool((users.find(lists.users) >= 0).any())).collect()):
        copy = workspace.begin("lists", new_run_id(artifact.started), artifact.as_of)
        copy.write_shards("lists", stored.flat_map(others))
        copy.write_value("popular", artifact.read_value("popular"))
        copy.complete_as(artifact)
        artifact.delete()


def _from_saved(artifact: Artifact, workspace: Workspace, users: Ids) -> None:
    """Replaces a model from `Fitted.save` by a copy without the users. Its aggregate counts stay."""

    def others(block: Block) -> list[Block]:
        rows = np.flatnonzero(users.find(block.users) < 0)
        return [block.take(rows)] if len(rows) else []

    summary = (model := read_model(artifact)).summary
    blocks = artifact.read_shards("blocks").flat_map(others)
    sizes = dict(blocks.map(lambda block: (block.number, len(block))).collect())
    left = replace(summary, block_users=[sizes.get(number, 0) for number in range(len(summary.block_users))])
    copy = workspace.begin("saved", new_run_id(artifact.started), artifact.as_of)
    copy.write_shards("blocks", blocks)
    origin, recommender = _origin_without(users, model.origin), _recommender_without(users, model.recommender)
    write_model(copy, replace(model, recommender=recommender, summary=left, origin=origin))
    copy.complete_as(artifact)
    artifact.delete()


def _recommender_without(users: Ids, recommender: ScorerChain) -> ScorerChain:
    return replace(recommender, scorers=recommender.scorers | without_vectors_of(users, recommender.scorers))


def _origin_without(users: Ids, origin: RefreshSettings) -> RefreshSettings:
    if origin.users is None:
        return origin
    return replace(origin, users=origin.users[np.flatnonzero(users.find(origin.users) < 0)])


_REWRITTEN: dict[ArtifactKind, Callable[[Artifact, Workspace, Ids], None]] = {
    "models": _from_model,
    "lists": _from_lists,
    "saved": _from_saved,
}
