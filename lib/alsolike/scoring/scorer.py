"""What every fitted model can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, Self

from alsolike.data.block import Block
from alsolike.kernels.heaps import Ranked
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import Rows


@dataclass(frozen=True)
class Allowed:
    """What may be in the lists of one block's users."""

    boost: Array
    """float32[items]: a factor on the item's score. 0 bars it for everyone."""
    barred: Rows
    """Each user's barred items, rising."""


class Scorer(Protocol):
    def top(self, block: Block, depth: int, allowed: Allowed) -> Ranked:
        """Each user's best allowed items. A list is short where the model has nothing to say."""

    def score(self, block: Block, pairs: Rows) -> Array:
        """float32 for each (user, item) entry, and 0 where the model has nothing to say."""

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        """The same model on another item index, where item i is new_numbers[i]: rising, but -1 if it is gone."""


class Bound(NamedTuple):
    """A scorer's `top` and `score` for one block."""

    top: Callable[[int, Allowed], Ranked]
    score: Callable[[Rows], Array]

    @staticmethod
    def of(scorer: Scorer, block: Block) -> "Bound":
        if isinstance(scorer, Personal):
            return scorer.bound(block)
        return Bound(partial(scorer.top, block), partial(scorer.score, block))


class Personal(ABC):
    """A scorer that first works on each user's history. Two stages need both operations, and do that work once."""

    @abstractmethod
    def bound(self, block: Block) -> Bound: ...

    def top(self, block: Block, depth: int, allowed: Allowed) -> Ranked:
        return self.bound(block).top(depth, allowed)

    def score(self, block: Block, pairs: Rows) -> Array:
        return self.bound(block).score(pairs)
