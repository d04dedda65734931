"""A log's ratings as a users × items matrix.

Each block has one more row than users, and the matrix one more column than items. These are empty and stand for
any user or item that the log lacks, so unknown ids need no special case.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.columns import VALUE
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges, RowBlock, transposed
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, group, offsets_of, row_numbers


class NoRatings(InputError):
    """No event of the wanted kinds has a value."""


def only_ratings(block: Block, kinds: Collection[str]) -> Block:
    """The events of these kinds that have a value, however low. All users are kept."""
    block = block.all_events
    has_value = np.isfinite(block.extras[VALUE]) if VALUE in block.extras else False
    return block.where(block.is_kind(kinds) & has_value)


def latest_ratings(rated: Block) -> CsrMatrix:
    """Each user's last rating of each item, sorted by item."""
    user, are_few = row_numbers(rated.offsets), 16 * len(rated.item) < rated.item_count  # `group` visits every item
    by_item = np.argsort(rated.item, kind="stable") if are_few else group(rated.item, rated.item_count)[1]
    order = by_item.take(group(user.take(by_item), len(rated))[1])
    values = rated.extras.get(VALUE, np.empty(0, np.float32))
    rows = CsrMatrix(rated.offsets, rated.item.take(order), values.take(order))
    superseded = np.zeros(len(order), bool)
    superseded[:-1] = (rows.columns[:-1] == rows.columns[1:]) & (user[:-1] == user[1:])
    return rows.where(~superseded) if superseded.any() else rows


def rating_range(log: Log, kinds: Collection[str]) -> tuple[float, float]:
    """The lowest and the highest rating. Raises NoRatings if there is none."""

    def extremes(block: Block) -> list[float]:
        values = only_ratings(block, kinds).extras.get(VALUE, np.empty(0))
        return [values.min(), values.max()] if len(values) else []

    if not (found := log.blocks.flat_map(extremes).collect()):
        raise NoRatings(
            f"The log has no numeric ratings: its {VALUE!r} column is missing, or empty for every {' or '.join(kinds)}."
            " Set `events.value` to the column that holds them."
        )
    return float(min(found)), float(max(found))


@dataclass(frozen=True)
class Layout:
    """The first matrix row of each block. A block without users has no rows."""

    firsts: Array

    @staticmethod
    def of(log: Log) -> "Layout":
        users = np.array(log.summary.block_users)
        return Layout(offsets_of(users + (users > 0)))

    @property
    def ranges(self) -> Ranges:
        return Ranges(np.unique(self.firsts))

    def row_block(self, rated: Block) -> RowBlock:
        rows = latest_ratings(rated)
        padded = rows._replace(offsets=np.append(rows.offsets, rows.offsets[-1]))
        return RowBlock(int(self.firsts[rated.number]), padded)


def rated_blocks(log: Log, kinds: Collection[str]) -> Shards[Block]:
    return log.blocks.flat_map(lambda block: [only_ratings(block, kinds)] if len(block) else [])


@dataclass(frozen=True)
class RatingSide:
    """The matrix by users, or by items."""

    row_blocks: Shards[RowBlock]
    ranges: Ranges
    counts: Array
    """The number of ratings in each row."""

    def per_row(self, values: Callable[[RowBlock], Array]) -> Array:
        return np.concatenate(self.row_blocks.map(values).collect())

    def beside(self, *others: Shards[tuple[int, Any]]) -> Shards[list[Any]]:
        """Joins shards of (first row, value) by row block. Each result lists the values in the order of `others`."""
        ranges, tagged = self.ranges, [part.map(partial(_tagged, tag)) for tag, part in enumerate(others)]
        return reduce(lambda first, second: first.union(second), tagged).exchange(
            ranges.size,
            lambda sent: [(ranges.number_of(sent[1]), sent)],
            lambda _, parts: [value for _, _, value in sorted(parts, key=lambda sent: sent[0])],
        )


def _tagged(tag: int, placed: tuple[int, Any]) -> tuple[int, int, Any]:
    return tag, *placed


@dataclass(frozen=True)
class RatingMatrix:
    users: RatingSide
    item_counts: Array
    item_hashes: Array
    mean: float
    spread: float
    """The standard deviation, or 1 if all ratings are equal."""

    @staticmethod
    def of(log: Log, row_blocks: Shards[RowBlock]) -> "RatingMatrix":
        """From row blocks that are laid out as `Layout.of(log)`, and on which `keep` was called."""
        width = log.item_count + 1

        def block_stats(row_block: RowBlock) -> tuple[Array, Array, Array, float, float]:
            counts, values = np.bincount(row_block.rows.columns), row_block.rows.values.astype(np.float64)
            items, mean = np.flatnonzero(counts), values.sum() / max(len(values), 1)
            return np.diff(row_block.rows.offsets), items, counts[items], mean, np.square(values - mean).sum()

        lengths, items, counts, means, squares = zip(*row_blocks.map(block_stats).collect(), strict=True)
        sizes = [part.sum() for part in lengths]
        total = max(sum(sizes), 1)
        mean = float(np.dot(sizes, means) / total)
        variance = (sum(squares) + np.dot(sizes, np.square(np.subtract(means, mean)))) / total
        return RatingMatrix(
            RatingSide(row_blocks, Layout.of(log).ranges, np.concatenate(lengths)),
            np.bincount(np.concatenate(items), np.concatenate(counts), width).astype(np.int64),
            np.append(log.catalogue.ids.hashes, np.uint64(0)),
            mean,
            float(np.sqrt(variance)) or 1.0,
        )

    @cached_property
    def items(self) -> RatingSide:
        ranges = Ranges.balanced(self.item_counts, self.users.ranges.size)
        return RatingSide(transposed(self.users.row_blocks, ranges).keep(), ranges, self.item_counts)


def with_values(row_block: RowBlock, values: Array) -> RowBlock:
    return RowBlock(row_block.first, row_block.rows._replace(values=np.asarray(values, np.float32)))
