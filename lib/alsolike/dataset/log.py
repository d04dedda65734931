"""The Log: what happened, as blocks on the executors and a summary on the driver."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from alsolike import clock
from alsolike.dataset.block import Block
from alsolike.dataset.column_roles import ColumnRoles, RoleSettings, find_roles
from alsolike.dataset.columns import EFFECT, UNDATED, VALUE
from alsolike.dataset.ids import Ids
from alsolike.dataset.names import is_among
from alsolike.dataset.text_vectors import TextVectors
from alsolike.dataset.timeline import Timeline
from alsolike.engine.codec import stored
from alsolike.engine.shards import InMemory, Shards
from alsolike.errors import InputError
from alsolike.kernels.feedback import DISLIKED
from alsolike.kernels.histories import pair_sizes
from alsolike.kernels.jit import Array

T = TypeVar("T")
Combine = Callable[[Array, Array], Array]

ValueColumns = dict[str, list[tuple[str, float]]]
"""For each kind, per source that has values for it: the name of the value column, and the highest value."""

_ITEMS_PER_SUM = 250_000
_SAMPLED_EVENTS = 200_000


@stored("catalogue", "ids listed attributes roles text")
@dataclass(frozen=True)
class Catalogue:
    """The item index: every item of the events and of the `items` table."""

    ids: Ids
    listed: Array | None = None
    """bool[items]: which are in the `items` table, if there is one."""
    attributes: pa.Table | None = None
    """That table's other columns, one row per item."""
    known_roles: ColumnRoles | None = None
    """What those columns are, if that was settled when the log was read."""
    text: TextVectors | None = None

    @property
    def names(self) -> list[str]:
        return [] if self.attributes is None else self.attributes.column_names

    @cached_property
    def roles(self) -> ColumnRoles:
        return self.known_roles or find_roles(self.attributes, self.listed, RoleSettings())


@stored(
    "summary",
    "as_of oldest newest block_users kind_events item_events pair_sizes extras user_columns value_columns"
    " least_value dislikes strays last_stray",
)
@dataclass(frozen=True)
class Summary:
    as_of: int
    oldest: int
    newest: int
    """The log's time span, without outliers. Decay, windows and folds are measured from it."""
    block_users: list[int]
    """The number of users in each block."""
    kind_events: dict[str, int]
    item_events: Array
    pair_sizes: Array
    """A histogram of events per (user, item); see `kernels.histories.pair_sizes`."""
    extras: list[str]
    """Which of value, price and basket the log has."""
    user_columns: list[str]
    value_columns: ValueColumns = field(default_factory=dict)
    least_value: float | None = -np.inf
    dislikes: int | None = None
    """Set once the blocks hold only positive events. The other counts then cover only those events."""
    strays: int = 0
    """How many events lie outside `oldest` and `newest`."""
    last_stray: int | None = None
    """The time of the last event, if that is after `newest`."""

    @property
    def last(self) -> int:
        """The time of the very last event."""
        return self.newest if self.last_stray is None else self.last_stray

    @property
    def events(self) -> int:
        return sum(self.kind_events.values())

    @property
    def users(self) -> int:
        return sum(self.block_users)

    @property
    def dated(self) -> bool:
        return not self.oldest == self.newest == UNDATED


