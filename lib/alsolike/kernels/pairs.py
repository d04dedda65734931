"""Counting pairs of items without listing them.

Every scope of co-occurrence is a set of triggers, each of which pairs with one stretch of a shared `context` array.
"""

from typing import Any, NamedTuple

import numpy as np

from alsolike.kernels.heaps import rank_key, replace_worst
from alsolike.kernels.jit import Array, kernel, prefetch
from alsolike.kernels.similarity import similarity

UNCAPPED = 0
_TRIGGERS_AHEAD = 6


class Stretches(NamedTuple):
    """Trigger t is user[t]'s event on item[t], and pairs with the items context[start[t]:stop[t]]."""

    context: Array
    item: Array
    user: Array
    start: Array
    stop: Array

    def take(self, triggers: Array) -> "Stretches":
        return Stretches(self.context, *(column[triggers] for column in self[1:]))


class Margins(NamedTuple):
    """float64[items] for each item as a trigger and as a result, and their total."""

    trigger: Array
    result: Array
    total: float


@kernel
def trimmed(stretches: Stretches) -> Stretches:
    """The same pairs without the context that no trigger uses. Starts and stops must not fall."""
    context, size, copied_to = np.empty(len(stretches.context), np.int32), 0, 0
    start, stop = np.empty(len(stretches.start), np.int64), np.empty(len(stretches.start), np.int64)
    for trigger in range(len(start)):
        for position in range(max(copied_to, stretches.start[trigger]), stretches.stop[trigger]):
            context[np.uint64(size)] = stretches.context[np.uint64(position)]
            size += 1
        copied_to = stretches.stop[trigger]
        start[trigger], stop[trigger] = size - (copied_to - stretches.start[trigger]), size
    return Stretches(context[:size], stretches.item, stretches.user, start, stop)


@kernel
def _count_row(
    stretches: Stretches, first: int, last: int, cap: int, counts: Array, used: Array, touched: Array
) -> Any:
    """Count the pairs of triggers first..last-1, all of one item, into counts[items]; list those items in `touched`.

    One user counts at most `cap` times for a pair: used[item] counts up from a base that rises with each user.
    """
    size, base = np.uint64(0), 0
    for trigger in range(first, last):
        ahead = stretches.start[min(trigger + _TRIGGERS_AHEAD, len(stretches.start) - 1)]
        prefetch(stretches.context, ahead)
        prefetch(stretches.context, ahead + 10)
        if trigger == first or stretches.user[trigger] != stretches.user[trigger - 1]:
            base = trigger * cap
        for position in range(np.uint64(stretches.start[trigger]), np.uint64(stretches.stop[trigger])):
            item = np.uint32(stretches.context[position])
            touched[size] = item
            size += np.uint64(counts[item] == 0)
            if cap == UNCAPPED:
                counts[item] += 1
            else:
                so_far = max(used[item], base)
                allowed = so_far < base + cap
                used[item] = so_far + allowed
                counts[item] += allowed
    return np.int64(size)


@kernel
def row_sums(stretches: Stretches, offsets: Array, cap: int) -> Array:
    """Each item's number of pairs with other items. Triggers are grouped by item, at offsets[items + 1]."""
    items = len(offsets) - 1
    counts, used, touched = np.zeros(items, np.uint32), np.zeros(items, np.int64), np.empty(items + 1, np.uint32)
    sums = np.zeros(items)
    for item in range(items):
        for position in range(_count_row(stretches, offsets[item], offsets[item + 1], cap, counts, used, touched)):
            other = touched[position]
            sums[item] += counts[other] * (other != item)
            counts[other] = 0
    return sums


@kernel
def best_pairs(
    stretches: Stretches, offsets: Array, first_item: int, cap: int, kind: int, margins: Margins, heaps: Array
) -> None:
    """Offer the most similar items to heaps[n, depth], for the n items from `first_item` on.

    Triggers are grouped by item, at offsets[n + 1].
    """
    items = len(margins.result)
    counts, used, touched = np.zeros(items, np.uint32), np.zeros(items, np.int64), np.empty(items + 1, np.uint32)
    for row in range(len(heaps)):
        item = first_item + row
        for position in range(_count_row(stretches, offsets[row], offsets[row + 1], cap, counts, used, touched)):
            other = touched[position]
            both, counts[other] = float(counts[other]), 0
            if other != item:
                score = similarity(kind, both, margins.trigger[item], margins.result[other], margins.total)
                key = rank_key(score, np.int64(other))
                if key > heaps[row, 0] and score > 0:
                    replace_worst(heaps, row, key)
