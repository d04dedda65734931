"""Shards as a DataFrame of binary payloads, processed by mapInArrow. Consecutive maps run as one Python function."""

import itertools
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, TypeVar

import mmh3
import pyarrow as pa
from pyspark import StorageLevel, TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from alsolike.engine.shards import Shards, Shared
from alsolike.engine.transport import Scratch, SharedByBroadcast, SharedOnDisk, is_local, release, unwrap, wrap

T = TypeVar("T")
U = TypeVar("U")
Batches = Iterable[pa.RecordBatch]
Read = Callable[[Batches], Iterable[tuple[int, T]]]
Branch = tuple[DataFrame, Read[T]]
"""A frame, and the function that turns one of its partitions into (key, value)."""

_PAYLOAD_COLUMNS = "key long, sender long, parcel binary"
_PAYLOAD_SCHEMA = pa.schema({"key": pa.int64(), "sender": pa.int64(), "parcel": pa.binary()})
_SPARKS_SEED = 42
_ROWS_PER_TABLE = 4_000_000
_BYTES_PER_TABLE = 256 << 20

_kept_alive: list[object] = []  # a DataFrame that was handed out may be computed at any later time


class OnSpark(Shards[T]):
    def __init__(self, *parts: Branch[T], count: int | None = None, needs: object = None) -> None:
        """`needs` keeps alive the files and handles that the parts' frames refer to."""
        self._parts, self.count, self._needs = parts, count, needs

    @staticmethod
    def of_tables(frame: DataFrame) -> "OnSpark[pa.Table]":
        """The frame's rows, in tables of a few million."""
        return OnSpark((frame, _tables))

    @staticmethod
    def of_payloads(frame: DataFrame, count: int | None) -> "OnSpark[Any]":
        """The reverse of `payloads`."""
        return OnSpark((frame, _values), count=count)

    @property
    def spark(self) -> SparkSession:
        return self._parts[0][0].sparkSession

    def flat_map(self, function: Callable[[T], Iterable[U]]) -> "OnSpark[U]":
        def then(read: Read[T]) -> Read[U]:
            return lambda batches: ((key, result) for key, value in read(batches) for result in function(value))

        return OnSpark(*((frame, then(read)) for frame, read in self._parts), needs=self._needs)

    def union(self, other: Shards[U]) -> Shards[T | U]:
        parts: list[Branch[Any]] = [*self._parts, *on_spark(other)._parts]
        return OnSpark(*parts, needs=(self, other))

    def keep(self) -> Shards[T]:
        if scratch := self._scratch():
            return _Kept((self._wrapped(scratch).localCheckpoint(), _values), count=self.count, needs=scratch)
        # A cluster may lose an executor, so the lineage stays, and with it the shared values that it reads.
        cached = _Cached(self._wrapped(None))
        return _Kept((cached.frame, _values), count=self.count, needs=(cached, self))

    def collect(self) -> list[T]:
        scratch = self._scratch()
        payloads = self._wrapped(scratch).toArrow().to_batches()
        return [value for _, value in sorted(_values(payloads), key=lambda keyed: keyed[0])]

    def share(self, value: U) -> Shared[U]:
        return SharedOnDisk(value) if is_local(self.spark) else SharedByBroadcast(self.spark, value)

    def payloads(self, checksummed: bool) -> DataFrame:
        """One self-contained binary row per value. Payloads that will be stored need a checksum."""
        return self._wrapped(None, checksummed)

    def to_frame(self, rows: Callable[[T], pa.RecordBatch], schema: StructType | str) -> DataFrame:
        """Ordinary rows. The batches' columns are matched to the schema by position."""
        _kept_alive.append((self, rows))
        return self._frame(lambda _, value: rows(value), schema)

    def _gather(self: "OnSpark[tuple[int, U]]", count: int) -> Shards[tuple[int, list[U]]]:
        scratch = self._scratch()
        # A Python task has a fixed cost, so local mode gets one task per core. A cluster may add executors.
        partitions = min(count, self.spark.sparkContext.defaultParallelism) if scratch else count
        routed = self._frame(
            lambda sender, sent: _payload_row(sent[0], sender, wrap(sent[1], scratch)), _PAYLOAD_COLUMNS
        )
        route = F.lit(_routes(partitions))[(F.col("key") % partitions).cast("int")]
        arrived = routed.repartition(partitions, route).sortWithinPartitions("key", "sender")
        return OnSpark((arrived, _grouped_by_key), count=count, needs=(self, scratch))

    @contextmanager
    def _cancelled_after(self, seconds: float) -> Iterator[None]:
        context, tag, done = self.spark.sparkContext, uuid.uuid4().hex, threading.Event()

        def watch() -> None:
            done.wait(seconds)
            while not done.wait(0.1):  # repeatedly, as the work may be between two Spark jobs
                context.cancelJobsWithTag(tag)

        context.addJobTag(tag)
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()
            context.removeJobTag(tag)

    def _scratch(self) -> Scratch | None:
        return Scratch() if is_local(self.spark) else None

    def _wrapped(self, scratch: Scratch | None, checksummed: bool = False) -> DataFrame:
        return self._frame(
            lambda key, value: _payload_row(key, key, wrap(value, scratch, checksummed)), _PAYLOAD_COLUMNS
        )

    def _frame(self, batch_of: Callable[[int, T], pa.RecordBatch], schema: StructType | str) -> DataFrame:
        def mapped(frame: DataFrame, read: Read[T]) -> DataFrame:
            return frame.mapInArrow(lambda batches: itertools.starmap(batch_of, read(batches)), schema)

        return reduce(lambda first, second: first.union(second), itertools.starmap(mapped, self._parts))


