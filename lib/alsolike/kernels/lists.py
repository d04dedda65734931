"""Top k from precomputed lists. `barred` has each user's excluded items, sorted."""

import numpy as np

from alsolike.kernels.heaps import boosted, drain, empty_heaps, key_item, rank_key, replace_worst
from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.sparse import CsrMatrix, contains


@kernel
def boosted_keys(scores: Array, boost: Array) -> Array:
    """Heap keys of the allowed items, from scores[items] and boost[items]. A NaN score leaves an item out."""
    keys, size = np.empty(len(scores), np.int64), 0
    for item in range(len(scores)):
        if boost[item] > 0 and not np.isnan(scores[item]):
            keys[size] = rank_key(boosted(scores[item], boost[item]), item)
            size += 1
    return keys[:size]


@kernel
def top_from_common_list(sorted_keys: Array, users: Array, barred: CsrMatrix, heaps: Array) -> None:
    """Fill the rows `users` of heaps[all users, depth] with the best keys that are not barred."""
    for user in users:
        size = 0
        for position in range(len(sorted_keys) - 1, -1, -1):
            if not contains(barred, user, key_item(sorted_keys[position])):
                heaps[user, size] = sorted_keys[position]
                size += 1
                if size == heaps.shape[1]:
                    break


@kernel
def top_from_own_lists(own: CsrMatrix, boost: Array, barred: CsrMatrix, heaps: Array) -> None:
    """Offer each user's own (item, score) entries to their row of heaps[users, depth]."""
    for user in range(len(heaps)):
        for entry in range(own.offsets[user], own.offsets[user + 1]):
            item = own.columns[entry]
            key = rank_key(boosted(own.values[entry], boost[item]), item)
            if boost[item] > 0 and key > heaps[user, 0] and not contains(barred, user, item):
                replace_worst(heaps, user, key)


def strongest(rows: CsrMatrix, depth: int, width: int) -> CsrMatrix:
    """Each row's `depth` largest entries, largest first."""
    heaps = empty_heaps(rows.height, max(1, min(depth, int(np.diff(rows.offsets).max(initial=0)))))
    top_from_own_lists(rows, np.ones(width, np.float32), rows.first(0), heaps)
    return drain(heaps).rows()


@kernel
def top_from_segments(lists: CsrMatrix, segments: Array, boost: Array, barred: CsrMatrix, heaps: Array) -> None:
    """Fill heaps[users, depth] from each user's row of lists[segments, items], best first. Segment -1 is none."""
    most = boost.max()
    for user in range(len(heaps)):
        if segments[user] >= 0:
            for entry in range(lists.offsets[segments[user]], lists.offsets[segments[user] + 1]):
                item = lists.columns[entry]
                if rank_key(lists.values[entry] * most, 0 if lists.values[entry] else item) < heaps[user, 0]:
                    break
                key = rank_key(lists.values[entry] * boost[item], item)
                if boost[item] > 0 and key > heaps[user, 0] and not contains(barred, user, item):
                    replace_worst(heaps, user, key)


@kernel
def look_up_in_segments(lists: CsrMatrix, segments: Array, pairs: CsrMatrix, items: int) -> Array:
    """The value of each entry of pairs[users, items] in the user's row of lists[segments, items], or 0."""
    dense, found, loaded = np.zeros(items, np.float32), np.zeros(len(pairs.columns), np.float32), -1
    for user in np.argsort(segments):
        if segments[user] > loaded:
            for entry in range(lists.offsets[max(loaded, 0)], lists.offsets[loaded + 1]):
                dense[lists.columns[entry]] = 0
            loaded = segments[user]
            for entry in range(lists.offsets[loaded], lists.offsets[loaded + 1]):
                dense[lists.columns[entry]] = lists.values[entry]
        for entry in range(pairs.offsets[user], pairs.offsets[user + 1]):
            found[entry] = dense[pairs.columns[entry]]
    return found
