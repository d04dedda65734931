"""recommend: score every user, store the lists, and publish them unless this is a backfill."""

import logging
from dataclasses import replace

import numpy as np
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
from alsolike.pipeline.list_stats import ListStats, settings_hash
from alsolike.pipeline.publications import RECOMMENDATIONS
from alsolike.pipeline.publishing import Output, Tables, id_types, publish
from alsolike.scoring.recommender import Recommender
from alsolike.scoring.rules import Rules
from alsolike.scoring.segments import UserSegments
from alsolike.scoring.user_lists import IdTypes, UserLists, long_form, wide_form
from alsolike.store.inputs import Prepared

logger = logging.getLogger(__name__)

EVERYONE = "all"


def recommend(job: Job) -> None:
    prepared, goal = prepare.load(job)
    log, types, goal = prepared.log, id_types(job, prepared), rules.with_matches(job, goal)
    rules.announce(job, log, goal)
    if (only := refresh.chosen_users(job)) is not None and not len(only):
        logger.info("`refresh.users` names nobody, so the tables stay as they are")
        return
    recommender, prepared = refresh.current_model(job, log, goal), excluding(job, prepared)
    if only is None:
        publish(job, prepared, make_lists(job, prepared, goal, recommender, types))
    else:
        lists, stats = _scored(job, refresh.limited(prepared.log, only), recommender, Rules.of(log, goal))
        guards.check_lists(job, prepared, RECOMMENDATIONS, RECOMMENDATIONS, stats, limited=True)
        publish(job, prepared, Output(_user_tables(job, lists, log, types)), only=only)


def excluding(job: Job, prepared: Prepared) -> Prepared:
    """With the users' exclusions, unless their table looks cut short."""
    if job.config.rules.exclude is None:
        return prepared
    log, source = rules.excluding(job, prepared.log), prepared.source
    pairs = sum(log.blocks.map(lambda block: 0 if block.excluded is None else len(block.excluded.columns)).collect())
    guards.check_tables(job, prepared, rows := {"rules.exclude": pairs})
    return replace(prepared, log=log, stats=replace(source, table_rows=source.table_rows | rows))


def make_lists(job: Job, prepared: Prepared, goal: Goal, recommender: Recommender, types: IdTypes) -> Output:
    log = prepared.log
    recommender, applied = recommender.on(log.catalogue.ids), Rules.of(log, goal)
    lists, stats = _scored(job, log, recommender, applied)
    guards.check_lists(job, prepared, RECOMMENDATIONS, RECOMMENDATIONS, stats)
    popular = recommender.for_newcomers
    with job.stage("store_lists", "Storing the lists"):
        step = job.workspace.begin("lists", job.run, log.summary.as_of)
        step.write_shards("lists", lists)
        step.write_value("popular", (popular, applied))
        facts = {"id_types": types.names(), "importance": choices.findings_of(recommender).importance}
        step.complete({"model": recommender.name, "k": job.config.k, **facts})
    tables = _user_tables(job, lists, log, types)
    tables["popular"] = popular_rows(job.spark, popular, applied, types, job.config.k)
    return Output(tables, {RECOMMENDATIONS: stats})


def _scored(job: Job, log: Log, recommender: Recommender, applied: Rules) -> tuple[Shards[UserLists], ListStats]:
    config = job.config
    with job.stage("score", f"Finding the top {config.k} for {log.summary.users:,} users"):
        lists = recommender.recommend(log, applied, config.k, config.explain).keep()
        settings = settings_hash(config, config.described_models(), config.refresh.model, recommender.name)
        stats = ListStats.of(lists, log.item_count, config.k, settings, int(np.count_nonzero(applied.boost)))
        job.tracker.metrics |= stats.metrics("output.rows")
        if not stats.total:
            raise InputError(
                "No user has an item left to recommend, so nothing was published. Is `repeats: true` meant?"
            )
    return lists, stats


def _user_tables(job: Job, lists: Shards[UserLists], log: Log, types: IdTypes) -> Tables:
    config, items = job.config, log.catalogue.ids
    tables = {RECOMMENDATIONS: long_form(lists, items, types, config.explain)}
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
