"""The base of rating predictors: settings, and a way to predict ratings from the known ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import Field

from alsolike.dataset.limits import Limits
from alsolike.dataset.matrix import RowBlock
from alsolike.dataset.ratings import RatingMatrix, with_values
from alsolike.engine.shards import Shards
from alsolike.kernels.jit import Array
from alsolike.settings import Settings


class Predictor(Settings, ABC):
    type: str
    """The type of predictor."""
    name: str | None = Field(None, min_length=1, max_length=100)
    """The predictor's label in the column `model`. Defaults to the type."""

    @abstractmethod
    def predict(self, known: RatingMatrix, asked: Shards[RowBlock]) -> Shards[RowBlock]:
        """The entries of `asked`, with predictions as their values. Its row blocks match those of `known.users`."""

    def check(self, known: RatingMatrix, limits: Limits) -> None:
        """Raises InputError for settings that cannot work. Runs before any predictor is fitted."""

    @property
    def label(self) -> str:
        return self.name or self.type

    def clipped(
        self, known: RatingMatrix, asked: Shards[RowBlock], scale: tuple[float, float]
    ) -> Shards[tuple[int, Array]]:
        """Each row block's first row and its predictions, clipped to the rating scale. Computed eagerly."""
        predicted = self.predict(known, asked)
        return predicted.map(lambda row_block: (row_block.first, np.clip(row_block.rows.values, *scale))).keep()


def from_model(row_blocks: Shards[RowBlock], model: Any, values: Callable[[Any, RowBlock], Array]) -> Shards[RowBlock]:
    """The same entries, with `values(model, row_block)` as their values. `model` is sent to every worker."""
    shared = row_blocks.share(model)
    return row_blocks.map(lambda row_block: with_values(row_block, values(shared.value, row_block)))
