from typing import Literal

import numpy as np
from pydantic import Field

from alsolike.dataset.attribute_encoding import column_of, group_numbers
from alsolike.dataset.item_facts import has_prices, log_prices
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges, RowBlock
from alsolike.dataset.names import require_name
from alsolike.errors import InputError
from alsolike.kernels.jit import Array
from alsolike.kernels.lists import strongest
from alsolike.kernels.sparse import CsrMatrix, offsets_of, positions_in, stack
from alsolike.models.neighbour_model import NeighbourModel, NeighbourTable
from alsolike.models.popular import recent_popularity
from alsolike.scoring.goal import Goal


class SimilarPrice(NeighbourModel):
    """Popular items that cost about the same. Prices are the `price` of `items`, or else that of the events."""

    type: Literal["similar_price"] = "similar_price"
    tolerance: float = Field(0.2, ge=0.01, le=10)
    """The relative price difference at which an item's score is halved: 0.2 is 20%."""
    same: str | None = None
    """A column of `items`. Only items with the same value in it are neighbours."""

    @property
    def grouped_by(self) -> str | None:
        return self.same

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        if not has_prices(log):
            raise InputError(f"`{self.label}` needs prices. Set `events.price`, or give `items` a column named price.")
        if self.same:
            require_name(log.catalogue.names, self.same, "items", f"{self.label}.same")

    def most_pairs(self, log: Log) -> Array:
        return log.known_items * self.neighbours

    def neighbour_tables(self, log: Log, goal: Goal) -> list[NeighbourTable]:
        prices, groups = log_prices(log) / np.log1p(self.tolerance), np.zeros(log.item_count, np.int32)
        if self.same:
            groups = group_numbers(column_of(log.catalogue.attributes, self.same, "items", "same"))
        items = np.flatnonzero(np.isfinite(prices) & (groups >= 0) & log.known_items)
        popularity = np.log1p(recent_popularity(log, goal)) + 0.01
        # Prices fall in cells one tolerance wide. Neighbours come from an item's own cell and the two adjacent ones.
        cells = np.zeros(log.item_count, np.int64)
        cells[items] = (groups[items].astype(np.int64) << 32) + np.floor(prices[items]).astype(np.int64)
        order = items[np.lexsort((-popularity[items], cells[items]))]
        ranges = Ranges.of_items(log)
        shared = log.blocks.share((order, cells, prices, popularity))

        def row_block(number: int) -> RowBlock:
            first, end = ranges.bounds(number)
            parts = np.array_split(np.arange(first, end), (end - first) * self.neighbours // 2_000_000 + 1)
            return RowBlock(first, stack([self._nearest(triggers, *shared.value) for triggers in parts]))

        return [NeighbourTable(self.weigher(log, goal), ranges.each(log).map(row_block))]

    def _nearest(self, triggers: Array, order: Array, cells: Array, prices: Array, popularity: Array) -> CsrMatrix:
        """`order` has the priced items by cell, most popular first. `prices` are logarithms, in tolerances."""
        priced, in_order = positions_in(order, len(cells))[triggers] >= 0, cells[order]
        near = (cells[triggers, None] + np.array([-1, 0, 1])).ravel()
        start = np.searchsorted(in_order, near)
        lengths = np.minimum(np.searchsorted(in_order, near, "right") - start, self.neighbours + 1) * priced.repeat(3)
        offsets = offsets_of(lengths)
        others = order[np.repeat(start - offsets[:-1], lengths) + np.arange(offsets[-1])].astype(np.int32)
        own = np.repeat(triggers, np.diff(offsets[::3]))
        weights = (popularity[others] * np.exp2(-((prices[others] - prices[own]) ** 2))).astype(np.float32)
        return strongest(
            CsrMatrix(offsets[::3].copy(), others, weights).where(others != own), self.neighbours, len(cells)
        )
