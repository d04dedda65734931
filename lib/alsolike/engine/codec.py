"""The binary format of everything that is sent or stored: a JSON tree, then its arrays. It uses no pickle.

Layout: MAGIC, the JSON's length as 8 little-endian bytes, the JSON, then each array at a multiple of 64 bytes.
Decoding makes views, so a memory-mapped file is shared by all processes that read it.
Stored values start with CHECKSUMMED instead, and end with a CRC-32 of all earlier bytes. Format 1 has no checksum.
"""

import dataclasses
import importlib
import json
import os
import pkgutil
import zlib
from collections.abc import Callable, Iterable
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from alsolike.errors import InputError
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix

MAGIC, CHECKSUMMED = b"alsolike", b"alsolik2"
DAMAGED = "is cut short, damaged or not alsolike's. Run the job that wrote it again."
_ALIGNMENT = 64
_PIECE_BYTES = 1 << 18
_SMALLEST_MAPPED_FILE = 4 << 20  # each mapping holds a file descriptor

Class = TypeVar("Class", bound=type)
_classes: dict[str, type] = {}
_names: dict[type, str] = {}
_stored_fields: dict[type, dict[str, str]] = {}
"""For each class that may be stored, the stored name of each attribute."""
_PACKAGES = (
    "dataset",
    "scoring",
    "ranking",
    "metrics",
    "models",
    "carousels",
    "embeddings",
    "ratings",
    "reasons",
    "evaluation",
)
"""The packages that define packable classes."""


def packable(name: str) -> Callable[[Class], Class]:
    """Registers a dataclass or named tuple, so that it can be sent between the processes of one job."""

    def register(cls: Class) -> Class:
        _classes[name], _names[cls] = cls, name
        return cls

    return register


def stored(name: str, fields: str) -> Callable[[Class], Class]:
    """Like `packable`, and the class may also be written to disk. `fields` names each attribute, in order.

    These names are the stored format, and stay as they are when the class or an attribute is renamed.
    """

    def register(cls: Class) -> Class:
        _stored_fields[cls] = dict(zip(_attributes(cls), fields.split(), strict=True))
        return packable(name)(cls)

    return register


def _attributes(cls: Any) -> list[str]:
    return list(getattr(cls, "_fields", None) or [field.name for field in dataclasses.fields(cls)])


stored("rows", "offsets columns values")(CsrMatrix)


def encode(value: Any, checksummed: bool = False) -> list[Any]:
    """The value's bytes, as buffers to be joined or written in turn."""
    buffers: list[Any] = []
    size = 0

    def place(data: Array) -> list[int]:
        nonlocal size
        start, padding = size, -len(data) % _ALIGNMENT
        buffers.extend([data.data, bytes(padding)])
        size += len(data) + padding
        return [start, start + len(data)]

    header = json.dumps(_to_tree(value, place, checksummed)).encode()
    header += b" " * (-(len(header) + 16) % _ALIGNMENT)
    buffers = [CHECKSUMMED if checksummed else MAGIC, len(header).to_bytes(8, "little"), header, *buffers]
    return [*buffers, _checksum(buffers)] if checksummed else buffers


def decode(data: Array) -> Any:
    """From uint8[n]. Pass a writable array, or Numba compiles every kernel again for read-only ones."""
    _check(data[:8].tobytes(), [data[:-4].data], data[-4:].tobytes())
    return decode_unchecked(data)


def decode_unchecked(data: Array) -> Any:
    """Reads only the JSON. Call `check_file` before a kernel gets the arrays."""
    body = 16 + int.from_bytes(data[8:16].tobytes(), "little")
    try:
        return _from_tree(json.loads(data[16:body].tobytes()), data[body:])
    except (ValueError, LookupError, TypeError, OSError) as error:
        raise InputError(f"A stored file {DAMAGED}") from error


def write(value: Any, path: Path, checksummed: bool = False) -> None:
    with path.open("wb") as file:
        file.writelines(encode(value, checksummed))


