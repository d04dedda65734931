"""The base of the item-to-item models, which fit a `Neighbours` scorer."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field

from alsolike.dataset.confidence import Weigher
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import RowBlock
from alsolike.engine.shards import Shards
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import offsets_of, stack
from alsolike.models.base import Model
from alsolike.scoring.goal import Goal
from alsolike.scoring.neighbours import BYTES_PER_NEIGHBOUR, Neighbours


class NeighbourTable(NamedTuple):
    """An item-to-item table, with one row block for each of `Ranges.of_items`, and the weights of trigger events."""

    weigher: Weigher
    row_blocks: Shards[RowBlock]


class NeighbourModel(Model):
    neighbours: int = Field(100, ge=1, le=10_000)
    """How many neighbours an item keeps."""
    history: int = Field(50, ge=1, le=100_000)
    """How many of a user's latest distinct items trigger recommendations."""

    half_life_in_horizons = 8

    @abstractmethod
    def neighbour_tables(self, log: Log, goal: Goal) -> list[NeighbourTable]:
        """The neighbour tables. They stay on the executors, so a carousel never needs a whole table in memory."""

    def check_size(self, log: Log, goal: Goal) -> None:
        size = int(np.minimum(self.most_pairs(log), min(self.neighbours, log.item_count)).sum()) * BYTES_PER_NEIGHBOUR
        what = f"The neighbours of {np.count_nonzero(log.summary.item_events):,} items"
        goal.limits.check_model_size(what, size, "Lower `model.neighbours`")

    def most_pairs(self, log: Log) -> Array:
        """A bound on each item's number of neighbours."""
        return (log.summary.item_events > 0) * self.neighbours

    def fit(self, log: Log, goal: Goal) -> Neighbours:
        links = self.neighbour_tables(log, goal)
        return self.scorer(
            [link.weigher for link in links], [link.row_blocks.collect() for link in links], log.item_count
        )

    def scorer(self, weighers: list[Weigher], row_blocks: Sequence[Sequence[RowBlock]], item_count: int) -> Neighbours:
        """Builds the scorer from some or all of each link's row blocks, in order."""
        lengths = np.zeros((len(row_blocks), item_count), np.int64)
        for link, parts in enumerate(row_blocks):
            for first, rows in parts:
                lengths[link, first : first + rows.height] = np.diff(rows.offsets)
        table = stack([row_block.rows for parts in row_blocks for row_block in parts])
        return Neighbours(table._replace(offsets=offsets_of(lengths.ravel())), weighers, self.history)
