"""Making the carousels that the config's `related` names."""

from typing import TYPE_CHECKING

from alsolike.api.training import track_importance
from alsolike.carousels.lists import lists_and_report
from alsolike.carousels.plan import CarouselPlan
from alsolike.config.config import Config
from alsolike.dataset.log import Log
from alsolike.engine.shards import Shards
from alsolike.ranking.reranking import TrainingReport
from alsolike.scoring.goal import Goal
from alsolike.scoring.user_lists import UserLists

if TYPE_CHECKING:
    from alsolike.api.dataset import Dataset


def carousel_plans(config: Config, log: Log, goal: Goal) -> list[CarouselPlan]:
    return [carousel.plan(name, log, goal, config.k) for name, carousel in config.related.items()]


def make_carousel(data: "Dataset", plan: CarouselPlan) -> tuple[Shards[UserLists], TrainingReport]:
    """The carousel's lists, and the statistics from training its ranker."""
    with data.record.stage(f"related.{plan.name}", f"Finding the top {plan.k} of {plan.name} for each item"):
        lists, findings = lists_and_report(plan, data.log, data.goal_with_rules)
        track_importance(data.record, findings, f"related.{plan.name}.")
        return lists.keep(), findings
