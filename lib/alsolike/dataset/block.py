"""Some thousands of users' histories, packed as flat arrays."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from alsolike.dataset.columns import EFFECT, EXPIRY
from alsolike.dataset.ids import Ids
from alsolike.engine.codec import stored
from alsolike.kernels.histories import distinct_events
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, entries_of, lengths_of, offsets_of, row_numbers, sorted_sets, union

if TYPE_CHECKING:
    from alsolike.dataset.signals import Signals


@stored(
    "block",
    "number users offsets item time kind extras attributes kinds item_count newest excluded earlier logged signals",
)
@dataclass(frozen=True)
class Block:
    """User u's events are offsets[u]:offsets[u + 1] of each column, oldest first."""

    number: int
    users: Ids
    offsets: Array
    item: Array
    """int32 numbers in the log's item index."""
    time: Array
    """int64 microseconds."""
    kind: Array
    """uint8 positions in `kinds`."""
    extras: dict[str, Array]
    """The optional columns in the log: value and price (float32, NaN for none), basket (int64 hash, 0 for none)."""
    attributes: pa.Table | None
    """One row per user, if there is a `users` table."""
    kinds: list[str]
    item_count: int
    newest: int
    """The whole log's `Summary.newest`, from which ages are counted."""
    excluded: CsrMatrix | None = None
    """Each user's items from `rules.exclude`, sorted."""
    earlier: "Block | None" = None
    """Each user's last event of each kind on each item before the lookback. Used only to keep items out of lists."""
    logged: "Block | None" = None
    """If `signals` has reduced this block to its positive events: all of the events, with their effects."""
    signals: "Signals | None" = None

    @staticmethod
    def of_cold_users(names: list[str], item_count: int) -> "Block":
        return Block.without_events(Ids.encode(pa.array(names, pa.string()))[0], item_count)

    @staticmethod
    def without_events(users: Ids, item_count: int) -> "Block":
        item, time, kind = (np.empty(0, dtype) for dtype in (np.int32, np.int64, np.uint8))
        return Block(0, users, np.zeros(len(users) + 1, np.int64), item, time, kind, {}, None, [], item_count, 0)

    def __len__(self) -> int:
        return len(self.users)

    @property
    def ages(self) -> Array:
        """int64[events] microseconds. An outlier after `newest` has age 0."""
        return np.maximum(self.newest - self.time, 0)

    def duplicates(self) -> Array:
        """The positions of events that equal the previous one. A user's simultaneous events are sorted by content."""
        same = np.flatnonzero((self.time[1:] == self.time[:-1]) & (self.item[1:] == self.item[:-1])) + 1
        same = same[~np.isin(same, self.offsets)]
        for column in (self.kind, *self.extras.values()):
            bits = column.view(f"u{column.itemsize}")
            same = same[bits[same] == bits[same - 1]]
        return same

    def is_kind(self, kinds: Collection[str]) -> Array:
        """bool[events]."""
        return np.array([kind in kinds for kind in self.kinds], bool)[self.kind]

    def item_sets(self, chosen: Array | slice = slice(None)) -> CsrMatrix:
        """Each user's distinct items, sorted: from all events, or from those marked in bool[events]."""
        return sorted_sets(row_numbers(self.offsets)[chosen], self.item[chosen], len(self))

    def pair_ids(self, pairs: CsrMatrix, items: Ids) -> tuple[pa.Array, pa.Array]:
        """The user's and the item's id of each entry of pairs[users, items]."""
        return self.users.text.take(row_numbers(pairs.offsets)), items.text.take(pairs.columns)

    def seen(self, kinds: Collection[str]) -> CsrMatrix:
        """Each user's sorted items with an event of these kinds, whatever its signal and however old it is."""
        parts = [part.item_sets(part.is_kind(kinds)) for part in (self.all_events, self.earlier) if part is not None]
        return parts[0] if len(parts) == 1 else union(parts)

    @property
    def all_events(self) -> "Block":
        """The block as it was before `Signals.positives`."""
        if (logged := self.logged) is None:
            return self
        extras = {name: column for name, column in logged.extras.items() if name != EFFECT}
        events = {name: getattr(logged, name) for name in ("offsets", "item", "time", "kind")}
        return replace(self, **events, extras=extras, logged=None, signals=None)

    def has_effect(self, effects: list[int]) -> Array:
        """bool[users]: whether `with_effect` would give them an event for any of these."""
        if self.logged is None:
            return np.zeros(len(self), bool)
        has_one = (self.logged.extras[EFFECT] == np.array(effects, np.int8)[:, None]).any(axis=0)
        return lengths_of(offsets_of(has_one)[self.logged.offsets]) > 0

    def with_effect(self, effect: int) -> "Block":
        """The events to which `Signals.positives` gave this effect."""
        if self.logged is None:
            return self._with_events(np.empty(0, np.int64), np.zeros_like(self.offsets))
        return self.all_events.where(self.logged.extras[EFFECT] == effect)

    def before(self, as_of: int) -> "Block":
        """The block as a run at that time saw it: later returns cancel nothing, and lookbacks count from then."""
        if self.signals is not None:
            return self.signals.positives(self.all_events.before(as_of))
        block = self.where(self.time < as_of)
        if EXPIRY not in block.extras:
            return block
        expired, kept = block.extras[EXPIRY] < as_of, np.zeros(len(block.item), bool)
        block = replace(block, extras={name: column for name, column in block.extras.items() if name != EXPIRY})
        for kind in np.unique(block.kind[expired]):
            chosen = expired & (block.kind == kind)
            kept |= distinct_events(block.offsets, block.item, chosen, block.item_count, len(kept), False)
        return replace(block.where(~expired), earlier=replace(block.where(kept), attributes=None, excluded=None))

    def where(self, keep: Array) -> "Block":
        """Only the events marked in bool[events]. Users stay, even those left with none."""
        return self if keep.all() else self._with_events(keep, offsets_of(keep)[self.offsets])

    def take(self, users: Array) -> "Block":
        """Only the users with these numbers, which must be sorted."""
        if len(users) == len(self):
            return self
        offsets, events = entries_of(self.offsets, users)
        by_user = {name: getattr(self, name) for name in ("attributes", "excluded", "earlier", "logged")}
        taken = {name: part.take(users) for name, part in by_user.items() if part is not None}
        return replace(self._with_events(events, offsets), users=self.users[users], **taken)

    def reordered(self, events: Array) -> "Block":
        """With each user's events in another order."""
        return self._with_events(events, self.offsets)

    def without_idle_users(self) -> "Block":
        return self.take(np.flatnonzero(np.diff(self.all_events.offsets)))

    def split(self, most_users: int) -> "Iterator[Block]":
        for first in range(0, len(self), most_users):
            yield self.take(np.arange(first, min(first + most_users, len(self))))

    def _with_events(self, events: Array, offsets: Array) -> "Block":
        extras = {name: column[events] for name, column in self.extras.items()}
        return replace(
            self, offsets=offsets, item=self.item[events], time=self.time[events], kind=self.kind[events], extras=extras
        )
