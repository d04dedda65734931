"""Imputes an item's missing attribute from its nearest neighbours that have a value (the donors)."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from alsolike.dataset.attribute_encoding import labels, numbers
from alsolike.dataset.ids import Ids
from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array


@dataclass(frozen=True)
class Attribute:
    values: Array
    """float64[items], NaN for none: amounts, or positions in `classes`."""
    classes: pa.Array | None

    @staticmethod
    def of(column: pa.Array, is_class: bool) -> "Attribute":
        amounts, (classes, codes) = numbers(column), Ids.encode(labels(column))
        if amounts is not None and not is_class:
            return Attribute(amounts, None)
        return Attribute(np.where(codes < 0, np.nan, codes), classes.text)

    @property
    def known(self) -> Array:
        return np.isfinite(self.values)

    def guesses(self, nearest: Ranked) -> Array:
        """The neighbours' median or most common class, with ties to the nearer. Every row needs a neighbour."""
        values = np.where(nearest.items == NO_ITEM, np.nan, self.values[nearest.items])
        if self.classes is None:
            return np.nanmedian(values, axis=1)
        votes = np.stack([(values == place[:, None]).sum(axis=1) for place in values.T], axis=1)
        return values[np.arange(len(values)), votes.argmax(axis=1)]

    def errors(self, items: Array, guesses: Array, donors: Array) -> dict[str, float]:
        """MAE or precision on items with a known value, and the same for the donors' median or most common class."""
        truth, donated = self.values[items], self.values[donors]
        if self.classes is None:
            return {
                "mae": np.abs(guesses - truth).mean(),
                "mae_of_median": np.abs(np.median(donated) - truth).mean(),
            }
        commonest = np.bincount(donated.astype(np.int64)).argmax()
        return {"precision": np.mean(guesses == truth), "precision_of_commonest": np.mean(truth == commonest)}

    def text(self, guesses: Array) -> pa.Array:
        found = pa.array(guesses) if self.classes is None else self.classes.take(guesses.astype(np.int64))
        return found.cast(pa.string())
