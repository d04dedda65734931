"""The log as a sparse users × items matrix, in row blocks."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.engine.codec import packable
from alsolike.engine.shards import Shards
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, group, offsets_of, row_numbers

Entries = tuple[Array, Array, Array]

_BLOCKS_PER_RANGE = 2


@packable("row_block")
class RowBlock(NamedTuple):
    """Consecutive rows of a matrix, from row `first` on."""

    first: int
    rows: CsrMatrix


class Ranges(NamedTuple):
    """Items, or users, cut into consecutive ranges: range r is edges[r]..edges[r + 1] - 1."""

    edges: Array

    @staticmethod
    def balanced(costs: Array, count: int) -> "Ranges":
        """Up to `count` ranges of about equal total cost."""
        running = np.cumsum(costs)
        inner = np.searchsorted(running, np.arange(1, count) * (running[-1] / count))
        return Ranges(np.unique(np.r_[0, inner, len(costs)]))

    @staticmethod
    def of_items(log: Log) -> "Ranges":
        """The ranges in which neighbours are fitted and carousels are made."""
        blocks = len(log.summary.block_users)
        return Ranges.balanced(log.summary.item_events + 1, min(blocks, max(2, blocks // _BLOCKS_PER_RANGE)))

    @property
    def size(self) -> int:
        return len(self.edges) - 1

    def bounds(self, number: int) -> tuple[int, int]:
        return int(self.edges[number]), int(self.edges[number + 1])

    def number_of(self, item: int) -> int:
        return int(np.searchsorted(self.edges, item, side="right")) - 1

    def each(self, log: Log) -> Shards[int]:
        """The numbers of the ranges, as shards on the executors."""
        numbers = range(self.size)
        return log.blocks.exchange(
            self.size, lambda _: ((number, None) for number in numbers), lambda number, _: number
        )

    def split(self, items: Array) -> Iterator[tuple[int, Array]]:
        """For every range, the sorted positions in `items` that fall in it."""
        offsets, order = group(row_numbers(self.edges).take(items), self.size)
        return ((number, order[offsets[number] : offsets[number + 1]]) for number in range(self.size))


def user_row_blocks(log: Log, rows: Callable[[Block], CsrMatrix]) -> Shards[RowBlock]:
    """One row block per block of the log. Users are numbered consecutively across blocks."""
    firsts = offsets_of(np.array(log.summary.block_users))
    return log.blocks.map(lambda block: RowBlock(int(firsts[block.number]), rows(block)))


def transposed(row_blocks: Shards[RowBlock], ranges: Ranges) -> Shards[RowBlock]:
    """The transposed matrix, with one row block for each range of columns."""

    def split(row_block: RowBlock) -> Iterator[tuple[int, Entries]]:
        _, columns, values = row_block.rows
        rows = row_numbers(row_block.rows.offsets) + np.int32(row_block.first)
        for number, entries in ranges.split(columns):
            yield number, (columns.take(entries), rows.take(entries), values.take(entries))

    def merge(number: int, parts: list[Entries]) -> RowBlock:
        first, end = ranges.bounds(number)
        columns, rows, values = (np.concatenate(column) for column in zip(*parts, strict=True))
        offsets, order = group(columns - np.int32(first), end - first)
        return RowBlock(first, CsrMatrix(offsets, rows.take(order), values.take(order)))

    return row_blocks.exchange(ranges.size, split, merge)
