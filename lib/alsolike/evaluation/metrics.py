"""From the blocks' tallies to metrics with intervals."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np

from alsolike.data.log import Log
from alsolike.engine.shards import Shards
from alsolike.evaluation.cases import Cases
from alsolike.evaluation.intervals import clustered_error, interval, standard_error
from alsolike.evaluation.slices import AnySlicing, check_size
from alsolike.evaluation.tallies import MAIN, Key, Yardstick, tally
from alsolike.kernels.accuracy import ACCURACY_METRICS
from alsolike.kernels.dot_products import row_norms
from alsolike.kernels.jit import Array

_EVALRS_MEANS = ("hit_rate", "mrr", "less_wrong", "latent_diversity")


@dataclass(frozen=True)
class Metric:
    """A row of the `metrics` table or, with `versus`, of `comparisons`: the model's value less that one's."""

    model: str
    metric: str
    k: int
    slice: str
    value: float
    low: float | None
    high: float | None
    users: int
    versus: str = ""

    @property
    def winner(self) -> str | None:
        """Of a comparison: the model with the higher value, if the interval leaves no doubt."""
        if self.low is None or self.high is None or self.low <= 0 <= self.high:
            return None
        return self.model if self.value > 0 else self.versus


@dataclass(frozen=True)
class Measured:
    metrics: list[Metric]
    comparisons: list[Metric]
    names: list[str]
    clusters: dict[tuple[str, int], Array]
    """By (model, k): float64[clusters, 3, names], from which folds are pooled."""


def full_yardstick(past: Log, ks: list[int], slicings: Sequence[AnySlicing], vectors: Array | None) -> Yardstick:
    """novelty = −log2 of an item's share of events; popularity_bias = the share of items that have fewer events."""
    events, known = past.summary.item_events, past.known_items
    fewer = np.searchsorted(np.sort(events[known]), events) / known.sum()
    item_values = {"novelty": -np.log2(np.maximum(events, 1) / events.sum()), "popularity_bias": fewer}
    slicers = list({slicer.name: slicer for slicer in (slicing.slicer(past) for slicing in slicings)}.values())
    return Yardstick(ks, slicers, item_values, None if vectors is None else (vectors, row_norms(vectors)), True)


def measure(cases: Shards[Cases], yardstick: Yardstick, known_items: Array) -> Measured:
    """A slice without users has no rows. Coverage and Gini are over the bool[items] `known_items`."""
    shared = cases.share(yardstick)
    moments: dict[Key, Any] = defaultdict(int)
    clusters: dict[tuple[str, int], Any] = defaultdict(int)
    exposure: dict[Key, list[tuple[Array, Array]]] = defaultdict(list)
    for part in cases.map(lambda part: tally(part, shared.value)).collect():
        for key, sums in part.moments:
            moments[key] += sums
        for model_and_k, sums in part.clusters:
            clusters[model_and_k] += sums
        for key, items, counts in part.exposure:
            for name in ("all", key[1]):
                exposure[MAIN, name, *key[2:]].append((items, counts))
    rows = [row for key, sums in moments.items() for row in _means(key, sums, yardstick.metrics)]
    for key, parts in exposure.items():
        if key in moments:
            rows += _spread_over_items(key, int(moments[key][0, 0]), parts, known_items)
    metrics = [row for row in rows if not row.versus]
    metrics += _miss_rate_differences(moments)
    metrics += _evalrs_scores(metrics)
    return Measured(metrics, [row for row in rows if row.versus], yardstick.metrics, dict(clusters))


