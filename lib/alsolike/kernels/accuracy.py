"""Ranking metrics per user."""

import numpy as np

from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.sparse import Rows

ACCURACY_METRICS = ("ndcg", "map", "recall", "precision", "hit_rate", "mrr")


@kernel
def accuracy(lists: Array, truth: Rows, k: int, items: int) -> Array:
    """lists[users, depth] against each user's non-empty set of items -> float64[users, ACCURACY_METRICS].

    With t items to find, h hits in the top k, and hit number n at rank r:
    ndcg = Σ 1/log2(r + 1), over the same for min(k, t) hits at the top; map = Σ n/r / min(k, t); recall = h/t;
    precision = h/k; hit_rate = 1 if h > 0; mrr = 1/r of the first hit.
    One hit at rank 1 with five to find gives ndcg 0.3392 and map 0.2. Padding and an item's second place are skipped.
    """
    metrics = np.zeros((len(lists), 6))
    wanted_by, listed_by = np.full(items, -1, np.int64), np.full(items, -1, np.int64)
    for user in range(len(lists)):
        for entry in range(truth.offsets[user], truth.offsets[user + 1]):
            wanted_by[truth.columns[entry]] = user
        wanted, rank, hits = truth.offsets[user + 1] - truth.offsets[user], 0, 0
        gain = precisions = ideal = 0.0
        for place in range(lists.shape[1]):
            item = lists[user, place]
            if item == NO_ITEM or listed_by[item] == user or rank == k:
                continue
            listed_by[item], rank = user, rank + 1
            if wanted_by[item] == user:
                hits += 1
                gain += 1 / np.log2(rank + 1)
                precisions += hits / rank
                metrics[user, 5] = max(metrics[user, 5], 1 / rank)
        for best in range(min(k, wanted)):
            ideal += 1 / np.log2(best + 2)
        metrics[user, 0], metrics[user, 1] = gain / ideal, precisions / min(k, wanted)
        metrics[user, 2], metrics[user, 3], metrics[user, 4] = hits / wanted, hits / k, hits > 0
    return metrics
