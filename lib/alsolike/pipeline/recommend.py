"""recommend: score every user, store the lists, and publish them unless newer ones are out."""

import logging
from collections import Counter

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type

from alsolike import clock
from alsolike.data.block import Block
from alsolike.data.columns import ITEM, RANK, SCORE, SEGMENT, USER
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.kernels.heaps import NO_ITEM
from alsolike.pipeline import prepare, train
from alsolike.pipeline.job import Job
from alsolike.scoring.recommender import Recommender
from alsolike.scoring.rules import Rules
from alsolike.scoring.user_lists import IdTypes, UserLists, long_form, wide_form
from alsolike.store.inputs import Prepared

logger = logging.getLogger(__name__)

EVERYONE = "all"


def recommend(job: Job) -> None:
    prepared, goal = prepare.load(job)
    types = id_types(job, prepared)
    score_and_publish(job, prepared.log, goal, train.load(job, prepared.log.summary.as_of), types)


def id_types(job: Job, prepared: Prepared) -> IdTypes:
    """What the config asks for, else what is published, else what the log has. Checks that the tables are ours."""
    names = prepared.id_types.names()
    for name in ["popular", "recommendations_wide"] if job.config.wide else ["popular"]:
        job.table(name).read()
    if (published := job.table("recommendations").read()) is not None:
        names = IdTypes(published.schema[USER].dataType, published.schema[ITEM].dataType).names()
    types = IdTypes.named(names | job.config.id_types.model_dump(exclude_none=True))
    prepared.log.catalogue.ids.typed(to_arrow_type(types.item))
    if types.user != prepared.id_types.user:
        user_type = to_arrow_type(types.user)
        prepared.log.blocks.map(lambda block: len(block.users.typed(user_type))).collect()
    return types


def score_and_publish(job: Job, log: Log, goal: Goal, recommender: Recommender, types: IdTypes) -> None:
    k, as_of, items = job.config.k, log.summary.as_of, log.catalogue.ids
    with job.stage("score", f"Finding the top {k} for {log.summary.users:,} users"):
        recommender, rules = recommender.on(items), Rules.of(log, goal)
        lists = recommender.recommend(log, rules, k).keep()
        _check(job, lists)
    popular = recommender.only(list(recommender.sources)[-1])
    with job.stage("store_lists", "Storing the lists"):
        step = job.workspace.begin("lists", job.run, as_of)
        step.write_shards("lists", lists)
        step.write_value("popular", (popular, rules))
        step.complete({"model": recommender.name, "k": k, "id_types": types.names()})
    published = job.table("recommendations").as_of()
    if published is not None and published > as_of:
        logger.info(
            "The published lists are newer (%s) and stay. These are kept for `evaluate`.", clock.show(published)
        )
    else:
        with job.stage("publish", f"Writing recommendations and popular under {job.config.output}"):
            tables = {
                "recommendations": long_form(lists, items, types),
                "popular": _popular_rows(job, popular, rules, types),
            }
            if job.config.wide:
                tables["recommendations_wide"] = wide_form(lists, items, types, k)
            for name, rows in tables.items():
                job.tracker.metrics[f"delta_version.{name}"] = job.table(name).replace(rows, as_of, job.run)
    job.workspace.clean_up("lists", job.config.keep.lists + goal.horizon)


def _check(job: Job, lists: Shards[UserLists]) -> None:
    def rows_by_source(packed: UserLists) -> dict[str, int]:
        if not np.isfinite(packed.scores).all():
            raise InputError("The model gave scores that are not finite. Check `confidence` and the `value` column.")
        counts = np.bincount(packed.sources[packed.items != NO_ITEM], minlength=len(packed.source_names))
        return dict(zip(packed.source_names, counts, strict=True))

    rows: Counter[str] = sum(map(Counter, lists.map(rows_by_source).collect()), Counter())
    if not rows:
        raise InputError("No user has an item left to recommend, so nothing was published. Is `repeats: true` meant?")
    logger.info("%s rows: %s", f"{rows.total():,}", ", ".join(f"{count:,} from {name}" for name, count in rows.items()))
    job.tracker.metrics |= {"output.rows": rows.total(), **{f"output.rows.{name}": rows[name] for name in rows}}


def _popular_rows(job: Job, popular: Recommender, rules: Rules, types: IdTypes) -> DataFrame:
    nobody = Block.of_newcomers([EVERYONE], len(popular.items))
    rows = popular.lists(nobody, rules, job.config.k).rows(popular.items.typed(to_arrow_type(types.item)), pa.string())
    frame = job.spark.createDataFrame(pa.Table.from_batches([rows]))
    return frame.select(F.col(USER).alias(SEGMENT), RANK, ITEM, SCORE).coalesce(1)
