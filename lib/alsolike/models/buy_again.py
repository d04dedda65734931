from typing import ClassVar, Literal

from alsolike import clock
from alsolike.dataset.item_facts import usual_intervals
from alsolike.dataset.log import Log
from alsolike.models.base import Model
from alsolike.models.space import SearchSpace
from alsolike.scoring.goal import Goal
from alsolike.scoring.lists import OwnList


class BuyAgain(Model):
    """Items from the user's own history, ranked by frequency, recency and whether they are due again."""

    type: Literal["buy_again"] = "buy_again"
    intervals: bool = True
    """Whether an item scores lower until its usual repurchase interval has passed."""

    half_life_in_horizons: ClassVar[float | None] = 8
    weight_of_other_kinds: ClassVar[float] = 0.1
    tunable: ClassVar[SearchSpace] = {"intervals": [True, False]}

    def fit(self, log: Log, goal: Goal) -> OwnList:
        intervals = usual_intervals(log, goal.targets) if self.intervals else None
        return OwnList(self.weigher(log, goal), intervals, clock.micros(goal.horizon))
