"""SIMD vectors of sixteen float32, for loops too short for the compiler's auto-vectorisation to pay.

A table is a C-contiguous float32[rows, width] whose width is a multiple of LANES. Nothing checks bounds.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, register_model

from alsolike.kernels.jit import Array, kernel, prefetch

LANES = 16

index: Any = np.int64
"""Casts a kernel's argument to int64. Otherwise Numba compiles the callee again for int32 and for each constant."""

_VECTOR, _INT32 = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
_FUSED = ["contract"]


class _Lanes(numba.types.Type):  # type: ignore[misc]
    pass


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def table_of(values: Array) -> Array:
    """A copy of values[rows, rank], padded with zeros, whose rows start on cache lines."""
    rows, width = len(values), -(-values.shape[1] // LANES) * LANES
    memory = np.zeros(rows * width + LANES, np.float32)
    table = memory[-memory.ctypes.data % 64 // 4 :][: rows * width].reshape(rows, width)
    table[:, : values.shape[1]] = values
    return table


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    table = context.make_array(signature.args[0])(context, builder, arguments[0])
    place = builder.add(builder.mul(arguments[1], builder.extract_value(table.shape, 1)), arguments[2])
    return builder.bitcast(builder.gep(table.data, [place]), _VECTOR.as_pointer())


def _shuffled(builder: Any, lanes: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(lanes, lanes, ir.Constant(ir.VectorType(_INT32, len(places)), places))


def _load(_typing: Any, table: Any, _row: Any, _column: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_address(context, builder, *call), align=4)

    return _LANES(table, numba.int64, numba.int64), emit


def _store(_typing: Any, table: Any, _row: Any, _column: Any, _lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return numba.void(table, numba.int64, numba.int64, _LANES), emit


def _spread(_typing: Any, _number: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _shuffled(builder, builder.insert_element(_VECTOR(None), arguments[0], _INT32(0)), [0] * LANES)

    return _LANES(numba.float32), emit


def _add_product(_typing: Any, _sum: Any, _left: Any, _right: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.fadd(arguments[0], builder.fmul(*arguments[1:], flags=_FUSED), flags=_FUSED)

    return _LANES(_LANES, _LANES, _LANES), emit


def _over_root(_typing: Any, _top: Any, _bottom: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        root = get_or_insert_function(builder.module, ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.sqrt.v{LANES}f32")
        return builder.fdiv(arguments[0], builder.call(root, [arguments[1]]))

    return _LANES(_LANES, _LANES), emit


def _total(_typing: Any, _lanes: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        lanes, half = arguments[0], LANES // 2
        while half:
            lanes = builder.fadd(*(_shuffled(builder, lanes, [*range(first, first + half)]) for first in (0, half)))
            half //= 2
        return builder.extract_element(lanes, _INT32(0))

    return numba.float32(_LANES), emit


load: Any = intrinsic(_load)
"""load(table, row, first column)."""
store: Any = intrinsic(_store)
"""store(table, row, first column, lanes)."""
broadcast: Any = intrinsic(_spread)
"""One number in every lane."""
add_product: Any = intrinsic(_add_product)
"""add_product(a, b, c) is a + b × c."""
divide_by_sqrt: Any = intrinsic(_over_root)
"""over_root(a, b) is a / √b."""
total: Any = intrinsic(_total)
"""The sum of the lanes."""


@kernel
def dot(left: Array, left_row: int, right: Array, right_row: int) -> Any:
    sums = broadcast(0)
    for column in range(0, left.shape[1], LANES):
        sums = add_product(sums, load(left, left_row, column), load(right, right_row, column))
    return total(sums)


@kernel
def fetch_row(table: Array, row: int) -> None:
    for column in range(0, table.shape[1], LANES):
        prefetch(table, row * table.shape[1] + column)
