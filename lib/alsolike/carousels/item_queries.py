"""Scorers take user histories. To get an item's related items, we pass a history of that item alone."""

from dataclasses import replace

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.confidence import EVENT_COUNTS
from alsolike.dataset.ids import Ids
from alsolike.kernels.dot_products import weighted_sums
from alsolike.kernels.jit import Array
from alsolike.ranking.first_stage import FirstStage
from alsolike.scoring.factors import Factors
from alsolike.scoring.lists import OwnList
from alsolike.scoring.neighbours import Neighbours
from alsolike.scoring.pooled import PooledFactors
from alsolike.scoring.rated_factors import OFFSETS, RatedFactors
from alsolike.scoring.scorer import Scorer


def item_histories(items: Array, ids: Ids, kind: str, newest: int) -> Block:
    """A one-event history for each of the sorted `items`, with the item's id as its user id."""
    offsets, time, kinds = np.arange(len(items) + 1), np.full(len(items), newest), np.zeros(len(items), np.uint8)
    return Block(0, ids[items], offsets, items.astype(np.int32), time, kinds, {}, None, [kind], len(ids), newest)


def for_items(scorer: Scorer) -> Scorer:
    """The scorer without what only applies to users: event weights, stored user vectors and ratings."""
    match scorer:
        case Neighbours():
            return replace(scorer, weighers=[EVENT_COUNTS] * len(scorer.weighers))
        case PooledFactors():
            return replace(scorer, weigher=EVENT_COUNTS, users=None)
        case RatedFactors():
            return _ItemQueryFactors(scorer.items, scorer.vectors, scorer.norms, EVENT_COUNTS, scorer.fold_in)
        case Factors() | OwnList():
            return replace(scorer, weigher=EVENT_COUNTS)
    return scorer


def first_stage_for_items(stage: FirstStage) -> FirstStage:
    """Its features without event weights. Its scorers must already be `for_items`."""
    return replace(stage, extractor=replace(stage.extractor, weigher=EVENT_COUNTS))


class _ItemQueryFactors(RatedFactors):
    """A trigger has no rating to fold in, so the query is the item's own vector with the offsets set to 0."""

    def user_vectors(self, block: Block) -> Array:
        queries = weighted_sums(self.weigher.histories(block).renumbered(self.row_of(block)), self.vectors)
        queries[:, :OFFSETS] = 0
        return queries
