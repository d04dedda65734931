"""EASE for a large catalogue: each item is regressed on its strongest neighbours alone."""

import numpy as np

from alsolike.kernels.jit import Array, simd_kernel
from alsolike.kernels.sparse import CsrMatrix


@simd_kernel
def regress_on_neighbours(
    gram: CsrMatrix, diagonal: Array, first: int, end: int, most: int, regularisation: float
) -> tuple[Array, Array, Array, Array]:
    """Ridge-regress items first..end-1 on the first `most` entries of their rows of gram[items, items].

    Missing entries count as 0, and diagonal[items] excludes λ. Returns the coefficients as CSR offsets, items and
    values, and each item's residual sum of squares.
    """
    offsets, residuals = np.zeros(end - first + 1, np.int64), np.empty(end - first)
    columns, values = np.empty((end - first) * most, np.int32), np.empty((end - first) * most, np.float32)
    slot_of, local = np.full(len(diagonal), most + 1, np.int32), np.empty((most + 2, most + 2))
    for item in range(first, end):
        size, start = min(most, gram.offsets[item + 1] - gram.offsets[item]), offsets[item - first]
        members = np.append(gram.columns[gram.offsets[item] : gram.offsets[item] + size], np.int32(item))
        local[: size + 1, : size + 1] = 0
        for slot in range(size + 1):
            slot_of[members[slot]] = slot
        for slot in range(size + 1):
            for entry in range(gram.offsets[members[slot]], gram.offsets[members[slot] + 1]):
                local[slot, slot_of[gram.columns[entry]]] = gram.values[entry]
        for slot in range(size + 1):
            slot_of[members[slot]] = most + 1
            for other in range(slot):
                local[slot, other] = max(local[slot, other], local[other, slot])
        # In-place Cholesky. A pivot is at least λ unless missing entries make the matrix indefinite; such rows shrink.
        for row in range(size + 1):
            rest = diagonal[members[row]]
            for column in range(row):
                total = local[row, column]
                for inner in range(column):
                    total -= local[row, inner] * local[column, inner]
                local[row, column] = total / local[column, column]
                rest -= local[row, column] ** 2
            if rest < 0:
                local[row, :row] *= np.sqrt(diagonal[members[row]] / (diagonal[members[row]] - rest))
            local[row, row] = np.sqrt(max(rest, 0) + regularisation)
        for row in range(size - 1, -1, -1):
            for later in range(row + 1, size):
                local[size, row] -= local[later, row] * local[size, later]
            local[size, row] /= local[row, row]
            columns[start + row], values[start + row] = members[row], local[size, row]
        offsets[item - first + 1], residuals[item - first] = start + size, local[size, size] ** 2
    return offsets, columns[: offsets[-1]], values[: offsets[-1]], residuals
