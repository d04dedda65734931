"""Explanations: the history items that add most to a recommended item's score."""

from functools import singledispatch

import numpy as np

from alsolike.dataset.block import Block
from alsolike.kernels.contributions import through_least_squares, through_neighbours
from alsolike.kernels.dot_products import shares, through_means
from alsolike.kernels.heaps import NO_ITEM, Ranked, drain, empty_heaps
from alsolike.kernels.sparse import CsrMatrix, positions_in
from alsolike.scoring.factors import Factors, LeastSquares, confidences
from alsolike.scoring.lists import OwnList
from alsolike.scoring.neighbours import Neighbours
from alsolike.scoring.pooled import PooledFactors

REASONS = 3


@singledispatch
def reasons(scorer: object, block: Block, pairs: CsrMatrix) -> Ranked:
    """One row for each entry of pairs[users, items]. It is empty if the score does not come from the history."""
    return drain(empty_heaps(len(pairs.columns), REASONS))


@reasons.register
def _(scorer: Neighbours, block: Block, pairs: CsrMatrix) -> Ranked:
    heaps = empty_heaps(len(pairs.columns), REASONS)
    through_neighbours(*scorer.triggers(block), scorer.table, pairs, block.item_count, heaps)
    return drain(heaps)


@reasons.register
def _(scorer: OwnList, block: Block, pairs: CsrMatrix) -> Ranked:
    found = reasons(None, block, pairs)
    found.scores[:, 0] = scorer.score(block, pairs)
    found.items[:, 0] = np.where(found.scores[:, 0] > 0, pairs.columns, NO_ITEM)
    return found


@reasons.register
def _(scorer: Factors, block: Block, pairs: CsrMatrix) -> Ranked:
    found, solver = reasons(None, block, pairs), scorer.fold_in
    if isinstance(solver, LeastSquares):
        row_of = positions_in(scorer.items, block.item_count)
        confident, known = confidences(scorer.histories(block), solver.alpha), row_of[pairs.columns] >= 0
        heaps, spectrum = empty_heaps(int(known.sum()), REASONS), solver.spectrum.astype(np.float64)
        wanted = pairs.renumbered(row_of)
        through_least_squares(confident, scorer.vectors, scorer.items, spectrum, solver.regularisation, wanted, heaps)
        found.items[known], found.scores[known] = drain(heaps)
    return found


@reasons.register
def _(scorer: PooledFactors, block: Block, pairs: CsrMatrix) -> Ranked:
    """For a user whose vector was learnt, these are their items that are most like the recommended one."""
    found, row_of = reasons(None, block, pairs), positions_in(scorer.items, block.item_count)
    known, queries = row_of[pairs.columns] >= 0, scorer.vectors if scorer.queries is None else scorer.queries
    heaps = empty_heaps(int(known.sum()), REASONS)
    histories = shares(scorer.histories(block))
    through_means(histories, queries, scorer.vectors, scorer.items, pairs.renumbered(row_of), heaps)
    found.items[known], found.scores[known] = drain(heaps)
    return found
