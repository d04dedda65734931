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
    """Rows of a table of lists, for one block."""

    users: Ids
    user: Array
    rank: Array
    item: Array
    """Numbers in the log's index, or -1."""
    item_hash: Array
    """Breaks ties in rank, and tells apart items that the log lacks."""


def with_table(cases: Shards[Cases], log: Log, model: str, rows: Shards[pa.Table], depth: int) -> Shards[Cases]:
    """Adds lists from rows of user, item and rank. A rank is any number that rises down a list."""
    count, index = len(log.summary.block_users), cases.share(log.catalogue.ids)

    def split(table: pa.Table) -> Iterator[tuple[int, _Listed]]:
        (users, user), (items, item) = Ids.encode(table[USER]), Ids.encode(table[ITEM])
        numbers, rank = index.value.find(items), _sortable(table[RANK].to_numpy())
        block_of = np.where(item >= 0, np.append(users.range_numbers(count), np.int32(count))[user], count)
        offsets, order = group(block_of.astype(np.int32), count + 1)
        for number, part in users.split(count):
            here = order[offsets[number] : offsets[number + 1]]
            listed = item[here]
            yield (
                number,
                _Listed(users[part], user[here] - part.start, rank[here], numbers[listed], items.hashes[listed]),
            )

    def merge(_: int, inbox: list[Any]) -> list[Cases]:
        listed = [part for part in inbox if isinstance(part, _Listed)]
        return [part.with_lists(model, _aligned(listed, part.past, depth)) for part in inbox if isinstance(part, Cases)]

    keyed = cases.map(lambda part: (part.past.number, part)).union(rows.flat_map(split))
    joined = keyed.exchange(count, lambda message: [message], merge).flat_map(lambda merged: merged).keep()
    _check_ids_match(joined, log, model)
    return joined


def _sortable(ranks: Array) -> Array:
    """int64 in the order of the numbers, NaN last."""
    bits = (np.nan_to_num(ranks.astype(np.float64), nan=np.inf) + 0.0).view(np.int64)
    return bits ^ (bits >> 63 & np.iinfo(np.int64).max)


def _aligned(parts: list[_Listed], users: Block, depth: int) -> Array:
    if not parts:
        return np.full((len(users), depth), NO_ITEM, np.int32)
    row = np.concatenate([users.users.find(part.users)[part.user] for part in parts])
    offsets, order = group(np.where(row < 0, np.int32(len(users)), row), len(users) + 1)
    offsets, order = offsets[:-1], order[: offsets[-2]]
    rank, item, hashes = (np.concatenate([getattr(part, name) for part in parts])[order] for name in _COLUMNS)
    unknown, numbers = np.unique(hashes[item < 0], return_inverse=True)
    item[item < 0] = users.item_count + numbers
    return first_distinct(offsets, item[order_in_time(offsets, rank, hashes)], users.item_count + len(unknown), depth)


_COLUMNS = ("rank", "item", "item_hash")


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
