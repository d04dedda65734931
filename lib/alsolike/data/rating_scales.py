"""Whether a kind's values are ratings or amounts, and where a rating scale turns from dislike to like."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from alsolike.data.block import Block
from alsolike.data.columns import VALUE
from alsolike.data.log import Log
from alsolike.data.signal_names import ValueType
from alsolike.data.signals import Thresholds
from alsolike.kernels.jit import Array

_TOPS = (1, 2, 3, 4, 5, 6, 7, 10, 20, 100)
_COMMONEST_TOPS = (5, 10, 100)
_ENOUGH_TO_REACH_THE_TOP = 50
_STRAY_SHARE = 0.002
_DISLIKE_BELOW, _MIDDLE = 0.45, 0.5
_MOST_REPEATED_RATINGS = 0.1


@dataclass(frozen=True)
class Histogram:
    """The values of one kind of event, rounded to twentieths."""

    values: Array
    counts: Array
    repeats: int
    """How many are not a user's first on their item."""

    @staticmethod
    def by_kind(log: Log, kinds: list[str]) -> "dict[str, Histogram]":
        """Of those kinds that have values."""

        def count(block: Block) -> Iterator[tuple[str, Array, Array, int]]:
            for kind in kinds:
                valued = block.where(block.is_kind([kind]) & np.isfinite(block.extras[VALUE]))
                # Past any scale, sizes no longer matter.
                found = np.unique(np.round(valued.extras[VALUE].clip(-1000, 1000) * 20) / 20, return_counts=True)
                yield kind, *found, len(valued.item) - len(valued.item_sets().columns)

        totals, repeats = {kind: Counter[float]() for kind in kinds}, Counter[str]()
        for kind, values, counts, again in log.blocks.flat_map(count).collect() if kinds else ():
            totals[kind].update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
            repeats[kind] += again
        tables = {kind: np.array(sorted(total.items())).T for kind, total in totals.items() if total}
        return {kind: Histogram(table[0], table[1], repeats[kind]) for kind, table in tables.items()}

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and the highest, without a few stray ones."""
        low, high = np.searchsorted(np.cumsum(self.counts) / self.counts.sum(), [_STRAY_SHARE, 1 - _STRAY_SHARE])
        return float(self.values[low]), float(self.values[high])

    @property
    def evident_type(self) -> ValueType | None:
        """None if they could be ratings. Under 0, both readings are a rejection, so there is nothing to ask."""
        (low, high), total = self.span, self.counts.sum()
        if low < 0 or high <= 1 or low == high or high > _TOPS[-1] or self.repeats > _MOST_REPEATED_RATINGS * total:
            return "amount"
        # Counts thin out from the smallest on, and ratings do not.
        thirds = np.histogram(self.values.clip(low, high), 3, weights=self.counts)[0]
        return "amount" if thirds[0] > max(total / 2, 3 * thirds[2]) else None

    @property
    def likelier_type(self) -> ValueType:
        return "rating" if np.average(self.values, weights=self.counts) > np.mean(self.span) else "amount"

    def as_ratings(self) -> Thresholds:
        (low, high), ample = self.span, self.counts.sum() >= _ENOUGH_TO_REACH_THE_TOP
        is_binary = np.isin(self.values, [-1, 0, 1]).all() and (ample or low < 1)
        top = next((top for top in (_TOPS if ample or is_binary else _COMMONEST_TOPS) if top >= high), high)
        if low <= -top / 2:  # a scale around 0
            return Thresholds(dislike_below=0.0)
        # Some sites write 0 or -1 for an item that was had and not rated. Then it outnumbers the real low ratings.
        lower_half = (self.values > 0) & (self.values <= _MIDDLE * top)
        is_sentinel = (
            low <= 0
            and lower_half.sum() > 1
            and self.counts[self.values == low].sum() > 2 * self.counts[lower_half].sum()
        )
        above_middle = float(np.nextafter(np.float32(_MIDDLE * top), np.float32("inf")))
        return Thresholds(above_middle, _DISLIKE_BELOW * top, low if is_sentinel or low < 0 else None)
