"""Post-processing that pulls together the vectors of items that are known to be related."""

from datetime import timedelta

import numpy as np
from pydantic import Field

from alsolike.cooccurrence.scopes import Window
from alsolike.dataset.confidence import Confidence
from alsolike.dataset.log import Log
from alsolike.embeddings.space import members_of
from alsolike.kernels.dot_products import score_by_dot_product, unit, weighted_sums
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, row_numbers
from alsolike.models.cooccurrence import Cooccurrence, Cross
from alsolike.scoring.goal import Goal
from alsolike.settings import Settings

_STEPS = 30
_STEP_SIZE = 0.5


class Retrofitting(Settings):
    products: float = Field(0, ge=0, le=1)
    """How far each item's vector moves towards the centroid of its known `product`, from 0 (not at all) to 1."""
    purchases: float = Field(0, ge=0, le=1000)
    """How strongly items that are bought one after another are pulled together. The pull back to an item's original
    vector has the weight 1."""
    window: Window = timedelta(days=30)
    """How close two purchases must be to form a pair, as in `cooccurrence`."""
    full_count: int = Field(100, ge=2)
    """The number of users at which a pair gets the full weight and is pulled towards a cosine of 1."""

    def counter(self, goal: Goal) -> Cooccurrence:
        cross, plain = [Cross(trigger=goal.targets)], Confidence(half_life=None)
        return Cooccurrence(
            name="vectors.adjust",
            similarity="count",
            window=self.window,
            direction="forward",
            cross=cross,
            per_user=1,
            min_support=2,
            confidence=plain,
        )

    def check(self, log: Log, goal: Goal) -> None:
        if self.purchases:
            self.counter(goal).check(log, goal)
            self.counter(goal).check_size(log, goal)

    def adjusted(self, vectors: Array, products: Array | None, log: Log, goal: Goal) -> Array:
        if self.purchases:
            counts = log.apply(lambda log: self.counter(goal).fit(log, goal).table)
            vectors = towards_counts(vectors, counts, self.purchases, self.full_count)
        return towards_products(vectors, products, self.products) if self.products and products is not None else vectors


def towards_products(vectors: Array, products: Array, share: float) -> Array:
    """products[items] is -1 for an unknown product. An item without a vector gets its product's centroid."""
    centres = unit(weighted_sums(members_of(products), vectors))[products]
    return unit(np.where(products[:, None] >= 0, (1 - share) * vectors + share * centres, vectors))


def towards_counts(vectors: Array, counts: CsrMatrix, weight: float, full_count: int) -> Array:
    """Minimises |v - start|² + weight × Σ f (t - cosine)² over the pairs whose cosine is under their target t.

    As in GloVe, t grows with the logarithm of the count c and f = min(1, c / full_count)^0.75.
    """
    present, first = np.asarray(vectors.any(axis=1)), row_numbers(counts.offsets)
    both = present[first] & present[counts.columns]
    rows, columns = np.r_[first[both], counts.columns[both]], np.r_[counts.columns[both], first[both]]
    order, capped = np.argsort(rows, kind="stable"), np.minimum(np.tile(counts.values[both], 2), full_count)
    rows, capped = rows[order], capped[order]
    pairs = CsrMatrix(np.searchsorted(rows, np.arange(len(vectors) + 1)), columns[order], capped)
    weights, targets = weight * (capped / full_count) ** 0.75, np.log(capped) / np.log(full_count)
    step_sizes = (_STEP_SIZE / (1 + np.bincount(rows, weights, len(vectors))))[:, None].astype(np.float32)
    moved, row_of = vectors, np.arange(len(vectors), dtype=np.int32)
    for _ in range(_STEPS):
        gaps = (targets - score_by_dot_product(moved, moved, row_of, pairs)).clip(min=0)
        direction = weighted_sums(pairs._replace(values=(weights * gaps).astype(np.float32)), moved) + vectors - moved
        moved = unit(moved + step_sizes * direction)
    return moved
