from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from alsolike.dataset.confidence import Weigher
from alsolike.dataset.limits import Limits
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import RowBlock
from alsolike.dataset.ratings import Layout, RatingMatrix, RatingSide, rated_blocks, rating_range
from alsolike.engine.shards import Shared
from alsolike.kernels.hashing import hashed_vectors
from alsolike.kernels.jit import Array
from alsolike.kernels.least_squares import Ridge
from alsolike.models.base import Model
from alsolike.models.space import Range, SearchSpace
from alsolike.scoring.factors import Factors
from alsolike.scoring.goal import Goal
from alsolike.scoring.rated_factors import ITEM_OFFSET, OFFSETS, USER_OFFSET, RatedFactors, RatingStep
from alsolike.settings import Settings

_INITIAL_NORM = 0.5


class Offsets(Settings):
    user_regularisation: float = Field(3, ge=1e-6, le=1e6)
    """Shrinks a user's offset (bias) towards 0, as if they had this many more ratings with no offset."""
    item_regularisation: float = Field(3, ge=1e-6, le=1e6)
    """Shrinks an item's offset (bias) towards 0 in the same way."""


class Factorisation(Offsets):
    """The settings and the solver that the model `mf` and the rating predictor `mf` share."""

    rank: int = Field(30, ge=0, le=1024)
    """The number of latent factors, not counting the offsets."""
    iterations: int = Field(10, ge=1, le=1000)
    """The number of iterations. Each solves for all users and then for all items."""
    regularisation: float = Field(10, ge=1e-6, le=1e6)
    """The L2 penalty on each vector."""
    regularisation_per_rating: float = Field(0.03, ge=0, le=1e6)
    """Added to `regularisation` once for each of the user's or item's ratings."""
    steps: int = Field(2, ge=1, le=100)
    """Conjugate-gradient steps per user or item in each iteration."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The random seed of the initial vectors."""

    def check_vectors(self, users: int, items: int, limits: Limits) -> None:
        what, size = f"The vectors of {users:,} users and {items:,} items", 4 * (self.rank + OFFSETS)
        limits.check_model_size(what, (users + items) * size, "Lower the `rank` of `mf`")

    def solve(self, ratings: RatingMatrix) -> tuple[Array, Array]:
        """The user vectors and the item vectors, in the layout that `scoring.rated_factors` describes."""
        items = hashed_vectors(ratings.item_hashes, self.rank + OFFSETS, self.seed)
        items *= np.float32(_INITIAL_NORM * np.sqrt(3 / max(self.rank, 1)))
        items[:, USER_OFFSET], items[:, ITEM_OFFSET] = 1, 0
        shared_users = None
        for _ in range(self.iterations):
            shared_items, step = ratings.users.row_blocks.share(items), self.step(ratings, USER_OFFSET, items)
            users = self._solve_side(ratings.users, step, shared_items, shared_users)
            shared_users, step = ratings.users.row_blocks.share(users), self.step(ratings, ITEM_OFFSET, users)
            items = self._solve_side(ratings.items, step, shared_users, shared_items)
        return users, items

    def step(self, ratings: RatingMatrix, offset: int, others: Array) -> RatingStep:
        """The least-squares step for users (`offset` is USER_OFFSET) or for items (ITEM_OFFSET)."""
        counts = ratings.item_counts if offset == USER_OFFSET else ratings.users.counts
        preconditioner = np.einsum("i,id,id->d", (counts / max(counts.sum(), 1)).astype(np.float32), others, others)
        preconditioner[ITEM_OFFSET if offset == USER_OFFSET else USER_OFFSET] = np.inf
        fixed = np.r_[self.user_regularisation, self.item_regularisation, [self.regularisation] * self.rank]
        per_rating = np.r_[np.zeros(OFFSETS), [self.regularisation_per_rating] * self.rank]
        return RatingStep(ratings.mean, ratings.spread, Ridge(fixed.astype(np.float32), per_rating, preconditioner))

    def _solve_side(
        self, side: RatingSide, step: RatingStep, others: Shared[Array], start: Shared[Array] | None
    ) -> Array:
        def solve(row_block: RowBlock) -> Array:
            solutions = np.zeros((row_block.rows.height, self.rank + OFFSETS), np.float32)
            if start is not None:
                solutions[:] = start.value[row_block.first : row_block.first + row_block.rows.height]
            step.improve(solutions, row_block.rows, others.value, self.steps)
            return solutions

        return side.per_row(solve)


class Mf(Factorisation, Model):
    """The items with the highest predicted rating, by factorisation with offsets. `value` must hold the ratings."""

    type: Literal["mf"] = "mf"

    tunable: ClassVar[SearchSpace] = {
        "rank": [14, 30, 62],
        "regularisation": Range(low=1.0, high=50.0),
        "item_regularisation": Range(low=1.0, high=1000.0),
    }

    @model_validator(mode="after")
    def _has_no_confidence(self) -> Self:
        if self.confidence != type(self.confidence)():
            raise ValueError("`mf` takes no `confidence`: every rating counts the same.")
        return self

    def check(self, log: Log, goal: Goal) -> None:
        rating_range(log, goal.targets)

    def check_size(self, log: Log, goal: Goal) -> None:
        self.check_vectors(log.summary.users, log.item_count, goal.limits)

    def search_space(self, log: Log, goal: Goal) -> SearchSpace:
        return {f"model.{key}": choices for key, choices in self.tunable.items()}

    def fit(self, log: Log, goal: Goal) -> RatedFactors:
        ratings = RatingMatrix.of(log, rated_blocks(log, goal.targets).map(Layout.of(log).row_block).keep())
        _, vectors = self.solve(ratings)
        items, weigher = np.flatnonzero(ratings.item_counts), Weigher(dict.fromkeys(goal.targets, 1), 0, "ignore", None)
        fold_in = self.step(ratings, USER_OFFSET, vectors)
        return RatedFactors(**vars(Factors.of(items, vectors[items], weigher, fold_in)))
