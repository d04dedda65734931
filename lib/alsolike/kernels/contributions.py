"""Fills heaps[entries, depth] with the history items that add most to the score of each of pairs[users, items]."""

import numpy as np

from alsolike.kernels.heaps import rank_key, replace_worst
from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.sparse import CsrMatrix


@kernel
def _offer(amounts: Array, first: int, item: int, heaps: Array) -> None:
    for place in range(len(amounts)):
        if amounts[place] > 0 and rank_key(amounts[place], item) > heaps[first + place, 0]:
            replace_worst(heaps, first + place, rank_key(amounts[place], item))


@kernel
def through_neighbours(
    histories: CsrMatrix, origins: Array, table: CsrMatrix, pairs: CsrMatrix, items: int, heaps: Array
) -> None:
    """origins[entries of histories] is the item that each entry comes from. One item's entries are adjacent."""
    entry_of = np.full(items, -1, np.int64)
    for user in range(len(pairs.offsets) - 1):
        first, end, last = pairs.offsets[user], pairs.offsets[user + 1], histories.offsets[user + 1] - 1
        amounts = np.zeros(end - first)
        for entry in range(first, end):
            entry_of[pairs.columns[entry]] = entry
        for entry in range(histories.offsets[user], last + 1 if end > first else 0):
            for link in range(table.offsets[histories.columns[entry]], table.offsets[histories.columns[entry] + 1]):
                if entry_of[table.columns[link]] >= first:
                    amounts[entry_of[table.columns[link]] - first] += histories.values[entry] * table.values[link]
            if entry == last or origins[entry + 1] != origins[entry]:
                _offer(amounts, first, origins[entry], heaps)
                amounts[:] = 0


@kernel
def through_least_squares(
    histories: CsrMatrix,
    vectors: Array,
    items: Array,
    diagonal: Array,
    regularisation: float,
    pairs: CsrMatrix,
    heaps: Array,
) -> None:
    """History item i adds (1 + c) yᵢᵀ A⁻¹ yⱼ to j's score, where A = diag + λ n I + Σ |c| y yᵀ (Hu et al. 2008).

    The histories' columns index vectors[n, rank], whose items are items[n]. Their values are c, below 0 for a dislike.
    """
    for user in range(len(pairs.offsets) - 1):
        first, end = pairs.offsets[user], pairs.offsets[user + 1]
        rows = histories.columns[histories.offsets[user] : histories.offsets[user + 1]]
        confidence = histories.values[histories.offsets[user] : histories.offsets[user + 1]]
        if end > first and (confidence >= 0).any():
            had = vectors[rows].astype(np.float64)
            system = (had.T * np.abs(confidence)) @ had + np.diag(diagonal + regularisation * (confidence >= 0).sum())
            solved = np.linalg.solve(system, vectors[pairs.columns[first:end]].astype(np.float64).T)
            products = had @ solved
            for place in range(len(rows)):
                if confidence[place] >= 0:
                    _offer(products[place] * (1 + confidence[place]), first, items[rows[place]], heaps)
