"""A collection of large packed values, with the few operations that every model is written in."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

T = TypeVar("T")
U = TypeVar("U")
Message = TypeVar("Message")
T_co = TypeVar("T_co", covariant=True)


class Shared(Protocol[T_co]):
    """A handle that functions can close over, to read a large value on any worker."""

    @property
    def value(self) -> T_co: ...


class Shards(ABC, Generic[T]):
    """Lazy, except for `keep` and `collect`. Results never depend on the number of executors.

    Values must be packable (see `codec`) wherever they leave a task: kept, collected, shared or sent.
    """

    count: int | None
    """An upper bound on the number of values, if one is known."""

    @abstractmethod
    def flat_map(self, function: Callable[[T], Iterable[U]]) -> "Shards[U]": ...

    @abstractmethod
    def union(self, other: "Shards[U]") -> "Shards[T | U]": ...

    @abstractmethod
    def keep(self) -> "Shards[T]":
        """Compute the values now, and hold them for as long as the result is referenced."""

    @abstractmethod
    def collect(self) -> list[T]:
        """All values on the driver, in order."""

    @abstractmethod
    def share(self, value: U) -> Shared[U]: ...

    @abstractmethod
    def _gather(self: "Shards[tuple[int, Message]]", count: int) -> "Shards[tuple[int, list[Message]]]": ...

    def map(self, function: Callable[[T], U]) -> "Shards[U]":
        mapped = self.flat_map(lambda value: [function(value)])
        mapped.count = self.count
        return mapped

    def exchange(
        self,
        count: int,
        split: Callable[[T], Iterable[tuple[int, Message]]],
        merge: Callable[[int, list[Message]], U],
    ) -> "Shards[U]":
        """Shuffle: `split` sends messages to keys in 0..count-1, and `merge` turns each key's messages into one value.

        Messages arrive in the order of their senders. A key without messages produces no value.
        """
        if self.count == count == 1:
            gathered = self.flat_map(lambda value: _by_key(split(value)))
        else:
            gathered = self.flat_map(split)._gather(count)
        gathered.count = count
        return gathered.map(lambda keyed: merge(*keyed))

    @contextmanager
    def within(self, seconds: float | None) -> Iterator[None]:
        """Raises TimeoutError if the work inside takes longer, and stops that work where it can."""
        if seconds is None:
            yield
            return
        deadline = time.monotonic() + seconds
        try:
            with self._cancelled_after(seconds):
                yield
        except Exception:
            if time.monotonic() < deadline:
                raise
        if time.monotonic() >= deadline:
            raise TimeoutError

    def _cancelled_after(self, seconds: float) -> AbstractContextManager[None]:
        return nullcontext()


class InMemory(Shards[T]):
    """Shards within one process, computed eagerly."""

    def __init__(self, values: Iterable[T]) -> None:
        self._values = list(values)
        self.count = len(self._values)

    def flat_map(self, function: Callable[[T], Iterable[U]]) -> Shards[U]:
        return InMemory(result for value in self._values for result in function(value))

    def union(self, other: Shards[U]) -> Shards[T | U]:
        return InMemory([*self._values, *other.collect()])

    def keep(self) -> Shards[T]:
        return self

    def collect(self) -> list[T]:
        return list(self._values)

    def share(self, value: U) -> Shared[U]:
        return _SharedInMemory(value)

    def _gather(self: Shards[tuple[int, Message]], count: int) -> Shards[tuple[int, list[Message]]]:
        return InMemory(_by_key(self.collect()))


@dataclass(frozen=True)
class _SharedInMemory(Generic[T]):
    value: T


def _by_key(messages: Iterable[tuple[int, Message]]) -> list[tuple[int, list[Message]]]:
    grouped = defaultdict(list)
    for key, message in messages:
        grouped[key].append(message)
    return [(key, grouped[key]) for key in sorted(grouped)]
