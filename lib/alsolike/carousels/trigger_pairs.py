"""Brings all pairs of some trigger items to the tasks that own those items."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np

from alsolike.cooccurrence.pair_counts import by_trigger, scattered
from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges
from alsolike.engine.shards import Shards
from alsolike.kernels.heaps import empty_heaps
from alsolike.kernels.jit import Array
from alsolike.kernels.pair_evidence import Evidence, evidence_of
from alsolike.kernels.pairs import PairSlices
from alsolike.kernels.sparse import CsrMatrix

T = TypeVar("T")
Slicer = Callable[[Block], PairSlices]
"""Gives a block's pairs, with marks as `kernels.pair_evidence` reads them."""

_TRIGGERS_AT_ONCE = 2000


class TriggerPairs(NamedTuple):
    """The pairs of the items from `first` on, grouped by trigger at offsets[items + 1]."""

    pair_slices: PairSlices
    offsets: Array
    first: int

    def evidence(self, triggers: Array, given: CsrMatrix, scale: Array, depth: int) -> Evidence:
        spans = self.offsets[(triggers - self.first)[:, None] + np.arange(2)]
        return evidence_of(self.pair_slices, spans, triggers, given, scale, empty_heaps(1, depth))


def with_weights(pair_slices: PairSlices, weights: Array) -> PairSlices:
    return pair_slices._replace(marks=np.column_stack([weights, weights]).astype(np.float32))


def by_visit(pair_slices: PairSlices) -> PairSlices:
    """Each trigger event shares a weight of about 1 among its pairs, so that a few huge baskets do not decide."""
    return with_weights(pair_slices, 1 / np.maximum(pair_slices.stop - pair_slices.start - 1, 1))


def for_triggers(
    sources: Sequence[tuple[Log, Slicer]], chosen: Array, function: Callable[..., T]
) -> Shards[tuple[int, list[T]]]:
    """For each of the last log's `Ranges.of_items`: its number, and function(triggers, *each source's TriggerPairs).

    The function is called for a bounded number of triggers at a time, of those in chosen[items].
    """
    log, count = sources[-1][0], len(sources)
    ranges, wanted = Ranges.of_items(log), log.blocks.share(chosen)

    def split(source: int, slicer: Slicer, block: Block) -> Iterator[tuple[int, tuple[int, PairSlices]]]:
        found = slicer(block)
        for number, part in scattered(found.take(np.flatnonzero(wanted.value[found.item])), ranges):
            yield number, (source, part)

    def merge(number: int, received: list[tuple[int, PairSlices]]) -> tuple[int, list[T]]:
        first, end = ranges.bounds(number)
        by_source = ([part for origin, part in received if origin == source] for source in range(count))
        pairs = [TriggerPairs(*by_trigger(parts, first, end), first) for parts in by_source]
        received.clear()
        triggers = (first + np.flatnonzero(wanted.value[first:end])).astype(np.int32)
        starts = range(0, max(len(triggers), 1), _TRIGGERS_AT_ONCE)
        return number, [function(triggers[start : start + _TRIGGERS_AT_ONCE], *pairs) for start in starts]

    sent = (each.blocks.flat_map(partial(split, source, slicer)) for source, (each, slicer) in enumerate(sources))
    return reduce(lambda first, second: first.union(second), sent).exchange(
        ranges.size, lambda message: [message], merge
    )
