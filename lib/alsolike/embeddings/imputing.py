"""An attribute that an item lacks, from its nearest items that have it."""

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
        """The neighbours' median, or their commonest class, where a tie goes to the nearer. Each must have one."""
        theirs = np.where(nearest.items == NO_ITEM, np.nan, self.values[nearest.items])
        if self.classes is None:
            return np.nanmedian(theirs, axis=1)
        votes = np.stack([(theirs == place[:, None]).sum(axis=1) for place in theirs.T], axis=1)
        return theirs[np.arange(len(theirs)), votes.argmax(axis=1)]

    def errors(self, items: Array, guesses: Array, donors: Array) -> dict[str, float]:
        """On items whose value is known, beside those of the one guess that is best for the donors."""
        truth, theirs = self.values[items], self.values[donors]
        if self.classes is None:
            return {"mae": np.abs(guesses - truth).mean(), "mae_of_median": np.abs(np.median(theirs) - truth).mean()}
        commonest = np.bincount(theirs.astype(np.int64)).argmax()
        return {"precision": np.mean(guesses == truth), "precision_of_commonest": np.mean(truth == commonest)}

    def text(self, guesses: Array) -> pa.Array:
        found = pa.array(guesses) if self.classes is None else self.classes.take(guesses.astype(np.int64))
        return found.cast(pa.string())
