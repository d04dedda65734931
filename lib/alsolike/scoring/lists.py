"""Scorers from a ready-made list: one that all users share, or each user's own history."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.confidence import ALL, Weigher
from alsolike.engine.codec import stored
from alsolike.kernels.heaps import Ranked, drain, empty_heaps
from alsolike.kernels.histories import latest_items
from alsolike.kernels.jit import Array
from alsolike.kernels.lists import best_first, top_from_common_list, top_from_own_lists
from alsolike.kernels.sparse import CsrMatrix, finite, look_up, moved
from alsolike.scoring.scorer import BoundScorer, HistoryScorer, ItemFilter, no_boost


@stored("common_list", "scores lists_new_items")
@dataclass(frozen=True)
class CommonList:
    scores: Array
    """float32[items]. An item that scores 0 is still listed, last; NaN leaves it out."""
    lists_new_items: bool = True

    def top(self, block: Block, depth: int, allowed: ItemFilter) -> Ranked:
        return self._top(self._order, depth, allowed)

    def unboosted_top(self, block: Block, depth: int, allowed: ItemFilter) -> Ranked:
        """For pins, whose order no boost may change."""
        order = self._order[allowed.boost[self._order] > 0]
        return self._top(order, depth, ItemFilter(no_boost(block.item_count), allowed.barred))

    def score(self, block: Block, pairs: CsrMatrix) -> Array:
        return finite(self.scores[pairs.columns])

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        return replace(self, scores=moved(self.scores, new_numbers, item_count, 0 if self.lists_new_items else np.nan))

    @cached_property
    def _order(self) -> Array:
        return best_first(self.scores)

    def _top(self, order: Array, depth: int, allowed: ItemFilter) -> Ranked:
        heaps = empty_heaps(allowed.barred.height, depth)
        top_from_common_list(order, self.scores, allowed.boost, allowed.barred, heaps)
        return drain(heaps)


@stored("own_list", "weigher intervals horizon")
@dataclass(frozen=True)
class OwnList(HistoryScorer):
    weigher: Weigher
    intervals: Array | None = None
    """float64[items] microseconds: if given, an item counts less until its usual interval has passed."""
    horizon: int = 0

    def entries(self, block: Block) -> CsrMatrix:
        own = self.weigher.histories(block)
        if self.intervals is None:
            return own
        ages = (block.ages + self.horizon).astype(np.float32)
        closeness = np.where(self.weigher.events(block) > 0, 1 / ages, np.float32(0))
        waited = 1 / latest_items(CsrMatrix(block.offsets, block.item, closeness), block.item_count, ALL, True).values
        due = finite(-np.expm1(-waited / self.intervals[own.columns]), nan=1)
        return own._replace(values=(own.values * due).astype(np.float32))

    def bound(self, block: Block) -> BoundScorer:
        entries = self.entries(block)
        return BoundScorer(partial(top_of_rows, entries), lambda pairs: look_up(entries, pairs, block.item_count))

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        intervals = None if self.intervals is None else moved(self.intervals, new_numbers, item_count, np.nan)
        return replace(self, weigher=self.weigher.renumbered(new_numbers, item_count), intervals=intervals)


def top_of_rows(scored: CsrMatrix, depth: int, allowed: ItemFilter) -> Ranked:
    """Each user's best allowed entries."""
    heaps = empty_heaps(scored.height, depth)
    top_from_own_lists(scored, allowed.boost, allowed.barred, heaps)
    return drain(heaps)
