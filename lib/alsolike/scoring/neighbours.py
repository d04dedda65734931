"""Neighbours: a user's scores are their weighted history times a table of item → weighted items."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.confidence import Weigher
from alsolike.engine.codec import stored
from alsolike.kernels.heaps import Ranked, drain, empty_heaps
from alsolike.kernels.jit import Array
from alsolike.kernels.neighbours import score_from_neighbours, top_from_neighbours
from alsolike.kernels.sparse import CsrMatrix, offsets_of, row_numbers
from alsolike.scoring.scorer import BoundScorer, HistoryScorer, ItemFilter

BYTES_PER_NEIGHBOUR = 8


@stored("neighbours", "table weighers history via")
@dataclass(frozen=True)
class Neighbours(HistoryScorer):
    table: CsrMatrix
    """One row per item, for each of `weighers` in turn."""
    weighers: list[Weigher]
    """More than one if several kinds of event each have their own neighbours."""
    history: int
    """How many of a user's latest distinct items count."""
    via: CsrMatrix | None = None
    """If given, each item's weighted tokens. The table then has one row per token instead of per item."""

    def triggers(self, block: Block) -> CsrMatrix:
        """Each user's weighted rows of the table."""
        histories = [weigher.histories(block, self.history) for weigher in self.weighers]
        if len(histories) > 1:
            user = np.concatenate([row_numbers(part.offsets) for part in histories])
            rows = np.concatenate([part.columns + n * block.item_count for n, part in enumerate(histories)])
            order = np.lexsort((rows % block.item_count, user))
            values = np.concatenate([part.values for part in histories])[order]
            offsets = offsets_of(np.bincount(user, minlength=len(block)))
            return CsrMatrix(offsets, rows[order], values)
        offsets, items, weights = histories[0]
        if self.via is None:
            return histories[0]
        tokens = self.via.take(items)
        entry = row_numbers(tokens.offsets)
        return CsrMatrix(tokens.offsets[offsets], tokens.columns, tokens.values * weights[entry])

    def bound(self, block: Block) -> BoundScorer:
        triggers = self.triggers(block)

        def top(depth: int, allowed: ItemFilter) -> Ranked:
            heaps = empty_heaps(len(block), depth)
            top_from_neighbours(triggers, self.table, allowed.boost, allowed.barred, heaps)
            return drain(heaps)

        return BoundScorer(top, lambda pairs: score_from_neighbours(triggers, self.table, pairs, block.item_count))

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        weighers = [weigher.renumbered(new_numbers, item_count) for weigher in self.weighers]
        table = self.table.renumbered(new_numbers)
        if self.via is not None:
            return replace(self, table=table, weighers=weighers, via=self.via.moved(new_numbers, item_count))
        rows = [np.where(new_numbers < 0, -1, new_numbers + n * item_count) for n in range(len(weighers))]
        return replace(self, table=table.moved(np.concatenate(rows), len(weighers) * item_count), weighers=weighers)
