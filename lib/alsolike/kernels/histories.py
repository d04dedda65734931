"""Kernels over users' event sequences: offsets[users + 1] into arrays of one value per event."""

import numpy as np

from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.sparse import Rows


@kernel
def _precedes(time: Array, tie: Array, first: int, second: int) -> bool:
    return time[first] < time[second] or (time[first] == time[second] and tie[first] < tie[second])


@kernel
def order_in_time(offsets: Array, time: Array, tie: Array) -> Array:
    """order[events] that sorts each user's events by (time, tie).

    A merge sort that skips runs already in order, as most logs have them.
    """
    order, spare = np.empty(len(time), np.int64), np.empty(len(time), np.int64)
    for user in range(len(offsets) - 1):
        first, end, width = offsets[user], offsets[user + 1], 1
        for event in range(first, end):
            order[event] = event
        while width < end - first:
            for middle in range(first + width, end, 2 * width):
                if _precedes(time, tie, order[middle], order[middle - 1]):
                    left, right, stop = middle - width, middle, min(middle + width, end)
                    for place in range(left, middle):
                        spare[place] = order[place]
                    while left < middle:
                        place = left + right - middle
                        if right < stop and _precedes(time, tie, order[right], spare[left]):
                            order[place], right = order[right], right + 1
                        else:
                            order[place], left = spare[left], left + 1
            width *= 2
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
