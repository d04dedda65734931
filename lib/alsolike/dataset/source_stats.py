"""Counts of what a run read. They are stored beside the tables, and the next run compares its own with them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.timeline import DAY, Timeline

_RECENT_DAYS = 366
_USUAL_DAYS = 56
_FEWEST_LOST, _FEWEST_EXPECTED = 2, 5
_FEWEST_DOUBLED = 20
_FEWEST_ON_A_LOST_DAY = 10
_DEVIATIONS = 4

DayCounts = tuple[Timeline, Timeline, Timeline]


def day_counts(block: Block) -> DayCounts:
    """Timelines of all events, of rows that duplicate another, and of rows that have a duplicate."""
    copies = block.duplicates()
    originals = copies[np.diff(copies, prepend=-1) > 1] - 1
    return Timeline.of(block.time), Timeline.of(block.time[copies]), Timeline.of(block.time[originals])


@dataclass(frozen=True)
class SourceStats:
    """Days are counted since 1970, in UTC."""

    as_of: int
    events: int
    users: int
    newest: int
    """As in the log's summary, so outlying times do not count."""
    last: int
    """The time of the very last event."""
    days: list[int]
    """The latest days that have events."""
    day_events: list[int]
    doubled_days: list[int]
    """The days on which most rows have a duplicate, far more than on other days."""
    doubled_rows: list[int]
    repeated_share: float
    """The share of a typical day's distinct rows that have a duplicate."""
    table_rows: dict[str, int] = field(default_factory=dict)
    """The row counts of `items`, `users` and `rules.exclude`, where known."""

    @staticmethod
    def of(log: Log, counts: Sequence[DayCounts] | None = None, user_rows: int | None = None) -> "SourceStats":
        """Takes a pass over the log, unless the blocks' counts are given."""
        counts = counts or log.blocks.map(day_counts).collect()
        everything, copies, originals = map(Timeline.merged, zip(*counts, strict=True))
        days, listed = everything.days, log.catalogue.listed
        distinct, repeated = everything.events - copies.events_on(days), originals.events_on(days)
        share = float(np.median(repeated / distinct))
        chance = share * distinct + _DEVIATIONS * np.sqrt(distinct * share * (1 - share))
        doubled = (repeated >= (1 + share) / 2 * distinct) & (repeated > chance)
        rows = {"items": None if listed is None else int(listed.sum()), "users": user_rows}
        return SourceStats(
            as_of=int(log.summary.as_of),
            events=log.summary.events,
            users=log.summary.users,
            newest=everything.newest,
            last=int(everything.last[-1]),
            days=days[-_RECENT_DAYS:].tolist(),
            day_events=everything.events[-_RECENT_DAYS:].tolist(),
            doubled_days=days[doubled].tolist(),
            doubled_rows=repeated[doubled].tolist(),
            repeated_share=share,
            table_rows={name: count for name, count in rows.items() if count is not None},
        )

    @property
    def longest_silence(self) -> int:
        """The longest run of whole days without an event, over the last year."""
        end = self.newest // DAY
        return int(np.diff([day for day in self.days if end - _RECENT_DAYS < day <= end]).max(initial=1)) - 1

    def has_grown(self, before: "SourceStats") -> bool:
        return self.newest > before.newest or self.last > before.last or self.events > before.events

    def is_silent_until(self, time: int) -> bool:
        """Whether `time` is on a later day than the newest event, and several events were to be expected in between."""
        end = self.newest // DAY
        rate = self._events_in(range(end - 27, end + 1)) / min(28, end + 1 - self.days[0])
        return time // DAY > end and rate * (time // DAY - end) >= _FEWEST_EXPECTED

    def lost_from_the_end(self, before: "SourceStats", until: int, same_config: bool) -> int:
        """How many events of `before`, from this log's end until `until`, are now missing; 0 if only a few.

        A changed config may filter rows out. Then only whole days count, on which this log should have had events.
        """
        if self.newest >= before.newest or not (same_config or self.is_silent_until(before.newest)):
            return 0
        days = range(self.newest // DAY + (not same_config), min(before.newest // DAY + 1, until // DAY))
        lost = before._events_in(days) - self._events_in(days)
        return lost if lost >= max(_FEWEST_LOST, np.median(self.day_events[-_USUAL_DAYS:]) / 2) else 0

    def lost_inside(self, before: "SourceStats") -> dict[int, int]:
        """The number of missing events, for each day inside this log that has lost at least three quarters of them.

        A day that has only fallen to the level of earlier days is skipped: its rows expired, as views may after a
        month.
        """
        now, lost = Counter(dict(zip(self.days, self.day_events, strict=True))), {}
        for day, events in zip(before.days, before.day_events, strict=True):
            if self.days[0] < day < self.newest // DAY:
                earlier = [now[other] for other in (day - 7, day - 14) if other > self.days[0]] or [now[day - 1]]
                if min(events, *earlier) >= max(4 * now[day], _FEWEST_ON_A_LOST_DAY):
                    lost[day] = events - now[day]
        return lost

    def loaded_twice(self, before: "SourceStats | None") -> list[int]:
        """The days whose rows have been duplicated since `before`, unless those rows are few."""
        nearly_all = before and self.repeated_share > max(0.9, (1 + before.repeated_share) / 2)
        if nearly_all and self.events >= _FEWEST_DOUBLED:
            return self.days  # so many days are doubled that none stands out
        known = set(before.doubled_days if before else ())
        found = {day: rows for day, rows in zip(self.doubled_days, self.doubled_rows, strict=True) if day not in known}
        return list(found) if sum(found.values()) >= _FEWEST_DOUBLED else []

    def _events_in(self, days: range) -> int:
        return sum(events for day, events in zip(self.days, self.day_events, strict=True) if day in days)
