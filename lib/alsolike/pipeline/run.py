"""run: prepare, train, recommend and related on one Spark session."""

from dataclasses import dataclass

from alsolike.data.goal import Goal
from alsolike.pipeline import guards, prepare, recommend, related, rules, train
from alsolike.pipeline.job import Job
from alsolike.pipeline.publishing import id_types, publish
from alsolike.ranking.carousels import Plan
from alsolike.scoring.user_lists import IdTypes
from alsolike.store.inputs import Prepared


@dataclass(frozen=True)
class Cleared:
    goal: Goal
    plans: list[Plan]
    types: IdTypes
    to_score: Prepared
    """With the users' exclusions."""


def run(job: Job) -> None:
    prepared, goal = prepare.read(job)
    log, ready = prepared.log, cleared(job, prepared, goal)
    prepare.store(job, prepared, passed_over=guards.is_backfill(job, prepared, job.last_published))
    recommender = train.fit_and_store(job, log, ready.goal)
    lists = recommend.make_lists(job, ready.to_score, ready.goal, recommender, ready.types)
    publish(job, ready.to_score, lists, related.make_carousels(job, ready.plans, prepared, ready.goal, ready.types))


def cleared(job: Job, prepared: Prepared, goal: Goal) -> Cleared:
    """Refuses all that can be refused before anything is written."""
    log, goal = prepared.log, rules.with_matches(job, goal)
    job.config.check(log, goal)
    rules.announce(job, log, goal)
    plans, types = related.plans(job, log, goal), id_types(job, prepared)
    guards.check_source(job, prepared, goal)
    return Cleared(goal, plans, types, recommend.excluding(job, prepared))
