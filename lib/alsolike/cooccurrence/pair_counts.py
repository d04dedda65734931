"""Counts pairs of items by ranges of trigger items. Each range is sent its triggers and only the context they use."""

from collections.abc import Callable, Iterator

import numpy as np

from alsolike.cooccurrence.scopes import Pairing
from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges, RowBlock
from alsolike.engine.codec import packable
from alsolike.engine.shards import Shards
from alsolike.kernels.heaps import drain, empty_heaps
from alsolike.kernels.jit import Array, zeros_for_random_access
from alsolike.kernels.pairs import Counting, PairSlices, empty_row_counts, margins_of, trimmed
from alsolike.kernels.similarity import Margins, Similarity, best_pairs
from alsolike.kernels.sparse import CsrMatrix, group, look_up, offsets_of, stack

packable("margins")(Margins)
packable("similarity")(Similarity)

_MOST_PLACES_AT_ONCE = 1_000_000


def scattered(pair_slices: PairSlices, ranges: Ranges) -> Iterator[tuple[int, PairSlices]]:
    return ((number, trimmed(pair_slices.take(triggers))) for number, triggers in ranges.split(pair_slices.item))


def by_trigger(parts: list[PairSlices], first: int, end: int) -> tuple[PairSlices, Array]:
    """Concatenates the parts and groups them by trigger item first..end-1. Also returns the groups' offsets."""
    joined = PairSlices(*(np.concatenate(column) for column in zip(*parts, strict=True)))
    triggers = [len(part.item) for part in parts]
    shift = np.repeat(offsets_of(np.array([len(part.context) for part in parts]))[:-1], triggers)
    users = np.repeat(offsets_of(np.array([part.user.max(initial=0) + 1 for part in parts]))[:-1], triggers)
    user, start, stop = joined.user + users.astype(np.int32), joined.start + shift, joined.stop + shift
    return _grouped(joined._replace(user=user, start=start, stop=stop), first, end)


def _grouped(pair_slices: PairSlices, first: int, end: int) -> tuple[PairSlices, Array]:
    """Groups triggers by item, latest first, so that a cap keeps a user's newest pairs."""
    offsets, order = group(pair_slices.item[::-1] - np.int32(first), end - first)
    return pair_slices.take(len(order) - 1 - order), offsets


def pair_margins(log: Log, pair_slices: Callable[[Block], PairSlices], counting: Counting) -> Margins:
    """The row and column sums of the matrix of pairs."""

    def sums(block: Block) -> Array:
        grouped, offsets = _grouped(pair_slices(block), 0, block.item_count)
        return margins_of(grouped, offsets, counting, empty_row_counts(block.item_count))

    triggers, results = log.by_item(sums).T
    return Margins(triggers.copy(), results.copy(), float(triggers.sum()))


def set_margins(log: Log, pairing: Callable[[Block], Pairing], weigh: Callable[[Block], Array] | None) -> Margins:
    """Counts the histories, sessions or baskets with each item, and in total. Each weighs as its heaviest event."""

    def sums(block: Block) -> Array:
        paired = pairing(block)
        item, units = paired.block.item, np.unique(paired.units)
        weights = np.ones(len(item)) if weigh is None else weigh(paired.block).astype(np.float32)
        as_trigger = weights if paired.shares is None else weights * paired.shares
        sides = [
            (item[side], each[side]) for side, each in [(paired.is_trigger, as_trigger), (paired.is_result, weights)]
        ]
        sides.append((item[units[:-1]], np.maximum.reduceat(weights, units[:-1]) if len(item) else weights))
        return np.column_stack([np.bincount(*side, block.item_count) for side in sides])

    triggers, results, units = log.by_item(sums).T
    return Margins(triggers.copy(), results.copy(), float(units.sum()))


def most_similar(
    log: Log, pair_slices: Callable[[Block], PairSlices], counting: Counting, similarity: Similarity, depth: int
) -> Shards[RowBlock]:
    """Each item's `depth` strongest neighbours, best first, in one row block for each of `Ranges.of_items`."""
    ranges, shared, depth = Ranges.of_items(log), log.blocks.share(similarity), min(depth, log.item_count)

    def merge(number: int, parts: list[PairSlices]) -> RowBlock:
        first, end = ranges.bounds(number)
        (grouped, offsets), rows_at_once = by_trigger(parts, first, end), max(1, _MOST_PLACES_AT_ONCE // depth)
        parts.clear()
        found, buffers = [], empty_row_counts(len(scale := shared.value.result_scale))
        own = shared.value._replace(result_scale=zeros_for_random_access(len(scale), np.float32))
        own.result_scale[:] = scale
        for row in range(0, end - first, rows_at_once):
            some = offsets[row : row + rows_at_once + 1]
            heaps = empty_heaps(len(some) - 1, depth if some[-1] > some[0] else 1)  # few items may be asked for
            best_pairs(grouped, some, first + row, counting, own, buffers, heaps)
            found.append(drain(heaps).rows())
        return RowBlock(first, stack(found))

    return log.blocks.exchange(ranges.size, lambda block: scattered(pair_slices(block), ranges), merge)


def per_event(entries: CsrMatrix, block: Block) -> Array:
    """The value that entries[users, items] has for each event's user and item."""
    return look_up(entries, CsrMatrix(block.offsets, block.item, entries.values[:0]), block.item_count)
