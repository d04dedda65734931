from typing import ClassVar, Literal

import numpy as np

from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.models.base import Model
from alsolike.scoring.lists import CommonList


class Popular(Model):
    """What most users have had lately. A user counts once per item, so no single account can lift it."""

    type: Literal["popular"] = "popular"

    half_life_in_horizons: ClassVar[float | None] = 1
    weight_of_other_kinds: ClassVar[float] = 0.05

    def fit(self, log: Log, goal: Goal) -> CommonList:
        weigher = self.weigher(goal)
        return CommonList(log.sum_by_item(lambda block: weigher.strongest(block)[1:]).astype(np.float32))