def pooled(folds: Sequence[Measured]) -> Measured:
    """For the models that ran in all folds.

    Means over all users are over all folds' cases, with intervals that allow for users who are in several folds.
    Any other row is the mean of the folds' values, without an interval.
    """
    if len(folds) == 1:
        return folds[0]
    names = folds[0].names
    shared = [key for key in folds[0].clusters if all(key in fold.clusters for fold in folds)]
    clusters = {key: np.sum([fold.clusters[key] for fold in folds], axis=0) for key in shared}

    def row(model: str, name: str, k: int, counts: Array, totals: Array, versus: str = "") -> Metric:
        mean, is_share = float(totals.sum() / counts.sum()), name in ACCURACY_METRICS and not versus
        bounds = interval(mean, clustered_error(counts, totals), int(np.count_nonzero(counts)), is_share)
        return Metric(model, name, k, "all", mean, *bounds, int(counts.sum()), versus)

    metrics = [
        row(model, name, k, sums[:, 0, column], sums[:, 1, column])
        for (model, k), sums in clusters.items()
        for column, name in enumerate(names)
        if sums[:, 0, column].any()
    ]
    comparisons = [
        row(model, name, k, first[:, 0, column], first[:, 1, column] - second[:, 1, column], other)
        for ((model, k), first), ((other, other_k), second) in combinations(clusters.items(), 2)
        for column, name in enumerate(ACCURACY_METRICS)
        if k == other_k and first[:, 0, column].any()
    ]
    others: dict[tuple[str, str, int, str], list[Metric]] = defaultdict(list)
    for other in (other for fold in folds for other in fold.metrics):
        if (other.model, other.k) in clusters and not (other.slice == "all" and other.metric in names):
            others[other.model, other.metric, other.k, other.slice].append(other)
    metrics += [
        Metric(*key, fmean(row.value for row in rows), None, None, sum(row.users for row in rows))
        for key, rows in others.items()
    ]
    return Measured(metrics, comparisons, names, clusters)


def _means(key: Key, moments: Array, names: list[str]) -> Iterator[Metric]:
    slicing, group, model, versus, k = key
    label = group if slicing == MAIN else f"{slicing}={group}"
    for name, (count, total, squares) in zip(names, moments.T.tolist(), strict=False):
        if count:
            is_share = name in ACCURACY_METRICS and not versus
            bounds = interval(total / count, standard_error(count, total, squares), count, is_share)
            yield Metric(model, name, k, label, total / count, *bounds, int(count), versus)


def _spread_over_items(key: Key, users: int, parts: list[tuple[Array, Array]], known: Array) -> Iterator[Metric]:
    """coverage = the share of items in some list; gini = how unevenly lists are spread over items, from 0 to 1."""
    _, group, model, _, k = key
    items, counts = (np.concatenate(column) for column in zip(*parts, strict=True))
    lists_with = np.sort(np.bincount(items, counts, len(known))[known])
    yield Metric(model, "coverage", k, group, float(np.mean(lists_with > 0)), None, None, users)
    if total := lists_with.sum():
        size = len(lists_with)
        gini = (2 * np.arange(1, size + 1) - size - 1) @ lists_with / (size * total)
        yield Metric(model, "gini", k, group, float(gini), None, None, users)


def _miss_rate_differences(moments: dict[Key, Array]) -> list[Metric]:
    """mred = −mean over a slicing's groups of |the group's miss rate − everyone's|. 0 is even."""
    hit_rate = ACCURACY_METRICS.index("hit_rate")
    groups: dict[tuple[str, str, int], list[Array]] = defaultdict(list)
    for (slicing, _, model, _, k), sums in moments.items():
        if slicing != MAIN:
            groups[slicing, model, k].append(sums[:2, hit_rate])
    rows = []
    for (slicing, model, k), parts in groups.items():
        check_size(slicing, len(parts))
        counts, hits = np.transpose(parts)
        gap = np.abs(hits / counts - hits.sum() / counts.sum()).mean()
        rows.append(Metric(model, "mred", k, slicing, -float(gap), None, None, int(counts.sum())))
    return rows


def _evalrs_scores(metrics: list[Metric]) -> list[Metric]:
    """The mean of hit rate, MRR, being less wrong, latent diversity and every slicing's MRED."""
    parts: dict[tuple[str, int], list[Metric]] = defaultdict(list)
    for row in metrics:
        if row.metric == "mred" or (row.slice == "all" and row.metric in _EVALRS_MEANS):
            parts[row.model, row.k].append(row)
    return [
        Metric(model, "evalrs_score", k, "all", fmean(row.value for row in rows), None, None, rows[0].users)
        for (model, k), rows in parts.items()
        if {*_EVALRS_MEANS} <= {row.metric for row in rows}
    ]
