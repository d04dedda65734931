"""Lists that come as a table, joined to the cases of their users."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from alsolike.data.block import Block
from alsolike.data.columns import ITEM, RANK, USER
from alsolike.data.ids import Ids
from alsolike.data.log import Log
from alsolike.engine.codec import packable
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.evaluation.cases import Cases
from alsolike.kernels.accuracy import first_distinct
from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.histories import order_in_time
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import group


@packable("listed")
@dataclass(frozen=True)
class _Listed:
    """Rows of a table of lists, for one block. User u's are offsets[u]:offsets[u + 1]."""

    users: Ids
    offsets: Array
    rank: Array
    item: Array
    """Numbers in the log's index. Item n of `unknown` is the index's size plus n."""
    unknown: Ids


def with_table(cases: Shards[Cases], log: Log, model: str, rows: Shards[pa.Table], depth: int) -> Shards[Cases]:
    """Adds lists from rows of user, item and rank. A rank is any number that rises down a list."""
    count, index = len(log.summary.block_users), cases.share(log.catalogue.ids)

    def split(part: Cases | pa.Table) -> Iterator[tuple[int, Cases | _Listed]]:
        if isinstance(part, Cases):
            yield part.past.number, part
        else:
            yield from _by_block(part, index.value, count)

    def merge(_: int, inbox: list[Any]) -> list[Cases]:
        listed = [part for part in inbox if isinstance(part, _Listed)]
        return [part.with_lists(model, _aligned(listed, part.past, depth)) for part in inbox if isinstance(part, Cases)]

    joined = cases.union(rows).exchange(count, split, merge).flat_map(lambda merged: merged).keep()
    _check_ids_match(joined, log, model)
    return joined


def _by_block(table: pa.Table, index: Ids, count: int) -> Iterator[tuple[int, _Listed]]:
    (users, user), (items, item) = Ids.encode(table[USER]), Ids.encode(table[ITEM])
    numbers, rank = index.find(items), table[RANK].to_numpy()
    unknown = np.flatnonzero(numbers < 0)
    numbers[unknown] = len(index) + np.arange(len(unknown))
    user[(user < 0) | (item < 0)] = len(users)
    offsets, order = group(user, len(users) + 1)
    for number, part in users.split(count):
        starts = offsets[part.start : part.stop + 1]
        here = order[starts[0] : starts[-1]]
        yield (
            number,
            _Listed(users[part], starts - starts[0], rank.take(here), numbers.take(item.take(here)), items[unknown]),
        )


def _aligned(parts: list[_Listed], users: Block, depth: int) -> Array:
    if not parts:
        return np.full((len(users), depth), NO_ITEM, np.int32)
    unknown, new_numbers = Ids.merge([part.unknown for part in parts])
    rows, items, known = [], [], np.arange(users.item_count, dtype=np.int32)
    for part, new in zip(parts, new_numbers, strict=True):
        row = users.users.find(part.users)
        rows.append(np.repeat(np.where(row < 0, np.int32(len(users)), row), np.diff(part.offsets)))
        items.append(np.r_[known, users.item_count + new].take(part.item) if len(new) else part.item)
    offsets, order = group(np.concatenate(rows), len(users) + 1)
    offsets, order = offsets[:-1], order[: offsets[-2]]
    item, rank = np.concatenate(items).take(order), np.concatenate([part.rank for part in parts]).take(order)
    in_order = order_in_time(offsets, rank, item)  # items are numbered by hash, which breaks ties in rank
    return first_distinct(offsets, item.take(in_order), users.item_count + len(unknown), depth)


def _check_ids_match(cases: Shards[Cases], log: Log, model: str) -> None:
    def counts(part: Cases) -> tuple[int, int, int]:
        listed = part.lists[model] != NO_ITEM
        return part.warm.sum(), listed.sum(), (listed & (part.lists[model] < part.past.item_count)).sum()

    warm_users, places, known = np.sum(cases.map(counts).collect(), axis=0)
    remedy = "Check the table's id columns and their types: a number loses the zeros of 007."
    if warm_users and not places:
        raise InputError(f"None of the users who have something to find has a list in {model!r}. {remedy}")
    if places and not known:
        example = log.catalogue.ids.text[0].as_py()
        raise InputError(f"No item in the lists of {model!r} is in the log, whose ids look like {example!r}. {remedy}")
