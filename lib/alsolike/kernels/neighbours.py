"""Users' scores as histories[users, items] times table[items, items]."""

import numpy as np

from alsolike.kernels.heaps import key_score, rank_key, replace_worst
from alsolike.kernels.jit import Array, kernel, prefetch
from alsolike.kernels.reuse import Scratch, largest, with_scratch
from alsolike.kernels.sparse import CsrMatrix

_LINKS_AHEAD = np.uint64(16)


@kernel
def most_products(histories: CsrMatrix, table: CsrMatrix) -> int:
    most = 0
    for user in range(len(histories.offsets) - 1):
        products = 0
        for entry in range(histories.offsets[user], histories.offsets[user + 1]):
            products += table.offsets[histories.columns[entry] + 1] - table.offsets[histories.columns[entry]]
        most = max(most, products)
    return most


@kernel
def accumulate(histories: CsrMatrix, user: int, table: CsrMatrix, scores: Array, touched: Array) -> int:
    """Add one user's products to scores[items], list the items reached in `touched`, and return their number."""
    size, last_link = np.uint64(0), np.uint64(len(table.columns) - 1)
    for entry in range(histories.offsets[user], histories.offsets[user + 1]):
        ahead = table.offsets[histories.columns[min(entry + 1, len(histories.columns) - 1)]]
        for line in range(0, 64, 16):
            prefetch(table.columns, ahead + line)
            prefetch(table.values, ahead + line)
        trigger, weight = histories.columns[entry], histories.values[entry]
        for link in range(np.uint64(table.offsets[trigger]), np.uint64(table.offsets[trigger + 1])):
            prefetch(scores, table.columns[min(link + _LINKS_AHEAD, last_link)])
            item = np.uint32(table.columns[link])
            touched[size] = item
            size += np.uint64(scores[item] == 0)
            scores[item] += weight * table.values[link]
    return np.int64(size)  # type: ignore[return-value]


def top_from_neighbours(histories: CsrMatrix, table: CsrMatrix, boost: Array, barred: CsrMatrix, heaps: Array) -> None:
    """Offer each user's positive scores, times boost[items], to their row of heaps[users, depth]."""
    _offer_scores(histories, table, boost, largest(boost), barred, len(boost), heaps)


@with_scratch(np.float32)
@kernel
def _offer_scores(
    histories: CsrMatrix, table: CsrMatrix, boost: Array, most: float, barred: CsrMatrix, scores: Scratch, heaps: Array
) -> None:
    touched = np.empty(most_products(histories, table) + 1, np.uint32)
    for user in range(len(heaps)):
        size = accumulate(histories, user, table, scores, touched)
        for entry in range(barred.offsets[user], barred.offsets[user + 1]):
            scores[barred.columns[entry]] = 0
        floor = key_score(heaps[user, 0])
        for position in range(size):
            item = touched[position]
            score, scores[item] = scores[item], 0
            if score * most >= floor:  # this spares most items the random read of boost[item]
                key = rank_key(score * boost[item], np.int64(item))
                if key > heaps[user, 0] and score * boost[item] > 0:
                    replace_worst(heaps, user, key)
                    floor = key_score(heaps[user, 0])


@with_scratch(np.float32)
@kernel
def score_from_neighbours(histories: CsrMatrix, table: CsrMatrix, pairs: CsrMatrix, scores: Scratch) -> Array:
    """The score of each entry of pairs[users, items], summed in scores[items]."""
    touched = np.empty(most_products(histories, table) + 1, np.uint32)
    found = np.empty(len(pairs.columns), np.float32)
    for user in range(len(pairs.offsets) - 1):
        size = accumulate(histories, user, table, scores, touched)
        for entry in range(pairs.offsets[user], pairs.offsets[user + 1]):
            found[entry] = scores[pairs.columns[entry]]
        for position in range(size):
            scores[touched[position]] = 0
    return found
