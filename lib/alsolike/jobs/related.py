"""related: make each carousel's lists, store them, and publish them unless this is a backfill."""

from dataclasses import replace
from functools import reduce

import numpy as np

from alsolike.api.dataset import Dataset
from alsolike.api.related import carousel_plans, make_carousel
from alsolike.api.rules import log_and_check_rules
from alsolike.api.training import log_bot_events
from alsolike.carousels.plan import CarouselPlan
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.io.artifact_layout import RELATED_TABLE
from alsolike.io.frames import IdTypes, carousel_rows
from alsolike.jobs import prepare
from alsolike.jobs.job import Job
from alsolike.jobs.publishing import guards, snapshots
from alsolike.jobs.publishing.list_stats import ListStats, settings_hash
from alsolike.jobs.publishing.publish import Output, id_types, publish
from alsolike.scoring.rules import eligibility
from alsolike.scoring.user_lists import UserLists


def related(job: Job) -> None:
    if not job.config.related:
        raise InputError("The config names no carousels. Add one, such as `related: {bought_together: {}}`.")
    data = prepare.load(job)
    types = id_types(job, data.prepared)
    log_and_check_rules(data)
    log_bot_events(data)
    plans = carousel_plans(job.config, data.log, data.goal_with_rules)
    publish(job, data.prepared, make_carousels(job, data, plans, types))


def make_carousels(job: Job, data: Dataset, plans: list[CarouselPlan], types: IdTypes) -> Output:
    if not plans:
        return Output({})
    log, stats = data.log, {}
    artifact, frames, described = job.workspace.begin("carousels", job.run, log.summary.as_of), [], []
    for number, plan in enumerate(plans):
        lists, findings = make_carousel(data, plan)
        stats[plan.name] = _checked_stats(job, data, plan, lists)
        artifact.write_shards(f"lists-{number}", lists)
        described.append({"name": plan.name, "k": plan.k, "importance": findings.importance})
        frames.append(carousel_rows(plan.name, lists, log, types))
    artifact.write_value("items", log.catalogue.ids)
    artifact.complete({"carousels": described})
    rows = reduce(lambda first, second: first.union(second), frames)
    return Output({RELATED_TABLE: rows}, stats, snapshots.of_carousels(log, plans, types, artifact))


def _checked_stats(job: Job, data: Dataset, plan: CarouselPlan, lists: Shards[UserLists]) -> ListStats:
    log, goal = data.log, replace(data.goal_with_rules, rule_settings=plan.rule_settings)
    settings = settings_hash(job.config, job.config.related[plan.name].model_dump(mode="json"))
    eligible = np.logical_and.reduce([log.known_items, *eligibility(log, goal).values()])
    stats = ListStats.of(lists, log.item_count, plan.k, settings, int(eligible.sum()))
    job.tracker.metrics |= stats.metrics(f"output.related.{plan.name}")
    if not stats.total:
        raise InputError(f"The carousel {plan.name!r} has no rows, so nothing was published. Check its rules.")
    guards.check_lists(job, data.prepared, RELATED_TABLE, plan.name, stats)
    return stats
