"""Search spaces: the values that `tune` may try for a config key."""

from datetime import timedelta
from typing import Self

from pydantic import model_validator

from alsolike.settings import Duration, Settings


class Range(Settings):
    low: int | float | Duration
    """The lower bound: a number or a duration. If both bounds are integers, only integers are tried."""
    high: int | float | Duration
    """The upper bound."""
    log: bool = True
    """Whether to search on a logarithmic scale."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        low, high = self.numbers
        if isinstance(self.low, timedelta) != isinstance(self.high, timedelta) or low >= high:
            raise ValueError("`low` must be below `high`, and both numbers or both durations.")
        if self.log and low <= 0:
            raise ValueError("a range that reaches 0 needs `log: false`.")
        return self

    @property
    def numbers(self) -> list[float]:
        return [round(end.total_seconds()) if isinstance(end, timedelta) else end for end in (self.low, self.high)]


SearchSpace = dict[str, Range | list[object]]
