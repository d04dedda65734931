"""Joins a table of ready-made lists to the test users."""

import numpy as np
import pyarrow as pa

from alsolike.dataset.columns import RANK
from alsolike.dataset.log import Log
from alsolike.dataset.user_rows import UserRows, join_by_user
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.kernels.accuracy import first_distinct
from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.histories import order_in_time
from alsolike.metrics.ground_truth import HeldOutUsers


def with_table(
    held_out: Shards[HeldOutUsers], log: Log, model: str, rows: Shards[pa.Table], depth: int
) -> Shards[HeldOutUsers]:
    """Adds lists from rows of user, item and rank. A rank is any number that rises down a list."""

    def with_lists(part: HeldOutUsers, listed: list[UserRows]) -> HeldOutUsers:
        if not listed:
            return part.with_lists(model, np.full((len(part.past), depth), NO_ITEM, np.int32))
        user_rows = UserRows.of(part.past.users, listed, part.past.item_count)
        (offsets, item, rank), width = user_rows.rows, part.past.item_count + len(user_rows.unknown)
        in_order = order_in_time(offsets, rank, item)  # items are numbered by hash, which breaks ties in rank
        return part.with_lists(model, first_distinct(offsets, item.take(in_order), width, depth))

    joined = join_by_user(log, held_out.map(lambda part: (part.past.number, part)), rows, with_lists, RANK)
    _check_ids_match(joined, log, model)
    return joined


def _check_ids_match(held_out: Shards[HeldOutUsers], log: Log, model: str) -> None:
    def counts(part: HeldOutUsers) -> tuple[int, int, int]:
        listed = part.lists[model] != NO_ITEM
        return part.warm.sum(), listed.sum(), (listed & (part.lists[model] < part.past.item_count)).sum()

    warm_users, places, known = np.sum(held_out.map(counts).collect(), axis=0)
    remedy = "Check the table's id columns and their types: a number loses the zeros of 007."
    if warm_users and not places:
        raise InputError(f"No test user has a list in {model!r}. {remedy}")
    if places and not known:
        example = log.catalogue.ids.text[0].as_py()
        raise InputError(f"No item in the lists of {model!r} is in the log, whose ids look like {example!r}. {remedy}")
