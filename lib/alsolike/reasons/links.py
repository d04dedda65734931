"""Strong links: pairs of items that several users had together, far more often than chance would have it."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from alsolike.cooccurrence.pair_counts import most_similar, pair_margins
from alsolike.cooccurrence.scopes import Pairing, Scope
from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.signals import Signals
from alsolike.engine.shards import InMemory
from alsolike.kernels.jit import Array
from alsolike.kernels.pairs import Counting, PairSlices
from alsolike.kernels.similarity import SCALED, Similarity
from alsolike.kernels.sparse import CsrMatrix, stack

T = TypeVar("T")

FEWEST_USERS = 3
LEAST_LIFT = 5.0  # at 3, milk and bread go with much of a grocery
_LINKS_PER_ITEM = 50
_LARGEST_SET = 100  # keeps the number of pairs linear in the events
_BASKETS = Scope(window="basket", longest=_LARGEST_SET)


def strong_links(log: Log, signals: Signals, items: Array | None = None) -> CsrMatrix:
    """[items, items]: the lift of each item's strongest links. If `items` are given, only their rows are filled."""
    baskets = _once_if_in_memory(log, lambda block: _BASKETS.pairing(signals.positives(block)))
    # Unlike in the model `cooccurrence`, a user counts once for a pair, however many of their baskets hold it.
    scope, counting = _scope(log, baskets), Counting(cap=1)
    pairing = baskets if scope is _BASKETS else lambda block: scope.pairing(signals.positives(block))
    pair_slices = _once_if_in_memory(log, lambda block: pairing(block).pair_slices())

    def wanted(block: Block) -> PairSlices:
        found = pair_slices(block)
        return found if items is None else found.take(np.flatnonzero(np.isin(found.item, items)))

    # Chance is reckoned from pairs rather than baskets, or any two items of large baskets would seem linked.
    margins = pair_margins(log, pair_slices, counting)
    scales = margins.total / np.maximum(margins.trigger, 1), 1 / np.maximum(margins.result, 1)
    # At this threshold, chance gives an item less than one link, however large the catalogue.
    least_llr = 2 * float(np.log(np.count_nonzero(margins.trigger) or 1))
    trigger_scale, result_scale = (scale.astype(np.float32) for scale in scales)
    lift = Similarity(SCALED, margins, trigger_scale, result_scale, min_support=FEWEST_USERS, least_llr=least_llr)
    links = stack([part.rows for part in most_similar(log, wanted, counting, lift, _LINKS_PER_ITEM).collect()])
    return links.where(links.values >= LEAST_LIFT)


def _once_if_in_memory(log: Log, function: Callable[[Block], T]) -> Callable[[Block], T]:
    """On Spark, keeping the results would cost more than making them again in each pass."""
    if not isinstance(log.blocks, InMemory):
        return function
    results = {block.number: function(block) for block in log.blocks.collect()}
    return lambda block: results[block.number]


def _scope(log: Log, baskets: Callable[[Block], Pairing]) -> Scope:
    """Baskets if most events share one, by its id or by their time. Otherwise a window, or whole histories."""

    def events_and_loners(block: Block) -> tuple[int, int]:
        sizes = np.diff(baskets(block).units)
        return int(sizes.sum()), int(np.count_nonzero(sizes == 1))

    events, loners = np.sum(log.blocks.map(events_and_loners).collect(), axis=0)
    if loners < events / 2:
        return _BASKETS
    return Scope(window=5) if log.summary.dated else Scope(window="all", longest=_LARGEST_SET)
