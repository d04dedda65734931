"""Ranking metrics per user."""

import numpy as np

from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.jit import Array, kernel, simd_kernel
from alsolike.kernels.sparse import CsrMatrix

ACCURACY_METRICS = ("ndcg", "map", "recall", "precision", "hit_rate", "mrr")
LATENT_METRICS = ("diversity", "less_wrong", "latent_diversity")
_LATENT_DEPTH = 20


@kernel
def first_distinct(offsets: Array, item: Array, items: int, depth: int) -> Array:
    """int32[users, depth]: the first distinct values in each user's slice of `item`. All values are below `items`."""
    lists, listed_by = np.full((len(offsets) - 1, depth), NO_ITEM, np.int32), np.full(items, -1, np.int32)
    for user in range(len(lists)):
        size = 0
        for entry in range(offsets[user], offsets[user + 1]):
            if size < depth and listed_by[item[entry]] != user:
                listed_by[item[entry]], lists[user, size] = user, item[entry]
                size += 1
    return lists


@kernel
def accuracy(lists: Array, users: Array, truth: CsrMatrix, k: int) -> Array:
    """lists[users[r]], without duplicates, against the non-empty row r of `truth` -> float64[rows, ACCURACY_METRICS].

    With t items to find, h hits in the top k, and hit number n at rank r:
    ndcg = Σ 1/log2(r + 1), over the same for min(k, t) hits at the top; map = Σ n/r / min(k, t); recall = h/t;
    precision = h/k; hit_rate = 1 if h > 0; mrr = 1/r of the first hit.
    One hit at rank 1 with five to find gives ndcg 0.3392 and map 0.2.
    """
    metrics, gains = np.zeros((len(users), 6)), 1 / np.log2(np.arange(k) + 2)
    wanted_in = np.full(truth.columns.max() + 1 if len(users) else 0, -1, np.int32)
    for row in range(len(users)):
        for entry in range(truth.offsets[row], truth.offsets[row + 1]):
            wanted_in[truth.columns[entry]] = row
        wanted, hits = truth.offsets[row + 1] - truth.offsets[row], 0
        gain = precisions = ideal = 0.0
        for place in range(min(k, lists.shape[1])):
            item = lists[users[row], place]
            if 0 <= item < len(wanted_in) and wanted_in[item] == row:
                hits += 1
                gain += gains[place]
                precisions += hits / (place + 1)
                metrics[row, 5] = max(metrics[row, 5], 1 / (place + 1))
        for place in range(min(k, wanted)):
            ideal += gains[place]
        metrics[row, 0], metrics[row, 1] = gain / ideal, precisions / min(k, wanted)
        metrics[row, 2], metrics[row, 3], metrics[row, 4] = hits / wanted, hits / k, hits > 0
    return metrics


@kernel
def mean_over_list(lists: Array, k: int, values: Array) -> Array:
    """The mean of values[items] over each top k. Items past `values` are skipped; NaN if none is left."""
    means = np.empty(len(lists))
    for user in range(len(lists)):
        total, count = 0.0, 0
        for item in lists[user, :k]:
            if 0 <= item < len(values):
                total, count = total + values[item], count + 1
        means[user] = total / count
    return means


@simd_kernel
def _sum_of_directions(items: Array, vectors: Array, norms: Array, weighted: bool, total: Array) -> int:
    """total[rank] = the sum of the items' unit vectors, or if `weighted` of their vectors. Returns their number."""
    count = 0
    total[:] = 0
    for item in items:
        if 0 <= item < len(norms) and norms[item] > 0:
            scale = 1.0 if weighted else 1.0 / norms[item]
            for dimension in range(len(total)):
                total[dimension] += scale * vectors[item, dimension]
            count += 1
    return count


@kernel
def latent(lists: Array, truth: CsrMatrix, k: int, vectors: Array, norms: Array) -> Array:
    """float64[users, LATENT_METRICS] from vectors[items, rank], NaN where undefined. A zero vector is no vector.

    diversity = the mean of 1 − cos over pairs in the top k; less_wrong = cos(truth, first item);
    latent_diversity = 0.3 mean(1 − cos(m, item)) − 0.7 (1 − cos(m, truth)), for m the mean of the top 20.
    A cosine with the truth is the mean over its items.
    """
    metrics, sums = np.empty((len(lists), 3)), np.empty((5, vectors.shape[1]))
    listed, wanted, first, top, centre = sums[0], sums[1], sums[2], sums[3], sums[4]
    for user in range(len(lists)):
        head = lists[user, : min(k, _LATENT_DEPTH)]
        truth_sizes = truth.columns[truth.offsets[user] : truth.offsets[user + 1]]
        count = _sum_of_directions(lists[user, :k], vectors, norms, False, listed)
        wanted_count = _sum_of_directions(truth_sizes, vectors, norms, False, wanted)
        first_count = _sum_of_directions(lists[user, :1], vectors, norms, False, first)
        top_count = _sum_of_directions(head, vectors, norms, False, top)
        _sum_of_directions(head, vectors, norms, True, centre)
        length = np.sqrt((centre * centre).sum())
        metrics[user, 0] = (count * count - (listed * listed).sum()) / (count * (count - 1)) if count > 1 else np.nan
        metrics[user, 1] = (wanted * first).sum() / (wanted_count * first_count)
        spread = 1 - (top * centre).sum() / (top_count * length)
        bias = 1 - (wanted * centre).sum() / (wanted_count * length)
        metrics[user, 2] = 0.3 * spread - 0.7 * bias
    return metrics
