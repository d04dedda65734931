"""related: make each carousel's lists, store them, and publish them unless this is a backfill."""

from dataclasses import replace
from functools import reduce

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from alsolike.data.columns import ITEM, RANK, SCORE, SOURCE, USER
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.pipeline import choices, guards, prepare, rules, train
from alsolike.pipeline.job import Job
from alsolike.pipeline.list_stats import ListStats, settings_hash
from alsolike.pipeline.publications import CAROUSEL, RELATED, RELATED_TABLE
from alsolike.pipeline.publishing import Output, id_types, publish
from alsolike.pipeline.work import Work
from alsolike.ranking.carousels import Plan
from alsolike.ranking.related import lists_and_findings
from alsolike.scoring.rules import eligibility
from alsolike.scoring.user_lists import IdTypes, UserLists, long_form
from alsolike.store.inputs import Prepared


def related(job: Job) -> None:
    if not job.config.related:
        raise InputError("The config names no carousels. Add one, such as `related: {bought_together: {}}`.")
    prepared, goal = prepare.load(job)
    log, types, goal = prepared.log, id_types(job, prepared), rules.with_matches(job, goal)
    rules.announce(job, log, goal)
    train.announce_floods(job, log, goal)
    publish(job, prepared, make_carousels(job, plans(job, log, goal), prepared, goal, types))


def plans(job: Work, log: Log, goal: Goal) -> list[Plan]:
    return [carousel.plan(name, log, goal, job.config.k) for name, carousel in job.config.related.items()]


def make_carousels(job: Job, plans: list[Plan], prepared: Prepared, goal: Goal, types: IdTypes) -> Output:
    if not plans:
        return Output({})
    log, stats = prepared.log, {}
    step, frames, described = job.workspace.begin("carousels", job.run, log.summary.as_of), [], []
    for number, plan in enumerate(plans):
        with job.stage(f"related.{plan.name}", f"Finding the top {plan.k} of {plan.name} for each item"):
            lists, findings = lists_and_findings(plan, log, goal)
            lists = lists.keep()
            settings = settings_hash(job.config, job.config.related[plan.name].model_dump(mode="json"))
            eligible = np.logical_and.reduce(
                [log.known_items, *eligibility(log, replace(goal, policy=plan.policy)).values()]
            )
            stats[plan.name] = counts = ListStats.of(lists, log.item_count, plan.k, settings, int(eligible.sum()))
            job.tracker.metrics |= counts.metrics(f"output.related.{plan.name}")
            if not counts.total:
                raise InputError(f"The carousel {plan.name!r} has no rows, so nothing was published. Check its rules.")
            guards.check_lists(job, prepared, RELATED_TABLE, plan.name, counts)
            step.write_shards(f"lists-{number}", lists)
        described.append({"name": plan.name, "k": plan.k, "importance": findings.importance})
        choices.track_importance(job, findings, f"related.{plan.name}.")
        frames.append(carousel_rows(plan, lists, log, types))
    step.write_value("items", log.catalogue.ids)
    step.complete({"carousels": described})
    return Output({RELATED_TABLE: reduce(lambda first, second: first.union(second), frames)}, stats)


def carousel_rows(plan: Plan, lists: Shards[UserLists], log: Log, types: IdTypes) -> DataFrame:
    rows = long_form(lists, log.catalogue.ids, IdTypes(types.item, types.item))
    ids = F.col(USER).alias(ITEM), RANK, F.col(ITEM).alias(RELATED)
    return rows.select(F.lit(plan.name).alias(CAROUSEL), *ids, SCORE, SOURCE)
