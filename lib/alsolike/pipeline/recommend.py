"""recommend: score every user, store the lists, and publish them unless newer ones are out."""

import logging
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type

from alsolike.data.block import Block
from alsolike.data.columns import ITEM, RANK, SCORE, SEGMENT, USER
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.pipeline import choices, guards, prepare, refresh, rules
from alsolike.pipeline.job import Job
from alsolike.pipeline.publishing import Tables, count, id_types, publish
from alsolike.scoring.recommender import Recommender
from alsolike.scoring.rules import Rules
from alsolike.scoring.segments import UserSegments
from alsolike.scoring.user_lists import IdTypes, UserLists, long_form, wide_form

logger = logging.getLogger(__name__)

EVERYONE = "all"


def recommend(job: Job) -> None:
    prepared, goal = prepare.load(job)
    log, types, goal = prepared.log, id_types(job, prepared), rules.with_matches(job, goal)
    rules.announce(job, log, goal)
    as_of, only = log.summary.as_of, refresh.chosen_users(job)
    if only is not None and not len(only):
        logger.info("`refresh.users` names nobody, so the tables stay as they are")
        return
    recommender, log = refresh.current_model(job, log, goal), rules.excluding(job, log)
    if only is None:
        publish(job, as_of, make_lists(job, log, goal, recommender, types))
    else:
        lists, _ = _scored(job, refresh.limited(log, only), recommender, Rules.of(log, goal))
        publish(job, as_of, _user_tables(job, lists, log, types), only=only)


def make_lists(job: Job, log: Log, goal: Goal, recommender: Recommender, types: IdTypes) -> Tables:
    recommender, applied = recommender.on(log.catalogue.ids), Rules.of(log, goal)
    lists, users = _scored(job, log, recommender, applied)
    guards.check_users(job, log.summary.as_of, users)
    popular = recommender.for_newcomers
    with job.stage("store_lists", "Storing the lists"):
        step = job.workspace.begin("lists", job.run, log.summary.as_of)
        step.write_shards("lists", lists)
        step.write_value("popular", (popular, applied))
        facts = {"id_types": types.names(), "importance": choices.findings_of(recommender).importance}
        step.complete({"model": recommender.name, "k": job.config.k, **facts})
    return _user_tables(job, lists, log, types) | {
        "popular": popular_rows(job.spark, popular, applied, types, job.config.k)
    }


def _scored(job: Job, log: Log, recommender: Recommender, applied: Rules) -> tuple[Shards[UserLists], int]:
    """The lists, and how many users have one."""
    with job.stage("score", f"Finding the top {job.config.k} for {log.summary.users:,} users"):
        lists = recommender.recommend(log, applied, job.config.k, job.config.explain).keep()
        rows, users = count(job, lists, "output.rows")
        if not rows:
            raise InputError(
                "No user has an item left to recommend, so nothing was published. Is `repeats: true` meant?"
            )
    return lists, users


def _user_tables(job: Job, lists: Shards[UserLists], log: Log, types: IdTypes) -> Tables:
    config, items = job.config, log.catalogue.ids
    tables = {"recommendations": long_form(lists, items, types, config.explain)}
    return tables | ({"recommendations_wide": wide_form(lists, items, types, config.k)} if config.wide else {})


def popular_rows(spark: SparkSession, popular: Recommender, applied: Rules, types: IdTypes, k: int) -> DataFrame:
    """The list of a user without events: of each segment that has its own, and of everyone else."""
    names, sources = [EVERYONE], dict(popular.sources)
    for label, scorer in sources.items():
        if isinstance(scorer, UserSegments):
            names += scorer.names.text.to_pylist()
            sources[label] = replace(scorer, columns=None)
    nobody, item_ids = Block.of_newcomers(names, len(popular.items)), popular.items.typed(to_arrow_type(types.item))
    parts = replace(popular, sources=sources).in_parts(nobody, applied, k)
    frame = spark.createDataFrame(pa.Table.from_batches([part.rows(item_ids, pa.string()) for part in parts]))
    return frame.select(F.col(USER).alias(SEGMENT), RANK, ITEM, SCORE).coalesce(1)
