"""Exact top k by dot product.

BLAS multiplies tiles of items in order of falling norm. A user is finished once no remaining norm can beat their heap.
BLAS only filters: a score that may enter a heap is recomputed in one fixed order, so lists depend neither on the
depth nor on which users share a tile. A few users do not repay the making of tiles, and scan the items themselves.
"""

from typing import Any

import numpy as np
import scipy

from alsolike.kernels.heaps import NO_ITEM, boosted, key_score, rank_key, replace_worst, worst_scores
from alsolike.kernels.jit import Array, simd_kernel
from alsolike.kernels.reuse import largest
from alsolike.kernels.sparse import CsrMatrix, contains, row_numbers

_FEW_USERS = 8
_TILE_ITEMS = 512
_TILE_USERS = 256
_STRIDE = 64
_ROUNDING_PER_DIMENSION = 2.5e-7


def row_norms(vectors: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def top_by_dot_product(
    users: Array, vectors: Array, norms: Array, items: Array, boost: Array, barred: CsrMatrix, heaps: Array
) -> None:
    """Fill heaps[users, depth] from users[users, rank] and the vectors[n, rank] and falling norms[n] of items[n].

    Scores are `boosted` by boost[all items], where 0 excludes an item. A user whose vector is zero gets nothing.
    A vector whose item is NO_ITEM is skipped.
    """
    user_norms, rounding = row_norms(users), _ROUNDING_PER_DIMENSION * users.shape[1]
    if len(users) <= _FEW_USERS:
        reach = user_norms * np.float32(1 + rounding)
        _offer_in_order(np.ascontiguousarray(users), reach, vectors, norms, items, boost, largest(boost), barred, heaps)
        return
    rows = np.flatnonzero((boost[items] > 0) & (items != NO_ITEM))
    boosts = boost[items[rows]]
    max_norm_left = np.maximum.accumulate((norms[rows] * boosts)[::-1])[::-1]
    active = np.flatnonzero(user_norms > 0)
    products = np.empty(_TILE_USERS * _TILE_ITEMS, np.float32)
    for start in range(0, len(rows), _TILE_ITEMS):
        bound = user_norms[active] * max_norm_left[start]
        can_enter = bound * (1 + rounding) >= worst_scores(heaps, active)
        active, slack = active[can_enter], bound[can_enter] * np.float32(rounding)
        if not len(active):
            return
        chosen = slice(start, start + _TILE_ITEMS)
        tile, tile_items = vectors[rows[chosen]], items[rows[chosen]]
        transposed = np.ascontiguousarray((tile * boosts[chosen, None]).T)
        for first in range(0, len(active), _TILE_USERS):
            batch = active[first : first + _TILE_USERS]
            queries, approximate = users[batch], products[: len(batch) * len(tile)].reshape(len(batch), len(tile))
            np.matmul(queries, transposed, out=approximate)
            tiled = tile, tile_items, boosts[chosen]
            _offer_tile(approximate, slack[first : first + _TILE_USERS], batch, queries, tiled, barred, heaps)


@simd_kernel
def _dot(left: Array, left_row: int, right: Array, right_row: int) -> Any:
    total = np.float32(0)
    for dimension in range(left.shape[1]):
        total += left[left_row, dimension] * right[right_row, dimension]
    return total


@simd_kernel
def _offer_in_order(
    users: Array,
    reach: Array,
    vectors: Array,
    norms: Array,
    items: Array,
    boost: Array,
    most: float,
    barred: CsrMatrix,
    heaps: Array,
) -> None:
    """No score is above reach[user] × the item's norm, and no boost is above `most`."""
    for user in range(len(users)):
        worst = key_score(heaps[user, 0])
        for row in range(len(items) if reach[user] > 0 and most > 0 else 0):
            item, bound = items[row], reach[user] * norms[row]
            if bound * most < worst:
                break
            if item != NO_ITEM and boost[item] > 0 and bound * boost[item] >= worst:
                key = rank_key(boosted(_dot(users, user, vectors, row), boost[item]), item)
                if key > heaps[user, 0] and not contains(barred, user, item):
                    replace_worst(heaps, user, key)
                    worst = key_score(heaps[user, 0])


@simd_kernel
def _floor(worst: Any, squared_boost: Any) -> Any:
    return min(key_score(worst), key_score(worst) * squared_boost)


@simd_kernel
def _offer_tile(
    approximate: Array,
    slack: Array,
    users: Array,
    queries: Array,
    tiled: tuple[Array, ...],
    barred: CsrMatrix,
    heaps: Array,
) -> None:
    """`approximate` is score × boost. A negative score should be divided instead, so it is off by boost²."""
    width, (tile, items, boosts) = approximate.shape[1], tiled
    squared_boost = np.float32(max(boosts.max(), 1)) ** 2
    for row in range(len(users)):
        user = users[row]
        floor = _floor(heaps[user, 0], squared_boost) - slack[row]
        for start in range(0, width, _STRIDE):
            if start + _STRIDE <= width:
                any_passes = False
                for column in range(_STRIDE):
                    any_passes |= approximate[row, np.uint64(start + column)] >= floor
                if not any_passes:
                    continue
            for column in range(start, min(start + _STRIDE, width)):
                if approximate[row, np.uint64(column)] >= floor and not contains(barred, user, items[column]):
                    key = rank_key(boosted(_dot(queries, row, tile, column), boosts[column]), items[column])
                    if key > heaps[user, 0]:
                        replace_worst(heaps, user, key)
                        floor = _floor(heaps[user, 0], squared_boost) - slack[row]


@simd_kernel
def score_by_dot_product(users: Array, vectors: Array, row_of: Array, pairs: CsrMatrix) -> Array:
    """The score of each entry of pairs[users, items]. row_of[items] is the item's vector, or -1 for a score of 0."""
    found = np.zeros(len(pairs.columns), np.float32)
    for user in range(len(users)):
        for entry in range(pairs.offsets[user], pairs.offsets[user + 1]):
            row = row_of[pairs.columns[entry]]
            if row >= 0:
                found[entry] = _dot(users, user, vectors, row)
    return found


def unit(vectors: Array) -> Array:
    """Rows scaled to length 1, as float32. A row of zeros stays zero."""
    norms = row_norms(vectors)
    return (vectors / np.where(norms > 0, norms, 1)[:, None]).astype(np.float32, copy=False)


def weighted_sums(bags: CsrMatrix, vectors: Array) -> Array:
    """bags[m, n] times vectors[n, rank]."""
    return scipy.sparse.csr_array((bags.values, bags.columns, bags.offsets), (bags.height, len(vectors))) @ vectors


def weighted_means(bags: CsrMatrix, vectors: Array) -> Array:
    """Zeros for an empty bag."""
    return weighted_sums(shares(bags), vectors)


def shares(bags: CsrMatrix) -> CsrMatrix:
    """Each row's positive values, scaled to a sum of 1."""
    rows = row_numbers(bags.offsets)
    return bags._replace(values=(bags.values / np.bincount(rows, bags.values)[rows]).astype(np.float32))
