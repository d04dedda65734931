"""run: prepare, train, recommend, related and any export, on one Spark session."""

from dataclasses import dataclass

from alsolike.api.dataset import Dataset
from alsolike.api.related import carousel_plans
from alsolike.api.rules import log_and_check_rules
from alsolike.carousels.plan import CarouselPlan
from alsolike.io.frames import IdTypes
from alsolike.io.sources.inputs import Prepared
from alsolike.jobs import prepare, recommend, related, train
from alsolike.jobs.export import export_again
from alsolike.jobs.job import Job
from alsolike.jobs.publishing import guards
from alsolike.jobs.publishing.publish import id_types, publish
from alsolike.ranking.fallback_chain import check_models


@dataclass(frozen=True)
class Preflight:
    plans: list[CarouselPlan]
    types: IdTypes
    to_score: Prepared
    """The prepared log with the users' exclusions."""


def run(job: Job) -> None:
    checked = preflight(job, data := job.read())
    data = job.embedded(data)
    prepare.store(job, data.prepared, passed_over=guards.is_backfill(job, data.prepared, job.last_published))
    model, stored = train.fit_and_store(job, data)
    lists = recommend.make_lists(job, checked.to_score, data.fitted(model, checked.to_score.log), checked.types, stored)
    publish(job, checked.to_score, lists, related.make_carousels(job, data, checked.plans, checked.types))
    export_again(job)


def preflight(job: Job, data: Dataset) -> Preflight:
    """Makes every check that is possible before anything is written."""
    log, goal = data.log, data.goal_with_rules
    check_models(job.config, log, goal)
    log_and_check_rules(data)
    plans, types = carousel_plans(job.config, log, goal), id_types(job, data.prepared)
    guards.check_source(job, data.prepared, goal)
    return Preflight(plans, types, recommend.with_checked_exclusions(job, data))
