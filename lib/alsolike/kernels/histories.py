"""Kernels over users' event sequences: offsets[users + 1] into arrays of one value per event."""

import numpy as np

from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.reuse import Scratch, with_scratch
from alsolike.kernels.sparse import CsrMatrix


@kernel
def _precedes(time: Array, tie: Array, first: int, second: int) -> bool:
    return time[first] < time[second] or (time[first] == time[second] and tie[first] < tie[second])


@kernel
def order_in_time(offsets: Array, time: Array, tie: Array) -> Array:
    """order[events] that sorts each user's events by (time, tie).

    A merge sort that skips sorted runs, since most logs are nearly in order.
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


@with_scratch(np.int32)
@kernel
def latest_items(events: CsrMatrix, slot_of: Scratch, last: int, strongest: bool) -> CsrMatrix:
    """Each user's `last` distinct items, newest first, from events (item, weight) in time order.

    An item's value is the sum of its events' weights, or with `strongest` their maximum. Zero weights are skipped.
    slot_of[items] holds 1 + an item's position in the result.
    """
    offsets = np.zeros(len(events.offsets), np.int64)
    columns, values = np.empty(len(events.columns), np.int32), np.empty(len(events.columns), np.float32)
    size = 0
    for user in range(len(offsets) - 1):
        for event in range(events.offsets[user + 1] - 1, events.offsets[user] - 1, -1):
            item, weight = events.columns[event], events.values[event]
            if weight <= 0:
                continue
            slot = slot_of[item] - 1
            if slot >= 0:
                values[slot] = max(values[slot], weight) if strongest else values[slot] + weight
            elif size - offsets[user] < last:
                slot_of[item], columns[size], values[size] = size + 1, item, weight
                size += 1
        for slot in range(offsets[user], size):
            slot_of[columns[slot]] = 0
        offsets[user + 1] = size
    return CsrMatrix(offsets, columns[:size], values[:size])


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


@kernel
def distinct_events(offsets: Array, item: Array, chosen: Array, items: int, last: int, earliest: bool) -> Array:
    """bool[events]: among those `chosen`, the latest or `earliest` event on each of a user's `last` distinct items."""
    marked_at, marked = np.full(items, -1, np.int64), np.zeros(len(item), np.bool_)
    for user in range(len(offsets) - 1):
        room = last
        for event in range(offsets[user + 1] - 1, offsets[user] - 1, -1):
            if not chosen[event]:
                continue
            if marked_at[item[event]] < offsets[user]:
                if room:
                    marked_at[item[event]], marked[event], room = event, True, room - 1
            elif earliest:
                marked[marked_at[item[event]]] = False
                marked_at[item[event]], marked[event] = event, True
    return marked


@kernel
def without_back_and_forth(offsets: Array, item: Array, kind: Array, time: Array, max_gap: int) -> Array:
    """bool[events]: false where an event repeats one of the last two kept within `max_gap`, so A B A B becomes A B."""
    kept = np.ones(len(item), np.bool_)
    for user in range(len(offsets) - 1):
        last = before = -1
        for event in range(offsets[user], offsets[user + 1]):
            for other in (last, before):
                same = other >= 0 and item[other] == item[event] and kind[other] == kind[event]
                if same and time[event] - time[other] <= max_gap:
                    kept[event] = False
            if kept[event]:
                last, before = event, last
    return kept


@kernel
def within_span(offsets: Array, time: Array, span: int) -> tuple[Array, Array]:
    """For each event, the start and the stop of its user's events that are at most `span` away."""
    starts, stops = np.empty(len(time), np.int64), np.empty(len(time), np.int64)
    for user in range(len(offsets) - 1):
        start = stop = offsets[user]
        for event in range(offsets[user], offsets[user + 1]):
            while time[start] < time[event] - span:
                start += 1
            while stop < offsets[user + 1] and time[stop] <= time[event] + span:
                stop += 1
            starts[event], stops[event] = start, stop
    return starts, stops


@kernel
def pair_sizes(offsets: Array, item: Array, items: int, least: int) -> tuple[Array, Array]:
    """A histogram of events per (user, item). int64[2, 40]: the pairs with 2ⁿ to 2ⁿ⁺¹ - 1 events, and their events.

    Also bool[events], which marks the events of pairs that have at least `least`.
    """
    counts, sizes, large = np.zeros(items, np.int64), np.zeros((2, 40), np.int64), np.zeros(len(item), np.bool_)
    for user in range(len(offsets) - 1):
        for event in range(offsets[user], offsets[user + 1]):
            counts[item[event]] += 1
        for event in range(offsets[user], offsets[user + 1]):
            large[event] = counts[item[event]] >= least
        for event in range(offsets[user], offsets[user + 1]):
            count, counts[item[event]], power = counts[item[event]], 0, 0
            while count >> power > 1:
                power += 1
            sizes[0, power] += count > 0
            sizes[1, power] += count
    return sizes, large
