"""Negative feedback lowers scores: of items similar to a user's dislikes, and of items that they keep ignoring."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.confidence import EVENT_COUNTS, Weigher
from alsolike.engine.codec import stored
from alsolike.kernels import feedback
from alsolike.kernels.heaps import NO_ITEM, Ranked, all_boosted, drain, empty_heaps
from alsolike.kernels.jit import Array
from alsolike.kernels.neighbours import score_from_neighbours
from alsolike.kernels.sparse import CsrMatrix, look_up, row_numbers
from alsolike.scoring.lists import top_of_rows
from alsolike.scoring.scorer import ItemFilter, Scorer, in_parts

_HISTORY = 200
_SMOOTHING = 0.5
_IMPRESSIONS_TO_HALVE = 3
_FIRST_DEPTH = 250


@stored("item_similarity", "neighbours tokens width")
@dataclass(frozen=True)
class ItemSimilarity:
    """The cosine of two items' user vectors, plus the cosine of their attribute vectors."""

    neighbours: CsrMatrix
    tokens: CsrMatrix
    width: int
    """The number of tokens."""

    def to_histories(self, histories: CsrMatrix, pairs: CsrMatrix) -> Array:
        """For each entry of pairs[users, items], the sum of its similarities to the user's items."""
        found = score_from_neighbours(histories, self.neighbours, pairs, self.neighbours.height)
        own = self.tokens.take(pairs.columns)
        had = score_from_neighbours(
            histories, self.tokens, own._replace(offsets=own.offsets[pairs.offsets]), self.width
        )
        return found + np.bincount(row_numbers(own.offsets), had * own.values, len(found))

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        neighbours = self.neighbours.renumbered(new_numbers).moved(new_numbers, item_count)
        return type(self)(neighbours, self.tokens.moved(new_numbers, item_count), self.width)


@dataclass(frozen=True)
class Discount:
    """Lowers scores for dislikes and ignored impressions. It takes blocks from `Signals.positives`."""

    similarity: ItemSimilarity | None
    half_life: float | None
    """The half-life of an impression. With None, impressions do not count."""

    def applied(self, block: Block, pairs: CsrMatrix, scores: Array) -> Array:
        factors = np.ones(len(scores))
        if self.similarity and len((disliked := block.with_effect(feedback.DISLIKED)).item):
            like, unlike = (
                self.similarity.to_histories(EVENT_COUNTS.histories(events, _HISTORY), pairs)
                for events in (block, disliked)
            )
            factors *= (like + _SMOOTHING) / (like + unlike + _SMOOTHING)
        if self.half_life and len((ignored := block.with_effect(feedback.IGNORED)).item):
            shown, had = (
                look_up(weigher.totals(events), pairs, block.item_count)
                for weigher, events in [(Weigher({}, 1.0, "ignore", self.half_life), ignored), (EVENT_COUNTS, block)]
            )
            factors /= 1 + np.square(shown / (1 + had) / _IMPRESSIONS_TO_HALVE)
        return all_boosted(scores, factors)

    def top(self, scorer: Scorer, block: Block, depth: int, allowed: ItemFilter) -> Ranked:
        """Exact: a discount only lowers a score, so the search deepens until no further item could get in."""
        effects = [feedback.IGNORED] * bool(self.half_life) + [feedback.DISLIKED] * bool(self.similarity)
        affected = block.has_effect(effects)
        if not affected.any():
            return scorer.top(block, depth, allowed)
        found, others = drain(empty_heaps(len(block), depth)), np.flatnonzero(~affected)
        if len(others):
            found.items[others], found.scores[others] = scorer.top(block.take(others), depth, allowed.take(others))
        users, search_depth = np.flatnonzero(affected), max(2 * depth, _FIRST_DEPTH)
        while len(users):
            search_depth, unsure = min(search_depth, block.item_count), []
            for rows in in_parts(users, search_depth):
                some = block.take(rows)
                best = scorer.top(some, search_depth, allowed.take(rows))
                pairs = best.rows()
                pairs = pairs._replace(values=self.applied(some, pairs, pairs.values))
                found.items[rows], found.scores[rows] = top_of_rows(pairs, depth, ItemFilter.everything(some))
                unsure.append(rows[(best.items[:, -1] != NO_ITEM) & (found.scores[rows, -1] < best.scores[:, -1])])
            users, search_depth = (
                np.concatenate(unsure) if search_depth < block.item_count else users[:0],
                search_depth * 8,
            )
        return found
