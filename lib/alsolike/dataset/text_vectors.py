"""The items' texts as vectors from a pretrained model."""

from dataclasses import dataclass

from alsolike.engine.codec import stored
from alsolike.kernels.jit import Array


@stored("text_vectors", "model hashes vectors")
@dataclass(frozen=True)
class TextVectors:
    model: str
    hashes: Array
    """uint64[items]: a hash of each item's text, by which a later run tells which items have changed."""
    vectors: Array
    """int8[items, dimensions], each row on a scale of its own. Zeros for an item without text."""

    def reduced(self) -> Array:
        """float32[items, few dimensions]: unit vectors, centred so that unrelated texts have a cosine near 0."""
        raise NotImplementedError
