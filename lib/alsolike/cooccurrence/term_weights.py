"""TF-IDF and BM25, with an item as the document and its users as the terms."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from alsolike.cooccurrence.pair_counts import per_event
from alsolike.dataset.block import Block
from alsolike.dataset.confidence import Weigher
from alsolike.dataset.log import Log
from alsolike.engine.shards import Shared
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix

_K1, _B = 1.2, 0.75


@dataclass(frozen=True)
class TermWeights:
    sides: list[Weigher]
    """For triggers and for results."""
    items: int
    """The number of items that have events."""
    lengths: Shared[Array] | None = None
    """For BM25, float64[items, 2]: each side's length norms."""

    @staticmethod
    def fit(log: Log, sides: list[Weigher], bm25: bool) -> "tuple[TermWeights, list[Array]]":
        """Also returns each side's factor per item, which turns TF-IDF's dot product into a cosine."""
        terms = TermWeights(sides, int(np.count_nonzero(log.summary.item_events)))

        def sums(block: Block) -> Array:
            entries = [
                weigher.histories(block) if bm25 else terms._entries(block, n) for n, weigher in enumerate(sides)
            ]
            amounts = [(rows.columns, rows.values if bm25 else rows.values**2) for rows in entries]
            return np.column_stack([np.bincount(*side, block.item_count) for side in amounts])

        totals = log.by_item(sums)
        if not bm25:
            return terms, list(np.maximum(totals.T, 1e-30) ** -0.5)
        lengths = 1 - _B + _B * totals * terms.items / np.maximum(totals.sum(axis=0), 1e-30)
        return TermWeights(sides, terms.items, log.blocks.share(lengths)), [np.ones(log.item_count)] * 2

    def of(self, block: Block) -> Callable[[Block], tuple[Array, Array]]:
        """A function that gives any subset of the block's events their weights as triggers and as results."""
        return lambda some: (per_event(self._entries(block, 0), some), per_event(self._entries(block, 1), some))

    def _entries(self, block: Block, side: int) -> CsrMatrix:
        rows = self.sides[side].histories(block)
        had = np.diff(rows.offsets)
        idf = np.repeat(np.abs(np.log(max(self.items, 1)) - np.log1p(had)), had)
        if self.lengths is None:
            weights = np.sqrt(rows.values)
        else:
            weights = rows.values * (_K1 + 1) / (_K1 * self.lengths.value[rows.columns, side] + rows.values)
        return rows._replace(values=(weights * idf).astype(np.float32))
