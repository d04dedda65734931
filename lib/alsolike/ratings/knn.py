"""User-based and item-based nearest neighbours.

Ratings are centred on what the mean and the offsets predict. Each row block is then compared with the panel: the
centred matrix by columns, each cut to at most `panel` entries. No similarity table is ever built, and only one norm per
row reaches the driver.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from alsolike.dataset.limits import Limits
from alsolike.dataset.matrix import RowBlock, transposed
from alsolike.dataset.ratings import RatingMatrix, RatingSide, with_values
from alsolike.engine.shards import Shards
from alsolike.kernels.jit import Array
from alsolike.kernels.ratings import mean_of_nearest
from alsolike.kernels.sparse import CsrMatrix, row_numbers, stack
from alsolike.ratings.factorised import WithOffsets, dots
from alsolike.ratings.predictor import from_model
from alsolike.scoring.neighbours import BYTES_PER_NEIGHBOUR


class Knn(WithOffsets):
    neighbours: int = Field(40, ge=1, le=10_000)
    """The number of neighbours: similar users who rated the item, or similar items that the user rated."""
    shrinkage: float = Field(30, ge=1e-6, le=1e6)
    """Added to the squared norms in the similarity, so that a few ratings cannot make a close neighbour."""
    damping: float = Field(0.5, ge=0, le=1e6)
    """Added to the sum of the similarities, so that a few weak neighbours change a prediction only a little."""
    panel: int = Field(1000, ge=1, le=1_000_000)
    """Only this many of an item's raters, or of a user's items, can be neighbours: those with the most ratings."""

    of_users: ClassVar[bool]

    def check(self, known: RatingMatrix, limits: Limits) -> None:
        entries = np.minimum(known.item_counts if self.of_users else known.users.counts, self.panel).sum()
        remedy = "Lower its `panel`, take it out of `ratings.predictors`"
        limits.check_model_size(f"The panel of {self.label}", int(entries) * BYTES_PER_NEIGHBOUR, remedy)

    def predict(self, known: RatingMatrix, asked: Shards[RowBlock]) -> Shards[RowBlock]:
        users, items = self.offsets.solve(known)
        if self.of_users:
            return self._predict_rows(known, known.users, known.items, (users, items), asked)
        by_item = transposed(asked, known.items.ranges)
        predicted = self._predict_rows(known, known.items, known.users, (items, users), by_item)
        return transposed(predicted, known.users.ranges)

    def _predict_rows(
        self,
        known: RatingMatrix,
        rows: RatingSide,
        columns: RatingSide,
        offsets: tuple[Array, Array],
        asked: Shards[RowBlock],
    ) -> Shards[RowBlock]:
        mean, spread, count = known.mean, known.spread, rows.ranges.size

        def centred(offsets: tuple[Array, Array], row_block: RowBlock) -> Array:
            return (row_block.rows.values.astype(np.float64) - mean) / spread - dots(offsets, row_block)

        own = replace(rows, row_blocks=from_model(rows.row_blocks, offsets, centred))
        norms = np.sqrt(own.per_row(lambda row_block: _squares(row_block.rows)) + self.shrinkage).astype(np.float32)
        shared, ranges = asked.share((offsets, norms, _ranks_by_count(rows.counts))), rows.ranges

        def to_panel(row_block: RowBlock) -> Iterator[tuple[int, tuple[str, RowBlock]]]:
            _, norms, ranks = shared.value
            part = RowBlock(row_block.first, _best_ranked(row_block.rows, ranks, self.panel))
            part = with_values(part, part.rows.values / norms[part.rows.columns])
            return ((number, ("panel", part)) for number in range(count))

        def keyed_by_range(role: str, row_blocks: Shards[RowBlock]) -> Shards[tuple[int, tuple[str, RowBlock]]]:
            return row_blocks.map(lambda row_block: (ranges.number_of(row_block.first), (role, row_block)))

        def merge(_number: int, received: list[Any]) -> RowBlock:
            offsets, norms, _ = shared.value
            panel = stack([row_block.rows for role, row_block in received if role == "panel"])
            row_blocks = dict(received)
            (first, ratings), wanted = row_blocks["own"], row_blocks["asked"]
            shift = mean_of_nearest(ratings, first, wanted.rows, panel, norms, self.neighbours, self.damping)
            return with_values(wanted, mean + spread * (dots(offsets, wanted) + shift))

        panel = from_model(columns.row_blocks, offsets[::-1], centred).flat_map(to_panel)
        messages = panel.union(keyed_by_range("own", own.row_blocks)).union(keyed_by_range("asked", asked))
        return messages.exchange(count, lambda message: [message], merge)


class UserKnn(Knn):
    """The `biases` prediction, corrected by the residuals of the most similar users who rated the item."""

    type: Literal["user_knn"] = "user_knn"

    of_users: ClassVar[bool] = True


class ItemKnn(Knn):
    """The `biases` prediction, corrected by the user's residuals on the most similar items."""

    type: Literal["item_knn"] = "item_knn"

    of_users: ClassVar[bool] = False


def _squares(rows: CsrMatrix) -> Array:
    return np.bincount(row_numbers(rows.offsets), np.square(rows.values), rows.height)


def _ranks_by_count(counts: Array) -> Array:
    """Each entry's rank by count, from 0 for the highest."""
    return np.argsort(np.argsort(-counts, kind="stable")).astype(np.int32)


def _best_ranked(rows: CsrMatrix, ranks: Array, most: int) -> CsrMatrix:
    """Keeps the `most` best-ranked columns of each row."""
    keep = np.ones(len(rows.columns), bool)
    for row in np.flatnonzero(np.diff(rows.offsets) > most):
        entries = slice(rows.offsets[row], rows.offsets[row + 1])
        row_ranks = ranks[rows.columns[entries]]
        keep[entries] = row_ranks < np.partition(row_ranks, most)[most]
    return rows.where(keep)
