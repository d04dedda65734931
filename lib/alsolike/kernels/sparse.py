"""A CSR matrix that kernels can take, and operations on it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.reuse import Scratch, with_scratch


class CsrMatrix(NamedTuple):
    """Row r has columns[offsets[r]:offsets[r + 1]] and their values: int64, int32 and float32."""

    offsets: Array
    columns: Array
    values: Array

    @property
    def height(self) -> int:
        return len(self.offsets) - 1

    def where(self, keep: Array) -> "CsrMatrix":
        """The same rows with only the entries marked in bool[entries]."""
        return CsrMatrix(offsets_of(keep)[self.offsets], self.columns[keep], self.values[keep])

    def first(self, entries: int) -> "CsrMatrix":
        return self.where(np.arange(len(self.columns)) - self.offsets[row_numbers(self.offsets)] < entries)

    def take(self, rows: Array) -> "CsrMatrix":
        offsets, entries = entries_of(self.offsets, rows)
        return CsrMatrix(offsets, self.columns[entries], self.values[entries])

    def moved(self, new_row: Array, height: int) -> "CsrMatrix":
        """Row r becomes new_row[r], or is dropped if that is -1. The rows must keep their order."""
        stays = np.flatnonzero(new_row >= 0)
        lengths = np.zeros(height, np.int64)
        lengths[new_row[stays]] = lengths_of(self.offsets)[stays]
        return self.take(stays)._replace(offsets=offsets_of(lengths))

    def renumbered(self, new_column: Array) -> "CsrMatrix":
        """Column c becomes new_column[c], or is dropped if that is -1."""
        columns = new_column[self.columns]
        rows = self._replace(columns=columns)
        return rows if columns.min(initial=0) >= 0 else rows.where(columns >= 0)


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def lengths_of(offsets: Array) -> Array:
    """Like np.diff, which takes several times as long on a few rows."""
    return offsets[1:] - offsets[:-1]


def row_numbers(offsets: Array) -> Array:
    """The row of each entry."""
    return np.arange(len(offsets) - 1, dtype=np.int32).repeat(lengths_of(offsets))


def entries_of(offsets: Array, rows: Array) -> tuple[Array, Array]:
    """The offsets of these rows alone, and the positions of their entries."""
    starts = offsets[rows]
    lengths = offsets[rows + 1] - starts
    taken = offsets_of(lengths)
    return taken, (starts - taken[:-1]).repeat(lengths) + np.arange(taken[-1])


def moved(values: Array, new_row: Array, height: int, fill: float = 0) -> Array:
    """Like CsrMatrix.moved, for a dense array."""
    result = np.full((height, *values.shape[1:]), fill, values.dtype)
    result[new_row[new_row >= 0]] = values[new_row >= 0]
    return result


def finite(values: Array, nan: float = 0) -> Array:
    """np.nan_to_num, which is slow and is seldom needed. The result may be `values` itself."""
    return values if np.count_nonzero(np.isfinite(values)) == values.size else np.nan_to_num(values, nan=nan)


def positions_in(chosen: Array, size: int) -> Array:
    """int32[size]: the position of each number in `chosen`, or -1."""
    positions = np.full(size, -1, np.int32)
    positions[chosen] = np.arange(len(chosen), dtype=np.int32)
    return positions


def stack(parts: Sequence[CsrMatrix]) -> CsrMatrix:
    return CsrMatrix(
        offsets_of(np.concatenate([lengths_of(part.offsets) for part in parts])),
        np.concatenate([part.columns for part in parts]),
        np.concatenate([part.values for part in parts]),
    )


def sorted_sets(rows: Array, columns: Array, height: int) -> CsrMatrix:
    """Each row's distinct columns, sorted, from (row, column) pairs. Values are 1."""
    keys, is_first = rows.astype(np.int64) << 32 | columns, np.ones(len(rows), bool)
    keys.sort()
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    keys = keys[is_first]
    offsets = keys.searchsorted(np.arange(height + 1, dtype=np.int64) << 32)
    return CsrMatrix(offsets, keys.astype(np.int32), np.ones(len(keys), np.float32))


def joined(parts: Sequence[CsrMatrix]) -> CsrMatrix:
    """Each row's entries of the first part, then those of the second, and so on."""
    offsets, order = group(np.concatenate([row_numbers(part.offsets) for part in parts]), parts[0].height)
    stacked = stack(parts)
    return CsrMatrix(offsets, stacked.columns[order], stacked.values[order])


def union(parts: Sequence[CsrMatrix]) -> CsrMatrix:
    """Each row's distinct columns in any of the parts, as in `sorted_sets`."""
    rows = np.concatenate([row_numbers(part.offsets) for part in parts])
    return sorted_sets(rows, np.concatenate([part.columns for part in parts]), parts[0].height)


def difference(rows: CsrMatrix, sets: CsrMatrix) -> CsrMatrix:
    """`rows` without the entries that `sets` has. `sets` comes from `sorted_sets`, and has the same height."""
    return rows.where(look_up(sets, rows, int(max(rows.columns.max(initial=0), sets.columns.max(initial=0))) + 1) == 0)


@kernel
def group(keys: Array, groups: int) -> tuple[Array, Array]:
    """Stable counting sort of int32 keys[n] in 0..groups-1 -> offsets[groups + 1], order[n]."""
    offsets = np.zeros(groups + 2, np.int64)
    for key in keys:
        offsets[key + 2] += 1
    for key in range(groups):
        offsets[key + 2] += offsets[key + 1]
    order = np.empty(len(keys), np.int64)
    for position in range(len(keys)):
        slot = keys[position] + 1
        order[offsets[slot]] = position
        offsets[slot] += 1
    return offsets[:-1], order


@kernel
def contains(rows: CsrMatrix, row: int, column: int) -> bool:
    """Binary search for a column in a row whose columns are sorted."""
    low, high = rows.offsets[row], rows.offsets[row + 1]
    while low < high:
        middle = (low + high) >> 1
        if rows.columns[middle] == column:
            return True
        if rows.columns[middle] < column:
            low = middle + 1
        else:
            high = middle
    return False


@with_scratch(np.float32)
@kernel
def look_up(rows: CsrMatrix, pairs: CsrMatrix, dense: Scratch) -> Array:
    """The value that `rows` has at each entry of `pairs`, or 0. Both are [height, width], and dense is [width]."""
    found = np.empty(len(pairs.columns), np.float32)
    for row in range(len(rows.offsets) - 1):
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            dense[rows.columns[entry]] = rows.values[entry]
        for entry in range(pairs.offsets[row], pairs.offsets[row + 1]):
            found[entry] = dense[pairs.columns[entry]]
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            dense[rows.columns[entry]] = 0
    return found
