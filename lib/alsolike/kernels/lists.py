"""Top k from ready-made lists, and one list appended to another. `barred` has each user's rising barred items."""

import numpy as np

from alsolike.kernels.heaps import NO_ITEM, Ranked, key_item, rank_key, replace_worst
from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.sparse import Rows, contains


@kernel
def boosted_keys(scores: Array, boost: Array) -> Array:
    """Heap keys of the allowed items, from scores[items] and boost[items]. A NaN score leaves an item out."""
    keys, size = np.empty(len(scores), np.int64), 0
    for item in range(len(scores)):
        if boost[item] > 0 and not np.isnan(scores[item]):
            keys[size] = rank_key(scores[item] * boost[item], item)
            size += 1
    return keys[:size]


@kernel
def top_from_common_list(rising_keys: Array, users: Array, barred: Rows, heaps: Array) -> None:
    """Fill the rows `users` of heaps[all users, depth] with the best keys that are not barred."""
    for user in users:
        size = 0
        for position in range(len(rising_keys) - 1, -1, -1):
            if not contains(barred, user, key_item(rising_keys[position])):
                heaps[user, size] = rising_keys[position]
                size += 1
                if size == heaps.shape[1]:
                    break


@kernel
def top_from_own_lists(own: Rows, boost: Array, barred: Rows, heaps: Array) -> None:
    """Offer each user's own (item, score) entries to their row of heaps[users, depth]."""
    for user in range(len(heaps)):
        for entry in range(own.offsets[user], own.offsets[user + 1]):
            item = own.columns[entry]
            key = rank_key(own.values[entry] * boost[item], item)
            if boost[item] > 0 and key > heaps[user, 0] and not contains(barred, user, item):
                replace_worst(heaps, user, key)


@kernel
def fill_up(lists: Ranked, sources: Array, rows: Array, extra: Ranked, source: int, items: int) -> None:
    """Append to lists[rows[r]] what extra[r] has and it lacks, and mark those places in sources[all rows, depth]."""
    listed_in = np.full(items, -1, np.int64)
    depth = sources.shape[1]
    for position in range(len(rows)):
        row, size = rows[position], 0
        while size < depth and lists.items[row, size] != NO_ITEM:
            listed_in[lists.items[row, size]] = row
            size += 1
        for rank in range(extra.items.shape[1]):
            item = extra.items[position, rank]
            if size == depth or item == NO_ITEM:
                break
            if listed_in[item] != row:
                lists.items[row, size], lists.scores[row, size] = item, extra.scores[position, rank]
                sources[row, size] = source
                size += 1
