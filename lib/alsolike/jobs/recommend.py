"""recommend: score every user, store the lists, and publish them unless this is a backfill."""

import logging
from dataclasses import replace

import numpy as np

from alsolike.api.dataset import Dataset
from alsolike.api.fitted import Fitted
from alsolike.api.rules import log_and_check_rules, log_with_exclusions
from alsolike.dataset.log import Log
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.io.artifact_layout import RECOMMENDATIONS
from alsolike.io.artifacts import Artifact
from alsolike.io.frames import IdTypes, long_form, popular_rows, wide_form
from alsolike.io.sources.inputs import Prepared
from alsolike.jobs import prepare, refresh
from alsolike.jobs.job import Job
from alsolike.jobs.publishing import guards, snapshots
from alsolike.jobs.publishing.list_stats import ListStats, settings_hash
from alsolike.jobs.publishing.publish import Output, Tables, id_types, publish
from alsolike.ranking.reranking import training_report_of
from alsolike.scoring.user_lists import UserLists

logger = logging.getLogger(__name__)


def recommend(job: Job) -> None:
    data = prepare.load(job)
    types = id_types(job, data.prepared)
    log_and_check_rules(data)
    if (only := refresh.chosen_users(job)) is not None and not len(only):
        logger.info("`refresh.users` names nobody, so the tables stay as they are")
        return
    (model, stored), prepared = refresh.current_model(job, data), with_checked_exclusions(job, data)
    fitted = data.fitted(model, prepared.log)
    if only is None:
        publish(job, prepared, make_lists(job, prepared, fitted, types, stored))
    else:
        part = refresh.restrict_to_users(prepared.log, only)
        lists, stats = _score_users(job, fitted, part)
        guards.check_lists(job, prepared, RECOMMENDATIONS, RECOMMENDATIONS, stats, limited=True)
        snapshot = snapshots.of_lists(job, prepared, fitted, types, stored, only)
        publish(job, prepared, Output(_user_tables(job, lists, data.log, types), snapshot=snapshot), only=only)


def with_checked_exclusions(job: Job, data: Dataset) -> Prepared:
    """The prepared log with the users' exclusions. Raises if their table looks truncated."""
    prepared = data.prepared
    if job.config.rules.exclude is None:
        return prepared
    log, source = log_with_exclusions(data), prepared.source
    pairs = sum(log.blocks.map(lambda block: 0 if block.excluded is None else len(block.excluded.columns)).collect())
    guards.check_tables(job, prepared, rows := {"rules.exclude": pairs})
    return replace(prepared, log=log, stats=replace(source, table_rows=source.table_rows | rows))


def make_lists(job: Job, prepared: Prepared, fitted: Fitted, types: IdTypes, stored: Artifact | None) -> Output:
    """`stored` is the artifact that holds the recommender, if one does."""
    log, recommender, rules = fitted.log, fitted.model.recommender, fitted.model.rules
    lists, stats = _score_users(job, fitted, log)
    guards.check_lists(job, prepared, RECOMMENDATIONS, RECOMMENDATIONS, stats)
    popular = recommender.for_cold_users
    with job.tracker.stage("store_lists", "Storing the lists"):
        artifact = job.workspace.begin("lists", job.run, log.summary.as_of)
        artifact.write_shards("lists", lists)
        artifact.write_value("popular", (popular, rules))
        facts = {"id_types": types.names(), "importance": training_report_of(recommender).importance}
        artifact.complete({"model": recommender.name, "k": job.config.k, **facts})
    tables = _user_tables(job, lists, log, types)
    tables["popular"] = popular_rows(job.spark, popular, rules, types, job.config.k)
    return Output(tables, {RECOMMENDATIONS: stats}, snapshots.of_lists(job, prepared, fitted, types, stored))


def _score_users(job: Job, fitted: Fitted, log: Log) -> tuple[Shards[UserLists], ListStats]:
    """`log` is that of `fitted`, or a part of it."""
    config, recommender, rules = job.config, fitted.model.recommender, fitted.model.rules
    with job.tracker.stage("score", f"Finding the top {config.k} for {log.summary.users:,} users"):
        lists = fitted.packed_lists(config.k, config.explain, log)
        settings = settings_hash(config, config.described_models(), config.refresh.model, recommender.name)
        stats = ListStats.of(lists, log.item_count, config.k, settings, int(np.count_nonzero(rules.boost)))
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