def read(path: Path) -> Any:
    """The value stays valid after the file is deleted."""
    if (size := path.stat().st_size) < _SMALLEST_MAPPED_FILE:
        return decode(np.fromfile(path, np.uint8))
    check_file(path, 0, size)
    return decode_unchecked(np.asarray(np.memmap(path, np.uint8, mode="c")))


def check_file(path: Path, start: int, stop: int) -> None:
    """Checks the value in these bytes by plain reads, which bring none of a mapping's pages into this process."""
    with path.open("rb") as file:

        def part(first: int, end: int) -> bytes:
            return os.pread(file.fileno(), end - first, first)

        pieces = (part(at, min(at + _PIECE_BYTES, stop - 4)) for at in range(start, stop - 4, _PIECE_BYTES))
        _check(part(start, start + 8), pieces, part(stop - 4, stop))


def _check(magic: bytes, buffers: Iterable[Any], checksum: bytes) -> None:
    if magic != MAGIC and (magic != CHECKSUMMED or _checksum(buffers) != checksum):
        raise InputError(f"A stored file {DAMAGED}")


def _checksum(buffers: Iterable[Any]) -> bytes:
    return reduce(lambda so_far, buffer: zlib.crc32(buffer, so_far), buffers, 0).to_bytes(4, "little")


def _to_tree(value: Any, place: Callable[[Array], list[int]], to_store: bool) -> Any:
    if name := _names.get(type(value)):
        if to_store and type(value) not in _stored_fields:
            raise TypeError(f"{type(value).__name__} declares no stored names. Use `stored`, not `packable`.")
        fields = _stored_fields.get(type(value)) or {own: own for own in _attributes(type(value))}
        return ["object", name, {key: _to_tree(getattr(value, own), place, to_store) for own, key in fields.items()}]
    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list() | tuple():
            return ["list" if isinstance(value, list) else "tuple", [_to_tree(part, place, to_store) for part in value]]
        case dict():
            return ["dict", [[key, _to_tree(part, place, to_store)] for key, part in value.items()]]
        case np.ndarray():
            return ["array", value.dtype.str, value.shape, place(np.ascontiguousarray(value).ravel().view(np.uint8))]
        case pa.Array():
            return ["column", _to_tree(pa.table([value], [""]), place, to_store)]
        case pa.Table():
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, value.schema) as stream:
                stream.write_table(value)
            return ["table", place(np.frombuffer(sink.getvalue(), np.uint8))]
    raise TypeError(f"{type(value).__name__} is not packable")


def _class_named(name: str) -> type:
    """Imports modules until the class is registered, since a worker has only imported what its own code uses."""
    for package in (f"alsolike.{package}" for package in _PACKAGES if name not in _classes):
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
            if name not in _classes and not module.ispkg:
                importlib.import_module(module.name)
    return _classes[name]


def _from_tree(tree: Any, body: Array) -> Any:
    match tree:
        case ["array" | "table", *_, [_, stop]] if stop > len(body):
            raise ValueError("The bytes end before the value does")
        case ["object", name, fields]:
            cls = _class_named(name)
            own = {key: attribute for attribute, key in _stored_fields.get(cls, {}).items()}
            return cls(**{own.get(key, key): _from_tree(part, body) for key, part in fields.items()})
        case ["list", parts]:
            return [_from_tree(part, body) for part in parts]
        case ["tuple", parts]:
            return tuple(_from_tree(part, body) for part in parts)
        case ["dict", entries]:
            return {key: _from_tree(part, body) for key, part in entries}
        case ["array", dtype, shape, [start, stop]]:
            return body[start:stop].view(dtype).reshape(shape)
        case ["column", table]:
            column = _from_tree(table, body).column(0)
            return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        case ["table", [start, stop]]:
            return pa.ipc.open_stream(pa.py_buffer(body[start:stop])).read_all()
    return tree
