"""Rows of a published table as one JSON array for each list. Arrow does the work, a batch at a time."""

import json
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alsolike.dataset.columns import CAROUSEL, RANK
from alsolike.dataset.ids import id_text
from alsolike.io.stores.store import Lists

ID = "id"
"""The column that says whose list a row is on."""


class Scattered(Exception):
    """A list's rows do not follow each other from rank 1."""


def encoded(table: str, batches: Iterable[pa.RecordBatch], is_sorted: bool, nul: str) -> Iterator[Lists]:
    """The batches have ID, RANK and maybe CAROUSEL. Their other columns become the keys of each item's object."""
    for rows, bounds in _whole_lists(batches):
        places = np.arange(1, len(rows) + 1) - np.repeat(bounds[:-1], np.diff(bounds))
        if not is_sorted and not np.array_equal(rows[RANK].to_numpy(), places):
            raise Scattered
        ids, items = _text(rows[ID].take(bounds[:-1]), nul), _json_lists(rows, bounds, nul)
        if CAROUSEL not in rows.schema.names:
            yield Lists(table, ids, items)
            continue
        carousels = _text(rows[CAROUSEL].take(bounds[:-1]), nul)
        for start, end in pairwise(_bounds([carousels])):
            yield Lists(f"{table}:{carousels[start].as_py()}", ids[start:end], items[start:end])


def concatenated(*parts: pa.Array | bytes) -> pa.Buffer:
    """The first row of each part, then the second row of each, and so on."""
    binary = (part if isinstance(part, bytes) else part.cast(pa.binary()) for part in parts)
    return _bytes_of(pc.binary_join_element_wise(*binary, b""))


def _whole_lists(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
    """Rows, and the bounds of the lists in them. A batch's last list is held back, as the next may continue it."""
    last = None
    for batch in filter(len, batches):
        rows = batch if last is None else pa.concat_batches([last, batch])
        bounds = _bounds([rows[name] for name in (CAROUSEL, ID) if name in rows.schema.names])[:-1]
        if len(bounds) > 1:
            yield rows[: bounds[-1]], bounds
        last = rows[bounds[-1] :]
    if last is not None:
        yield last, np.array([0, len(last)])


def _bounds(keys: list[pa.Array]) -> np.ndarray:
    changes = np.logical_or.reduce([pc.not_equal(key[1:], key[:-1]).to_numpy(zero_copy_only=False) for key in keys])
    return np.concatenate([[0], np.flatnonzero(changes) + 1, [len(keys[0])]])


def _json_lists(rows: pa.RecordBatch, bounds: np.ndarray, nul: str) -> pa.Array:
    parts, between = [], "{"
    for name in (name for name in rows.schema.names if name not in (CAROUSEL, ID, RANK)):
        opening, values, closing = _json(rows[name], nul)
        parts += [f'{between}"{name}":{opening}', values]
        between = f"{closing},"
    # Joining costs by the part, so the text around the objects is added once a list, as a separator.
    start, end = parts[0], f"{between[:-1]}}}"
    objects = pc.binary_join_element_wise(*parts[1:], "")
    joined = pc.binary_join(pa.ListArray.from_arrays(bounds.astype(np.int32), objects), f"{end},{start}")
    return pc.binary_join_element_wise(f"[{start}", joined, f"{end}]", "")


def _json(values: pa.Array, nul: str) -> tuple[str, pa.Array, str]:
    """Each value's JSON, less a start and an end that all of them have. Only scores are numbers."""
    if pa.types.is_floating(values.type):
        opening, text, closing = "", values.cast(pa.string()), ""
    elif pa.types.is_list(values.type):
        inner = _enclosed(*_json(values.values, nul))
        opening, text, closing = "[", pc.binary_join(pa.ListArray.from_arrays(values.offsets, inner), ","), "]"
    else:
        opening, text, closing = '"', _escaped(values, nul), '"'
    if values.null_count:
        return "", pc.if_else(values.is_null(), "null", _enclosed(opening, text, closing)), ""
    return opening, text, closing


def _enclosed(opening: str, text: pa.Array, closing: str) -> pa.Array:
    return pc.binary_join_element_wise(opening, text, closing, "")


def _escaped(values: pa.Array, nul: str) -> pa.Array:
    if _is_number(values):
        return _text(values, nul)
    codes = np.frombuffer(_bytes_of(text := values.cast(pa.string())), np.uint8)
    if not ((codes < ord(" ")) | (codes == ord('"')) | (codes == ord("\\"))).any():
        return text
    distinct = _text(text, nul).dictionary_encode()
    escaped = [json.dumps(value, ensure_ascii=False)[1:-1] for value in distinct.dictionary.to_pylist()]
    return pa.array(escaped, pa.string()).take(distinct.indices)


def _text(values: pa.Array, nul: str) -> pa.Array:
    text = id_text(values) if _is_number(values) else pc.replace_substring(values, "\0", nul)
    return text.cast(pa.string())


def _is_number(values: pa.Array) -> bool:
    return pa.types.is_integer(values.type) or pa.types.is_decimal(values.type)


def _bytes_of(text: pa.Array) -> pa.Buffer:
    if not len(text):
        return pa.py_buffer(b"")
    _, offsets, data = text.buffers()
    start, end = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)[[0, -1]]
    return data[start:end]
