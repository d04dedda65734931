"""Kernels over rows of ratings."""

import numpy as np

from alsolike.kernels.heaps import EMPTY, key_item, key_score, rank_key, replace_worst
from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.neighbours import accumulate, most_products
from alsolike.kernels.sparse import CsrMatrix


@kernel
def row_medians(rows: CsrMatrix) -> Array:
    """float64[rows], NaN for an empty one."""
    medians = np.full(len(rows.offsets) - 1, np.nan)
    for row in range(len(medians)):
        if rows.offsets[row] < rows.offsets[row + 1]:
            medians[row] = np.median(rows.values[rows.offsets[row] : rows.offsets[row + 1]].astype(np.float64))
    return medians


@kernel
def mean_of_nearest(
    own: CsrMatrix, first: int, asked: CsrMatrix, transposed: CsrMatrix, norms: Array, count: int, damping: float
) -> Array:
    """kNN prediction for each entry of asked[rows, columns]: Σ s r / (Σ s + damping) over `count` nearest neighbours.

    own[rows, columns] is a matrix R from row `first` on, norms[all rows] are R's row norms, and panel[columns, all
    rows] is Rᵀ / norms. A neighbour needs a cosine s above 0 and a rating r in the column.
    """
    dots, touched = np.zeros(len(norms), np.float32), np.empty(most_products(own, transposed) + 1, np.uint32)
    heaps, found = np.empty((1, count), np.int64), np.zeros(len(asked.columns), np.float32)
    for row in range(len(asked.offsets) - 1):
        if asked.offsets[row] == asked.offsets[row + 1] or own.offsets[row] == own.offsets[row + 1]:
            continue
        size = accumulate(own, row, transposed, dots, touched)
        dots[first + row] = 0
        for entry in range(asked.offsets[row], asked.offsets[row + 1]):
            start, stop = transposed.offsets[asked.columns[entry]], transposed.offsets[asked.columns[entry] + 1]
            heaps[:] = EMPTY
            floor = np.float32(0)
            for link in range(np.uint64(start), np.uint64(stop)):
                dot = dots[np.uint32(transposed.columns[link])]
                if dot > floor:
                    replace_worst(heaps, 0, rank_key(dot, np.int64(link) - start))
                    floor = max(floor, key_score(heaps[0, 0]))
            total = weight = 0.0
            for key in heaps[0]:
                if key != EMPTY:
                    place = start + key_item(key)
                    total += key_score(key) * transposed.values[place] * norms[transposed.columns[place]]
                    weight += key_score(key)
            if weight > 0:
                found[entry] = total / (weight + damping * norms[first + row])
        for position in range(size):
            dots[touched[position]] = 0
    return found


@kernel
def _count_up_to(tree: Array, place: int) -> int:
    total = 0
    while place > 0:
        total += tree[place]
        place &= place - 1
    return total


@kernel
def concordance(truth: CsrMatrix, by_truth: Array, guesses: Array, by_guess: Array) -> Array:
    """float64[rows]: the share of a row's pairs with unequal true values that guesses[entries] orders correctly.

    A tie counts half, and a row without such a pair is NaN. by_truth and by_guess sort each row's entries.
    """
    shares, places = np.full(len(truth.offsets) - 1, np.nan), np.empty(len(guesses), np.int64)
    for row in range(len(shares)):
        start, stop = truth.offsets[row], truth.offsets[row + 1]
        levels = 0
        for position in range(start, stop):
            levels += position == start or guesses[by_guess[position]] != guesses[by_guess[position - 1]]
            places[by_guess[position]] = levels
        tree = np.zeros(levels + 1, np.int64)  # a Fenwick tree of the guesses for entries with a lower true value
        lower, pairs, halves = start, 0, 0
        for position in range(start, stop):
            entry = by_truth[position]
            while truth.values[by_truth[lower]] < truth.values[entry]:
                place = places[by_truth[lower]]
                while place <= levels:
                    tree[place] += 1
                    place += place & -place
                lower += 1
            pairs += lower - start
            halves += _count_up_to(tree, places[entry] - 1) + _count_up_to(tree, places[entry])
        if pairs:
            shares[row] = halves / (2 * pairs)
    return shares
