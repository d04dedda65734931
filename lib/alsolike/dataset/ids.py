"""External ids and their dense numbers.

An id is its text, so 17850, "17850" and 17850.0 are one id. Ids are numbered in the order of that text's hash,
which spreads them evenly over blocks and breaks ties without favouring low ids.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alsolike.engine.codec import stored
from alsolike.errors import ENCODING_REMEDY, InputError
from alsolike.kernels.hashing import hash_texts
from alsolike.kernels.jit import Array

LONGEST_ID_BYTES = 10_000

_TEXT = pa.large_string()
WHOLE_NUMBER_AS_FLOAT = r"^(-?(?:0|[1-9][0-9]*))\.0+$"
ROUNDED_NUMBER = r"^-?[1-9](?:[.,][0-9]+[eE]\+?|[eE]\+)0?(?:1[1-9]|[2-9][0-9])$"
"""How a spreadsheet shows and saves a number of 12 digits or more."""
ROUNDED_REMEDY = (
    "is a long number that a spreadsheet has rounded, so different ids may have merged. "
    "Export the table again from its origin, with the ids as text."
)


@stored("ids", "text hashes")
@dataclass(frozen=True)
class Ids:
    """Distinct ids, sorted by hash."""

    text: pa.Array
    hashes: Array

    @staticmethod
    def encode(values: pa.Array | pa.ChunkedArray) -> "tuple[Ids, Array]":
        """The distinct ids among `values`, and each value's number: -1 for a null or an empty text."""
        distinct, codes = _dictionary(values)
        text = id_text(distinct)
        if text is not distinct and not pa.types.is_integer(distinct.type):
            text, merged = _dictionary(text)  # "17850.0" and "17850" have just become one
            codes = np.append(merged, np.int32(-1))[codes]
        hashes = _hashes(text)
        order = np.argsort(hashes)
        order = order[pc.binary_length(text).to_numpy()[order] > 0]
        numbers = np.full(len(text) + 1, -1, np.int32)
        numbers[order] = np.arange(len(order), dtype=np.int32)
        return Ids(text.take(order), hashes[order]), numbers[codes]

    @staticmethod
    def merge(parts: "Sequence[Ids]") -> "tuple[Ids, list[Array]]":
        """All the parts' ids, and for each part its ids' new numbers."""
        ids, numbers = Ids.encode(pa.concat_arrays([part.text for part in parts]))
        return ids, np.split(numbers, np.cumsum([len(part) for part in parts])[:-1])

    @staticmethod
    def join(ranges: "Sequence[Ids]") -> "Ids":
        """The reverse of `split`."""
        return Ids(pa.concat_arrays([part.text for part in ranges]), np.concatenate([part.hashes for part in ranges]))

    def __len__(self) -> int:
        return len(self.hashes)

    def __getitem__(self, chosen: slice | Array) -> "Ids":
        """By a slice, or by sorted numbers."""
        return Ids(self.text[chosen] if isinstance(chosen, slice) else self.text.take(chosen), self.hashes[chosen])

    def range_numbers(self, count: int) -> Array:
        """Which of `count` equal ranges of hashes each id falls in."""
        return ((self.hashes >> 32) * count >> 32).astype(np.int32)

    def split(self, count: int) -> Iterator[tuple[int, slice]]:
        """The number of each hash range that has ids, and the slice of those ids."""
        edges = np.searchsorted(self.range_numbers(count), np.arange(count + 1))
        for number in np.flatnonzero(np.diff(edges)):
            yield int(number), slice(int(edges[number]), int(edges[number + 1]))

    def find(self, others: "Ids") -> Array:
        """For each of `others`, its number in this index, or -1."""
        if self.text.equals(others.text):
            return np.arange(len(self), dtype=np.int32)
        numbers = self.hashes.searchsorted(others.hashes).astype(np.int32)
        if len(self):
            numbers[self.hashes[np.minimum(numbers, len(self) - 1)] != others.hashes] = -1
            found = (numbers >= 0).nonzero()[0]
            if self[numbers[found]].text.equals((others if len(found) == len(others) else others[found]).text):
                return numbers
        return np.array(pc.index_in(others.text, self.text).fill_null(-1))  # two different ids have one hash

    def numbers_of(self, ids: Sequence[str]) -> Array:
        """int32: each id's number in this index, or -1."""
        distinct, positions = Ids.encode(pa.array(ids, _TEXT))
        return np.append(self.find(distinct), np.int32(-1))[positions]

    def check_intact(self, place: str) -> None:
        """Rejects damaged ids: very long text, a rounded number, or bytes that Spark could not decode."""
        if len(long := self.text.filter(pc.greater(pc.binary_length(self.text), LONGEST_ID_BYTES))):
            raise InputError(
                f"In {place}, an id that starts with {long[0].as_py()[:40]!r} is longer than the limit of "
                f"{LONGEST_ID_BYTES:,} bytes. Check `user` and `item`, or leave the row out with `where`."
            )
        if len(garbled := self.text.filter(pc.match_substring(self.text, "\ufffd"))):
            raise InputError(f"In {place}, the id {garbled[0].as_py()!a} is in another encoding. {ENCODING_REMEDY}")
        if len(rounded := self.text.filter(pc.match_substring_regex(self.text, ROUNDED_NUMBER))):
            raise InputError(f"In {place}, the id {rounded[0].as_py()!r} {ROUNDED_REMEDY}")

    def typed(self, id_type: pa.DataType) -> pa.Array:
        """The ids as a column of the type, if it can hold them all unchanged."""
        try:
            typed = self.text.cast(id_type)
            if id_text(typed).equals(self.text):
                return typed
            reason = "one of them would change, as 007 does to 7"
        except pa.ArrowInvalid as error:
            reason = str(error)
        raise InputError(
            f"The ids do not fit the type {id_type}, from the config, the published table or the events: {reason}. "
            "To change the table's type, set `id_types: {user: string, item: string}`, or just one of the two."
        )


