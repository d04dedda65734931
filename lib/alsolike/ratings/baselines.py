"""Baseline rating predictors."""

from typing import Literal

import numpy as np
from pydantic import Field

from alsolike.dataset.matrix import RowBlock
from alsolike.dataset.ratings import RatingMatrix, RatingSide
from alsolike.engine.shards import Shards
from alsolike.kernels.jit import Array
from alsolike.kernels.ratings import row_medians
from alsolike.kernels.sparse import row_numbers
from alsolike.ratings.predictor import Predictor, from_model


class Constant(Predictor):
    """Predicts the same rating for every user and item."""

    type: Literal["constant"] = "constant"
    value: float | None = Field(None, gt=-1e38, lt=1e38)
    """The rating to predict. Defaults to the mean of the known ratings."""

    def predict(self, known: RatingMatrix, asked: Shards[RowBlock]) -> Shards[RowBlock]:
        value = known.mean if self.value is None else self.value
        return from_model(asked, value, lambda value, row_block: np.full(len(row_block.rows.columns), value))


class UserMedian(Predictor):
    """The median of the user's ratings."""

    type: Literal["user_median"] = "user_median"

    def predict(self, known: RatingMatrix, asked: Shards[RowBlock]) -> Shards[RowBlock]:
        return from_model(asked, (_medians(known.users)[0], np.zeros(len(known.item_counts))), _sums)


class ItemMedian(Predictor):
    """The median of the item's ratings."""

    type: Literal["item_median"] = "item_median"

    def predict(self, known: RatingMatrix, asked: Shards[RowBlock]) -> Shards[RowBlock]:
        return from_model(asked, (np.zeros(len(known.users.counts)), _medians(known.items)[0]), _sums)


class UserAdjusted(Predictor):
    """The item's median + the user's median − the median of all users' medians."""

    type: Literal["user_adjusted"] = "user_adjusted"

    def predict(self, known: RatingMatrix, asked: Shards[RowBlock]) -> Shards[RowBlock]:
        users, typical = _medians(known.users)
        return from_model(asked, (users - typical, _medians(known.items)[0]), _sums)


def _medians(side: RatingSide) -> tuple[Array, float]:
    """Each row's median, and the median of those, which is also what an empty row gets."""
    medians = side.per_row(lambda row_block: row_medians(row_block.rows))
    typical = float(np.nanmedian(medians))
    return np.nan_to_num(medians, nan=typical), typical


def _sums(terms: tuple[Array, Array], row_block: RowBlock) -> Array:
    users, items = terms
    return users[row_block.first + row_numbers(row_block.rows.offsets)] + items[row_block.rows.columns]
