"""A carousel whose preset has been resolved for one log."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from alsolike.carousels.association import Association
from alsolike.carousels.carts import CartRules
from alsolike.carousels.evaluation import CarouselTruth
from alsolike.carousels.pair_model import PairModel
from alsolike.carousels.pair_rules import PairRules
from alsolike.cooccurrence.scopes import Scope
from alsolike.dataset.attribute_encoding import column_of, group_numbers
from alsolike.dataset.block import Block
from alsolike.dataset.columns import BASKET
from alsolike.dataset.item_groups import products
from alsolike.dataset.log import Log
from alsolike.embeddings.cosine_filter import CosineFilter
from alsolike.kernels.jit import Array
from alsolike.models.base import Model
from alsolike.models.cooccurrence import Cooccurrence, Cross
from alsolike.models.popular import Popular
from alsolike.ranking.learning import SecondStageSettings
from alsolike.scoring.goal import Goal
from alsolike.scoring.rule_settings import CarouselRuleSettings, RuleSettings
from alsolike.scoring.rules import quotas_of
from alsolike.scoring.trigger_filter import TriggerFilter

MOST_OFTEN = "most_often_together"
BY_SAME_USERS = "bought_by_same_users"

_BASELINE_HISTORY = 200
_FEW_BASKETS = 0.5


@dataclass(frozen=True)
class CarouselPlan:
    name: str
    k: int
    steps: list[Model]
    same: str | None
    category: str | None
    rule_settings: RuleSettings
    own_rules: CarouselRuleSettings
    main: Model
    """The carousel's first step. What it keeps apart, the fallbacks and baselines keep apart too."""
    truth_scope: CarouselTruth
    ranker: SecondStageSettings | None
    alike: CosineFilter | None = None

    def pair_rules(self, log: Log, offered: Array) -> PairRules:
        same = group_numbers(column_of(log.catalogue.attributes, self.same, "items", "same")) if self.same else None
        apart = self.main.apart(log) if isinstance(self.main, PairModel) else []
        variants = products(log.catalogue) if self.rule_settings.one_per_product else None
        by_trigger = TriggerFilter.of(self.own_rules, log, same, apart if variants is None else [*apart, variants])
        return PairRules(offered, by_trigger, variants)

    def cart_rules(self, log: Log) -> CartRules:
        by_trigger = self.pair_rules(log, log.known_items).by_trigger
        return CartRules(
            quotas_of(log, self.rule_settings, log.known_items)[0], tuple(by_trigger.apart if by_trigger else ())
        )

    def for_log(self, log: Log, goal: Goal) -> Self:
        """Without the step `bought_by_same_users` where baskets are evidence enough, as it doubles the cost."""
        steps = [step for step in self.steps if not (isinstance(step, Association) and step.name == BY_SAME_USERS)]
        if (
            len(steps) == len(self.steps)
            or _share_in_baskets(log, goal, Scope(window=basket_window(log))) < _FEW_BASKETS
        ):
            return self
        return replace(self, steps=steps)

    @property
    def baselines(self) -> "dict[str, CarouselPlan]":
        """Best sellers, overall and by category, and the items that most often followed the trigger. Same rules."""
        scope, last = self.truth_scope.scope.model_dump() | {"longest": _BASELINE_HISTORY}, Popular(within=self.same)
        cross = [Cross(trigger=None if self.truth_scope.triggers is None else list(self.truth_scope.triggers))]
        counts = Cooccurrence(name=MOST_OFTEN, similarity="count", cross=cross, same=self.same, **scope)
        within = [Popular(within=self.category)] if self.category else []
        steps: list[list[Model]] = [[last], *([step, last] for step in [*within, counts])]
        return {each[0].label: replace(self, steps=each, ranker=None, alike=None) for each in steps}


def window_if_dated(log: Log, window: Any) -> Any:
    return window if log.summary.dated else "all"


def basket_window(log: Log) -> Any:
    return "basket" if BASKET in log.summary.extras else window_if_dated(log, "session")


def _share_in_baskets(log: Log, goal: Goal, scope: Scope) -> float:
    """The share of purchases that have another beside them, among one block's users."""
    sample = next(number for number, users in enumerate(log.summary.block_users) if users)

    def share(block: Block) -> Iterator[float]:
        if block.number == sample:
            paired = scope.pairing(goal.signals.positives(block), goal.targets, goal.targets)
            yield float(np.count_nonzero(paired.stop - paired.start > 1) / max(len(paired.stop), 1))

    return sum(log.blocks.flat_map(share).collect())