@dataclass(frozen=True)
class Log:
    """Events strictly before `summary.as_of`. Every user in it has at least one."""

    blocks: Shards[Block]
    catalogue: Catalogue
    summary: Summary
    uncut: "Log | None" = None
    """If there is a lookback, the log including older events. Logs for earlier cut-offs are made from it."""

    @staticmethod
    def survey(
        blocks: Shards[Block], count: int, catalogue: Catalogue, as_of: int, value_columns: ValueColumns | None = None
    ) -> "Log":
        """Summarise blocks numbered below `count`, and set each block's `newest` to that of the whole log."""
        per_block = [stats for stats in blocks.map(_block_stats).collect() if stats["users"]]
        if not per_block:
            raise InputError(f"There are no events before {clock.show(as_of)}. Choose a later time.")
        users = {stats["number"]: stats["users"] for stats in per_block}
        kinds = [kind for kind in per_block[0]["kinds"] if any(kind in stats["logged_kinds"] for stats in per_block)]
        values, dislikes = (
            [stats[key] for stats in per_block if stats[key] is not None] for key in ("least", "dislikes")
        )
        timeline = Timeline.merged(stats["timeline"] for stats in per_block)
        oldest, newest, last = timeline.oldest, timeline.newest, int(timeline.last[-1])
        summary = Summary(
            as_of=as_of,
            oldest=oldest,
            newest=newest,
            block_users=[users.get(number, 0) for number in range(count)],
            kind_events={kind: int(sum(stats["kinds"][kind] for stats in per_block)) for kind in kinds},
            item_events=_by_item(blocks, len(catalogue.ids), _item_events, np.add).astype(np.int64),
            pair_sizes=np.sum([stats["pair_sizes"] for stats in per_block], axis=0),
            extras=per_block[0]["extras"],
            user_columns=per_block[0]["user_columns"],
            value_columns=value_columns or {},
            least_value=min(values, default=None),
            dislikes=sum(dislikes) if dislikes else None,
            strays=int(timeline.events[(timeline.first < oldest) | (timeline.last > newest)].sum()),
            last_stray=last if last > newest else None,
        )
        return Log(blocks.map(partial(replace, newest=newest)), catalogue, summary)

    @property
    def item_count(self) -> int:
        return len(self.catalogue.ids)

    @property
    def known_items(self) -> Array:
        """bool[items]: which have an event or a row in `items`. After a cut-off, the index also holds later items."""
        active = self.summary.item_events > 0
        return active if self.catalogue.listed is None else active | self.catalogue.listed

    def before(self, as_of: int) -> "Log":
        """The log as it was at an earlier time, on the same blocks and item index."""
        return self.with_blocks(self.blocks.map(lambda block: block.before(as_of).without_idle_users()), as_of)

    def with_blocks(self, blocks: Shards[Block], as_of: int | None = None) -> "Log":
        """The log with these blocks instead, and a new summary."""
        as_of, count = self.summary.as_of if as_of is None else as_of, len(self.summary.block_users)
        return Log.survey(blocks, count, self.catalogue, as_of, self.summary.value_columns)

    def with_catalogue(self, catalogue: Catalogue) -> "Log":
        """The catalogue must have the same item index."""
        return replace(self, catalogue=catalogue, uncut=self.uncut and self.uncut.with_catalogue(catalogue))

    def with_roles(self, given: RoleSettings) -> "Log":
        """With the roles of the catalogue's columns settled. Where they are in doubt, the events decide."""
        sample = next(number for number, users in enumerate(self.summary.block_users) if users)

        def pairs() -> tuple[Array, Array]:
            return self.blocks.flat_map(lambda block: [_successive_items(block)] * (block.number == sample)).collect()[
                0
            ]

        roles = find_roles(self.catalogue.attributes, self.catalogue.listed, given, pairs)
        return self.with_catalogue(replace(self.catalogue, known_roles=roles))

    @property
    def history(self) -> "Log":
        """All events that were read, including those before the lookback."""
        return self.uncut or self

    def as_at(self, as_of: int) -> "Log":
        """What a run at that time would have read. Unlike `before`, it reaches past this log's lookback."""
        if self.uncut is None:
            return self.before(as_of)
        past = self.uncut.before(as_of)
        return replace(past, blocks=past.blocks.keep(), uncut=self.uncut)

    def without_columns(self, names: Collection[str]) -> "Log":
        """With these columns of `items` and `users` emptied, and with them any text vectors that were made from one."""
        blocks = self.blocks
        if any(is_among(name, names) for name in self.summary.user_columns):
            blocks = blocks.map(lambda block: replace(block, attributes=_emptied(block.attributes, names)))
        catalogue = replace(self.catalogue, attributes=_emptied(self.catalogue.attributes, names))
        if catalogue.text and any(is_among(name, names) for name in catalogue.text.columns):
            catalogue = replace(catalogue, text=catalogue.text.emptied())
        return replace(self, blocks=blocks, catalogue=catalogue)

    def of_users(self, users: Ids) -> "Log":
        """Only these users' histories, for scoring. The summary still describes the whole log."""
        shared = self.blocks.share(users)

        def theirs(block: Block) -> list[Block]:
            numbers = block.users.find(shared.value)
            return [block.take(np.sort(numbers[numbers >= 0]))] if (numbers >= 0).any() else []

        return replace(self, blocks=self.blocks.flat_map(theirs))

    def sum_by_item(self, entries: Callable[[Block], tuple[Array, Array | None]]) -> Array:
        """float64[items], from each block's (items, amounts). No amounts means 1 each."""

        def sums(block: Block) -> Array:
            items, amounts = entries(block)
            return np.bincount(items, amounts, block.item_count)

        return self.by_item(sums)

    def by_item(self, values: Callable[[Block], Array], combine: Combine = np.add) -> Array:
        """float64[items, ...]: all blocks' values[items, ...] combined, starting from zeros."""
        return _by_item(self.blocks, self.item_count, values, combine)

    def longest_silence(self, span: int) -> int:
        """The longest time without an event in the log's last `span`, rounded up to a 200th of that."""
        start, step = self.summary.newest - span, max(span // 200, 1)
        busy = self.blocks.map(lambda block: np.unique((block.time - start).clip(0, span) // step)).collect()
        return (int(np.diff(np.unique(np.concatenate(busy))).max(initial=0)) + 1) * step

    def apply(self, function: "Callable[[Log], T]") -> T:
        """function(self), inside one task if the log is a single block."""
        if self.blocks.count != 1:
            return function(self)
        return self.flat_apply(lambda log: InMemory([function(log)])).collect()[0]

    def collect_each(self, functions: "Sequence[Callable[[Log], Shards[T]]]", in_tasks: bool = True) -> list[T]:
        """The collected results of each function. If the log is a single block, each runs in a task of its own."""
        if self.blocks.count != 1 or not in_tasks or not functions:
            return [value for function in functions for value in function(self).collect()]
        shared, numbers = self.blocks.share((self.catalogue, self.summary)), range(len(functions))
        found = self.blocks.exchange(
            len(functions),
            lambda block: ((number, block) for number in numbers),
            lambda number, blocks: functions[number](Log(InMemory(blocks), *shared.value)).collect(),
        )
        return [value for values in found.collect() for value in values]

    def flat_apply(self, function: "Callable[[Log], Shards[T]]") -> Shards[T]:
        """Like `apply`, for results that stay on the executors."""
        if self.blocks.count != 1:
            return function(self)
        shared = self.blocks.share((self.catalogue, self.summary))
        return self.blocks.flat_map(lambda block: function(Log(InMemory([block]), *shared.value)).collect())


def _emptied(table: pa.Table | None, names: Collection[str]) -> pa.Table | None:
    for number, name in enumerate([] if table is None else table.column_names):
        if table is not None and is_among(name, names):
            table = table.set_column(number, name, pa.nulls(len(table)))
    return table


def _successive_items(block: Block) -> tuple[Array, Array]:
    later = np.flatnonzero(np.diff(block.item[:_SAMPLED_EVENTS])) + 1
    later = later[~np.isin(later, block.offsets)]
    return block.item[later - 1], block.item[later]


def _block_stats(block: Block) -> dict[str, Any]:
    logged, least = block.all_events, np.fmin.reduce(block.extras.get(VALUE, ()), initial=np.nan)
    return {
        "number": block.number,
        "users": len(block),
        "timeline": Timeline.of(logged.time),
        "kinds": dict(zip(block.kinds, np.bincount(block.kind, minlength=len(block.kinds)), strict=True)),
        "logged_kinds": [block.kinds[kind] for kind in np.flatnonzero(np.bincount(logged.kind))],
        "least": None if np.isnan(least) else least,
        "dislikes": None if block.logged is None else int(np.count_nonzero(block.logged.extras[EFFECT] == DISLIKED)),
        "pair_sizes": pair_sizes(block.offsets, block.item, block.item_count, len(block.item))[0],
        "extras": list(block.extras),
        "user_columns": [] if block.attributes is None else block.attributes.column_names,
    }


def _item_events(block: Block) -> Array:
    return np.bincount(block.item, minlength=block.item_count)


def _by_item(blocks: Shards[Block], items: int, values: Callable[[Block], Array], combine: Combine) -> Array:
    """Combines on the executors, so that the driver receives one row per item however many blocks there are."""
    starts = range(0, items, _ITEMS_PER_SUM)

    def split(block: Block) -> Iterator[tuple[int, tuple[Array, Array]]]:
        found = values(block)
        for number, start in enumerate(starts):
            part = found[start : start + _ITEMS_PER_SUM]
            present = np.flatnonzero(part.reshape(len(part), -1).any(axis=1)).astype(np.int32)
            yield number, (present, part[present])

    def merge(number: int, parts: list[tuple[Array, Array]]) -> Array:
        combined = np.zeros((min(_ITEMS_PER_SUM, items - starts[number]), *parts[0][1].shape[1:]))
        for present, amounts in parts:
            combined[present] = combine(combined[present], amounts)
        return combined

    return np.concatenate(blocks.exchange(len(starts), split, merge).collect())
