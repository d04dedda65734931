"""What the pairs of a trigger item say about other items. A pair weighs its trigger event's marks[t, 0]."""

from typing import NamedTuple

import numpy as np

from alsolike.kernels.heaps import key_item, rank_key, replace_worst
from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.pairs import PairSlices
from alsolike.kernels.sparse import CsrMatrix

_WEIGHT, _USERS, _LAST_USER, _LISTED = range(4)


class Evidence(NamedTuple):
    pairs: CsrMatrix
    """Each trigger's candidates, with the summed weight of their pairs."""
    users: Array
    """float32[entries]: how many users have the pair."""
    total: Array
    """float32[triggers]: the weight of all of its pairs."""
    all_users: Array
    """float32[triggers]: how many users have any of its pairs."""

    def where(self, keep: Array) -> "Evidence":
        return Evidence(self.pairs.where(keep), self.users[keep], self.total, self.all_users)


@kernel
def evidence_of(
    pair_slices: PairSlices, spans: Array, triggers: Array, given: CsrMatrix, scale: Array, heap: Array
) -> Evidence:
    """For the items given[triggers, items] and for each trigger's best others, by weight × scale[items].

    The events of triggers[r] are spans[r, 0]:spans[r, 1], grouped by user. heap[1, depth] says how many others to
    take. Each needs a scale above 0.
    """
    context, _, _, event_users, starts, stops, marks = pair_slices
    cells, touched = np.zeros((len(scale), 4), np.float32), np.empty(len(scale) + 1, np.uint32)
    room = len(given.columns) + len(triggers) * heap.shape[1]
    offsets, columns = np.zeros(len(triggers) + 1, np.int64), np.empty(room, np.int32)
    weights, users = np.empty(room, np.float32), np.empty(room, np.float32)
    total, all_users = np.zeros(len(triggers), np.float32), np.zeros(len(triggers), np.float32)
    size, empty = 0, np.iinfo(np.int64).min
    for row, trigger in enumerate(triggers):
        paired, user, summed = np.uint64(0), np.float32(0), 0.0
        for event in range(spans[row, 0], spans[row, 1]):
            user += event == spans[row, 0] or event_users[event] != event_users[event - 1]
            weight = marks[event, 0]
            for position in range(np.uint64(starts[event]), np.uint64(stops[event])):
                item = np.uint32(context[position])
                touched[paired] = item
                paired += np.uint64(cells[item, _USERS] == 0)
                cells[item, _WEIGHT] += weight
                cells[item, _USERS] += cells[item, _LAST_USER] != user
                cells[item, _LAST_USER] = user
        first = size
        for item in given.columns[given.offsets[row] : given.offsets[row + 1]]:
            columns[size], cells[item, _LISTED], size = item, 1, size + 1
        heap[:] = empty
        for item in touched[:paired]:
            if item != trigger:
                summed += cells[item, _WEIGHT]
                if heap.shape[1] and scale[item] > 0:
                    key = rank_key(cells[item, _WEIGHT] * scale[item], np.int64(item))
                    if key > heap[0, 0]:
                        replace_worst(heap, 0, key)
        for key in heap[0]:
            if key != empty and not cells[key_item(key), _LISTED]:
                columns[size], size = key_item(key), size + 1
        for entry in range(first, size):
            weights[entry], users[entry] = cells[columns[entry], _WEIGHT], cells[columns[entry], _USERS]
            cells[columns[entry], _LISTED] = 0
        for item in touched[:paired]:
            cells[item, _WEIGHT] = cells[item, _USERS] = cells[item, _LAST_USER] = 0
        offsets[row + 1], total[row], all_users[row] = size, summed, user
    return Evidence(CsrMatrix(offsets, columns[:size], weights[:size]), users[:size], total, all_users)


@kernel
def sums_by_group(pair_slices: PairSlices, groups: Array, count: int) -> tuple[Array, Array]:
    """The pairs' weight by the other item, float64[items], and float64[count, count, 2] by both items' groups[items].

    The latter has the sum of marks[t, 1], and the number of users. The events must be grouped by user.
    """
    by_item, cells = np.zeros(len(groups)), np.zeros((count, count, 3))
    context_groups = groups[pair_slices.context]
    for event, trigger in enumerate(pair_slices.item):
        row, user = cells[groups[trigger]], pair_slices.user[event] + 1
        weight, group_weight = pair_slices.marks[event]
        for position in range(np.uint64(pair_slices.start[event]), np.uint64(pair_slices.stop[event])):
            item, group = pair_slices.context[position], np.uint32(context_groups[position])
            if item != trigger:
                by_item[np.uint32(item)] += weight
                row[group, _WEIGHT] += group_weight
                row[group, _USERS] += row[group, _LAST_USER] != user
                row[group, _LAST_USER] = user
    return by_item, cells[:, :, :_LAST_USER]
