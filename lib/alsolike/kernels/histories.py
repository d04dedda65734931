"""Kernels over users' event sequences: offsets[users + 1] into arrays of one value per event."""

import numpy as np

from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.sparse import Rows


@kernel
def _sift(order: Array, time: Array, tie: Array, first: int, root: int, size: int) -> None:
    moved = order[first + root]
    while (child := 2 * root + 1) < size:
        larger = order[first + child]
        if child + 1 < size and (time[order[first + child + 1]], tie[order[first + child + 1]]) > (
            time[larger],
            tie[larger],
        ):
            child += 1
            larger = order[first + child]
        if (time[larger], tie[larger]) <= (time[moved], tie[moved]):
            break
        order[first + root], root = larger, child
    order[first + root] = moved


@kernel
def order_in_time(offsets: Array, time: Array, tie: Array) -> Array:
    """order[events] that sorts each user's events by (time, tie). A heap sort, for users not in order already."""
    order = np.empty(len(time), np.int64)
    for user in range(len(offsets) - 1):
        first, size = offsets[user], offsets[user + 1] - offsets[user]
        in_order = True
        for event in range(first, first + size):
            order[event] = event
            if event > first and (time[event - 1], tie[event - 1]) > (time[event], tie[event]):
                in_order = False
        if in_order:
            continue
        for root in range(size // 2 - 1, -1, -1):
            _sift(order, time, tie, first, root, size)
        for last in range(size - 1, 0, -1):
            order[first], order[first + last] = order[first + last], order[first]
            _sift(order, time, tie, first, np.int64(0), last)
    return order


@kernel
def latest_items(events: Rows, items: int, last: int, strongest: bool) -> Rows:
    """Each user's `last` distinct items, newest first, from events (item, weight) in time order.

    An item's value is the sum of its events' weights, or the `strongest` of them. Weightless events are skipped.
    """
    slot_of = np.full(items, -1, np.int64)
    offsets = np.zeros(len(events.offsets), np.int64)
    columns, values = np.empty(len(events.columns), np.int32), np.empty(len(events.columns), np.float32)
    size = 0
    for user in range(len(offsets) - 1):
        for event in range(events.offsets[user + 1] - 1, events.offsets[user] - 1, -1):
            item, weight = events.columns[event], events.values[event]
            if weight <= 0:
                continue
            slot = slot_of[item]
            if slot >= offsets[user]:
                values[slot] = max(values[slot], weight) if strongest else values[slot] + weight
            elif size - offsets[user] < last:
                slot_of[item], columns[size], values[size] = size, item, weight
                size += 1
        offsets[user + 1] = size
    return Rows(offsets, columns[:size], values[:size])


@kernel
def count_repeats(offsets: Array, item: Array, time: Array, items: int) -> int:
    """How many events come after the same user's first one on that item. Events at one time are not repeats."""
    first_event = np.full(items, -1, np.int64)
    repeats = 0
    for user in range(len(offsets) - 1):
        for event in range(offsets[user], offsets[user + 1]):
            if first_event[item[event]] < offsets[user]:
                first_event[item[event]] = event
            elif time[first_event[item[event]]] < time[event]:
                repeats += 1
    return repeats
