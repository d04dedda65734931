"""Factors whose dot products are ratings.

A user is (offset, 1, taste…) and an item (1, offset, taste…), so one dot product adds both offsets. They are fitted
to standardised ratings, so that one regularisation suits every scale.
"""

from dataclasses import dataclass

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.ratings import latest_ratings, only_ratings
from alsolike.engine.codec import stored
from alsolike.kernels.jit import Array
from alsolike.kernels.least_squares import Ridge, conjugate_gradient
from alsolike.kernels.sparse import CsrMatrix
from alsolike.scoring.factors import Factors

USER_OFFSET, ITEM_OFFSET, OFFSETS = 0, 1, 2

_MOST_STEPS = 32

stored("ridge", "fixed per_entry stiffness")(Ridge)


@stored("rating_step", "mean spread ridge")
@dataclass(frozen=True)
class RatingStep:
    """The least-squares step for users or for items. As a `FoldIn` it solves for users, to convergence."""

    mean: float
    spread: float
    ridge: Ridge

    def improve(self, solutions: Array, ratings: CsrMatrix, fixed: Array, steps: int) -> None:
        held = np.isinf(self.ridge.preconditioner)
        standard = ((ratings.values.astype(np.float64) - self.mean) / self.spread).astype(np.float32)
        solutions[:, held] = 1
        conjugate_gradient(solutions, ratings._replace(values=standard), fixed, self.ridge, True, steps)
        solutions[:, held] = 1  # a row without ratings still takes the other side's offset

    def __call__(self, histories: CsrMatrix, vectors: Array) -> Array:
        users = np.zeros((histories.height, vectors.shape[1]), np.float32)
        self.improve(users, histories, vectors, _MOST_STEPS)
        users *= np.float32(self.spread)
        users[:, USER_OFFSET] += np.float32(self.mean)
        users[np.diff(histories.offsets) == 0] = 0  # they get the fallback
        return users


@stored("rated_factors", "items vectors norms weigher fold_in")
@dataclass(frozen=True)
class RatedFactors(Factors):
    """A user's history is their ratings, from the kinds of event that `weigher` names."""

    def user_vectors(self, block: Block) -> Array:
        ratings = latest_ratings(only_ratings(block, self.weigher.kinds))
        return self.fold_in(ratings.renumbered(self.row_of(block)), self.vectors)
