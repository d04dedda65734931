"""One side of ALS, by preconditioned conjugate gradients.

Implicit: a row with n entries (y, c) solves (YᵀY + Σ c y yᵀ + λ n I) x = Σ (1 + c) y, where c is the confidence
above 1. An entry with c < 0 is a dislike, as in pyspark.ml: it adds |c| y yᵀ, and nothing to n or to the right side.
The caller rotates Y so that YᵀY is diagonal. Its product then costs `rank` steps instead of `rank²`, and the
diagonal is a good preconditioner.

Explicit: a row with n ratings (y, r) solves (Σ y yᵀ + diag(fixed + n per_entry)) x = Σ r y.
"""

from typing import Any, NamedTuple

import numpy as np

from alsolike.kernels.jit import Array, prefetch, simd_kernel
from alsolike.kernels.sparse import CsrMatrix

_ENTRIES_AHEAD = 8
_TOLERANCE = 1e-4


class Ridge(NamedTuple):
    """The diagonal of a row's system, by dimension: float32, float64 and float32[rank]."""

    fixed: Array
    per_entry: Array
    preconditioner: Array
    """What a typical entry adds to the diagonal. Only the preconditioner uses it; infinity freezes a dimension."""


def eigenbasis(gram: Array) -> tuple[Array, Array]:
    """YᵀY[rank, rank] -> the rotation Q for which (YQ)ᵀ(YQ) is diagonal, and that diagonal, both float32."""
    spectrum, rotation = np.linalg.eigh(gram)
    return np.ascontiguousarray(rotation, np.float32), np.maximum(spectrum, 0).astype(np.float32)


def gram_of(vectors: Array) -> Array:
    """VᵀV in float64, so that the sum hardly depends on how the rows are partitioned."""
    gram = np.zeros((vectors.shape[1],) * 2)
    for start in range(0, len(vectors), 2048):
        part = vectors[start : start + 2048].astype(np.float64)
        gram += part.T @ part
    return gram


@simd_kernel
def _coefficient(value: Any, target: Any, dot: Any, explicit: bool) -> Any:
    return target * value + dot if explicit else target + value * (target + dot) if value >= 0 else -value * dot


@simd_kernel
def _add_entries(
    out: Array, vector: Array, target: Any, rows: CsrMatrix, row: int, fixed: Array, explicit: bool
) -> None:
    """out += Σ coefficient(y·vector) y over a row's entries, four at a time to share loads and stores."""
    rank, last, zero = fixed.shape[1], rows.offsets[row + 1] - 1, np.float32(0)
    for entry in range(rows.offsets[row], last + 1, 4):
        if target != 0 or last - rows.offsets[row] > 1000:  # a first pass, or a row that outgrows the cache
            for ahead in range(entry + _ENTRIES_AHEAD, min(entry + _ENTRIES_AHEAD + 4, len(rows.columns))):
                for line in range(0, rank, 16):
                    prefetch(fixed, np.int64(rows.columns[ahead]) * rank + line)
        e0, e1 = np.uint64(entry), np.uint64(min(entry + 1, last))
        e2, e3 = np.uint64(min(entry + 2, last)), np.uint64(min(entry + 3, last))
        y0, y1 = np.uint32(rows.columns[e0]), np.uint32(rows.columns[e1])
        y2, y3 = np.uint32(rows.columns[e2]), np.uint32(rows.columns[e3])
        s0 = s1 = s2 = s3 = zero
        for d in range(rank):
            s0 += fixed[y0, d] * vector[d]
            s1 += fixed[y1, d] * vector[d]
            s2 += fixed[y2, d] * vector[d]
            s3 += fixed[y3, d] * vector[d]
        s0 = _coefficient(rows.values[e0], target, s0, explicit)
        s1 = _coefficient(rows.values[e1], target, s1, explicit) if entry + 1 <= last else zero
        s2 = _coefficient(rows.values[e2], target, s2, explicit) if entry + 2 <= last else zero
        s3 = _coefficient(rows.values[e3], target, s3, explicit) if entry + 3 <= last else zero
        for d in range(rank):
            out[d] += s0 * fixed[y0, d] + s1 * fixed[y1, d] + s2 * fixed[y2, d] + s3 * fixed[y3, d]


def improve(
    solutions: Array, rows: CsrMatrix, fixed: Array, spectrum: Array, regularisation: float, steps: int
) -> None:
    """Take up to `steps` steps from solutions[rows, rank], in place. fixed[columns, rank] has YᵀY = diag(spectrum)."""
    ridge = Ridge(spectrum, np.full(len(spectrum), regularisation, np.float64), np.zeros_like(spectrum))
    conjugate_gradient(solutions, rows, fixed, ridge, False, steps)


@simd_kernel
def conjugate_gradient(
    solutions: Array, rows: CsrMatrix, fixed: Array, ridge: Ridge, explicit: bool, steps: int
) -> None:
    """Conjugate gradient steps on the implicit or the explicit system, in place. An empty row's solution is zero."""
    rank = fixed.shape[1]
    diagonal, inverse = np.empty(rank, np.float32), np.empty(rank, np.float32)
    residual, direction, product = np.empty(rank, np.float32), np.empty(rank, np.float32), np.empty(rank, np.float32)
    for row in range(len(solutions)):
        entries = rows.offsets[row + 1] - rows.offsets[row]
        if not explicit:
            for entry in range(rows.offsets[row], rows.offsets[row + 1]):
                entries -= rows.values[entry] < 0
        if entries == 0:
            for d in range(rank):
                solutions[row, d] = 0
            continue
        for d in range(rank):
            diagonal[d] = ridge.fixed[d] + np.float32(ridge.per_entry[d] * entries)
            inverse[d] = np.float32(1) / (diagonal[d] + ridge.preconditioner[d] * np.float32(entries))
            direction[d] = -solutions[row, d]
            residual[d] = diagonal[d] * direction[d]
        _add_entries(residual, direction, np.float32(1), rows, row, fixed, explicit)
        error = tolerance = np.float32(0)
        for step in range(steps):
            new_error = np.float32(0)
            for d in range(rank):
                new_error += residual[d] * residual[d] * inverse[d]
            if step == 0:
                tolerance = max(new_error * np.float32(_TOLERANCE**2), np.float32(1e-30))
            if new_error <= tolerance:
                break
            beta, error = new_error / error if step else np.float32(0), new_error
            for d in range(rank):
                direction[d] = residual[d] * inverse[d] + beta * direction[d]
                product[d] = diagonal[d] * direction[d]
            _add_entries(product, direction, np.float32(0), rows, row, fixed, explicit)
            curvature = np.float32(0)
            for d in range(rank):
                curvature += direction[d] * product[d]
            length = error / curvature
            for d in range(rank):
                solutions[row, d] += length * direction[d]
                residual[d] -= length * product[d]
