"""Builds the Log: number the items, then shuffle events once into blocks of users."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from alsolike import clock
from alsolike.dataset.attributes import Attributes
from alsolike.dataset.block import Block
from alsolike.dataset.cleaned import Cleaned, Events
from alsolike.dataset.cleaning import NO_EXTRA, TOO_LATE, Chunk, check_kinds
from alsolike.dataset.columns import EXPIRY, ITEM, KIND, TIME, UNDATED, USER
from alsolike.dataset.findings import Finding, duplicates_and_returns, merge_findings
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Catalogue, Log
from alsolike.dataset.source_stats import DayCounts, SourceStats, day_counts
from alsolike.engine.codec import packable
from alsolike.engine.shards import Shards, Shared
from alsolike.errors import InputError
from alsolike.kernels.hashing import mix_into
from alsolike.kernels.histories import order_in_time
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import group

EVENTS_PER_BLOCK = 2_000_000
_NEVER = np.iinfo(np.int64).max
_BLOCKS_PER_ITEM_RANGE = 8
_FEW_CHUNKS = 4


@dataclass(frozen=True)
class Users:
    """The `users` table, fingerprinted."""

    tables: Shards[pa.Table]
    schema: pa.Schema


class Packed(NamedTuple):
    log: Log
    duplicates_and_returns: list[Finding]
    stats: SourceStats | None
    """None if `pack` was told not to apply the lookbacks."""


@packable("piece")
@dataclass(frozen=True)
class _BlockPart:
    """One chunk's events for one block. Items and kinds have their final numbers."""

    users: Ids
    columns: dict[str, Array]


@packable("notes")
@dataclass(frozen=True)
class _BlockStats:
    """Statistics collected while one block was packed."""

    findings: list[Finding]
    days: DayCounts
    user_rows: int
    """The number of rows in this block's part of the `users` table."""
    listed_users: int
    """How many of its users are in the `users` table."""
    examples: tuple[list[str], list[str]]
    """Example ids for an error message: one from the events, and some from the `users` table."""


def build_log(
    sources: Sequence[Events],
    as_of: int | None = None,
    items: Attributes | None = None,
    users: Users | None = None,
    events_per_block: int = EVENTS_PER_BLOCK,
) -> tuple[Log, list[Counter[str]]]:
    """The log, and each source's row counts by outcome. `as_of` defaults to just after the newest event."""
    cleaned = Cleaned.of(sources, as_of)
    return pack(cleaned, items, users, events_per_block).log, cleaned.outcomes


def _within_lookback(packed: Log) -> Log:
    if EXPIRY not in packed.summary.extras:
        return packed
    as_of = packed.summary.as_of
    if not any(packed.blocks.map(lambda block: bool((block.extras[EXPIRY] >= as_of).any())).collect()):
        when = clock.show(as_of)
        raise InputError(f"Every event is older than `lookback` at {when}. Lengthen it, or use an earlier --as-of.")
    return replace(packed, uncut=packed).as_at(as_of)


