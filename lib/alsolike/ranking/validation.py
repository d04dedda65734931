"""Compares a second stage with the baselines, on a held-out part of the training set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from alsolike.engine.codec import stored
from alsolike.kernels.jit import Array
from alsolike.ranking.training_set import (
    DISCOUNTS,
    MISS,
    VALIDATION_DEPTH,
    TrainingSet,
    inverse_ideal_dcg,
    ranks_in_query,
)

_CLUSTERS = 1024

Totals = dict[str, tuple[int, dict[str, Array]]]
"""By part of the ground truth: the number of queries that have any, and each list's NDCG summed by item cluster."""


@stored("lead", "own baseline theirs margin")
class BaselineComparison(NamedTuple):
    """NDCG@10 on one part of the ground truth, for the model and for the strongest baseline there."""

    own: float
    baseline: str
    baseline_ndcg: float
    margin: float
    """The 95% margin of the difference, clustered by item and window: which items do well in a window is luck too."""


def totals_of(training_set: TrainingSet, orders: dict[str, Array]) -> Totals:
    """`orders` holds scores for the training set's rows, by name."""
    lists, totals = dict(training_set.baselines), {}
    if training_set.hits is None:
        return {}
    if "recent" in training_set.listed:  # the popularity whose half-life `auto` has chosen
        orders = orders | {"recent": training_set.column("rank.recent")}
    for name, scores in orders.items():
        places = ranks_in_query(scores, training_set.offsets)
        lists[name] = np.full((VALIDATION_DEPTH, len(training_set.hashes)), MISS)
        top = places < VALIDATION_DEPTH
        lists[name][places[top], training_set.query[top]] = training_set.hits[top]
    for part, truth_sizes in training_set.truth_sizes.items():
        gains, sums = DISCOUNTS[:, None] * inverse_ideal_dcg(truth_sizes), {}
        for name, hits in lists.items():
            counted = (hits != MISS) & (hits % 2 != {"repeat": 1, "new": 0}.get(part))
            clusters = (hits // 2 + 101 * training_set.window) % _CLUSTERS
            sums[name] = np.bincount(clusters[counted], gains[counted], _CLUSTERS)
        totals[part] = int(np.count_nonzero(truth_sizes)), sums
    return totals


def compare_with_baselines(folds: Sequence[Totals], order: str) -> dict[str, BaselineComparison]:
    """Compares the list `order` with the strongest baseline, by part. The folds must have different users."""
    leads = {}
    for part in folds[0] if folds else ():
        if queries := sum(fold[part][0] for fold in folds):
            shares = {name: sum(fold[part][1][name] for fold in folds) / queries for name in folds[0][part][1]}
            baselines = (name for name in shares if name not in ("blend", "rankers"))
            best = max(baselines, key=lambda name: np.sum(shares[name]))
            margin = 1.96 * np.std(shares[order] - shares[best]) * np.sqrt(_CLUSTERS)
            leads[part] = BaselineComparison(
                float(np.sum(shares[order])), best, float(np.sum(shares[best])), float(margin)
            )
    return leads
