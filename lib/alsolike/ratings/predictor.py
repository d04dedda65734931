"""A predictor is its settings and a way from known ratings to those that are asked for."""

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
    """Which predictor this is."""
    name: str | None = Field(None, min_length=1, max_length=100)
    """Its label in `model`. Defaults to the type."""

    @abstractmethod
    def predict(self, known: RatingMatrix, asked: Shards[RowBlock]) -> Shards[RowBlock]:
        """The asked entries with predictions as their values. They are in the bands of `known.users`."""

    def check(self, known: RatingMatrix, limits: Limits) -> None:
        """Refuse what cannot work, before any predictor is fitted."""

    @property
    def label(self) -> str:
        return self.name or self.type

    def clipped(
        self, known: RatingMatrix, asked: Shards[RowBlock], scale: tuple[float, float]
    ) -> Shards[tuple[int, Array]]:
        """Each band's first row and its predictions, between the ends of the scale. Computed now."""
        predicted = self.predict(known, asked)
        return predicted.map(lambda row_block: (row_block.first, np.clip(row_block.rows.values, *scale))).keep()


def from_model(row_blocks: Shards[RowBlock], model: Any, values: Callable[[Any, RowBlock], Array]) -> Shards[RowBlock]:
    """The same entries with values(model, band), for a model that every worker gets."""
    shared = row_blocks.share(model)
    return row_blocks.map(lambda row_block: with_values(row_block, values(shared.value, row_block)))
