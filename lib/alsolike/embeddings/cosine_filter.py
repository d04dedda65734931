"""A filter on a carousel, by the cosine of each item with the trigger."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.embeddings.learning import EmbeddingSettings
from alsolike.kernels.dot_products import score_by_dot_product, unit
from alsolike.kernels.heaps import NO_ITEM, Ranked, drain, empty_heaps
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, moved, row_numbers
from alsolike.scoring.goal import Goal
from alsolike.scoring.scorer import ItemFilter, Scorer

_MAX_DEPTH = 1000  # otherwise a trigger with no similar items would rank the whole catalogue
_TRIGGERS_AT_ONCE = 1000


class CosineFilter(EmbeddingSettings):
    at_least: float | None = Field(None, ge=-1, le=1)
    """The minimum cosine to the trigger. Use it to drop unrelated items from a list of alternatives."""
    at_most: float | None = Field(None, ge=-1, le=1)
    """The maximum cosine to the trigger. Use it to drop near duplicates from a list of complements."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if (self.at_least is None and self.at_most is None) or self.bounds[0] >= self.bounds[1]:
            raise ValueError("give `at_least`, `at_most`, or both with the first below the second.")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        return -np.inf if self.at_least is None else self.at_least, np.inf if self.at_most is None else self.at_most

    def vectors(self, log: Log, goal: Goal) -> Array:
        return unit(self.embedding(log, goal).items)


@dataclass(frozen=True)
class Filtered:
    """A carousel's scorer without the items outside the cosine bounds. A pair passes if either has no vector."""

    scorer: Scorer
    vectors: Array
    likeness: CosineFilter

    def top(self, block: Block, depth: int, allowed: ItemFilter) -> Ranked:
        found, short = drain(empty_heaps(len(block), depth)), np.arange(len(block))
        has_vector = np.asarray(self.vectors.any(axis=1))
        for search_depth in sorted({min(4 * depth, _MAX_DEPTH), _MAX_DEPTH}):
            has_more = np.zeros(len(block), bool)
            for first in range(0, len(short), _TRIGGERS_AT_ONCE):
                rows = short[first : first + _TRIGGERS_AT_ONCE]
                best = self.scorer.top(block.take(rows), search_depth, allowed.take(rows))
                kept = self._passing(block.item[rows], best.rows(), has_vector).first(depth)
                row = row_numbers(kept.offsets)
                places = rows[row], np.arange(len(row)) - kept.offsets[row]
                found.items[places], found.scores[places] = kept.columns, kept.values
                has_more[rows] = best.items[:, -1] != NO_ITEM
            short = np.flatnonzero(has_more & (found.items[:, -1] == NO_ITEM))
        return found

    def score(self, block: Block, pairs: CsrMatrix) -> Array:
        return self.scorer.score(block, pairs)

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        scorer = self.scorer.renumbered(new_numbers, item_count)
        return replace(self, scorer=scorer, vectors=moved(self.vectors, new_numbers, item_count))

    def _passing(self, triggers: Array, pairs: CsrMatrix, has_vector: Array) -> CsrMatrix:
        row_of, (low, high) = np.arange(len(self.vectors), dtype=np.int32), self.likeness.bounds
        cosines = score_by_dot_product(self.vectors[triggers], self.vectors, row_of, pairs).clip(-1, 1)
        comparable = has_vector[triggers][row_numbers(pairs.offsets)] & has_vector[pairs.columns]
        return pairs.where(~comparable | ((cosines >= low) & (cosines <= high)))
