"""An inverted index: keys[items, keys] has what describes each item, postings[keys, items] the reverse."""

import numpy as np

from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, group, offsets_of, row_numbers


def as_keys(groups: Array) -> CsrMatrix:
    """From int32[items], with -1 for none."""
    present = groups >= 0
    return CsrMatrix(offsets_of(present), groups[present].astype(np.int32), np.ones(present.sum(), np.float32))


def best_sellers(keys: CsrMatrix, by_sales: Array, depth: int) -> CsrMatrix:
    """The postings: for each key, the first `depth` items of `by_sales` that have it."""
    rows = keys.take(by_sales)
    offsets, order = group(rows.columns, int(keys.columns.max(initial=-1)) + 1)
    return CsrMatrix(offsets, by_sales[row_numbers(rows.offsets)[order]], rows.values[order]).first(depth)
