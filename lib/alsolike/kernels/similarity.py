"""From an item's counted pairs to its most similar items."""

from typing import Any, NamedTuple

import numpy as np

from alsolike.kernels.heaps import EMPTY, key_score, rank_key, replace_worst
from alsolike.kernels.jit import Array, kernel, prefetch
from alsolike.kernels.pairs import Counting, PairSlices, RowCounts, count_row, gather

SCALED, PROBABILITY, JACCARD, LLR = range(4)
NO_GROUPS = np.empty(0, np.int32)
_SAMPLED_BEST = 12
_AHEAD = 16


class Margins(NamedTuple):
    """float64[items] for each item as a trigger and as a result, and their total."""

    trigger: Array
    result: Array
    total: float


class Similarity(NamedTuple):
    """How a pair is scored. SCALED, the usual, is count × trigger_scale[i] × result_scale[j], both float32[items]."""

    formula: int
    margins: Margins
    trigger_scale: Array
    result_scale: Array
    shrinkage: float = 0.0
    min_support: int = 1
    least_llr: float = -1.0
    """The least log-likelihood ratio that a pair needs. Negative turns this filter off."""
    top_llr: int = 0
    groups: Array = NO_GROUPS
    """int32[items]: if given, only items of the same group pair. -1 is no group."""


@kernel
def _cell(observed: float, expected: float) -> float:
    return observed * np.log(observed / expected) if observed > 0 and expected > 0 else 0.0


@kernel
def log_likelihood_ratio(both: float, first: float, second: float, total: float) -> float:
    """Dunning's G² of the 2×2 table, as 2 Σ observed · ln(observed / expected), which rounds better than entropies."""
    share, rest = second / total, (total - second) / total
    return 2 * max(
        0.0,
        _cell(both, first * share)
        + _cell(first - both, first * rest)
        + _cell(second - both, (total - first) * share)
        + _cell(total - first - second + both, (total - first) * rest),
    )


@kernel
def positive_llr(both: float, first: float, second: float, total: float) -> float:
    """The LLR, but 0 for items that occur together less often than by chance, whose LLR is also high."""
    return log_likelihood_ratio(both, first, second, total) if both * total > first * second else 0.0


@kernel
def _filter_pairs(buffers: RowCounts, paired: int, item: int, similarity: Similarity, by_support: bool) -> int:
    """Move the pairs that pass the support, group and LLR filters to the front of the buffers. Returns how many."""
    others, support, amount = buffers.others, buffers.support, buffers.amount
    groups, (triggers, results, total) = similarity.groups, similarity.margins
    keys, best = np.empty(paired, np.int64), np.full((1, max(similarity.top_llr, 1)), EMPTY, np.int64)
    for position in range(paired):
        other, keys[position] = others[position], EMPTY
        if support[position] < similarity.min_support or (len(groups) and not groups[other] == groups[item] >= 0):
            continue
        llr = 1.0
        if similarity.least_llr >= 0:
            llr = positive_llr(
                support[position] if by_support else amount[position], triggers[item], results[other], total
            )
        if llr > 0 and llr >= similarity.least_llr:
            keys[position] = rank_key(llr, np.int64(other))
            if similarity.top_llr and keys[position] > best[0, 0]:
                replace_worst(best, 0, keys[position])
    size = 0
    for position in range(paired):
        if keys[position] != EMPTY and keys[position] >= best[0, 0]:
            others[size], support[size], amount[size] = others[position], support[position], amount[position]
            size += 1
    return size


@kernel
def _offer(
    buffers: RowCounts, paired: int, item: int, similarity: Similarity, scale: Any, heaps: Array, row: int
) -> None:
    others, support, amount, formula = buffers.others, buffers.support, buffers.amount, similarity.formula
    (triggers, results, total), result_scale = similarity.margins, similarity.result_scale
    floor, too_common, shrinkage = key_score(heaps[row, 0]), np.inf, similarity.shrinkage
    for position in range(paired):
        other, both, seen = others[position], amount[position], support[position]
        if formula in (SCALED, PROBABILITY):
            score = both * result_scale[other]
        else:
            prefetch(results, others[min(position + _AHEAD, paired - 1)])
            # For pairs seen once, both scores fall as the other item gets more common, so most can be skipped.
            if both == 1 == seen and results[other] >= too_common:
                continue
            if formula == LLR:
                score = positive_llr(both, triggers[item], results[other], total)
            else:
                score = both / (triggers[item] + results[other] - both)
        score = float(np.float32(score * scale * (seen / (seen + shrinkage))))
        if score < floor or not score > 0:
            if formula in (LLR, JACCARD) and both == 1 == seen:
                too_common = results[other]
        elif rank_key(score, np.int64(other)) > heaps[row, 0]:
            replace_worst(heaps, row, rank_key(score, np.int64(other)))
            floor = key_score(heaps[row, 0])


@kernel
def _estimate_threshold(buffers: RowCounts, size: int, weighted: bool, scale: Array, depth: int) -> float:
    """Estimates from a sample the scaled amount that about 2 × `depth` of a counted row's pairs reach; or 0.

    This threshold rejects most of a long row before it gets to the heap.
    """
    step, best = max(1, 2 * depth // _SAMPLED_BEST), np.full((1, _SAMPLED_BEST), EMPTY, np.int64)
    for position in range(0, size if size > 4 * depth else 0, step):
        other = buffers.others[position]
        key = rank_key((buffers.sums[other] if weighted else buffers.counts[other]) * scale[other], 0)
        if key > best[0, 0]:
            replace_worst(best, 0, key)
    return max(float(key_score(best[0, 0])), 0.0)


@kernel
def best_pairs(
    pair_slices: PairSlices,
    offsets: Array,
    first_item: int,
    counting: Counting,
    similarity: Similarity,
    buffers: RowCounts,
    heaps: Array,
) -> None:
    """Offer the most similar items to heaps[n, depth], for the n items from `first_item` on.

    Triggers are grouped by item, at offsets[n + 1].
    """
    has_filters = similarity.min_support > 1 or similarity.least_llr >= 0 or len(similarity.groups) > 0
    weighted, result_scale = len(pair_slices.marks) > 0, similarity.result_scale
    for row in range(len(heaps)):
        item, size = first_item + row, count_row(pair_slices, offsets[row], offsets[row + 1], counting, buffers)
        scale = float(similarity.trigger_scale[item])
        if similarity.formula == SCALED and not has_filters:
            # Shrinkage would reorder the pairs that pass the threshold.
            least = (
                0.0
                if similarity.shrinkage
                else _estimate_threshold(buffers, size, weighted, result_scale, heaps.shape[1])
            )
            paired = gather(buffers, 0, size, item, weighted, result_scale, least * (1 - 1e-6))
            _offer(buffers, paired, item, similarity, scale, heaps, row)
            if least > 0 and key_score(heaps[row, 0]) < np.float32(least * scale):  # the threshold was too high
                heaps[row], size = EMPTY, count_row(pair_slices, offsets[row], offsets[row + 1], counting, buffers)
            else:
                continue
        paired = gather(buffers, 0, size, item, weighted, result_scale, 0.0)
        if similarity.formula == PROBABILITY:
            scale /= buffers.amount[:paired].sum()
        if has_filters:
            paired = _filter_pairs(buffers, paired, item, similarity, counting.multiply)
        _offer(buffers, paired, item, similarity, scale, heaps, row)