def id_text(values: pa.Array) -> pa.Array:
    """Non-null ids of any type as text. Text that is right already is returned as the same object."""
    if pa.types.is_floating(values.type):
        return _whole_numbers(values).cast(_TEXT)
    text = values if values.type == _TEXT else values.cast(_TEXT)
    if pa.types.is_integer(values.type) or not pc.any(pc.ends_with(text, "0")).as_py():
        return text
    if not pc.any(pc.match_substring(text, ".")).as_py():
        return text
    return pc.replace_substring_regex(text, WHOLE_NUMBER_AS_FLOAT, r"\1")


def _whole_numbers(floats: pa.Array) -> pa.Array:
    numbers = floats.to_numpy(zero_copy_only=False)
    exact = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    if len(bad := numbers[(numbers != np.round(numbers)) | ~(np.abs(numbers) < exact)]):
        raise InputError(
            f"An id column holds floating-point numbers such as {bad[0]}, which is not a whole number or is too "
            "large to be exact, so different ids may have merged. Export the ids as integers or as text."
        )
    return pa.array(numbers.astype(np.int64))


def _dictionary(values: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, Array]:
    """The distinct values, and each value's position among them; -1 for a null or NaN."""
    if pa.types.is_string(values.type):
        values = values.cast(_TEXT)
    elif pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    encoded = pc.dictionary_encode(values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values)
    codes = encoded.indices
    return encoded.dictionary, (codes.fill_null(-1) if codes.null_count else codes).to_numpy()


def _hashes(text: pa.Array) -> Array:
    if not len(text):
        return np.empty(0, np.uint64)
    _, offsets, data = text.buffers()
    # Copied, so that the kernel sees writable arrays whatever made the buffers and is compiled once.
    offsets = np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1].copy()
    return hash_texts(offsets, np.frombuffer(data or b"", np.uint8).copy())
