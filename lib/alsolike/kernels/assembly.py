"""Assembling a list from several models, under quotas and with diversity."""

from typing import NamedTuple

import numpy as np

from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.sparse import CsrMatrix


class Quotas(NamedTuple):
    """groups[items, groups], whose values are the most items of that group in one list. `width` counts the groups."""

    groups: CsrMatrix
    width: int


@kernel
def fill_up(lists: Ranked, sources: Array, rows: Array, extra: Ranked, source: int, quotas: Quotas) -> None:
    """Append the new items of extra[r] to lists[rows[r]], within the quotas, and mark them in sources[rows, depth]."""
    offsets, groups, most = quotas.groups
    listed_in, taken = np.full(len(offsets) - 1, -1, np.int32), np.zeros(quotas.width, np.int32)
    depth = sources.shape[1]
    for position in range(len(rows)):
        row, size, rank = rows[position], 0, 0
        while size < depth:
            item = lists.items[row, size]
            if item == NO_ITEM:
                if rank == extra.items.shape[1] or extra.items[position, rank] == NO_ITEM:
                    break
                item, rank = extra.items[position, rank], rank + 1
                fits = listed_in[item] != row
                for entry in range(offsets[item], offsets[item + 1]):
                    fits &= taken[groups[entry]] < most[entry]
                if not fits:
                    continue
                lists.items[row, size], lists.scores[row, size] = item, extra.scores[position, rank - 1]
                sources[row, size] = source
            listed_in[item], size = row, size + 1
            for entry in range(offsets[item], offsets[item + 1]):
                taken[groups[entry]] += 1
        for place in range(size):
            for entry in range(offsets[lists.items[row, place]], offsets[lists.items[row, place] + 1]):
                taken[groups[entry]] = 0


@kernel
def diversify(ranked: Ranked, vectors: CsrMatrix, width: int, weight: float, pool: int, picks: int) -> None:
    """Reorder the first `pool` items of each list by maximal marginal relevance, in place, for `picks` positions.

    The next item maximises (1 - weight) × score / best score - weight × its highest similarity to an earlier item.
    Similarity is the dot product of two unit rows of vectors[items, width].
    """
    items, scores = ranked
    dense, similarity = np.zeros(width, np.float32), np.empty(pool, np.float32)
    for row in range(len(items)):
        size = 0
        while size < min(pool, items.shape[1]) and items[row, size] != NO_ITEM:
            similarity[size], size = 0, size + 1
        relevance = (1 - weight) / max(abs(scores[row, 0]), 1e-30)
        for place in range(1, min(size, picks)):
            last = items[row, place - 1]
            for entry in range(vectors.offsets[last], vectors.offsets[last + 1]):
                dense[vectors.columns[entry]] = vectors.values[entry]
            best, most = place, -np.inf
            for other in range(place, size):
                product = np.float32(0)
                for entry in range(vectors.offsets[items[row, other]], vectors.offsets[items[row, other] + 1]):
                    product += dense[vectors.columns[entry]] * vectors.values[entry]
                similarity[other] = max(similarity[other], product)
                if relevance * scores[row, other] - weight * similarity[other] > most:
                    best, most = other, relevance * scores[row, other] - weight * similarity[other]
            for entry in range(vectors.offsets[last], vectors.offsets[last + 1]):
                dense[vectors.columns[entry]] = 0
            for other in range(best, place, -1):
                items[row, other], items[row, other - 1] = items[row, other - 1], items[row, other]
                scores[row, other], scores[row, other - 1] = scores[row, other - 1], scores[row, other]
                similarity[other], similarity[other - 1] = similarity[other - 1], similarity[other]
