import logging
from typing import ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.data.matrix import Band, Ranges, transposed, user_bands
from alsolike.engine.blas import one_thread
from alsolike.engine.checkpoints import enable_checkpoints
from alsolike.engine.on_spark import on_spark
from alsolike.engine.shards import Shards, Shared
from alsolike.errors import InputError
from alsolike.kernels.hashing import hashed_vectors
from alsolike.kernels.jit import Array
from alsolike.kernels.least_squares import eigenbasis, gram_of, improve
from alsolike.kernels.sparse import offsets_of, positions_in, row_numbers
from alsolike.models.base import Model
from alsolike.models.space import Range, Space
from alsolike.scoring.factors import Factors, LeastSquares, confidences

logger = logging.getLogger(__name__)

_MOST_UNCUT_ITERATIONS = 10

Part = tuple[Array, Array]
"""Some rows' vectors, and their Gram matrix."""


class Als(Model):
    """Implicit alternating least squares, with pyspark.ml's objective on both solvers."""

    type: Literal["als"] = "als"
    rank: int = Field(64, ge=1, le=1024)
    """The length of the vectors."""
    iterations: int = Field(10, ge=1, le=1000)
    """How often both sides are solved."""
    alpha: float = Field(10, ge=0, le=10_000)
    """An item in a history has confidence 1 + alpha × its weight."""
    regularisation: float = Field(0.3, ge=1e-6, le=1e6)
    """λ, which is multiplied by the number of a user's items or an item's users."""
    solver: Literal["cg", "mllib"] = "cg"
    """Our conjugate gradients, or pyspark.ml's solver: far slower, but it never holds all users' vectors at once."""
    steps: int = Field(3, ge=1, le=100)
    """Conjugate-gradient steps per user or item in each iteration."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Decides the initial vectors."""
    warm_start: bool = False
    """Whether `train` starts from the last stored model's vectors, so that fewer `iterations` do."""

    _earlier: Factors | None = None

    half_life_in_horizons: ClassVar[float | None] = 2
    tunable: ClassVar[Space] = {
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
        """`earlier` is a scorer on the item index of the log to be fitted. Any but ALS of this rank is of no use."""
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
        by_user = user_bands(log, lambda block: weigher.signed_histories(block).renumbered(column_of.value))
        if self.solver == "mllib":
            parts = self._solve_with_mllib(by_user, len(items))
        else:
            by_user = by_user.map(lambda band: Band(band.first, confidences(band.rows, alpha)))
            parts = self._alternate(by_user.keep(), log, items)
        vectors, _, spectrum = _rotated(parts)
        return Factors.of(items, vectors, weigher, LeastSquares(spectrum, self.alpha, self.regularisation))

    def _alternate(self, by_user: Shards[Band], log: Log, items: Array) -> list[Part]:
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
            for bands in (by_user, by_item):
                parts, previous = self._solve(bands, parts, previous)
            logger.info("ALS iteration %d of %d", iteration, self.iterations)
        return parts

    def _solve(
        self, bands: Shards[Band], other_side: list[Part], previous: Shared[Array] | None
    ) -> tuple[list[Part], Shared[Array]]:
        """This side's vectors, starting from `previous`, and the other side's as the next step's start."""
        vectors, rotation, spectrum = _rotated(other_side)
        fixed = bands.share(vectors)
        del vectors
        rank, regularisation, steps = self.rank, self.regularisation, self.steps  # tasks must not carry `_earlier`

        def solve(band: Band) -> Part:
            if previous is None:
                solutions = np.zeros((band.rows.height, rank), np.float32)
            else:
                with one_thread():
                    solutions = previous.value[band.first : band.first + band.rows.height] @ rotation
            improve(solutions, band.rows, fixed.value, spectrum, regularisation, steps)
            return solutions, gram_of(solutions)

        return bands.map(solve).collect(), fixed

    def _solve_with_mllib(self, by_user: Shards[Band], items: int) -> list[Part]:
        from pyspark.ml.recommendation import ALS  # slow to import, and every worker imports this file

        def entries(band: Band) -> pa.RecordBatch:
            users = row_numbers(band.rows.offsets) + np.int32(band.first)
            return pa.record_batch([users, band.rows.columns, band.rows.values], ["user", "item", "rating"])

        if not enable_checkpoints(on_spark(by_user).spark) and self.iterations > _MOST_UNCUT_ITERATIONS:
            raise InputError(
                f"On a cluster, over {_MOST_UNCUT_ITERATIONS} iterations of `solver: mllib` need checkpoints. Call "
                "spark.sparkContext.setCheckpointDir with a folder that all executors see."
            )
        solver = ALS(rank=self.rank, maxIter=self.iterations, regParam=self.regularisation, seed=self.seed)
        solver.setParams(implicitPrefs=True, alpha=self.alpha, checkpointInterval=5)
        fitted = solver.fit(on_spark(by_user).to_frame(entries, "user int, item int, rating float"))
        found = fitted.itemFactors.toArrow()
        vectors = np.zeros((items, self.rank), np.float32)
        vectors[found["id"].to_numpy()] = found["features"].combine_chunks().flatten().to_numpy().reshape(-1, self.rank)
        return [(vectors, gram_of(vectors))]


def _rotated(parts: list[Part]) -> tuple[Array, Array, Array]:
    """The vectors, joined and turned so that their Gram matrix is diagonal; the rotation; and that diagonal."""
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
