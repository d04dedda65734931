"""Candidates and features for pairs of a trigger item and another item."""

import numpy as np

from alsolike.kernels.heaps import rank_key
from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.reuse import Scratch, with_scratch
from alsolike.kernels.sparse import CsrMatrix


@with_scratch(np.float32)
@kernel
def sparse_dots(vectors: CsrMatrix, dense: Scratch, triggers: Array, pairs: CsrMatrix) -> Array:
    """For each entry of pairs[triggers, items], the dot product of two rows of vectors[items, len(dense)]."""
    found = np.zeros(len(pairs.columns), np.float32)
    for row in range(len(triggers)):
        first, end = vectors.offsets[triggers[row]], vectors.offsets[triggers[row] + 1]
        for entry in range(first, end):
            dense[vectors.columns[entry]] = vectors.values[entry]
        for pair in range(pairs.offsets[row], pairs.offsets[row + 1] if end > first else 0):
            total, other = np.float32(0), pairs.columns[pair]
            for entry in range(vectors.offsets[other], vectors.offsets[other + 1]):
                total += dense[vectors.columns[entry]] * vectors.values[entry]
            found[pair] = total
        for entry in range(first, end):
            dense[vectors.columns[entry]] = 0
    return found


@kernel
def reached(keys: CsrMatrix, postings: CsrMatrix, triggers: Array, items: int) -> CsrMatrix:
    """Each trigger's distinct other items in the rows of postings[keys, items] that keys[items, keys] names for it."""
    size = 0
    for trigger in triggers:
        for key in keys.columns[keys.offsets[trigger] : keys.offsets[trigger + 1]]:
            size += postings.offsets[key + 1] - postings.offsets[key]
    offsets, columns = np.zeros(len(triggers) + 1, np.int64), np.empty(size + 1, np.int32)
    listed_in, size = np.full(items, -1, np.int32), 0
    for row, trigger in enumerate(triggers):
        listed_in[trigger] = row
        for key in keys.columns[keys.offsets[trigger] : keys.offsets[trigger + 1]]:
            for item in postings.columns[postings.offsets[key] : postings.offsets[key + 1]]:
                columns[size] = item
                size += listed_in[item] != row
                listed_in[item] = row
        offsets[row + 1] = size
    return CsrMatrix(offsets, columns[:size], np.ones(size, np.float32))


@kernel
def common_prefixes(words: Array, triggers: Array, pairs: CsrMatrix) -> Array:
    """For each entry of pairs[triggers, items], how many leading bytes of words uint64[items] agree, zeros aside."""
    found = np.zeros(len(pairs.columns), np.float32)
    for row in range(len(triggers)):
        own = words[triggers[row]]
        for pair in range(pairs.offsets[row], pairs.offsets[row + 1]):
            differing, length = own ^ words[pairs.columns[pair]], 0
            for shift in range(56, -8, -8):
                length += (differing >> np.uint64(shift) == 0) & (own >> np.uint64(shift) & np.uint64(255) != 0)
            found[pair] = length
    return found


@kernel
def best_of_groups(rows: CsrMatrix, groups: Array) -> Array:
    """bool[entries]: false where the row has a better entry in the same group of groups[items]. -1 is no group."""
    kept, best = np.ones(len(rows.columns), np.bool_), np.full(groups.max() + 1, -1, np.int64)
    for row in range(len(rows.offsets) - 1):
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            group = groups[rows.columns[entry]]
            if group < 0:
                continue
            rival = best[group]
            if rival < rows.offsets[row]:
                best[group] = entry
            elif rank_key(rows.values[entry], rows.columns[entry]) > rank_key(rows.values[rival], rows.columns[rival]):
                best[group], kept[rival] = entry, False
            else:
                kept[entry] = False
    return kept
