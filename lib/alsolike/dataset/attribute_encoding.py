"""Encodes arbitrary columns of `items` and `users` as numbers, labels or tokens."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alsolike.dataset.ids import Ids
from alsolike.dataset.names import require_name
from alsolike.engine.codec import stored
from alsolike.errors import InputError
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, row_numbers, sorted_sets

_TEXT = pa.large_string()
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_BINS = 12
_MOST_WORDS = 40
_FREE_TEXT_SHARE = 0.5


def column_of(attributes: pa.Table | None, wanted: str, table: str, key: str) -> pa.Array:
    name = require_name([] if attributes is None else attributes.column_names, wanted, table, key)
    return attributes[name].combine_chunks()  # type: ignore[index]


def numbers(column: pa.Array, least_share: float = 0.9) -> Array | None:
    """float64 with NaN for missing, or None if the column is not numeric. Text may have a few values like "n/a"."""
    kind = column.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        is_number = pc.match_substring_regex(column := labels(column), _NUMBER)
        if (pc.mean(is_number.cast(pa.int8())).as_py() or 0) < least_share:
            return None
        column = pc.if_else(is_number, column, None)
    elif not any(test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)):
        return column.cast(pa.float64()).to_numpy(zero_copy_only=False) if pa.types.is_boolean(kind) else None
    values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, np.nan)


def times(column: pa.Array, least_share: float = 0.9) -> Array | None:
    """float64 microseconds with NaN for missing, or None unless the column holds dates, times, ISO text or years."""
    text = labels(column)
    looks_right = pc.match_substring_regex(text, r"^\d{4}(-\d|$|\d{4}$)")
    if (pc.mean(looks_right.cast(pa.int8())).as_py() or 0) < least_share:
        return None
    import pandas as pd  # slow to import, and most jobs need none

    text = pc.if_else(looks_right, text, None)
    parsed = pd.to_datetime(text.to_pandas(), utc=True, errors="coerce", format="ISO8601")
    return np.where(parsed.isna(), np.nan, parsed.dt.as_unit("us").astype("int64"))


def labels(column: pa.Array) -> pa.Array:
    """Each value as text, or null if it is missing. A list is joined by |, and other nested values are null."""
    if _is_list(column.type) and _is_plain(column.type.value_type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), "|")
    if not _is_plain(column.type):
        return pa.nulls(len(column), _TEXT)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    text = pc.utf8_trim_whitespace(column.cast(_TEXT))
    return pc.if_else(pc.equal(text, ""), None, text)


def group_numbers(column: pa.Array) -> Array:
    """int32: rows with the same value get the same number, and rows without a value get -1."""
    return Ids.encode(labels(column))[1]


def members(column: pa.Array) -> tuple[CsrMatrix, int]:
    """Each row's groups, and the number of groups. A row with a list, or text with |, is in several."""
    sets, names = named_sets([_parts(pc.split_pattern(labels(column), "|"))], len(column))
    return sets, len(names)


@stored("reading", "column ngrams edges dated")
@dataclass(frozen=True)
class ColumnTokeniser:
    """How one column becomes tokens: `column=value`, `column#bin`, or words and n-grams."""

    column: str
    ngrams: int = 0
    edges: Array | None = None
    dated: bool = False
    """Whether the edges are times."""

    @staticmethod
    def of(name: str, column: pa.Array, is_text: bool = False, ngrams: int = 1) -> "ColumnTokeniser":
        text, amounts = labels(column), numbers(column)
        distinct, values = pc.count_distinct(text).as_py(), times(column) if amounts is None else amounts
        if values is None or is_text:
            is_free = distinct > _FREE_TEXT_SHARE * (len(text) - text.null_count) and not _is_list(column.type)
            return ColumnTokeniser(name, ngrams if is_text or is_free else 0)
        if distinct <= _BINS or is_categorical(values) or not np.isfinite(values).any():
            return ColumnTokeniser(name)
        return ColumnTokeniser(name, 0, np.nanquantile(values, np.arange(1, _BINS) / _BINS), amounts is None)

    def tokens(self, column: pa.Array) -> Iterator[tuple[Array, pa.Array]]:
        """Yields arrays of (row, token). A row's tokens do not depend on the other rows."""
        if self.edges is not None:
            if (values := (times if self.dated else numbers)(column, least_share=0)) is not None:
                rows = np.flatnonzero(np.isfinite(values))
                yield rows, _joined(self.column.lower(), pa.array(np.searchsorted(self.edges, values[rows]) + 1), "#")
            return
        text = pc.utf8_lower(labels(column))
        if not self.ngrams:
            rows, values = _parts(pc.split_pattern(text, "|"))
            yield rows, _joined(self.column.lower(), values, "=")
            return
        rows, words = _parts(pc.list_slice(pc.split_pattern_regex(text, r"[^\pL\pM\pN]+"), 0, _MOST_WORDS))
        grams = words
        for more in range(min(self.ngrams, len(words))):
            grams = _joined(grams[:-1], words[more:], " ") if more else grams
            whole = rows[: len(grams)] == rows[more:]
            yield rows[more:][whole], grams.filter(whole)


