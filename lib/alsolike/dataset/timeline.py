"""A log's events by day. Finds outlying times, which must not determine the log's time span."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from alsolike.engine.codec import packable
from alsolike.kernels.jit import Array

DAY = 86_400_000_000

_MOST_OUTLIERS = 0.05
_FEW = 50
_PLACEHOLDER_DAYS = 3
_FEWEST_EVENTS = 20
_USUAL_DAYS, _USUAL_GAPS = 56, 20
# In days. A shop that opens every year is closed for less than a year.
_PAUSE, _SEASON, _MONTHS, _YEAR = 14, 90, 300, 360


@packable("timeline")
@dataclass(frozen=True)
class Timeline:
    """Each array is int64[days that have events], oldest first."""

    days: Array
    """Since 1970, in UTC."""
    events: Array
    first: Array
    last: Array
    """The times of each day's first and last event."""

    @staticmethod
    def of(times: Array) -> "Timeline":
        return Timeline._by_day(times, times, None)

    @staticmethod
    def merged(parts: "Iterable[Timeline]") -> "Timeline":
        columns = zip(*((part.first, part.last, part.events) for part in parts), strict=True)
        return Timeline._by_day(*map(np.concatenate, columns))

    @staticmethod
    def _by_day(firsts: Array, lasts: Array, counts: Array | None) -> "Timeline":
        day = firsts // DAY
        day -= (start := day.min() if len(day) else 0)
        events = np.bincount(day, counts).astype(np.int64)
        first, last = np.full(len(events), np.iinfo(np.int64).max), np.full(len(events), np.iinfo(np.int64).min)
        np.minimum.at(first, day, firsts)
        np.maximum.at(last, day, lasts)
        busy = np.flatnonzero(events)
        return Timeline(busy + start, events[busy], first[busy], last[busy])

    def events_on(self, days: Array) -> Array:
        """The event count on each of `days`, which are sorted and include all of this timeline's."""
        events = np.zeros(len(days), np.int64)
        events[np.searchsorted(days, self.days)] = self.events
        return events

    @property
    def oldest(self) -> int:
        """The first time, ignoring placeholder dates and a few events a year or more before the rest."""
        start, end = self._core()
        gaps = np.diff(self.days)
        usual = gaps[start : min(start + _USUAL_GAPS, end)].max(initial=0)
        apart = np.flatnonzero(gaps[:start] >= max(_YEAR, 2 * usual))
        if len(apart) and self.events[apart[-1] + 1 :].sum() >= _FEWEST_EVENTS:
            return int(self.first[apart[-1] + 1])
        return int(self.first[0])

    @property
    def newest(self) -> int:
        """The last time, ignoring a few events after a long pause: typos, or a reopened shop's first orders."""
        return int(self.last[next(iter(self._before_pauses(_PAUSE)), -1)])

    @property
    def first_mistyped(self) -> int | None:
        """The time of the first of a few events that come too long after the rest to be a shop's reopening."""
        for day in self._before_pauses(_MONTHS):
            # A typo in the year may land under a year after the rest. Such rows are scattered; real orders cluster.
            if self.days[day + 1] - self.days[day] >= _YEAR or self.events[day + 1 :].mean() < 2:
                return int(self.first[day + 1])
        is_alone = self.events[-1] == 1 and len(self.days) - 2 in self._before_pauses(_SEASON, times_usual=10)[:1]
        return int(self.first[-1]) if is_alone else None

    def _core(self) -> tuple[int, int]:
        """The positions of the first and last day that cannot be outliers, as too many events lie beyond them."""
        until = np.cumsum(self.events)
        most = _MOST_OUTLIERS * until[-1]
        start, end = int(np.searchsorted(until, most, "right")), int(np.searchsorted(until, until[-1] - most))
        lately = self.events[start : end + 1][-_USUAL_DAYS:]
        few = min(most, max(_FEW, np.median(lately) if len(lately) >= 7 else 0))
        # If nearly all rows share one placeholder time, the other rows have the true times.
        is_placeholder = self.last[end] - self.first[start] < DAY // 24
        end = len(until) - 1 if is_placeholder else int(np.searchsorted(until, until[-1] - few))
        return min(max(start, _PLACEHOLDER_DAYS), end), end

    def _before_pauses(self, least: int, times_usual: int = 2) -> Array:
        """The positions of the days that are followed by an unusually long pause, and then by only a few events."""
        start, end = self._core()
        gaps, last_year = np.diff(self.days), int(np.searchsorted(self.days, self.days[end] - _YEAR)) - 1
        usual = gaps[max(start, min(last_year, end - _USUAL_GAPS)) : end].max(initial=0)
        return end + np.flatnonzero(gaps[end:] >= max(least, times_usual * usual))