def pack(
    cleaned: Cleaned, items: Attributes | None, users: Users | None, events_per_block: int, uncut: bool = False
) -> Packed:
    """With `uncut`, the lookbacks are left for the caller to apply at some earlier time."""
    chunks, facts, as_of = cleaned.chunks, cleaned.facts, cleaned.as_of
    if not (events := cleaned.events):
        raise InputError(_why_empty(sum(cleaned.outcomes, Counter()), cleaned.now if as_of is None else as_of))
    if as_of is None:
        timeline = cleaned.timeline
        last, end = int(timeline.last[-1]), timeline.newest + 1
        as_of = cleaned.now if last == UNDATED else last + 1
    else:
        end = as_of
    lookbacks = [source.lookback for source in cleaned.sources]
    kinds = sorted({kind for chunk in facts for kind in chunk["kinds"]})
    check_kinds(kinds)
    extras = [name for name in NO_EXTRA if any(name in chunk["extras"] for chunk in facts)]

    count = 1 << ((events - 1) // events_per_block).bit_length()
    catalogue = _catalogue(chunks, len(facts), items, max(1, count // _BLOCKS_PER_ITEM_RANGE))
    user_schema = users.schema if users else None
    packer = _Packer(chunks.share(catalogue.ids), kinds, extras, count, lookbacks, end, as_of, user_schema)
    everything = chunks.union(users.tables) if users else chunks
    packed = everything.exchange(count, packer.split, packer.merge).keep()
    block_stats: list[_BlockStats] = packed.map(itemgetter(1)).collect()
    if users and not any(stats.listed_users for stats in block_stats):
        in_events, in_table = ([text for stats in block_stats for text in stats.examples[side]] for side in (0, 1))
        raise _unmatched("user", in_events, in_table)
    log = Log.survey(packed.map(itemgetter(0)), count, catalogue, as_of, cleaned.value_columns)
    findings = merge_findings(finding for stats in block_stats for finding in stats.findings)
    if uncut:
        return Packed(log, findings, None)
    log, user_rows = _within_lookback(log), sum(stats.user_rows for stats in block_stats) if users else None
    return Packed(log, findings, SourceStats.of(log, [stats.days for stats in block_stats], user_rows))


def _unmatched(what: str, in_events: list[str], in_table: list[str]) -> InputError:
    if not in_table:
        return InputError(
            f"The `{what}s` table has no rows with an id. Export it again, check its `where` if it has one, "
            f"or leave `{what}s` out."
        )
    return InputError(
        f"No {what} of the events, such as {in_events[0]!r}, is in the `{what}s` table, whose ids look "
        f"like {in_table[:3]}. Point `{what}s.{what}` at the column with the same ids."
    )


def _why_empty(dropped: Counter[str], before: int) -> str:
    if not dropped:
        return "The log has no rows. Check `events`, and its `where` if it has one."
    reasons = ", ".join(f"{count:,} ({reason})" for reason, count in dropped.items())
    remedy = "Give a later --as-of." if list(dropped) == [TOO_LATE] else "Check the columns that `events` names."
    return f"There are no events before {clock.show(before)}. Rows dropped: {reasons}. {remedy}"


def _catalogue(chunks: Shards[Chunk], count: int, items: Attributes | None, ranges: int) -> Catalogue:
    if count <= _FEW_CHUNKS:  # not worth a shuffle
        in_events, _ = Ids.merge(chunks.map(lambda chunk: chunk.items).collect())
    else:
        parts = chunks.exchange(
            ranges,
            lambda chunk: ((number, chunk.items[part]) for number, part in chunk.items.split(ranges)),
            lambda _, parts: Ids.merge(parts)[0],
        )
        in_events = Ids.join(parts.collect())
    if items is None:
        return Catalogue(in_events)
    ids, (active, in_table) = Ids.merge([in_events, items.ids])
    listed = np.zeros(len(ids), bool)
    listed[in_table] = True
    if not listed[active].any():
        raise _unmatched("item", in_events.text[:1].to_pylist(), items.ids.text[:3].to_pylist())
    return Catalogue(ids, listed, items.aligned(ids))


@dataclass(frozen=True)
class _Packer:
    items: Shared[Ids]
    kinds: list[str]
    extras: list[str]
    count: int
    lookbacks: list[int | None]
    """One per source."""
    end: int
    """The time from which lookbacks count. It is before `as_of` if outlying times determined `as_of`."""
    as_of: int
    user_schema: pa.Schema | None

    def split(self, part: Chunk | pa.Table) -> Iterator[tuple[int, _BlockPart | pa.Table]]:
        if isinstance(part, Chunk):
            yield from self._pieces(part)
        else:
            users = Attributes.of(part)
            yield from ((number, users.rows[rows]) for number, rows in users.ids.split(self.count))

    def _pieces(self, chunk: Chunk) -> Iterator[tuple[int, _BlockPart]]:
        columns = dict(chunk.columns)
        columns[ITEM] = self.items.value.find(chunk.items)[columns[ITEM]]
        if columns[ITEM].min(initial=0) < 0:
            raise InputError("The events changed while they were being read. Run the job again.")
        columns[KIND] = np.array([self.kinds.index(kind) for kind in chunk.kinds], np.uint8)[columns[KIND]]
        columns |= {name: np.full(len(columns[TIME]), NO_EXTRA[name]) for name in self.extras if name not in columns}
        if any(self.lookbacks):
            lookback = self.lookbacks[chunk.source]
            expiry = columns[TIME] + lookback if lookback else np.full(len(columns[TIME]), _NEVER)
            columns[EXPIRY] = np.where(expiry >= self.end, expiry.clip(min=self.as_of), expiry)
        offsets, order = group(chunk.users.range_numbers(self.count)[columns[USER]], self.count)
        for number, users in chunk.users.split(self.count):
            rows = order[offsets[number] : offsets[number + 1]]
            piece = {name: column.take(rows) for name, column in columns.items()}
            piece[USER] -= users.start
            yield number, _BlockPart(chunk.users[users], piece)

    def merge(self, number: int, parts: list[_BlockPart | pa.Table]) -> tuple[Block, _BlockStats]:
        pieces = [part for part in parts if isinstance(part, _BlockPart)] or [self._no_events()]
        users, renumberings = Ids.merge([piece.users for piece in pieces])
        user = np.concatenate([new[piece.columns[USER]] for new, piece in zip(renumberings, pieces, strict=True)])
        offsets, by_user = group(user, len(users))
        names = [ITEM, TIME, KIND, *self.extras, *[EXPIRY] * any(self.lookbacks)]
        columns = {name: np.concatenate([piece.columns[name] for piece in pieces]) for name in names}
        ties = self._tie_breakers(users.hashes[user], columns)
        order = by_user.take(order_in_time(offsets, columns[TIME].take(by_user), ties.take(by_user)))
        columns = {name: column.take(order) for name, column in columns.items()}
        attributes, listed = None, users[:0]
        if self.user_schema is not None:
            tables = [part for part in parts if isinstance(part, pa.Table)] or [self.user_schema.empty_table()]
            table = Attributes.of(pa.concat_tables(tables))
            attributes, listed = table.aligned(users), table.ids
        item, time, kind = (columns.pop(name) for name in (ITEM, TIME, KIND))
        items = len(self.items.value)
        block = Block(number, users, offsets, item, time, kind, columns, attributes, self.kinds, items, newest=0)
        examples = users.text[:1].to_pylist(), listed.text[:3].to_pylist()
        current, listed_users = block.before(self.as_of), int(np.sum(users.find(listed) >= 0))
        block_stats = _BlockStats(
            duplicates_and_returns(current, self.items.value), day_counts(current), len(listed), listed_users, examples
        )
        return block.without_idle_users(), block_stats

    def _tie_breakers(self, user_hashes: Array, columns: dict[str, Array]) -> Array:
        """Orders events of equal time: by a hash of user, item and kind, then by one of the other columns."""
        kinds, numbers = Ids.encode(pa.array(self.kinds))
        mix_into(user_hashes, self.items.value.hashes[columns[ITEM]] ^ (kinds.hashes[numbers] >> 1)[columns[KIND]])
        if not self.extras:
            return user_hashes
        rest = np.zeros(len(user_hashes), np.uint64)
        for name in self.extras:
            mix_into(rest, columns[name].view(f"u{columns[name].itemsize}").astype(np.uint64))
        return user_hashes >> 24 << 24 | rest >> 40

    def _no_events(self) -> _BlockPart:
        types = {USER: np.int32, ITEM: np.int32, TIME: np.int64, KIND: np.uint8, EXPIRY: np.int64}
        types |= {name: NO_EXTRA[name].dtype for name in self.extras}
        return _BlockPart(self.items.value[:0], {name: np.empty(0, dtype) for name, dtype in types.items()})