def tokens(column: pa.Array) -> tuple[CsrMatrix, int]:
    """Like `members`, but ignoring case, with numbers binned by quantile and free text split into words."""
    sets, names = named_sets(ColumnTokeniser.of("", column).tokens(column), len(column))
    return sets, len(names)


def named_sets(parts: Iterable[tuple[Array, pa.Array]], height: int) -> tuple[CsrMatrix, Ids]:
    """From arrays of (row, text): each row's distinct texts as numbers, and the texts that the numbers stand for."""
    rows, texts = zip((np.empty(0, np.int64), pa.array([], _TEXT)), *parts, strict=True)
    names, found = Ids.encode(pa.concat_arrays(texts))
    return sorted_sets(np.concatenate(rows), found, height), names


def hstack(parts: Sequence[tuple[CsrMatrix, int]], height: int) -> tuple[CsrMatrix, int]:
    """Stacks several (matrix, width) horizontally. Returns the matrix and its width."""
    firsts = np.cumsum([0, *(width for _, width in parts)])
    rows = np.concatenate([np.empty(0, np.int32), *(row_numbers(part.offsets) for part, _ in parts)])
    columns = [part.columns + first for (part, _), first in zip(parts, firsts, strict=False)]
    return sorted_sets(rows, np.concatenate([np.empty(0, np.int32), *columns]), height), int(firsts[-1])


def unit_vectors(
    attributes: pa.Table | None, names: Sequence[str] | None, known: Array, key: str
) -> tuple[CsrMatrix, int]:
    """Items as unit vectors over the tokens of these columns, or of all, weighted by idf among the `known` items."""
    if attributes is None:
        raise InputError(f"`{key}` needs `items` in the config, with some columns of attributes.")
    columns = [column_of(attributes, name, "items", key) for name in names or attributes.column_names]
    vectors, width = hstack([tokens(column) for column in columns], len(attributes))
    items_with = np.bincount(vectors.columns[known[row_numbers(vectors.offsets)]], minlength=width)
    return idf_weighted(vectors.where(items_with[vectors.columns] > 1), items_with, int(known.sum())), width


def idf_weighted(sets: CsrMatrix, items_with: Array, items: int) -> CsrMatrix:
    """Each row's tokens as a unit vector. Of `items` items, items_with[tokens] have each."""
    weights, rows = np.log1p(items / items_with[sets.columns]), row_numbers(sets.offsets)
    return sets._replace(values=(weights / np.sqrt(np.bincount(rows, weights**2))[rows]).astype(np.float32))


def is_categorical(values: Array) -> bool:
    """Whether the numbers are categories: hundreds of shared whole numbers, like sellers' ids but not ages or years."""
    known = values[np.isfinite(values)]
    distinct = len(np.unique(known))
    is_whole = bool((known == np.round(known)).all() and (known < 1e12).all())
    return is_whole and 200 < distinct < _FREE_TEXT_SHARE * len(known)


def _parts(lists: pa.Array) -> tuple[Array, pa.Array]:
    values = pc.utf8_trim_whitespace(lists.flatten())
    filled = pc.not_equal(values, "")
    return pc.list_parent_indices(lists).filter(filled).to_numpy(), values.filter(filled)


def _joined(left: pa.Array | str, right: pa.Array, between: str) -> pa.Array:
    left = pa.scalar(left, _TEXT) if isinstance(left, str) else left
    return pc.binary_join_element_wise(left, right.cast(_TEXT), pa.scalar(between, _TEXT))


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind)


def _is_plain(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind))
