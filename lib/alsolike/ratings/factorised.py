"""Rating predictors that are fitted by least squares."""

from typing import Literal

import numpy as np

from alsolike.dataset.limits import Limits
from alsolike.dataset.matrix import RowBlock
from alsolike.dataset.ratings import RatingMatrix
from alsolike.engine.shards import Shards
from alsolike.kernels.dot_products import score_by_dot_product
from alsolike.kernels.jit import Array
from alsolike.models.mf import Factorisation, Offsets
from alsolike.ratings.predictor import Predictor, from_model

_OFFSET_ITERATIONS = 5


class MfPredictor(Factorisation, Predictor):
    """The mean rating + user and item offsets + a dot product. It has the keys of the model [`mf`](#type-mf)."""

    type: Literal["mf"] = "mf"

    def check(self, known: RatingMatrix, limits: Limits) -> None:
        self.check_vectors(int(np.count_nonzero(known.users.counts)), len(known.item_counts) - 1, limits)

    def predict(self, known: RatingMatrix, asked: Shards[RowBlock]) -> Shards[RowBlock]:
        mean, spread = known.mean, known.spread
        return from_model(asked, self.solve(known), lambda vectors, row_block: mean + spread * dots(vectors, row_block))


class WithOffsets(Offsets, Predictor):
    @property
    def offsets(self) -> MfPredictor:
        """Offsets are a factorisation of rank 0, which one step solves."""
        settings = self.model_dump(include=set(Offsets.model_fields))
        return MfPredictor(rank=0, steps=1, iterations=_OFFSET_ITERATIONS, **settings)


class Biases(WithOffsets):
    """The mean rating + the user's offset + the item's offset."""

    type: Literal["biases"] = "biases"

    def predict(self, known: RatingMatrix, asked: Shards[RowBlock]) -> Shards[RowBlock]:
        return self.offsets.predict(known, asked)


def dots(vectors: tuple[Array, Array], row_block: RowBlock) -> Array:
    """float64[entries]: standardised ratings, from the vectors of all rows and of all columns."""
    rows, columns = vectors
    own = rows[row_block.first : row_block.first + row_block.rows.height]
    everything = np.arange(len(columns), dtype=np.int32)
    return score_by_dot_product(own, columns, everything, row_block.rows).astype(np.float64)
