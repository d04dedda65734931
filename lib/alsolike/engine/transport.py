"""How values get from one process to another.

In local mode all processes see one disk, so a large value is written there once and Spark carries only its path.
On a cluster Spark carries the bytes.
"""

import fcntl
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from pyspark import SparkFiles
from pyspark.sql import SparkSession

from alsolike.engine import codec

T = TypeVar("T")

_LARGEST_INLINE_BYTES = 16 << 10
_BROADCAST_PIECE_BYTES = 16 << 20  # small enough for malloc to reuse the memory
_PATH_MARK = b"@"


def is_local(spark: SparkSession) -> bool:
    return str(spark.sparkContext.master).partition("[")[0] == "local"


class Scratch:
    """A folder on the driver's disk, deleted with this object. Copies sent to workers do not delete it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="alsolike-", dir=SparkFiles.getRootDirectory()))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def wrap(value: Any, scratch: Scratch | None, checksummed: bool = False) -> bytes:
    """A payload for Spark to carry: the encoded value or, if it is large and there is a scratch folder, a path."""
    buffers = codec.encode(value, checksummed)
    if scratch is None or sum(map(len, buffers)) <= _LARGEST_INLINE_BYTES:
        return b"".join(buffers)
    path = scratch.path / uuid.uuid4().hex
    with path.open("wb") as file:
        file.writelines(buffers)
    return _PATH_MARK + os.fsencode(path)


def unwrap(payload: Any) -> Any:
    data = np.frombuffer(payload, np.uint8)
    if data[:1].tobytes() == _PATH_MARK:
        return codec.read(Path(os.fsdecode(data[1:].tobytes())))
    return codec.decode(data.copy())


class SharedOnDisk(Generic[T]):
    """A value for the workers of local mode."""

    def __init__(self, value: T) -> None:
        self._scratch = Scratch()
        codec.write(value, self._scratch.path / "value")

    def __getstate__(self) -> dict[str, Any]:
        return {"_scratch": self._scratch}

    @cached_property
    def value(self) -> T:
        return codec.read(self._scratch.path / "value")


def release(*held: Any) -> None:
    """Frees the executors' copies of frames or broadcasts. No task may read such a broadcast again."""
    with suppress(Exception):  # Spark may have stopped
        for each in held:
            each.unpersist()


def _pieces(buffers: list[Any]) -> Iterator[bytes]:
    """The buffers in pieces of bounded size, so that no worker ever holds the whole value in its own memory."""
    held: list[memoryview] = []
    room = _BROADCAST_PIECE_BYTES
    for buffer in buffers:
        rest = memoryview(buffer)
        while len(rest) >= room:
            yield b"".join([*held, rest[:room]])
            held, rest, room = [], rest[room:], _BROADCAST_PIECE_BYTES
        held.append(rest)
        room -= len(rest)
    yield b"".join(held)


class SharedByBroadcast(Generic[T]):
    """A value for a cluster. Each executor's first worker writes it to a file, which all its workers then map."""

    _alive: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()

    def __init__(self, spark: SparkSession, value: T) -> None:
        self._name = uuid.uuid4().hex
        self._pieces = [spark.sparkContext.broadcast(piece) for piece in _pieces(codec.encode(value))]
        # Spark would hold them until the driver's JVM collects garbage, and an iterative fit would fill the executors.
        weakref.finalize(self, release, *self._pieces).atexit = False
        self._alive[self._name] = self
        self._wanted: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return {"_name": self._name, "_pieces": self._pieces, "_wanted": set(self._alive)}

    @cached_property
    def value(self) -> T:
        folder = Path(SparkFiles.getRootDirectory()) / "alsolike-shared"
        folder.mkdir(exist_ok=True)
        path = folder / f"{self._name}.value"
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                for old in folder.glob("*.value"):
                    if old.stem not in self._wanted:
                        old.unlink()
                with (folder / "partial").open("wb") as file:
                    for piece in self._pieces:
                        file.write(piece.value)
                        vars(piece).pop("_value", None)  # Spark would keep it
                (folder / "partial").rename(path)
            return codec.read(path)
