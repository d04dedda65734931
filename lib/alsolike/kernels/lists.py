"""Top k from precomputed lists. `barred` has each user's excluded items, sorted."""

import numpy as np

from alsolike.kernels.heaps import boosted, drain, empty_heaps, key_item, rank_key, replace_worst
from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.reuse import Scratch, largest, with_scratch
from alsolike.kernels.sparse import CsrMatrix, contains, lengths_of

_ROUNDING = 1e-6


def best_first(scores: Array) -> Array:
    """int32: the items in the order of their heap keys, from scores[items]. A NaN score leaves an item out."""
    return _items_of(np.sort(_keys_of(scores)))


@kernel
def _keys_of(scores: Array) -> Array:
    keys, size = np.empty(len(scores), np.int64), 0
    for item in range(len(scores)):
        keys[size] = rank_key(scores[item], item)
        size += not np.isnan(scores[item])
    return keys[:size]


@kernel
def _items_of(sorted_keys: Array) -> Array:
    items = np.empty(len(sorted_keys), np.int32)
    for position in range(len(items)):
        items[position] = key_item(sorted_keys[len(items) - 1 - position])
    return items


def top_from_common_list(order: Array, scores: Array, boost: Array, barred: CsrMatrix, heaps: Array) -> None:
    """Fill heaps[users, depth] from scores[items] and boost[items], with the items of `order`, from `best_first`."""
    enough = heaps.shape[1] + int(lengths_of(barred.offsets).max(initial=0))
    best = empty_heaps(1, enough)
    _offer_in_order(order, scores, boost, largest(boost), best)
    best.sort()
    _first_not_barred(best[0], barred, heaps)


@kernel
def _offer_in_order(order: Array, scores: Array, boost: Array, most: float, heap: Array) -> None:
    """Stops once the `most` boost would not get an item into heap[1, depth]."""
    for item in order[: len(order) if most > 0 else 0]:
        if boost[item] > 0:
            # A boost rounds, so a later item may tie with this one, or just beat it.
            bound = boosted(scores[item], most)
            if (rank_key(bound, item) if most == 1 else rank_key(bound + abs(bound) * _ROUNDING, 0)) < heap[0, 0]:
                break
            key = rank_key(boosted(scores[item], boost[item]), item)
            if key > heap[0, 0]:
                replace_worst(heap, 0, key)


@kernel
def _first_not_barred(sorted_keys: Array, barred: CsrMatrix, heaps: Array) -> None:
    for user in range(len(heaps)):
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
    heaps = empty_heaps(rows.height, max(1, min(depth, int(lengths_of(rows.offsets).max(initial=0)))))
    top_from_own_lists(rows, np.ones(width, np.float32), rows.first(0), heaps)
    return drain(heaps).rows()


def top_from_segments(lists: CsrMatrix, segments: Array, boost: Array, barred: CsrMatrix, heaps: Array) -> None:
    """Fill heaps[users, depth] from each user's row of lists[segments, items], best first. Segment -1 is none."""
    if len(heaps) > lists.height:  # many users share a row, so each is spared its excluded items
        lists = lists.where(boost[lists.columns] > 0)
    _offer_segments(lists, segments, boost, largest(boost), barred, heaps)


@kernel
def _offer_segments(
    lists: CsrMatrix, segments: Array, boost: Array, most: float, barred: CsrMatrix, heaps: Array
) -> None:
    for user in range(len(heaps)):
        if segments[user] >= 0:
            for entry in range(lists.offsets[segments[user]], lists.offsets[segments[user] + 1]):
                item = lists.columns[entry]
                if rank_key(lists.values[entry] * most, 0 if lists.values[entry] else item) < heaps[user, 0]:
                    break
                key = rank_key(lists.values[entry] * boost[item], item)
                if boost[item] > 0 and key > heaps[user, 0] and not contains(barred, user, item):
                    replace_worst(heaps, user, key)


@with_scratch(np.float32)
@kernel
def look_up_in_segments(lists: CsrMatrix, segments: Array, pairs: CsrMatrix, dense: Scratch) -> Array:
    """The value of each entry of pairs[users, items] in the user's row of lists[segments, len(dense)], or 0."""
    found, users = np.zeros(len(pairs.columns), np.float32), np.argsort(segments)
    for place, user in enumerate(users):
        segment = segments[user]
        if segment < 0:
            continue
        if place == 0 or segments[users[place - 1]] != segment:
            for entry in range(lists.offsets[segment], lists.offsets[segment + 1]):
                dense[lists.columns[entry]] = lists.values[entry]
        for entry in range(pairs.offsets[user], pairs.offsets[user + 1]):
            found[entry] = dense[pairs.columns[entry]]
        if place == len(users) - 1 or segments[users[place + 1]] != segment:
            for entry in range(lists.offsets[segment], lists.offsets[segment + 1]):
                dense[lists.columns[entry]] = 0
    return found
