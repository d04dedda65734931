"""Item-to-item similarity, so that a dislike also lowers the scores of similar items."""

from dataclasses import replace

import numpy as np

from alsolike.dataset.attribute_encoding import unit_vectors
from alsolike.dataset.confidence import Confidence
from alsolike.dataset.log import Log
from alsolike.kernels.sparse import sorted_sets
from alsolike.models.cooccurrence import Cooccurrence
from alsolike.scoring.discounts import ItemSimilarity
from alsolike.scoring.goal import Goal
from alsolike.scoring.neighbours import BYTES_PER_NEIGHBOUR

_NEIGHBOURS = 100


def fit_similarity(log: Log, goal: Goal) -> ItemSimilarity | None:
    """None if the log has no dislikes. `log` must come from `Goal.for_fitting`."""
    if not log.summary.dislikes:
        return None
    room = goal.limits.model_size // (BYTES_PER_NEIGHBOUR * log.item_count)
    neighbours = int(np.clip(room, 1, _NEIGHBOURS))
    model = Cooccurrence(window="all", similarity="cosine", shrinkage=3, longest=100, neighbours=neighbours)
    table = log.apply(lambda log: model.fit(log, replace(goal, confidence=Confidence())).table)
    if not log.catalogue.names:
        return ItemSimilarity(table, sorted_sets(table.columns[:0], table.columns[:0], log.item_count), 0)
    return ItemSimilarity(table, *unit_vectors(log.catalogue.attributes, None, log.known_items, "items"))
