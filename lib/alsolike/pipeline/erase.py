"""erase: remove some users from all that is stored under `output`, at once."""

import logging
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pyarrow as pa

from alsolike.data.columns import USER
from alsolike.data.ids import Ids
from alsolike.errors import InputError
from alsolike.pipeline.clean import delete_report, delete_versions
from alsolike.pipeline.job import Job
from alsolike.ranking.reranking import Reranking
from alsolike.scoring.pooled import PooledFactors
from alsolike.scoring.scorer import Scorer
from alsolike.scoring.user_lists import UserLists
from alsolike.store.tables import of_users, our_tables
from alsolike.store.workspace import Kind, Step, new_run_id

logger = logging.getLogger(__name__)


def erase(job: Job, user: list[str]) -> None:
    """Any part of it can be done again, so a rerun finishes one that was interrupted."""
    if not len(users := Ids.encode(pa.array(user, pa.string()))[0]):
        raise InputError("--user names nobody. Give one id or more.")
    with job.writing(), job.stage("erase", f"Erasing {len(users):,} users under {job.config.output}"):
        _drop_work_in_progress(job)
        rows = sum(_from_table(job, name, users) for name in our_tables(job.spark, job.config.output))
        nights = sum(_from_lists(job, step, users) for step in job.workspace.steps("lists"))
        for step in job.workspace.steps("models"):
            recommender = step.read_value("recommender")
            if changed := without_vectors_of(users, recommender.sources):
                step.replace_value("recommender", replace(recommender, sources=recommender.sources | changed))
        delete_report(job, timedelta(0))
    if not rows and not nights:
        logger.warning("No table or stored list had these users. Are the ids written as in the log?")
    print(
        f"Erased {rows:,} published rows and the users' part of {nights:,} stored lists. The prepared logs are "
        "deleted: remove the users from the source before the next `prepare`."
    )


def without_vectors_of(users: Ids, sources: dict[str, Scorer]) -> dict[str, Scorer]:
    """Those sources that hold a vector for each user, less these users'."""
    changed: dict[str, Scorer] = {}
    for name, scorer in sources.items():
        if isinstance(scorer, PooledFactors) and (known := scorer.users):
            kept = ~np.isin(known.hashes, users.hashes)
            known = replace(known, hashes=known.hashes[kept], vectors=known.vectors[kept])
            changed[name] = replace(scorer, users=known)
        elif isinstance(scorer, Reranking) and (inner := without_vectors_of(users, scorer.first.sources)):
            changed[name] = replace(scorer, first=replace(scorer.first, sources=scorer.first.sources | inner))
    return changed


def _drop_work_in_progress(job: Job) -> None:
    """Jobs that are under way would bring the users back, and so would the prepared logs."""
    erasure = job.workspace.begin_erasure()
    kinds: list[Kind] = ["logs", "models", "lists"]
    for kind in kinds:
        staying = [] if kind == "logs" else job.workspace.steps(kind)
        for step in job.workspace.begun(kind):
            if step not in staying and step.run < erasure:
                step.delete()


def _from_table(job: Job, name: str, users: Ids) -> int:
    table = job.table(name)
    if (rows := table.read()) is None or USER not in rows.columns:
        return 0
    found = of_users(rows, users).count()
    # Even if there are none: rows that another program deleted may still be in the files.
    table.rewrite(of_users(rows, users, wanted=False), table.note() | {"before": None, "erase": job.run})
    delete_versions(job, name, timedelta(0))
    return found


def _from_lists(job: Job, step: Step, users: Ids) -> bool:
    """If the stored lists have any of the users, replaces them by a copy without, as old as they were."""

    def others(lists: UserLists) -> list[UserLists]:
        rows = np.flatnonzero(users.find(lists.users) < 0)
        arrays = {name: getattr(lists, name) for name in ("users", "items", "scores", "sources", "reasons")}
        kept = {name: array[rows] for name, array in arrays.items() if array is not None}
        return [replace(lists, **kept)] if len(rows) else []

    stored = step.read_shards("lists")
    if not any(stored.map(lambda lists: bool((users.find(lists.users) >= 0).any())).collect()):
        return False
    copy = job.workspace.begin("lists", new_run_id(step.started), step.as_of)
    copy.write_shards("lists", stored.flat_map(others))
    copy.write_value("popular", step.read_value("popular"))
    copy.complete_as(step)
    step.delete()
    return True
