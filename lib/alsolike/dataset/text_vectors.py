"""The items' texts as vectors from a pretrained model."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from alsolike.engine.blas import one_thread
from alsolike.engine.codec import stored
from alsolike.kernels.dot_products import unit
from alsolike.kernels.jit import Array

REDUCED_DIMENSIONS = 128

_SAMPLE = 20_000
_ROWS_AT_ONCE = 16_384
_PRIOR_ITEMS = 2
_LEAST_VARIANCE = 1e-5


@stored("text_vectors", "model hashes vectors columns")
@dataclass(frozen=True)
class TextVectors:
    model: str
    """The model and its version. Vectors are reused only if this is the same."""
    hashes: Array
    """uint64[items]: a hash of each item's text, by which a later run tells which items have changed."""
    vectors: Array
    """int8[items, dimensions], each row on a scale of its own. Zeros for an item without text."""
    columns: list[str] = field(default_factory=list)
    """The columns of `items` that the texts were made from."""

    @staticmethod
    def pending(columns: list[str], items: int) -> "TextVectors":
        """Stands for vectors that are not computed yet, so that models can be checked without paying for them."""
        return TextVectors("", np.zeros(items, np.uint64), np.zeros((items, 0), np.int8), columns)

    def emptied(self) -> "TextVectors":
        """As if no item had a text."""
        return replace(self, hashes=np.zeros_like(self.hashes), vectors=np.zeros((len(self.hashes), 1), np.int8))

    def take(self, rows: Array) -> "TextVectors":
        """For another item index. A row of -1 gives an item without text."""
        hashes, vectors = self.hashes[rows], self.vectors[rows]
        hashes[rows < 0], vectors[rows < 0] = 0, 0
        return replace(self, hashes=hashes, vectors=vectors)

    def reduced(self) -> Array:
        """float32[items, few dimensions]: unit vectors, centred so that unrelated texts have a cosine near 0.

        An item without text has zeros. All callers get the same array, and must not change it.
        """
        return self._reduced

    @cached_property
    def _reduced(self) -> Array:
        if not self.vectors.shape[1]:
            raise RuntimeError("The texts have not been embedded: see `Dataset.embedded`.")
        rows = np.flatnonzero(self.vectors.any(axis=1))
        if not len(rows):
            return np.zeros((len(self.vectors), 1), np.float32)
        with one_thread():
            # Items are in the order of their hashes, so the first are a random sample.
            centre, axes = _principal_axes(unit(self.vectors[rows[:_SAMPLE]].astype(np.float32)))
            reduced = np.zeros((len(self.vectors), axes.shape[1]), np.float32)
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                part = rows[start : start + _ROWS_AT_ONCE]
                reduced[part] = unit((unit(self.vectors[part].astype(np.float32)) - centre) @ axes)
        return _half_whitened(reduced)


def quantised(vectors: Array) -> Array:
    """float[n, dimensions] -> int8[n, dimensions], with each row's largest magnitude at 127."""
    vectors = np.nan_to_num(vectors, posinf=0, neginf=0)
    largest = np.abs(vectors).max(axis=1, keepdims=True)
    return np.rint(vectors / np.where(largest > 0, largest, 1) * 127).astype(np.int8)


def _principal_axes(sample: Array) -> tuple[Array, Array]:
    """sample[n, dimensions] -> centre[dimensions] and axes[dimensions, few], the axis of most variance first."""
    # The plain mean of one text would leave nothing of it, and that of two would make them opposites.
    centre = (sample.sum(axis=0, dtype=np.float64) / (len(sample) + _PRIOR_ITEMS)).astype(np.float32)
    centred = sample - centre
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))
    count = min(np.count_nonzero(variances > _LEAST_VARIANCE * variances[-1]), REDUCED_DIMENSIONS)
    return centre, axes[:, ::-1][:, :count].astype(np.float32)


def _half_whitened(vectors: Array) -> Array:
    """Damps the axes of most variance, which are broad topics, much as IDF damps common words."""
    squares = np.einsum("ij,ij->j", vectors, vectors, dtype=np.float64)
    return unit(vectors * (np.where(squares > 0, squares, 1) ** -0.25).astype(np.float32))
