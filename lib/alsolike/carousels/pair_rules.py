"""The rules that a carousel's model applies before it cuts an item's neighbours, so that enough of them pass."""

from typing import NamedTuple

import numpy as np

from alsolike.engine.codec import packable
from alsolike.kernels.jit import Array
from alsolike.kernels.pair_features import best_of_groups
from alsolike.kernels.sparse import CsrMatrix
from alsolike.scoring.trigger_filter import TriggerFilter


@packable("pair_rules")
class PairRules(NamedTuple):
    offered: Array
    """bool[items]."""
    by_trigger: TriggerFilter | None
    products: Array | None
    """int32[items], if variants take one place: each item's product, or -1."""

    def without_variants(self, rows: CsrMatrix) -> CsrMatrix:
        """Each row with only the best variant of each product."""
        return rows if self.products is None else rows.where(best_of_groups(rows, self.products))

    def in_order_of(self, sales: Array, among: Array | bool = True) -> Array:
        """int32: the offered items, best seller first. A product has its best-selling variant."""
        items = np.flatnonzero(self.offered & among).astype(np.int32)
        items = items[np.argsort(-sales[items], kind="stable")]
        return self.without_variants(
            CsrMatrix(np.array([0, len(items)]), items, -np.arange(len(items), dtype=np.float32))
        ).columns

    def first_variants(self) -> Array:
        """int32[items]: for each item, one item that stands for its whole product."""
        items = np.arange(len(self.offered), dtype=np.int32)
        if self.products is None:
            return items
        _, firsts, numbers = np.unique(self.products, return_index=True, return_inverse=True)
        return np.where(self.products < 0, items, firsts[numbers]).astype(np.int32)
