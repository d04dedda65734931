import logging
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges, RowBlock, transposed, user_row_blocks
from alsolike.engine.blas import one_thread
from alsolike.engine.shards import Shards, Shared
from alsolike.errors import InputError
from alsolike.kernels.hashing import hashed_vectors
from alsolike.kernels.jit import Array
from alsolike.kernels.least_squares import eigenbasis, gram_of, improve
from alsolike.kernels.sparse import offsets_of, positions_in
from alsolike.models.base import Model
from alsolike.models.space import Range, SearchSpace
from alsolike.scoring.factors import Factors, LeastSquares, confidences
from alsolike.scoring.goal import Goal

logger = logging.getLogger(__name__)


SolvedRows = tuple[Array, Array]
"""Some rows' vectors, and their Gram matrix."""


class Als(Model):
    """Alternating least squares for implicit feedback. Both solvers minimise the same objective as pyspark.ml's ALS."""

    type: Literal["als"] = "als"
    rank: int = Field(64, ge=1, le=1024)
    """The number of latent factors."""
    iterations: int = Field(10, ge=1, le=1000)
    """The number of iterations. Each solves for all users and then for all items."""
    alpha: float = Field(10, ge=0, le=10_000)
    """An item in a history has confidence 1 + alpha × its weight."""
    regularisation: float = Field(0.3, ge=1e-6, le=1e6)
    """The L2 penalty λ. It is multiplied by a user's number of items, or an item's number of users."""
    solver: Literal["cg", "mllib"] = "cg"
    """`cg` is the built-in conjugate-gradient solver. `mllib` is pyspark.ml's, which is far slower but never holds all
    users' vectors at once."""
    steps: int = Field(3, ge=1, le=100)
    """Conjugate-gradient steps per user or item in each iteration."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The random seed of the initial vectors."""
    warm_start: bool = False
    """Whether to start from the vectors of the last stored model, so that fewer `iterations` are needed. In Python,
    pass that model as `fit(previous=...)`."""

    _earlier: Factors | None = None

    half_life_in_horizons: ClassVar[float | None] = 2
    tunable: ClassVar[SearchSpace] = {
        "rank": [16, 32, 64, 128],
        "alpha": Range(low=1.0, high=100.0),
        "regularisation": Range(low=0.01, high=3.0),
    }

    @model_validator(mode="after")
    def _can_start_warm(self) -> Self:
        if self.warm_start and self.solver == "mllib":
            raise ValueError("pyspark.ml takes no initial vectors. Leave out `warm_start` or `solver`.")
        return self

    def starting_from(self, earlier: object) -> Self:
        """Warm-starts from a scorer on the new log's item index. It is ignored unless it is ALS of this rank."""
        if not (
            isinstance(earlier, Factors)
            and isinstance(earlier.fold_in, LeastSquares)
            and earlier.vectors.shape[1] == self.rank
        ):
            logger.info("No earlier %s of rank %d is stored, so it starts afresh", self.label, self.rank)
            return self
        logger.info("%s starts from the stored vectors of %s items", self.label, f"{len(earlier.items):,}")
        warm = self.model_copy()
        warm._earlier = earlier
        return warm

    @property
    def needs_spark(self) -> bool:
        return self.solver == "mllib"

    def check_size(self, log: Log, goal: Goal) -> None:
        items, size = int(np.count_nonzero(log.summary.item_events)), 4 * self.rank
        goal.limits.check_model_size(f"The vectors of {items:,} items", items * size, "Lower `model.rank`")
        if self.solver == "cg":
            users, remedy = log.summary.users, "Lower `model.rank`, set `model.solver: mllib`"
            goal.limits.check_model_size(f"The vectors of {users:,} users", users * size, remedy)

    def fit(self, log: Log, goal: Goal) -> Factors:
        weigher, alpha = self.weigher(log, goal), self.alpha
        items = np.flatnonzero(log.summary.item_events)
        if not len(items):  # no event is positive
            nothing = np.zeros((1, self.rank), np.float32)
            return Factors.of(items, nothing[:0], weigher, LeastSquares(nothing[0], alpha, self.regularisation))
        column_of = log.blocks.share(positions_in(items, log.item_count))
        by_user = user_row_blocks(log, lambda block: weigher.signed_histories(block).renumbered(column_of.value))
        if self.solver == "mllib":
            from alsolike.models.spark.mllib import item_vectors

            parts = [(vectors := item_vectors(self, by_user, len(items)), gram_of(vectors))]
        else:
            by_user = by_user.map(lambda row_block: RowBlock(row_block.first, confidences(row_block.rows, alpha)))
            parts = self._alternate(by_user.keep(), log, items)
        vectors, _, spectrum = _rotated(parts)
        return Factors.of(items, vectors, weigher, LeastSquares(spectrum, self.alpha, self.regularisation))

    def _alternate(self, by_user: Shards[RowBlock], log: Log, items: Array) -> list[SolvedRows]:
        ranges = Ranges.balanced(log.summary.item_events[items], len(log.summary.block_users))
        by_item = transposed(by_user, ranges).keep()
        initial = hashed_vectors(log.catalogue.ids.hashes[items], self.rank, self.seed)
        initial *= np.float32(0.1 / np.sqrt(self.rank))
        if self._earlier:
            rows = positions_in(items, log.item_count)[self._earlier.items]
            initial[rows[rows >= 0]] = self._earlier.vectors[rows >= 0]
        parts, previous = [(initial, gram_of(initial))], None
        del initial
        for iteration in range(1, self.iterations + 1):
            for row_blocks in (by_user, by_item):
                parts, previous = self._solve(row_blocks, parts, previous)
            logger.info("ALS iteration %d of %d", iteration, self.iterations)
        return parts

    def _solve(
        self, row_blocks: Shards[RowBlock], other_side: list[SolvedRows], previous: Shared[Array] | None
    ) -> tuple[list[SolvedRows], Shared[Array]]:
        """Solves one side, starting from `previous`. Also returns the other side's vectors, as its next start."""
        vectors, rotation, spectrum = _rotated(other_side)
        fixed = row_blocks.share(vectors)
        del vectors
        rank, regularisation, steps = self.rank, self.regularisation, self.steps  # tasks must not carry `_earlier`

        def solve(row_block: RowBlock) -> SolvedRows:
            if previous is None:
                solutions = np.zeros((row_block.rows.height, rank), np.float32)
            else:
                with one_thread():
                    solutions = previous.value[row_block.first : row_block.first + row_block.rows.height] @ rotation
            improve(solutions, row_block.rows, fixed.value, spectrum, regularisation, steps)
            return solutions, gram_of(solutions)

        return row_blocks.map(solve).collect(), fixed


def _rotated(parts: list[SolvedRows]) -> tuple[Array, Array, Array]:
    """The vectors, joined and rotated so that their Gram matrix is diagonal; the rotation; and that diagonal."""
    gram = sum(gram for _, gram in parts)
    if not np.isfinite(gram).all():
        raise InputError("ALS diverged. Lower `model.alpha` or the confidence weights, or raise `regularisation`.")
    starts = offsets_of(np.array([len(vectors) for vectors, _ in parts]))
    joined = np.empty((starts[-1], parts[0][0].shape[1]), np.float32)
    with one_thread():
        rotation, spectrum = eigenbasis(np.asarray(gram))
        for start, (vectors, _) in zip(starts, parts, strict=False):
            np.matmul(vectors, rotation, out=joined[start : start + len(vectors)])
    return joined, rotation, spectrum
