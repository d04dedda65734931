"""One user's block: their stored history, then the events of a request."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from alsolike import clock
from alsolike.dataset.block import Block
from alsolike.dataset.cleaning import MOST_KINDS, NO_EXTRA
from alsolike.dataset.columns import VALUE, kind_name
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Summary
from alsolike.dataset.signal_names import usual_meaning
from alsolike.dataset.signals import Signals
from alsolike.engine import codec
from alsolike.errors import suggest
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import sorted_sets
from alsolike.online.artifacts import MappedShards
from alsolike.online.items import column_named
from alsolike.online.requests import Event, RequestError
from alsolike.scoring.rules import Rules

ANONYMOUS = Ids(pa.array([""], pa.large_string()), np.zeros(1, np.uint64))
"""No user's id is empty."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def stored_block(blocks: MappedShards[Block] | None, user: Ids) -> Block | None:
    """A copy of this user's part, which kernels can take."""
    if not (found := blocks and blocks.find(user.text[0].as_py(), int(user.hashes[0]))):
        return None
    block, row = found
    if len(block) == 1:  # `take` would not copy it
        return codec.decode(np.frombuffer(bytearray().join(codec.encode(block)), np.uint8))
    return block.take(np.array([row]))


def empty_block(user: Ids, summary: Summary, item_count: int) -> Block:
    extras = {name: np.empty(0, NO_EXTRA[name].dtype) for name in summary.extras if name in NO_EXTRA}
    block = Block.without_events(user, item_count)
    return replace(block, kinds=list(summary.kind_events), extras=extras, newest=summary.newest)


def with_excluded(block: Block, items: Array) -> Block:
    items = items if block.excluded is None else np.concatenate([block.excluded.columns, items])
    return replace(block, excluded=sorted_sets(np.zeros(len(items), np.int32), items, 1))


def with_attributes(block: Block, given: Mapping[str, Any], columns: list[str]) -> Block:
    row = {name: pa.nulls(1, pa.string()) for name in columns}
    if block.attributes is not None:
        row |= dict(zip(block.attributes.column_names, block.attributes.columns, strict=True))
    for name, value in given.items():
        row[column_named(columns, name, "users", "user_attributes")] = pa.array([value])
    return replace(block, attributes=pa.table(row))


def with_events(
    block: Block, events: Sequence[Event], items: Array, summary: Summary, rules: Rules, zone: str
) -> Block:
    """With `Signals.positives` applied. `items` has the events' item numbers. A stored event counts once."""
    kinds, kind, signals = _kinds(events, block.kinds, rules.signals)
    given = [_micros(event.timestamp, zone) if event.timestamp and summary.dated else None for event in events]
    # Ages count from the latest event, as they would after a refresh. But the model's own counts are of the run's time,
    # so a wrong clock or an old model must not make all of the stored history look ancient.
    latest = max([block.newest, *(time for time in given if time is not None)])
    newest, now = min(latest, block.newest + int(rules.horizon)), max(latest, int(block.time.max(initial=latest)))
    time = np.array([now + place if time is None else time for place, time in enumerate(given, 1)], np.int64)
    extras = {name: np.full(len(events), NO_EXTRA[name]) for name in block.extras}
    if VALUE in extras:
        extras[VALUE] = np.array([event.value for event in events], np.float32)

    overlap = np.flatnonzero(block.time >= time.min())
    stored = set(zip(*(each[overlap].tolist() for each in (block.item, block.time, block.kind)), strict=True))
    is_new = np.array([each not in stored for each in zip(items.tolist(), time.tolist(), kind.tolist(), strict=True)])

    def joined(old: Array, new: Array) -> Array:
        return np.concatenate([old, new[is_new]])

    block = replace(
        block,
        offsets=np.array([0, len(block.item) + is_new.sum()], np.int64),
        item=joined(block.item, items),
        time=joined(block.time, time),
        kind=joined(block.kind, kind),
        extras={name: joined(column, extras[name]) for name, column in block.extras.items()},
        kinds=kinds,
        newest=newest,
        earlier=block.earlier and replace(block.earlier, kinds=kinds),
    )
    return signals.positives(block.reordered(np.argsort(block.time, kind="stable")))


def _kinds(events: Sequence[Event], logged: list[str], signals: Signals) -> tuple[list[str], Array, Signals]:
    """The block's kinds with any new ones after them, each event's position among those, and what they all mean."""
    default = next(iter(signals.targets or logged))
    names = [kind_name(event.event or "") or default for event in events]
    kinds = list(dict.fromkeys([*logged, *names]))
    for kind in kinds[len(logged) :]:
        if len(kinds) > MOST_KINDS or not (meaning := signals.meanings.get(kind) or usual_meaning(kind, kinds)):
            raise RequestError("history.event", f"the log has no kind of event {kind[:100]!r}. {suggest(kind, logged)}")
        signals = replace(signals, meanings=signals.meanings | {kind: meaning})
    return kinds, np.array([kinds.index(name) for name in names], np.uint8), signals


def _micros(moment: datetime, zone: str) -> int:
    elapsed: timedelta = moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)) - _EPOCH
    return clock.micros(elapsed)
