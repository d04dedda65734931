"""Groups the listings of one product, as the connected components of the mutual nearest-neighbour graph."""

from typing import NamedTuple

import numpy as np
import scipy
from pydantic import Field

from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix
from alsolike.settings import Settings

_THRESHOLDS = 1 - np.geomspace(0.002, 0.7, 80)
_DEFAULT_THRESHOLD = 0.95


class Agreement(NamedTuple):
    """Counts of pairs (an evaluated item, another item of known product): same group, both, same product."""

    grouped: int
    right: int
    true: int


class Grouping(Settings):
    threshold: float | None = Field(None, ge=-1, le=1)
    """The minimum cosine for two items to be linked. Defaults to the lowest that reaches `precision`, or to 0.95 if
    `product` is not set."""
    precision: float = Field(0.9, gt=0, le=1)
    """The target precision: the share of the pairs within a group that should be the same product."""
    neighbours: int = Field(10, ge=1, le=1000)
    """Two items are linked only if each is among this many nearest neighbours of the other."""

    def groups(self, nearest: CsrMatrix, products: Array | None, tuning: Array) -> tuple[Array, float]:
        """Each item's group, named by its first item, and the threshold, which is tuned on bool[items] `tuning`."""
        cosines = scipy.sparse.csr_array(
            (nearest.values + 2, nearest.columns, nearest.offsets), (nearest.height, nearest.height)
        )
        mutual = cosines.minimum(cosines.T)  # shifted, so that a missing entry is below every cosine

        def at(threshold: float) -> Array:
            _, parts = scipy.sparse.csgraph.connected_components(mutual >= threshold + 2 - 1e-6, directed=False)
            return np.unique(parts, return_index=True)[1][parts]

        threshold = self.threshold
        if threshold is None and products is not None and tuning.any():
            found = [agreement(at(each), products, tuning) for each in _THRESHOLDS]
            good = [each.right if each.right >= self.precision * each.grouped else 0 for each in found]
            threshold = float(_THRESHOLDS[np.argmax(good)])
        threshold = _DEFAULT_THRESHOLD if threshold is None else threshold
        return at(threshold), threshold


def agreement(groups: Array, products: Array, evaluated: Array) -> Agreement:
    """Takes groups[items], products[items] with -1 for unknown, and bool[items] `evaluated`."""
    known = products >= 0

    def count_pairs(keys: Array) -> int:
        _, key, sizes = np.unique(keys[known], return_inverse=True, return_counts=True)
        return int((sizes[key] - 1)[evaluated[known]].sum())

    return Agreement(count_pairs(groups), count_pairs(groups.astype(np.int64) << 32 | products), count_pairs(products))
