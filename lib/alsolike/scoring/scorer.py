"""The interface of a fitted model: top k, and scores for given pairs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial, singledispatch
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from alsolike.dataset.block import Block
from alsolike.kernels.heaps import Ranked
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix

MOST_PLACES_AT_ONCE = 1_000_000


def in_parts(users: Array, depth: int) -> list[Array]:
    """Equal parts of the users, whose lists of this depth have a bounded size."""
    parts = -(-len(users) * depth // max(MOST_PLACES_AT_ONCE, depth))
    return np.array_split(users, parts) if parts > 1 else [users]


@lru_cache(maxsize=1)
def no_boost(item_count: int) -> Array:
    return np.ones(item_count, np.float32)


@dataclass(frozen=True)
class ItemFilter:
    """Which items may be in the lists of one block's users, and their boosts."""

    boost: Array
    """float32[items]: multiplies a positive score and divides a negative one. 0 excludes the item for everyone.
    Its maximum is cached, so make a new array rather than change one."""
    barred: CsrMatrix
    """Each user's excluded items, sorted."""

    @staticmethod
    def everything(block: Block) -> "ItemFilter":
        return ItemFilter(no_boost(block.item_count), block.item_sets(slice(0)))

    def take(self, users: Array) -> "ItemFilter":
        """As `Block.take`."""
        return self if len(users) == self.barred.height else ItemFilter(self.boost, self.barred.take(users))


class Scorer(Protocol):
    def top(self, block: Block, depth: int, allowed: ItemFilter) -> Ranked:
        """Each user's best allowed items. A list is short if the model cannot score enough items."""

    def score(self, block: Block, pairs: CsrMatrix) -> Array:
        """float32 for each (user, item) entry, and 0 where the model has no score."""

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        """The same model on another item index. Item i becomes new_numbers[i], in the same order, or -1 if dropped."""


@singledispatch
def list_scores(scorer: Any, block: Block, pairs: CsrMatrix, allowed: ItemFilter) -> Array:
    """Scores as `top` gives them before any boost. They differ from `score` if they depend on the other candidates."""
    return scorer.score(block, pairs)


class BoundScorer(NamedTuple):
    """A scorer's `top` and `score` for one block."""

    top: Callable[[int, ItemFilter], Ranked]
    score: Callable[[CsrMatrix], Array]

    @staticmethod
    def of(scorer: Scorer, block: Block) -> "BoundScorer":
        if isinstance(scorer, HistoryScorer):
            return scorer.bound(block)
        return BoundScorer(partial(scorer.top, block), partial(scorer.score, block))


class HistoryScorer(ABC):
    """A scorer that first processes each user's history. `bound` does that once for both `top` and `score`."""

    @abstractmethod
    def bound(self, block: Block) -> BoundScorer: ...

    def top(self, block: Block, depth: int, allowed: ItemFilter) -> Ranked:
        return self.bound(block).top(depth, allowed)

    def score(self, block: Block, pairs: CsrMatrix) -> Array:
        return self.bound(block).score(pairs)