class _Kept(OnSpark[T]):
    def keep(self) -> Shards[T]:
        return self


def on_spark(shards: Shards[T]) -> OnSpark[T]:
    if not isinstance(shards, OnSpark):
        raise TypeError("This step needs shards that are on Spark")
    return shards


class _Cached:
    """A frame that is cached for as long as this object lives."""

    def __init__(self, frame: DataFrame) -> None:
        self.frame = frame.persist(StorageLevel.DISK_ONLY)  # the page cache holds it, and the heap stays small
        self.frame.count()
        weakref.finalize(self, release, self.frame).atexit = False


def _payload_row(key: int, sender: int, payload: bytes) -> pa.RecordBatch:
    return pa.record_batch([[key], [sender], [payload]], schema=_PAYLOAD_SCHEMA)


def _values(batches: Batches) -> Iterator[tuple[int, Any]]:
    for batch in batches:
        for key, payload in zip(batch["key"].to_pylist(), batch["parcel"], strict=True):
            yield key, unwrap(payload.as_buffer())


def _grouped_by_key(batches: Batches) -> Iterator[tuple[int, Any]]:
    for key, messages in itertools.groupby(_values(batches), key=lambda keyed: keyed[0]):
        yield key, (key, [message for _, message in messages])


def _tables(batches: Batches) -> Iterator[tuple[int, pa.Table]]:
    task = TaskContext.get()
    partition = task.partitionId() if task else 0
    held, rows, size = [], 0, 0
    for batch in batches:
        held.append(batch)
        rows, size = rows + batch.num_rows, size + batch.get_total_buffer_size()
        if rows >= _ROWS_PER_TABLE or size >= _BYTES_PER_TABLE:
            yield partition, pa.Table.from_batches(held)
            held, rows, size = [], 0, 0
    if rows:
        yield partition, pa.Table.from_batches(held)


def _routes(partitions: int) -> list[int]:
    """For each partition, an int that Spark's hash sends there. Hashing the keys themselves would collide."""
    routes: dict[int, int] = {}
    for route in itertools.takewhile(lambda _: len(routes) < partitions, itertools.count()):
        routes[mmh3.hash(route.to_bytes(4, "little"), _SPARKS_SEED) % partitions] = route
    return [routes[partition] for partition in range(partitions)]
