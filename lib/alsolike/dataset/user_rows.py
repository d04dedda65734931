"""Joins a table of (user, item) rows to the blocks that hold its users."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from alsolike.dataset.columns import ITEM, USER
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.engine.codec import packable
from alsolike.engine.shards import Shards
from alsolike.kernels.sparse import CsrMatrix, group

T = TypeVar("T")
U = TypeVar("U")


@packable("user_rows")
@dataclass(frozen=True)
class UserRows:
    users: Ids
    rows: CsrMatrix
    """One row per user. Columns are numbers in the log's item index; item n of `unknown` is the index's size plus n."""
    unknown: Ids

    @staticmethod
    def by_block(
        table: pa.Table, index: Ids, blocks: int, value: str | None = None
    ) -> "Iterator[tuple[int, UserRows]]":
        """Splits the table by block, dropping rows that lack an id. Values come from the column `value`, or are 0."""
        (users, user), (items, item) = Ids.encode(table[USER]), Ids.encode(table[ITEM])
        numbers, values = index.find(items), table[value].to_numpy() if value else np.zeros(len(table), np.int8)
        unknown = np.flatnonzero(numbers < 0)
        numbers[unknown] = len(index) + np.arange(len(unknown))
        offsets, order = group(np.where((user < 0) | (item < 0), np.int32(len(users)), user), len(users) + 1)
        for number, some in users.split(blocks):
            starts = offsets[some.start : some.stop + 1]
            here = order[starts[0] : starts[-1]]
            rows = CsrMatrix(starts - starts[0], numbers.take(item.take(here)), values.take(here))
            yield number, UserRows(users[some], rows, items[unknown])

    @staticmethod
    def of(users: Ids, parts: "Sequence[UserRows]", item_count: int) -> "UserRows":
        """The rows that the parts have for these users, merged."""
        if not parts:
            nothing = CsrMatrix(np.zeros(len(users) + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.int8))
            return UserRows(users, nothing, users[:0])
        unknown, new_numbers = Ids.merge([part.unknown for part in parts])
        owners, items, known = [], [], np.arange(item_count, dtype=np.int32)
        for part, new in zip(parts, new_numbers, strict=True):
            owner, (offsets, item, _) = users.find(part.users), part.rows
            owners.append(np.repeat(np.where(owner < 0, np.int32(len(users)), owner), np.diff(offsets)))
            items.append(np.r_[known, item_count + new].take(item) if len(new) else item)
        offsets, order = group(np.concatenate(owners), len(users) + 1)
        order, values = order[: offsets[-2]], np.concatenate([part.rows.values for part in parts])
        return UserRows(users, CsrMatrix(offsets[:-1], np.concatenate(items).take(order), values.take(order)), unknown)


def join_by_user(
    log: Log,
    numbered: Shards[tuple[int, T]],
    tables: Shards[pa.Table],
    combine: Callable[[T, list[UserRows]], U],
    value: str | None = None,
) -> Shards[U]:
    """Combines each (block number, value) with the tables' rows for that block. Computed eagerly."""
    blocks, index = len(log.summary.block_users), numbered.share(log.catalogue.ids)

    def split(part: tuple[int, T] | pa.Table) -> Iterator[tuple[int, Any]]:
        return iter([part]) if isinstance(part, tuple) else UserRows.by_block(part, index.value, blocks, value)

    def merge(_: int, parts: list[Any]) -> list[U]:
        rows = [part for part in parts if isinstance(part, UserRows)]
        return [combine(part, rows) for part in parts if not isinstance(part, UserRows)]

    return numbered.union(tables).exchange(blocks, split, merge).flat_map(lambda merged: merged).keep()
