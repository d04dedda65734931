"""Top k by min-heaps of int64 keys, which order by score and then by the lower item number."""

from typing import Any, NamedTuple

import numpy as np

from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.sparse import CsrMatrix, offsets_of

EMPTY = np.iinfo(np.int64).min
NO_ITEM = -1
_LOW_BITS = 0x7FFFFFFF


class Ranked(NamedTuple):
    """items int32[rows, depth], best first and padded with NO_ITEM, and their scores float32[rows, depth]."""

    items: Array
    scores: Array

    def rows(self) -> CsrMatrix:
        listed = self.items != NO_ITEM
        return CsrMatrix(offsets_of(listed.sum(axis=1)), self.items[listed], self.scores[listed])


def empty_heaps(rows: int, depth: int) -> Array:
    return np.full((rows, depth), EMPTY, np.int64)


@kernel
def rank_key(score: Any, item: Any) -> Any:
    bits = np.int64(np.float32(score).view(np.int32))
    return (bits ^ ((bits >> 31) & _LOW_BITS)) << 32 | (_LOW_BITS - item)


@kernel
def boosted(score: Any, boost: Any) -> Any:
    """A boost above 1 raises a score of either sign."""
    return score * boost if score >= 0 else score / boost


@kernel
def all_boosted(scores: Array, boosts: Array) -> Array:
    """scores[n], boosts[n] -> float32[n]."""
    found = np.empty(len(scores), np.float32)
    for entry in range(len(scores)):
        found[entry] = boosted(scores[entry], boosts[entry])
    return found


@kernel
def key_item(key: Any) -> Any:
    return NO_ITEM if key == EMPTY else _LOW_BITS - (key & _LOW_BITS)


@kernel
def key_score(key: Any) -> Any:
    """Minus infinity for an empty slot, so that any score beats it."""
    bits = key >> 32
    return np.float32(-np.inf) if key == EMPTY else np.int32(bits ^ ((bits >> 31) & _LOW_BITS)).view(np.float32)


@kernel
def replace_worst(heaps: Array, row: int, key: Any) -> None:
    """Replace the heap's minimum, heaps[row, 0], with a greater key."""
    depth, parent = heaps.shape[1], 0
    while 2 * parent + 1 < depth:
        child = 2 * parent + 1
        child += heaps[row, min(child + 1, depth - 1)] < heaps[row, child]
        if heaps[row, child] >= key:
            break
        heaps[row, parent], parent = heaps[row, child], child
    heaps[row, parent] = key


@kernel
def worst_scores(heaps: Array, rows: Array) -> Array:
    worst = np.empty(len(rows), np.float32)
    for position in range(len(rows)):
        worst[position] = key_score(heaps[rows[position], 0])
    return worst


def drain(heaps: Array) -> Ranked:
    heaps.sort(axis=1)
    return _unpack(heaps)


@kernel
def _unpack(sorted_keys: Array) -> Ranked:
    items, scores = np.empty(sorted_keys.shape, np.int32), np.empty(sorted_keys.shape, np.float32)
    for row in range(sorted_keys.shape[0]):
        for rank in range(sorted_keys.shape[1]):
            key = sorted_keys[row, sorted_keys.shape[1] - 1 - rank]
            items[row, rank], scores[row, rank] = key_item(key), 0 if key == EMPTY else key_score(key)
    return Ranked(items, scores)
