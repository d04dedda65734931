from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from alsolike.data.block import Block
from alsolike.data.confidence import Weigher
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.data.matrix import Ranges
from alsolike.engine.codec import packable
from alsolike.kernels.heaps import NO_ITEM, drain, empty_heaps
from alsolike.kernels.jit import Array
from alsolike.kernels.pairs import UNCAPPED, Margins, Stretches, best_pairs, row_sums, trimmed
from alsolike.kernels.similarity import SIMILARITIES
from alsolike.kernels.sparse import Rows, group, offsets_of, row_numbers, stack
from alsolike.models.base import Model
from alsolike.models.space import Range, Space
from alsolike.scoring.neighbours import BYTES_PER_NEIGHBOUR, Neighbours

packable("stretches")(Stretches)
packable("margins")(Margins)

_BLOCKS_PER_RANGE = 2
_MOST_PLACES_AT_ONCE = 1_000_000


class Cooccurrence(Model):
    """Items that the same users have had close together."""

    type: Literal["cooccurrence"] = "cooccurrence"
    window: Annotated[int, Field(ge=1, le=1000)] | Literal["all"] = 5
    """Events pair within this many positions of a user's history. With `all`, a user's items all pair, once."""
    similarity: Literal["llr", "cosine"] = "llr"
    """How a pair's count becomes its weight."""
    neighbours: int = Field(100, ge=1, le=10_000)
    """How many neighbours an item keeps."""
    history: int = Field(50, ge=1, le=100_000)
    """How many of a user's latest distinct items trigger recommendations."""
    per_user: int | None = Field(3, ge=1, le=1_000_000)
    """The most that one user adds to a pair's count, so that no single account can make it strong. Null: no cap."""
    longest: int = Field(5000, ge=2, le=100_000)
    """With `window: all`, how many of a user's latest distinct items pair. Their cost grows with its square."""

    half_life_in_horizons: ClassVar[float | None] = 8
    tunable: ClassVar[Space] = {
        "window": Range(low=1, high=30),
        "similarity": ["llr", "cosine"],
        "neighbours": Range(low=20, high=300),
        "history": Range(low=3, high=300),
    }

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        events = log.summary.item_events
        most_pairs = events * (self.longest if self.window == "all" else 2 * self.window)
        size = int(np.minimum(most_pairs, min(self.neighbours, len(events))).sum()) * BYTES_PER_NEIGHBOUR
        what = f"The neighbours of {np.count_nonzero(events):,} items"
        goal.limits.check_model_size(what, size, "Lower `model.neighbours`")

    def fit(self, log: Log, goal: Goal) -> Neighbours:
        weigher = self.weigher(goal)
        margins = log.blocks.share(self._margins(log, weigher))
        blocks = len(log.summary.block_users)
        ranges = Ranges.balanced(log.summary.item_events + 1, min(blocks, max(2, blocks // _BLOCKS_PER_RANGE)))

        def split(block: Block) -> Iterator[tuple[int, Stretches]]:
            stretches = self._stretches(block, weigher)
            return ((number, trimmed(stretches.take(triggers))) for number, triggers in ranges.split(stretches.item))

        def merge(number: int, parts: list[Stretches]) -> Rows:
            return self._best_pairs(_joined(parts), *ranges.bounds(number), margins.value)

        return Neighbours(stack(log.blocks.exchange(ranges.size, split, merge).collect()), weigher, self.history)

    @property
    def _cap(self) -> int:
        return UNCAPPED if self.window == "all" or self.per_user is None else self.per_user

    def _stretches(self, block: Block, weigher: Weigher) -> Stretches:
        if self.window == "all":
            offsets, items, _ = weigher.histories(block, self.longest)
        else:
            block = block.where(weigher.events(block) > 0)
            offsets, items = block.offsets, block.item
        user = row_numbers(offsets)
        start, stop = offsets[user], offsets[1:][user]
        if self.window != "all":
            position = np.arange(len(items))
            start, stop = np.maximum(start, position - self.window), np.minimum(stop, position + self.window + 1)
        return Stretches(items, items, user, start, stop)

    def _margins(self, log: Log, weigher: Weigher) -> Margins:
        """Over whole histories an item's count is its users; within a window it is its pairs."""
        if self.window == "all":
            counts = log.sum_by_item(lambda block: (weigher.histories(block, self.longest).columns, None))
            users = log.blocks.map(lambda block: np.count_nonzero(np.diff(weigher.histories(block, 1).offsets)))
            return Margins(counts, counts, float(sum(users.collect())))

        def pairs(block: Block) -> tuple[Array, Array]:
            stretches = self._stretches(block, weigher)
            offsets, order = group(stretches.item, block.item_count)
            return np.arange(block.item_count), row_sums(stretches.take(order), offsets, self._cap)

        counts = log.sum_by_item(pairs)
        return Margins(counts, counts, float(counts.sum()))

    def _best_pairs(self, stretches: Stretches, first: int, end: int, margins: Margins) -> Rows:
        offsets, order = group(stretches.item - np.int32(first), end - first)
        stretches, kind = stretches.take(order), SIMILARITIES.index(self.similarity)
        parts, rows_at_once = [], _MOST_PLACES_AT_ONCE // self.neighbours
        for row in range(0, end - first, rows_at_once):
            part = offsets[row : row + rows_at_once + 1]
            heaps = empty_heaps(len(part) - 1, self.neighbours)
            best_pairs(stretches, part, first + row, self._cap, kind, margins, heaps)
            items, scores = drain(heaps)
            found = items != NO_ITEM
            parts.append(Rows(offsets_of(found.sum(axis=1)), items[found], scores[found]))
        return stack(parts)


def _joined(parts: list[Stretches]) -> Stretches:
    context, item, user, start, stop = (np.concatenate(column) for column in zip(*parts, strict=True))
    triggers = [len(part.item) for part in parts]
    context_shift = np.repeat(offsets_of(np.array([len(part.context) for part in parts]))[:-1], triggers)
    user += np.repeat(offsets_of(np.array([part.user.max(initial=0) + 1 for part in parts]))[:-1], triggers)
    return Stretches(context, item, user, start + context_shift, stop + context_shift)
