from typing import ClassVar, Literal

import numpy as np
import scipy
from pydantic import Field

from alsolike.cooccurrence.pair_counts import most_similar, set_margins
from alsolike.cooccurrence.scopes import Pairing, Scope
from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges, RowBlock
from alsolike.engine.blas import one_thread
from alsolike.engine.shards import Shards
from alsolike.kernels.jit import Array
from alsolike.kernels.pairs import Counting
from alsolike.kernels.ridge import regress_on_neighbours
from alsolike.kernels.similarity import SCALED, Similarity
from alsolike.kernels.sparse import CsrMatrix, offsets_of, positions_in, row_numbers, stack
from alsolike.models.neighbour_model import NeighbourModel, NeighbourTable
from alsolike.models.space import Range, SearchSpace
from alsolike.scoring.goal import Goal
from alsolike.scoring.neighbours import BYTES_PER_NEIGHBOUR

_COUNTS_PER_NEIGHBOUR = 3


class Ease(NeighbourModel):
    """EASE regresses each item on all others or, on a large catalogue, on its strongest neighbours only."""

    type: Literal["ease"] = "ease"
    regularisation: float = Field(200, ge=1e-3, le=1e9)
    """The L2 penalty λ."""
    exact_up_to: int = Field(5000, ge=0, le=30_000)
    """Up to this many items with events, the exact closed form is used. Its time is cubic in the number of items."""
    longest: int = Field(5000, ge=2, le=100_000)
    """Only this many of a user's latest distinct items are used in training."""

    tunable: ClassVar[SearchSpace] = {"regularisation": Range(low=5.0, high=5000.0), "history": Range(low=3, high=300)}

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        items = int(np.count_nonzero(log.summary.item_events))
        if items <= self.exact_up_to:
            size, remedy = items * items * 2 * BYTES_PER_NEIGHBOUR, "Lower `model.exact_up_to`"
        else:
            size, remedy = items * self._counted * BYTES_PER_NEIGHBOUR, "Lower `model.neighbours`"
        goal.limits.check_model_size(f"EASE's counts for {items:,} items", size, remedy)

    @property
    def _counted(self) -> int:
        return _COUNTS_PER_NEIGHBOUR * self.neighbours

    def neighbour_tables(self, log: Log, goal: Goal) -> list[NeighbourTable]:
        weigher, scope = self.weigher(log, goal), Scope(window="all", longest=self.longest)

        def pairing(block: Block) -> Pairing:
            return scope.pairing(block.where(weigher.events(block) > 0))

        margins, ranges = set_margins(log, pairing, None), Ranges.of_items(log)
        users = margins.result
        exact = np.count_nonzero(log.summary.item_events) <= self.exact_up_to
        # Choose neighbours by how much each would explain alone. The scale is divided out below, to get the counts.
        scale = np.ones(len(users)) if exact else (users + self.regularisation) ** -0.5
        similarity = Similarity(SCALED, margins, np.ones(len(users), np.float32), scale.astype(np.float32))
        depth = int(np.count_nonzero(users)) + 1 if exact else self._counted
        parts = most_similar(log, lambda block: pairing(block).pair_slices(), Counting(), similarity, depth).collect()
        gram = stack([part.rows for part in parts])
        del parts
        np.round(gram.values / similarity.result_scale[gram.columns], out=gram.values)
        if not exact:
            return [NeighbourTable(weigher, self._by_neighbours(log, gram, users))]
        table = log.blocks.share(self._closed_form(gram, users))

        def row_block(number: int) -> RowBlock:
            return RowBlock(ranges.bounds(number)[0], table.value.take(np.arange(*ranges.bounds(number))))

        return [NeighbourTable(weigher, ranges.each(log).map(row_block))]

    def _closed_form(self, gram: CsrMatrix, users: Array) -> CsrMatrix:
        """P = (XᵀX + λI)⁻¹ and Wij = -Pij / Pjj, cut to each row's largest weights of either sign."""
        items = np.flatnonzero(users)
        place, kept = positions_in(items, len(users)), min(self.neighbours, max(len(items) - 1, 0))
        matrix = np.diag(users[items] + self.regularisation)
        matrix[place[row_numbers(gram.offsets)], place[gram.columns]] = gram.values
        columns, values = np.empty((len(items), kept), np.int32), np.empty((len(items), kept), np.float32)
        if kept:
            with one_thread():
                lapack = scipy.linalg.lapack
                upper = lapack.dpotri(lapack.dpotrf(matrix.T, overwrite_a=True)[0], overwrite_c=True)[0]
            for row in range(len(items)):
                weights = (-np.r_[upper[:row, row], 0, upper[row, row + 1 :]] / np.diag(upper)).astype(np.float32)
                best = np.argpartition(-np.abs(weights), kept - 1)[:kept]
                columns[row], values[row] = items[best], weights[best]
        table = CsrMatrix(offsets_of((users > 0) * kept), columns.ravel(), values.ravel())
        return table.where(table.values != 0)

    def _by_neighbours(self, log: Log, gram: CsrMatrix, users: Array) -> Shards[RowBlock]:
        """Item i's coefficient on j is -Pij / Pii, and its residual is 1 / Pii, which gives Wij."""
        ranges, shared = Ranges.of_items(log), log.blocks.share((gram, users))
        most = min(self.neighbours, log.item_count)

        def regress(number: int) -> tuple[RowBlock, Array]:
            first, end = ranges.bounds(number)
            *rows, residuals = regress_on_neighbours(*shared.value, first, end, most, float(self.regularisation))
            return RowBlock(first, CsrMatrix(*rows)), residuals

        regressions = ranges.each(log).map(regress).keep()
        residuals = log.blocks.share(np.concatenate(regressions.map(lambda pair: pair[1]).collect()))

        def weights(pair: tuple[RowBlock, Array]) -> RowBlock:
            (first, rows), own = pair
            ratios = residuals.value[rows.columns] / own[row_numbers(rows.offsets)]
            return RowBlock(first, rows._replace(values=(rows.values * ratios).astype(np.float32)))

        return regressions.map(weights)
