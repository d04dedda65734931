"""Whether a kind's values are ratings or amounts, and where a rating scale turns from dislike to like."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.columns import VALUE
from alsolike.dataset.log import Log
from alsolike.dataset.signal_names import ValueType
from alsolike.dataset.signals import Thresholds
from alsolike.kernels.jit import Array

_SCALES = (1, 5, 10, 20, 100)
_TOPS = (1, 2, 3, 4, 5, 6, 7, 10, 20, 100)
_MIN_SAMPLE = 50
_OUTLIER_SHARE = 0.05
_DISLIKE_BELOW, _MIDDLE = 0.45, 0.5
_MOST_REPEATED_RATINGS = 0.1


def scale_of(highest: float) -> float:
    return next((top for top in _SCALES if top >= highest), highest)


@dataclass(frozen=True)
class Histogram:
    """The values of one kind of event, rounded to twentieths."""

    values: Array
    counts: Array
    repeats: int
    """The number of events that are not the user's first on that item."""

    @staticmethod
    def by_kind(log: Log, kinds: list[str]) -> "dict[str, Histogram]":
        """One histogram for each of these kinds that has values."""

        def count(block: Block) -> Iterator[tuple[str, Array, Array, int]]:
            for kind in kinds:
                valued = block.where(block.is_kind([kind]) & np.isfinite(block.extras[VALUE]))
                # Beyond every rating scale, the exact size does not matter.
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
        """The lowest value, and the highest on the scale that holds all but a few outlying codes such as 99."""
        most = self.values[np.searchsorted(np.cumsum(self.counts) / self.counts.sum(), 1 - _OUTLIER_SHARE)]
        scale = scale_of(most if most != 1 else self.values[-1])
        return float(self.values[0]), float(self.values[self.values <= scale][-1])

    @property
    def are_counts(self) -> bool:
        """Whether the values exceed every rating scale, or get rarer from the smallest up, which ratings do not."""
        above = self.values > 0
        low, high = self.values[above].min(initial=np.inf), self.span[1]
        if low >= high:
            return high > _SCALES[-1]
        thirds = np.histogram(self.values[above].clip(max=high), 3, weights=self.counts[above])[0]
        thins_out = thirds[0] > max(thirds.sum() / 2, 3 * thirds[2]) and thirds[1] >= thirds[2] / 2
        return high > _SCALES[-1] or bool(thins_out)

    def type_given(self, by_name: ValueType | None) -> ValueType | None:
        """The type of the values, given what their name suggests. None if they could be either."""
        positive = self.values[self.values > 0]
        if len(self.values) == 1 and (by_name != "rating" or self.values[0] in (0, 1)):
            return "amount"
        if by_name:
            return None if by_name == "rating" and self.are_counts and self.counts.sum() >= _MIN_SAMPLE else by_name
        # A negative value is a rejection under either type. A lone -1 may also stand for no rating.
        unambiguous = len(positive) <= 1 or self.values[0] < -1
        is_repeated = self.repeats > _MOST_REPEATED_RATINGS * self.counts.sum()
        return "amount" if unambiguous or is_repeated or self.are_counts else None

    @property
    def likelier_type(self) -> ValueType:
        return "rating" if np.average(self.values, weights=self.counts) > np.mean(self.span) else "amount"

    def as_amounts(self) -> Thresholds:
        """A kind whose values are all 0 has them only because it shares a table with others."""
        return Thresholds(unrated=0.0 if self.values.tolist() == [0] else None)

    def as_ratings(self) -> Thresholds:
        (low, high), below, above = self.span, (self.values < 0).sum(), (self.values > 0).sum()
        if self.values.tolist() == [0]:
            return self.as_amounts()
        if low <= -high / 2 and (below > 1 or above <= 2):  # a scale around 0
            return Thresholds(dislike_below=0.0)
        reaches_top = self.counts.sum() >= _MIN_SAMPLE or self.values.tolist() == [0, 1]
        top = next((top for top in (_TOPS if reaches_top else _SCALES[1:]) if top >= high), high)
        # Some sites write 0 or -1 for an unrated interaction. A 0 then outnumbers the real low ratings.
        lower_half = self.counts[(self.values > 0) & (self.values <= _MIDDLE * top)]
        is_unrated = low == -1 or (low == 0 and len(lower_half) > 1 and self.counts[0] > 2 * lower_half.sum())
        above_middle = float(np.nextafter(np.float32(_MIDDLE * top), np.float32("inf")))
        return Thresholds(above_middle, _DISLIKE_BELOW * top, low if is_unrated else None)
