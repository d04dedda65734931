"""Assembling a list from several models, under quotas and with diversity."""

from typing import NamedTuple

import numpy as np

from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.reuse import Scratch, with_scratch
from alsolike.kernels.sparse import CsrMatrix


class Quotas(NamedTuple):
    """groups[items, groups], whose values are the most items of that group in one list. `width` counts the groups."""

    groups: CsrMatrix
    width: int


NO_QUOTAS = Quotas(CsrMatrix(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32)), 0)


def fill_up(lists: Ranked, sources: Array, rows: Array, extra: Ranked, source: int, quotas: Quotas) -> None:
    """Append the new items of extra[r] to lists[rows[r]], within the quotas, and mark them in sources[rows, depth]."""
    items = int(max(lists.items.max(initial=0), extra.items.max(initial=0))) + 1
    _fill_up(lists, sources, rows, extra, source, quotas, quotas.width + items)


@kernel
def _entries_of_item(quotas: Quotas, item: int) -> range:
    return range(quotas.groups.offsets[item], quotas.groups.offsets[item + 1]) if quotas.width else range(0)


@with_scratch(np.int32)
@kernel
def _fill_up(
    lists: Ranked, sources: Array, rows: Array, extra: Ranked, source: int, quotas: Quotas, counts: Scratch
) -> None:
    _, groups, most = quotas.groups
    taken, listed = counts[: quotas.width], counts[quotas.width :]
    depth = sources.shape[1]
    for position in range(len(rows)):
        row, size, rank = rows[position], 0, 0
        while size < depth:
            item = lists.items[row, size]
            if item == NO_ITEM:
                if rank == extra.items.shape[1] or extra.items[position, rank] == NO_ITEM:
                    break
                item, rank = extra.items[position, rank], rank + 1
                fits = listed[item] == 0
                for entry in _entries_of_item(quotas, item):
                    fits &= taken[groups[entry]] < most[entry]
                if not fits:
                    continue
                lists.items[row, size], lists.scores[row, size] = item, extra.scores[position, rank - 1]
                sources[row, size] = source
            listed[item], size = 1, size + 1
            for entry in _entries_of_item(quotas, item):
                taken[groups[entry]] += 1
        for place in range(size):
            listed[lists.items[row, place]] = 0
            for entry in _entries_of_item(quotas, lists.items[row, place]):
                taken[groups[entry]] = 0


@with_scratch(np.float32)
@kernel
def diversify(ranked: Ranked, vectors: CsrMatrix, dense: Scratch, weight: float, pool: int, picks: int) -> None:
    """Reorder the first `pool` items of each list by maximal marginal relevance, in place, for `picks` positions.

    The next item maximises (1 - weight) × score / best score - weight × its highest similarity to an earlier item.
    Similarity is the dot product of two unit rows of vectors[items, len(dense)].
    """
    items, scores = ranked
    similarity = np.empty(pool, np.float32)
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
