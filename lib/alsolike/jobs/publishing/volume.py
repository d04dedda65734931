"""Whether a log's latest day is far below what that weekday usually brings.

Days are counted back from a cut-off by the clock of the config's zone, so one at midday is compared with earlier
middays. Times that are only dates are counted by whole dates.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from alsolike import clock
from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.timeline import DAY
from alsolike.kernels.jit import Array

_WEEKS = 8
_YEAR, _LONGEST_YEAR = 365, 385  # the second is from an early Easter to a late one
_DAYS_AROUND_EASTER = 3
_FEWEST_EVENTS = 50
_SPREADS = 4


@dataclass(frozen=True)
class Shortfall:
    days: range
    """Counted back from the cut-off."""
    events: int
    usual: int


@dataclass(frozen=True)
class Calendar:
    """The dates of the days before a cut-off."""

    until: int
    zone: str = "UTC"
    closed_dates: Collection[date] = field(default=(), compare=False)

    @property
    def _wall_clock(self) -> datetime:
        """Arithmetic on it goes by the calendar, whenever the clocks change."""
        return clock.to_datetime(self.until).astimezone(ZoneInfo(self.zone))

    def edge(self, day: int) -> int:
        """The end of a day, and the start of the one after it."""
        return clock.parse((self._wall_clock - timedelta(day)).isoformat())

    def whole_dates(self, is_given: bool, now: int) -> "Calendar":
        """Up to the last date that is over. A cut-off that was not given lies just after the start of its date."""
        midnight = replace(self, until=clock.parse(self._wall_clock.date().isoformat(), self.zone))
        return midnight if is_given or midnight.edge(-1) > now else replace(self, until=midnight.edge(-1))

    def closed(self) -> set[int]:
        """The days that overlap a closed date."""
        last = self._wall_clock.replace(tzinfo=None) - timedelta.resolution
        return {(last - datetime.combine(day, edge)).days for day in self.closed_dates for edge in (time.min, time.max)}

    def a_year_before(self, day: int) -> set[int]:
        """Where a holiday on this day was last year: it keeps its date, its weekday, or its distance from Easter."""
        today = (self._wall_clock - timedelta(day + 0.5)).date()
        same_weekday = today - timedelta(weeks=52)
        dates = {same_weekday, date(today.year - 1, today.month, 1) + timedelta(today.day - 1)}
        if (same_weekday.day - 1) // 7 != (today.day - 1) // 7 or same_weekday.month != today.month:
            dates.add(today - timedelta(weeks=53))  # as the fourth Thursday of a month is in some years
        if abs((after_easter := today - _easter(today.year)).days) <= _DAYS_AROUND_EASTER:
            dates.add(_easter(today.year - 1) + after_easter)
        return {day + (today - then).days for then in dates}


@cache
def _easter(year: int) -> date:
    return (datetime(year, 1, 1) + pd.offsets.Easter()).date()


def daily_events(
    log: Log, calendar: Calendar, dates: Calendar, kinds: Collection[str], nights: int = 1
) -> list[tuple[Calendar, Array]]:
    """All events, and those of these kinds, on the log's whole days: int64[days], the latest first.

    Each series is counted by `calendar` or, if most of its times are only dates, by `dates`. It goes back far enough
    to check that many `nights`.
    """
    idle = max(0, (calendar.until - 1 - log.summary.newest) // DAY)
    days = range(min((calendar.until - log.summary.oldest) // DAY + 2, idle + nights + _LONGEST_YEAR + 14 * _WEEKS) + 1)
    edges = {each: np.array([each.edge(day) for day in days]) for each in (calendar, dates)}
    midnights = np.union1d(edges[dates], (dates.until // DAY - np.array(days)) * DAY)  # a date may come as one in UTC
    marks = np.unique(np.concatenate([*edges.values(), midnights, midnights + 1]))

    def count(block: Block) -> Array:
        place = np.searchsorted(marks, block.time, "right")
        return np.stack(
            [np.bincount(chosen, minlength=len(marks) + 1) for chosen in (place, place[block.is_kind(kinds)])]
        )

    series = []
    for counts in np.sum(log.blocks.map(count).collect(), axis=0):
        chosen = dates if 2 * counts[np.searchsorted(marks, midnights) + 1].sum() > counts[1:-1].sum() else calendar
        before = np.cumsum(counts)[np.searchsorted(marks, edges[chosen][edges[chosen] >= log.summary.oldest])]
        events = -np.diff(before)
        # Events on a date that is under way show that the empty days before it were closed.
        closed = (
            int(np.argmax(events > 0)) if events.any() and chosen.until <= log.summary.newest < calendar.until else 0
        )
        series.append((replace(chosen, until=chosen.edge(closed)), events[closed:]))
    return series


def shortfall(events: Array, new_days: int, calendar: Calendar, share: float) -> Shortfall | None:
    """`events` are by day, the latest first. The `new_days`, up to a week, never count towards what is usual."""
    silent = int(np.argmax(events > 0))
    checked_days = max(silent, min(new_days, 7), 1)
    if len(past := events[checked_days : checked_days + 7 * _WEEKS]) < 7:
        return None
    weekly = np.array([np.median(past[weekday::7]) for weekday in range(7)])
    # A lull that was published already is the new level.
    lately = [count / weekly[day % 7] for day, count in enumerate(past[:7]) if count and weekly[day % 7]][:2]
    usual = weekly[(np.arange(checked_days) - checked_days) % 7] * min([1, *lately])
    closed = calendar.closed()
    for day in range(checked_days):
        last_year = min(_share_of_usual(events, then) for then in calendar.a_year_before(day))
        usual[day] *= 0 if day in closed else last_year if last_year < share else 1

    if (missed := usual[:silent]).sum() >= _FEWEST_EVENTS and silent > _longest_silence(past):
        holidays = sum(_share_of_usual(events, day) == 0 for day in range(checked_days, checked_days + _YEAR))
        if np.count_nonzero(missed) > (holidays > 1):  # a log that closes for holidays may miss one day
            return Shortfall(range(silent), 0, round(missed.sum()))
    least = min(share, np.exp(-_SPREADS * _spread(past)))
    for day in [day for day in range(silent, checked_days) if usual[day] >= _FEWEST_EVENTS and events[day]][:1]:
        if events[day] < least * usual[day]:
            return Shortfall(range(day, day + 1), int(events[day]), round(usual[day]))
    return None


def _share_of_usual(events: Array, day: int) -> float:
    """The day's events over the median of that weekday in earlier weeks, or 1 if that median is too small."""
    earlier = events[day + 7 : day + 7 * _WEEKS + 1 : 7]
    usual = float(np.median(earlier)) if len(earlier) else 0
    return events[day] / usual if usual >= _FEWEST_EVENTS else 1


def _longest_silence(events: Array) -> int:
    """The gap in days to tolerate in a sparse log. A busy log's gaps are closed days, known by their weekday."""
    if np.median(events) >= _FEWEST_EVENTS:
        return 0
    return 2 * int(np.diff(np.flatnonzero(np.r_[1, events, 1])).max() - 1)


def _spread(events: Array) -> float:
    """The standard deviation of the logarithm of a day's count, estimated so that odd days do not matter."""
    lag = 7 if len(events) >= 14 else 1
    both = (events[lag:] > 0) & (events[:-lag] > 0)
    changes = np.abs(np.log(events[lag:][both] / events[:-lag][both]))
    return float(np.median(changes)) * 1.4826 / np.sqrt(2) if len(changes) else np.inf
