"""The one pass over a source: drop unusable rows, count why, and encode the rest compactly."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alsolike import clock
from alsolike.dataset.columns import BASKET, DEFAULT_KIND, FAULT, ITEM, KIND, PRICE, ROW, TIME, USER, VALUE, kind_name
from alsolike.dataset.faults import NO_PRICE, NO_TIME, NO_VALUE, UNREADABLE
from alsolike.dataset.findings import MOST_EXAMPLES, MOST_UNREADABLE_EXAMPLES, format_row
from alsolike.dataset.ids import Ids
from alsolike.dataset.timeline import Timeline
from alsolike.engine.codec import packable
from alsolike.errors import InputError
from alsolike.kernels.jit import Array

MOST_KINDS = 255
NO_EXTRA: dict[str, Any] = {VALUE: np.float32("nan"), PRICE: np.float32("nan"), BASKET: np.int64(0)}
"""The optional columns, and the value that marks each as missing."""

_EARLIEST = clock.parse("0002-01-01")  # the year 1 stands for no date

TOO_LATE = "at or after as_of"
IN_FUTURE = "time in the future"
MISTYPED = "a time long after the rest of the log"


@packable("chunk")
@dataclass(frozen=True)
class Chunk:
    """A few million clean events in the source's order. Users, items and kinds are numbered within the chunk."""

    users: Ids
    items: Ids
    kinds: list[str]
    columns: dict[str, Array]
    dropped: dict[str, int]
    examples: dict[str, list[str]]
    source: int

    def facts(self) -> dict[str, Any]:
        time = self.columns[TIME]
        highest = np.full(len(self.kinds), np.nan, np.float32)
        if VALUE in self.columns:
            np.fmax.at(highest, self.columns[KIND], self.columns[VALUE])
        return {
            "source": self.source,
            "events": len(time),
            "timeline": Timeline.of(time),
            "kinds": self.kinds,
            "highest": {kind: value for kind, value in zip(self.kinds, highest, strict=True) if not np.isnan(value)},
            "extras": [name for name in NO_EXTRA if name in self.columns],
            "dropped": self.dropped,
            "examples": self.examples,
        }

    def without_mistyped(self, start: int) -> "Chunk":
        """Drops the rows from that time on, with the ids that only they have, and counts them as MISTYPED."""
        if not len(late := np.flatnonzero(self.columns[TIME] >= start)):
            return self
        rows = {
            USER: self.users.text.take(self.columns[USER][late]),
            ITEM: self.items.text.take(self.columns[ITEM][late]),
        }
        examples = _examples(pa.table(rows | {TIME: self.columns[TIME][late]}), np.arange(len(late))[:MOST_EXAMPLES])
        columns = {name: np.delete(column, late) for name, column in self.columns.items()}
        (users, columns[USER]), (items, columns[ITEM]) = (
            np.unique(columns[name], return_inverse=True) for name in (USER, ITEM)
        )
        return replace(
            self,
            users=self.users[users],
            items=self.items[items],
            columns={name: column.astype(self.columns[name].dtype, copy=False) for name, column in columns.items()},
            dropped=self.dropped | {MISTYPED: len(late)},
            examples=self.examples | {MISTYPED: examples},
        )


def clean(events: pa.Table, source: int, before: int, now: int, ignored: Collection[str], place: str) -> Chunk:
    """`events` has the standard columns, with times in microseconds. A row is counted under its first fault."""
    time = events[TIME].fill_null(0).to_numpy()
    kinds, kind = _kinds(events)
    extras = {name: _extra(events[name], name) for name in NO_EXTRA if name in events.column_names}
    faults = {
        **_marked(events),
        "no user id": _missing(events[USER]),
        "no item id": _missing(events[ITEM]),
        NO_TIME: _missing(events[TIME]) | (time < _EARLIEST),
        "no kind of event": kind < 0,
        IN_FUTURE: time > now,
        TOO_LATE: time >= before,
        "ignored by `signals`": np.array([name in ignored for name in [*kinds, None]])[kind],
    }
    for name, reason in {VALUE: NO_VALUE, PRICE: NO_PRICE}.items():
        if name in extras:
            faults[reason] = ~np.isfinite(extras[name]) & events[name].is_valid().to_numpy()
    keep, dropped, examples = np.ones(len(events), bool), {}, {}
    for reason, faulty in faults.items():
        if len(rows := np.flatnonzero(faulty & keep)):
            dropped[reason] = len(rows)
            examples[reason] = _examples(
                events, rows[: MOST_UNREADABLE_EXAMPLES if reason in UNREADABLE else MOST_EXAMPLES]
            )
            keep &= ~faulty
    ids, columns = events.select([USER, ITEM]), {TIME: time, KIND: kind.astype(np.uint8), **extras}
    if dropped:
        ids, columns = ids.filter(keep), {name: column[keep] for name, column in columns.items()}
    (users, columns[USER]), (items, columns[ITEM]) = Ids.encode(ids[USER]), Ids.encode(ids[ITEM])
    users.check_intact(place)
    items.check_intact(place)
    return Chunk(users, items, kinds, columns, dropped, examples, source)


def check_kinds(kinds: list[str]) -> None:
    if len(kinds) > MOST_KINDS:
        raise InputError(
            f"The log has more than {MOST_KINDS} kinds of event, such as {kinds[0]!r} and {kinds[1]!r}. "
            "Point `events.event` at the column that says view, purchase and so on."
        )


def _marked(events: pa.Table) -> dict[str, Array]:
    """The faults that were marked while the file was read."""
    if FAULT not in events.column_names or events[FAULT].null_count == len(events):
        return {}
    reasons = events[FAULT].drop_null().unique().to_pylist()
    return {reason: pc.equal(events[FAULT], reason).fill_null(False).to_numpy() for reason in reasons}


def _examples(events: pa.Table, rows: Array) -> list[str]:
    chosen = (events.slice(row, 1).to_pylist()[0] for row in rows.tolist())
    return [format_row(row.get(ROW) or row) for row in chosen]


def _missing(column: pa.ChunkedArray) -> Array:
    missing = pc.is_null(column, nan_is_null=True)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        missing = pc.or_kleene(missing, pc.equal(pc.binary_length(column), 0))
    return missing.to_numpy()


def _kinds(events: pa.Table) -> tuple[list[str], Array]:
    if KIND not in events.column_names:
        return [DEFAULT_KIND], np.zeros(len(events), np.int32)
    column = events[KIND]
    if FAULT in events.column_names:  # a broken row may have anything there
        column = pc.if_else(events[FAULT].is_null(), column, None)
    kinds, numbers = Ids.encode(column)
    check_kinds(kinds.text[: MOST_KINDS + 1].to_pylist())
    kinds, merged = Ids.encode(pa.array([kind_name(kind) for kind in kinds.text.to_pylist()], pa.string()))
    return kinds.text.to_pylist(), np.append(merged, np.int32(-1))[numbers]


def _extra(column: pa.ChunkedArray, name: str) -> Array:
    with np.errstate(over="ignore"):
        return column.fill_null(NO_EXTRA[name].item()).to_numpy().astype(NO_EXTRA[name].dtype)
