"""Factors: a user's scores are dot products of item vectors with a vector made from their history."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.confidence import Weigher
from alsolike.engine.codec import stored
from alsolike.kernels.dot_products import row_norms, score_by_dot_product, top_by_dot_product
from alsolike.kernels.heaps import Ranked, drain, empty_heaps
from alsolike.kernels.jit import Array
from alsolike.kernels.least_squares import improve
from alsolike.kernels.reuse import once_per_array
from alsolike.kernels.sparse import CsrMatrix, positions_in
from alsolike.scoring.scorer import BoundScorer, HistoryScorer, ItemFilter

_MOST_STEPS = 32
_positions_in = once_per_array(positions_in)


class FoldIn(Protocol):
    def __call__(self, histories: CsrMatrix, vectors: Array) -> Array:
        """User vectors[users, rank], from histories whose columns are rows of vectors[n, rank]."""


@stored("least_squares", "spectrum alpha regularisation")
@dataclass(frozen=True)
class LeastSquares:
    """The user step of implicit ALS, solved to convergence. The item vectors' Gram matrix is diag(spectrum)."""

    spectrum: Array
    alpha: float
    regularisation: float

    def __call__(self, histories: CsrMatrix, vectors: Array) -> Array:
        users = np.zeros((histories.height, vectors.shape[1]), np.float32)
        improve(users, confidences(histories, self.alpha), vectors, self.spectrum, self.regularisation, _MOST_STEPS)
        return users


def confidences(histories: CsrMatrix, alpha: float) -> CsrMatrix:
    """ALS's confidence above 1, from weights. A dislike's never underflows to 0, as only its sign marks it."""
    values = histories.values * np.float32(alpha)
    return histories._replace(values=np.where(histories.values < 0, np.minimum(values, np.float32(-1e-30)), values))


@stored("factors", "items vectors norms weigher fold_in")
@dataclass(frozen=True)
class Factors(HistoryScorer):
    items: Array
    """int32[n]: the items that have a vector, in order of falling norm."""
    vectors: Array
    norms: Array
    weigher: Weigher
    fold_in: FoldIn

    @staticmethod
    def of(items: Array, vectors: Array, weigher: Weigher, fold_in: FoldIn) -> "Factors":
        """From items in any order."""
        norms = row_norms(vectors)
        order = np.argsort(-norms, kind="stable")
        return Factors(items[order].astype(np.int32), vectors[order], norms[order], weigher, fold_in)

    @property
    def knows_dislikes(self) -> bool:
        """Whether the fold-in already uses a user's dislikes."""
        return isinstance(self.fold_in, LeastSquares)

    @property
    def listable(self) -> Array:
        """`items`, with NO_ITEM for those that may not be listed."""
        return self.items

    def row_of(self, block: Block) -> Array:
        """int32[all items]: each item's row of `vectors`, or -1."""
        return _positions_in(self.items, block.item_count)

    def histories(self, block: Block) -> CsrMatrix:
        """Each user's weighted items, as rows of `vectors`."""
        weigh = self.weigher.signed_histories if self.knows_dislikes else self.weigher.histories
        return weigh(block).renumbered(self.row_of(block))

    def user_vectors(self, block: Block) -> Array:
        return self.fold_in(self.histories(block), self.vectors)

    def bound(self, block: Block) -> BoundScorer:
        users = self.user_vectors(block)

        def top(depth: int, allowed: ItemFilter) -> Ranked:
            heaps = empty_heaps(len(block), depth)
            top_by_dot_product(users, self.vectors, self.norms, self.listable, allowed.boost, allowed.barred, heaps)
            return drain(heaps)

        def score(pairs: CsrMatrix) -> Array:
            return score_by_dot_product(users, self.vectors, self.row_of(block), pairs)

        return BoundScorer(top, score)

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        items = new_numbers[self.items]
        stays = items >= 0
        weigher = self.weigher.renumbered(new_numbers, item_count)
        return replace(self, weigher=weigher, items=items[stays], vectors=self.vectors[stays], norms=self.norms[stays])
