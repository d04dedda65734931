"""related: make each carousel's lists, store them, and publish them unless newer ones are out."""

from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from alsolike.data.columns import ITEM, RANK, SCORE, SOURCE, USER
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.pipeline import choices, prepare, rules, train
from alsolike.pipeline.job import Job
from alsolike.pipeline.publishing import Tables, count, id_types, publish
from alsolike.pipeline.work import Work
from alsolike.ranking.carousels import Plan
from alsolike.ranking.related import lists_and_findings
from alsolike.scoring.user_lists import IdTypes, UserLists, long_form

CAROUSEL, RELATED = "carousel", "related_id"


def related(job: Job) -> None:
    if not job.config.related:
        raise InputError("The config names no carousels. Add one, such as `related: {bought_together: {}}`.")
    prepared, goal = prepare.load(job)
    log, types, goal = prepared.log, id_types(job, prepared), rules.with_matches(job, goal)
    rules.announce(job, log, goal)
    train.announce_floods(job, log, goal)
    publish(job, log.summary.as_of, make_carousels(job, plans(job, log, goal), log, goal, types))


def plans(job: Work, log: Log, goal: Goal) -> list[Plan]:
    return [carousel.plan(name, log, goal, job.config.k) for name, carousel in job.config.related.items()]


def make_carousels(job: Job, plans: list[Plan], log: Log, goal: Goal, types: IdTypes) -> Tables:
    if not plans:
        return {}
    step, frames, described = job.workspace.begin("carousels", job.run, log.summary.as_of), [], []
    for number, plan in enumerate(plans):
        with job.stage(f"related.{plan.name}", f"Finding the top {plan.k} of {plan.name} for each item"):
            lists, findings = lists_and_findings(plan, log, goal)
            lists = lists.keep()
            if not count(job, lists, f"output.related.{plan.name}")[0]:
                raise InputError(f"The carousel {plan.name!r} has no rows, so nothing was published. Check its rules.")
            step.write_shards(f"lists-{number}", lists)
        described.append({"name": plan.name, "k": plan.k, "importance": findings.importance})
        choices.track_importance(job, findings, f"related.{plan.name}.")
        frames.append(carousel_rows(plan, lists, log, types))
    step.write_value("items", log.catalogue.ids)
    step.complete({"carousels": described})
    return {"related": reduce(lambda first, second: first.union(second), frames)}


def carousel_rows(plan: Plan, lists: Shards[UserLists], log: Log, types: IdTypes) -> DataFrame:
    rows = long_form(lists, log.catalogue.ids, IdTypes(types.item, types.item))
    ids = F.col(USER).alias(ITEM), RANK, F.col(ITEM).alias(RELATED)
    return rows.select(F.lit(plan.name).alias(CAROUSEL), *ids, SCORE, SOURCE)
