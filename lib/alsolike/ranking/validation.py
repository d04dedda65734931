"""A second stage against the baselines, on a lesson that it has not learnt from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from alsolike.engine.codec import stored
from alsolike.kernels.jit import Array
from alsolike.ranking.training_set import DISCOUNTS, MISS, VALIDATION_DEPTH, TrainingSet, hit_worth, places_by

_CLUSTERS = 1024

Totals = dict[str, tuple[int, dict[str, Array]]]
"""By part of the truth: the queries that have some, and for each list its NDCG summed by clusters of hits."""


@stored("lead", "own baseline theirs margin")
class Lead(NamedTuple):
    """NDCG@10 on one part of the truth, against the strongest baseline there."""

    own: float
    baseline: str
    theirs: float
    margin: float
    """Of the difference, at 95%. Which items did well in a window is luck too, so it is items that are independent."""


def totals_of(training_set: TrainingSet, orders: dict[str, Array]) -> Totals:
    """`orders` are scores of its rows."""
    lists, totals = dict(training_set.baselines), {}
    if training_set.hits is None:
        return {}
    if "recent" in training_set.listed:  # the popularity whose half-life `auto` has chosen
        orders = orders | {"recent": training_set.column("rank.recent")}
    for name, scores in orders.items():
        places, lists[name] = (
            places_by(scores, training_set.offsets),
            np.full((VALIDATION_DEPTH, len(training_set.hashes)), MISS),
        )
        top = places < VALIDATION_DEPTH
        lists[name][places[top], training_set.query[top]] = training_set.hits[top]
    for part, to_find in training_set.to_find.items():
        gains, sums = DISCOUNTS[:, None] * hit_worth(to_find), {}
        for name, hits in lists.items():
            counted = (hits != MISS) & (hits % 2 != {"repeat": 1, "new": 0}.get(part))
            clusters = (hits // 2 + 101 * training_set.window) % _CLUSTERS
            sums[name] = np.bincount(clusters[counted], gains[counted], _CLUSTERS)
        totals[part] = int(np.count_nonzero(to_find)), sums
    return totals


def leads_of(folds: Sequence[Totals], order: str) -> dict[str, Lead]:
    """By part, for folds with different users."""
    leads = {}
    for part in folds[0] if folds else ():
        if queries := sum(fold[part][0] for fold in folds):
            shares = {name: sum(fold[part][1][name] for fold in folds) / queries for name in folds[0][part][1]}
            rival = max(
                (name for name in shares if name not in ("blend", "rankers")), key=lambda name: np.sum(shares[name])
            )
            margin = 1.96 * np.std(shares[order] - shares[rival]) * np.sqrt(_CLUSTERS)
            leads[part] = Lead(float(np.sum(shares[order])), rival, float(np.sum(shares[rival])), float(margin))
    return leads
