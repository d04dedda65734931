from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from alsolike import clock
from alsolike.dataset.log import Log
from alsolike.models.base import Model
from alsolike.models.popular import popularity
from alsolike.scoring.goal import Goal, check_dated
from alsolike.scoring.lists import CommonList


class Trending(Model):
    """Items whose recent share of users has risen most significantly above their long-term share."""

    type: Literal["trending"] = "trending"
    baseline: float = Field(8, gt=1, le=1000)
    """The half-life of the long-term popularity, as a multiple of the half-life in `confidence`."""

    half_life_in_horizons: ClassVar[float | None] = 0.5
    weight_of_other_kinds: ClassVar[float] = 0.2

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        check_dated(f"`{self.label}`", log)

    def fit(self, log: Log, goal: Goal) -> CommonList:
        weigher = self.weigher(log, goal)
        half_life = weigher.half_life or clock.micros(goal.horizon) / 2  # a trend needs decay, even if it is off
        recent, long_term = (popularity(log, replace(weigher, half_life=half_life * n)) for n in (1, self.baseline))
        expected = long_term * np.float32(recent.sum(dtype=np.float64) / max(long_term.sum(dtype=np.float64), 1e-30))
        rise = (recent - expected) / np.sqrt(expected + 1)
        # A single recent user is not a trend.
        return CommonList(np.where((rise > 0) & (recent > 1), rise, np.float32("nan")), lists_new_items=False)
