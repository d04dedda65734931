"""Counting pairs of items without materialising them.

Every kind of co-occurrence window is a set of trigger events, each paired with one slice of a shared `context` array.
"""

from typing import Any, NamedTuple

import numpy as np

from alsolike.kernels.jit import Array, kernel, prefetch, zeros_for_random_access
from alsolike.kernels.sparse import CsrMatrix

UNCAPPED = 0
UNWEIGHTED = np.empty((0, 2), np.float32)
_TRIGGERS_AHEAD = 6
_PLACES_AHEAD = np.uint64(24)


class PairSlices(NamedTuple):
    """Trigger t is user[t]'s event on item[t], and pairs with the items context[start[t]:stop[t]].

    `marks` and `context_weights` are float32[n, 2], each event's weight and position; or NO_MARKS if all pairs weigh 1.
    """

    context: Array
    context_weights: Array
    item: Array
    user: Array
    start: Array
    stop: Array
    marks: Array

    def take(self, triggers: Array) -> "PairSlices":
        return PairSlices(*self[:2], *(column[triggers] if len(column) else column for column in self[2:]))


class Counting(NamedTuple):
    cap: int = UNCAPPED
    """The most times that one user counts for a pair."""
    multiply: bool = False
    """Whether a pair weighs the product of its events' weights, rather than the lesser."""
    per_position: float = 1.0
    """The decay of a pair's weight for each position between its two events."""


class RowCounts(NamedTuple):
    """Buffers for one item's row. After `gather`, it pairs with others[:n], support[:n] times, weighing amount[:n]."""

    counts: Array
    sums: Array
    used: Array
    others: Array
    support: Array
    amount: Array


def empty_row_counts(items: int) -> RowCounts:
    counts, others, support = (zeros_for_random_access(items + 1, np.uint32) for _ in range(3))
    sums, used = zeros_for_random_access(items, np.float64), zeros_for_random_access(items, np.int64)
    return RowCounts(counts, sums, used, others, support, np.empty(items))


@kernel
def trimmed(pair_slices: PairSlices) -> PairSlices:
    """The same pairs, without the context that no trigger uses. Starts and stops must be non-decreasing."""
    context, marks = np.empty(len(pair_slices.context), np.int32), np.empty_like(pair_slices.context_weights)
    start, stop = np.empty(len(pair_slices.start), np.int64), np.empty(len(pair_slices.start), np.int64)
    size, copied_to = 0, 0
    for trigger in range(len(start)):
        for position in range(max(copied_to, pair_slices.start[trigger]), pair_slices.stop[trigger]):
            context[np.uint64(size)] = pair_slices.context[np.uint64(position)]
            if len(marks):
                marks[size, 0] = pair_slices.context_weights[position, 0]
                marks[size, 1] = pair_slices.context_weights[position, 1]
            size += 1
        copied_to = pair_slices.stop[trigger]
        start[trigger], stop[trigger] = size - (copied_to - pair_slices.start[trigger]), size
    return PairSlices(context[:size], marks[:size], pair_slices.item, pair_slices.user, start, stop, pair_slices.marks)


