"""Predicts ratings for a table of (user, item) pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from alsolike.dataset.block import Block
from alsolike.dataset.columns import ITEM, USER
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import RowBlock
from alsolike.dataset.ratings import Layout, RatingMatrix, rated_blocks
from alsolike.dataset.user_rows import UserRows
from alsolike.engine.codec import packable
from alsolike.engine.shards import InMemory, Shards
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, offsets_of, row_numbers, sorted_sets
from alsolike.ratings.predictor import Predictor
from alsolike.scoring.goal import Goal

RATING = "rating"

_ROWS_PER_BATCH = 1_000_000


@packable("rating_pairs")
@dataclass(frozen=True)
class Pairs:
    """Pair n is of users[user[n]] and items[item[n]]."""

    users: Ids
    items: Ids
    user: Array
    item: Array
    rating: Array | None = None

    def batches(self, user_type: pa.DataType, item_type: pa.DataType) -> list[pa.RecordBatch]:
        users, items = self.users.typed(user_type), self.items.typed(item_type)
        # By way of text, so that 3.7 does not become 3.700000047.
        ratings = pa.array(self.rating).cast(pa.large_string()).cast(pa.float64())
        table = pa.table({USER: users.take(self.user), ITEM: items.take(self.item), RATING: ratings})
        return table.to_batches(_ROWS_PER_BATCH)


@packable("rating_questions")
@dataclass(frozen=True)
class RatingQueries:
    """One block's known ratings, and the distinct pairs to predict: as ids and, in the same order, as entries."""

    known: RowBlock
    asked: RowBlock
    pairs: Pairs
    unknown: tuple[int, int]
    """How many pairs have a user who is not in the log, and how many have such an item."""
    incomplete: int
    """The number of rows that were left out because an id is missing."""


def rating_queries(log: Log, goal: Goal, tables: Shards[pa.Table]) -> Shards[RatingQueries]:
    """Sends each (user, item) row of the tables to its user's block."""
    layout, index = Layout.of(log), log.blocks.share(log.catalogue.ids)
    users = np.array(log.summary.block_users)
    block_for = np.where(users > 0, np.arange(len(users)), users.argmax())  # any block can serve an unknown user

    def split(part: Block | pa.Table) -> Iterator[tuple[int, Block | UserRows | int]]:
        if isinstance(part, Block):
            yield part.number, part
            return
        complete = 0
        for number, some in UserRows.by_block(part, index.value, len(block_for)):
            complete += len(some.rows.columns)
            yield int(block_for[number]), some
        yield int(block_for[0]), len(part) - complete

    def merge(_: int, messages: list[Any]) -> RatingQueries:
        (block,) = (part for part in messages if isinstance(part, Block))
        pairs = _distinct([part for part in messages if isinstance(part, UserRows)], index.value)
        row, column = block.users.find(pairs.users)[pairs.user], index.value.find(pairs.items)[pairs.item]
        unknown = int((row < 0).sum()), int((column < 0).sum())
        row[row < 0], column[column < 0] = len(block), block.item_count
        order, known = np.argsort(row.astype(np.int64) << 32 | column, kind="stable"), layout.row_block(block)
        offsets = offsets_of(np.bincount(row, minlength=known.rows.height))
        asked = RowBlock(known.first, CsrMatrix(offsets, column[order], np.zeros(len(order), np.float32)))
        pairs = replace(pairs, user=pairs.user[order], item=pairs.item[order])
        return RatingQueries(known, asked, pairs, unknown, sum(part for part in messages if isinstance(part, int)))

    return rated_blocks(log, goal.targets).union(tables).exchange(len(block_for), split, merge).keep()


def predict_pairs(
    log: Log, goal: Goal, asked: Shards[RatingQueries], predictor: Predictor, scale: tuple[float, float]
) -> Shards[Pairs]:
    """The pairs with their ratings, from the predictor fitted on the whole log."""
    log_metadata = asked.share((replace(log.catalogue, text=None), log.summary))

    def answer(asked: Shards[RatingQueries]) -> Shards[Pairs]:
        known = RatingMatrix.of(Log(InMemory([]), *log_metadata.value), asked.map(lambda part: part.known))
        predictor.check(known, goal.limits)
        ratings = predictor.clipped(known, asked.map(lambda part: part.asked), scale)
        both = known.users.beside(asked.map(lambda part: (part.asked.first, part.pairs)), ratings)
        return both.map(lambda part: replace(part[0], rating=part[1]))

    if asked.count == 1:  # in one task, as `apply` would, but without bringing the pairs to the driver
        return asked.flat_map(lambda part: answer(InMemory([part])).collect()).keep()
    return answer(asked).keep()


def _distinct(parts: list[UserRows], index: Ids) -> Pairs:
    users, _ = Ids.merge([index[:0], *(part.users for part in parts)])
    asked = UserRows.of(users, parts, len(index))
    rows = sorted_sets(row_numbers(asked.rows.offsets), asked.rows.columns, len(users))
    present, item = np.unique(rows.columns, return_inverse=True)
    known = present < len(index)
    items, new_numbers = Ids.merge([index[present[known]], asked.unknown[present[~known] - len(index)]])
    return Pairs(users, items, row_numbers(rows.offsets), np.concatenate(new_numbers)[item])
