"""Users with something to find, and the lists that they were given."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from alsolike import clock
from alsolike.data.block import Block
from alsolike.data.columns import ITEM, RANK, USER
from alsolike.data.goal import Goal
from alsolike.data.ids import Ids
from alsolike.data.log import Log
from alsolike.engine.codec import packable
from alsolike.engine.on_spark import OnSpark
from alsolike.engine.shards import Shards
from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import Rows, look_up


@packable("cases")
@dataclass(frozen=True)
class Cases:
    """One block's users who have something to find."""

    past: Block
    """Their earlier events. A cold user has none."""
    truth: Rows
    lists: dict[str, Array]
    """By model: int32[users, depth], padded with NO_ITEM. Numbers past the log's index are items that it lacks."""

    @property
    def warm(self) -> Array:
        return np.diff(self.past.offsets) > 0

    def with_lists(self, model: str, lists: Array) -> "Cases":
        return replace(self, lists=self.lists | {model: lists})


def cases_at(log: Log, as_of: int, goal: Goal) -> Shards[Cases]:
    """A user's truth is their target items in [as_of, as_of + horizon), less those they had unless `repeats`."""
    end = as_of + clock.micros(goal.horizon)

    def cases(block: Block) -> Cases:
        target, past = block.is_kind(goal.targets), block.time < as_of
        truth = block.item_sets(target & ~past & (block.time < end))
        if not goal.repeats:
            truth = truth.where(look_up(block.item_sets(target & past), truth, block.item_count) == 0)
        users = np.flatnonzero(np.diff(truth.offsets))
        return Cases(block.where(past).take(users), truth._replace(offsets=np.unique(truth.offsets)), {})

    return log.blocks.map(cases)


@packable("listed")
@dataclass(frozen=True)
class _Listed:
    """Rows of a long table of lists, for one block."""

    users: Ids
    user: Array
    rank: Array
    item: Array


def with_table(cases: Shards[Cases], log: Log, model: str, table: DataFrame, depth: int) -> Shards[Cases]:
    """Adds the lists of a table with a row per user and rank, from rank 1 to `depth`."""
    count, index = len(log.summary.block_users), cases.share(log.catalogue.ids)

    def split(rows: pa.Table) -> Iterator[tuple[int, _Listed]]:
        (users, user), (items, item) = Ids.encode(rows[USER]), Ids.encode(rows[ITEM])
        numbers, rank = index.value.find(items), rows[RANK].to_numpy().astype(np.int32)
        block_of = users.range_numbers(count)[user]
        for number, part in users.split(count):
            here = np.flatnonzero(block_of == number)
            yield number, _Listed(users[part], user[here] - part.start, rank[here], numbers[item[here]])

    def merge(_: int, inbox: list[Any]) -> list[Cases]:
        listed = [part for part in inbox if isinstance(part, _Listed)]
        return [part.with_lists(model, _aligned(listed, part.past, depth)) for part in inbox if isinstance(part, Cases)]

    rows = OnSpark.of_tables(table.select(USER, RANK, ITEM).dropna().where(table[RANK].between(1, depth)))
    keyed = cases.map(lambda part: (part.past.number, part)).union(rows.flat_map(split))
    return keyed.exchange(count, lambda message: [message], merge).flat_map(lambda merged: merged)


def _aligned(parts: list[_Listed], users: Block, depth: int) -> Array:
    lists = np.full((len(users), depth), NO_ITEM, np.int32)
    for part in parts:
        row = users.users.find(part.users)[part.user]
        item = np.where(part.item < 0, users.item_count + part.rank - 1, part.item)
        lists[row[row >= 0], part.rank[row >= 0] - 1] = item[row >= 0]
    return lists
