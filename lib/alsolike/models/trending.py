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
    """Items whose share of users has risen most surely: lately, against a longer past."""

    type: Literal["trending"] = "trending"
    baseline: float = Field(8, gt=1, le=1000)
    """The half-life of the longer past, in half-lives of the confidence."""

    half_life_in_horizons: ClassVar[float | None] = 0.5
    weight_of_other_kinds: ClassVar[float] = 0.2

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        check_dated(f"`{self.label}`", log)

    def fit(self, log: Log, goal: Goal) -> CommonList:
        weigher = self.weigher(log, goal)
        half_life = weigher.half_life or clock.micros(goal.horizon) / 2  # without decay there would be no lately
        lately, past = (popularity(log, replace(weigher, half_life=half_life * n)) for n in (1, self.baseline))
        expected = past * np.float32(lately.sum(dtype=np.float64) / max(past.sum(dtype=np.float64), 1e-30))
        rise = (lately - expected) / np.sqrt(expected + 1)
        # One more user is no trend.
        return CommonList(np.where((rise > 0) & (lately > 1), rise, np.float32("nan")), lists_new_items=False)
