"""Boosted trees, evaluated one split at a time over many rows, which vectorises and needs no branches."""

from typing import NamedTuple

import numpy as np

from alsolike.kernels.jit import Array, kernel

_ROWS_AT_ONCE = 512


class Forest(NamedTuple):
    """Tree t has the splits offsets[t]:offsets[t + 1], each before its children. Leaf n is the child ~n."""

    offsets: Array
    roots: Array
    """int32[trees]: the first split, or the only leaf."""
    feature: Array
    threshold: Array
    """float32[splits]: a value up to this goes left."""
    nan_goes_left: Array
    categories: Array
    """uint32[splits]: if not 0, the codes from 0 to 31 whose bits are set go left instead."""
    left: Array
    right: Array
    leaves: Array
    """float64[leaves]."""


@kernel
def sum_of_trees(forest: Forest, features: Array) -> Array:
    """float32[features, rows] -> float64[rows], summed in the order of the trees."""
    totals, leaves = np.zeros(features.shape[1]), forest.leaves
    for start in range(0, len(totals), _ROWS_AT_ONCE):
        tile, sums = features[:, start : start + _ROWS_AT_ONCE].copy(), totals[start : start + _ROWS_AT_ONCE]
        at = np.empty(len(sums), np.int32)
        for tree in range(len(forest.roots)):
            at[:] = forest.roots[tree]
            for split in range(forest.offsets[tree], forest.offsets[tree + 1]):
                here, left, right = np.int32(split), forest.left[split], forest.right[split]
                feature, threshold = np.uint32(forest.feature[split]), forest.threshold[split]
                categories, nan_goes_left = forest.categories[split], forest.nan_goes_left[split]
                if categories:
                    for row in range(len(at)):
                        code = tile[feature, row]
                        bit = np.uint32(code if 0 <= code < 32 else 32)
                        child = left if categories >> bit & 1 else right
                        at[row] = child if at[row] == here else at[row]
                else:
                    for row in range(len(at)):
                        value = tile[feature, row]
                        child = left if (value <= threshold) | (nan_goes_left & (value != value)) else right
                        at[row] = child if at[row] == here else at[row]
            for row in range(len(at)):
                sums[row] += leaves[np.uint32(~at[row])]
    return totals
