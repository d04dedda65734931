from typing import ClassVar, Literal

from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.models.base import Model
from alsolike.scoring.lists import OwnList


class BuyAgain(Model):
    """The user's own items, by how often and how lately they had them."""

    type: Literal["buy_again"] = "buy_again"

    half_life_in_horizons: ClassVar[float | None] = 8
    weight_of_other_kinds: ClassVar[float] = 0.1

    def fit(self, log: Log, goal: Goal) -> OwnList:
        return OwnList(self.weigher(goal))
