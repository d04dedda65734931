"""Neighbours: a user's scores are their weighted history times a table of item → weighted items."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from alsolike.data.block import Block
from alsolike.data.confidence import Weigher
from alsolike.engine.codec import packable
from alsolike.kernels.heaps import Ranked, drain, empty_heaps
from alsolike.kernels.jit import Array
from alsolike.kernels.neighbours import score_from_neighbours, top_from_neighbours
from alsolike.kernels.sparse import Rows, offsets_of
from alsolike.scoring.scorer import Allowed

BYTES_PER_NEIGHBOUR = 8


@packable("neighbours")
@dataclass(frozen=True)
class Neighbours:
    table: Rows
    """One row per item, strongest neighbour first."""
    weigher: Weigher
    history: int
    """How many of a user's latest distinct items count."""

    def top(self, block: Block, depth: int, allowed: Allowed) -> Ranked:
        heaps = empty_heaps(len(block), depth)
        histories = self.weigher.histories(block, self.history)
        top_from_neighbours(histories, self.table, allowed.boost, allowed.barred, heaps)
        return drain(heaps)

    def score(self, block: Block, pairs: Rows) -> Array:
        return score_from_neighbours(self.weigher.histories(block, self.history), self.table, pairs)

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        stays = new_numbers >= 0
        table = self.table.where(np.repeat(stays, np.diff(self.table.offsets))).renumbered(new_numbers)
        lengths = np.zeros(item_count, np.int64)
        lengths[new_numbers[stays]] = np.diff(table.offsets)[stays]
        return replace(self, table=table._replace(offsets=offsets_of(lengths)))