@kernel
def count_row(pair_slices: PairSlices, first: int, last: int, counting: Counting, buffers: RowCounts) -> Any:
    """Count the pairs of triggers first..last-1, all of one item. List the paired items in `others`; return how many.

    One user counts at most `cap` times for a pair: used[item] counts up from a base that rises with each user.
    """
    context, context_weights, _, users, starts, stops, marks = pair_slices
    counts, sums, used, others, _, _ = buffers
    size, base, cap, weighted = np.uint64(0), 0, counting.cap, len(marks) > 0
    last_place = np.uint64(len(context) - 1)
    for trigger in range(first, last):
        ahead = starts[min(trigger + _TRIGGERS_AHEAD, len(starts) - 1)]
        prefetch(context, ahead)
        prefetch(context, ahead + 10)
        if trigger == first or users[trigger] != users[trigger - 1]:
            base = trigger * cap
        if cap == UNCAPPED and not weighted:  # whole histories spend nearly all their time here
            for position in range(np.uint64(starts[trigger]), np.uint64(stops[trigger])):
                prefetch(counts, context[min(position + _PLACES_AHEAD, last_place)])
                item = np.uint32(context[position])
                others[size], count = item, counts[item]
                counts[item], size = count + 1, size + np.uint64(count == 0)
            continue
        for position in range(np.uint64(starts[trigger]), np.uint64(stops[trigger])):
            item, allowed = np.uint32(context[position]), True
            others[size] = item
            size += np.uint64(counts[item] == 0)
            if cap != UNCAPPED:
                so_far = max(used[item], base)
                allowed = so_far < base + cap
                used[item] = so_far + allowed
            counts[item] += allowed
            if weighted and allowed:
                mine, theirs = float(marks[trigger, 0]), float(context_weights[position, 0])
                weight = mine * theirs if counting.multiply else min(mine, theirs)
                if counting.per_position < 1:
                    weight *= counting.per_position ** (abs(marks[trigger, 1] - context_weights[position, 1]) - 1)
                sums[item] += weight
    return np.int64(size)


@kernel
def gather(buffers: RowCounts, first: int, end: int, own: Any, weighted: bool, scale: Array, least: float) -> Any:
    """Move the items others[first:end] and their counts to the front of the buffers, and reset them. Returns how many.

    It skips the item `own` and, if `least` is positive, items whose amount × scale[items] is below that.
    """
    counts, sums, _, others, support, amount = buffers
    paired = np.uint64(0)
    for position in range(np.uint64(first), np.uint64(end)):
        item = others[position]
        count, counts[item] = counts[item], 0
        weight = float(count)
        if weighted:
            weight, sums[item] = sums[item], 0
        if (least <= 0 or weight * scale[item] >= least) and item != own:
            others[paired], support[paired], amount[paired] = item, count, weight
            paired += np.uint64(1)
    return np.int64(paired)


@kernel
def _whole_row(pair_slices: PairSlices, first: int, last: int, counting: Counting, buffers: RowCounts) -> Any:
    if first == last:
        return 0
    size, weighted = count_row(pair_slices, first, last, counting, buffers), len(pair_slices.marks) > 0
    return gather(buffers, 0, size, np.int64(pair_slices.item[first]), weighted, np.empty(0, np.float32), 0.0)


@kernel
def margins_of(pair_slices: PairSlices, offsets: Array, counting: Counting, buffers: RowCounts) -> Array:
    """float64[items, 2]: the pair matrix's row and column sums. Triggers are grouped by item, at offsets[items + 1]."""
    sums, others, amount = np.zeros((len(offsets) - 1, 2)), buffers.others, buffers.amount
    for item in range(len(sums)):
        if offsets[item] < offsets[item + 1]:
            for position in range(_whole_row(pair_slices, offsets[item], offsets[item + 1], counting, buffers)):
                sums[item, 0] += amount[position]
                sums[others[position], 1] += amount[position]
    return sums


def count_listed(pair_slices: PairSlices, offsets: Array, listed: CsrMatrix, items: int) -> tuple[Array, Array]:
    """The pair count at each entry of listed[n, items], and row totals. Triggers are grouped at offsets[n + 1]."""
    return _count_listed(pair_slices, offsets, listed, empty_row_counts(items))


@kernel
def _count_listed(
    pair_slices: PairSlices, offsets: Array, listed: CsrMatrix, buffers: RowCounts
) -> tuple[Array, Array]:
    row = np.zeros(len(buffers.amount))
    found, totals = np.zeros(len(listed.columns)), np.zeros(len(offsets) - 1)
    for trigger in range(len(totals)):
        paired = _whole_row(
            pair_slices, offsets[trigger], offsets[trigger + 1], Counting(UNCAPPED, False, 1.0), buffers
        )
        for position in range(paired):
            row[buffers.others[position]] = buffers.amount[position]
            totals[trigger] += buffers.amount[position]
        for entry in range(listed.offsets[trigger], listed.offsets[trigger + 1]):
            found[entry] = row[listed.columns[entry]]
        for position in range(paired):
            row[buffers.others[position]] = 0
    return found, totals
