"""Turns per-block sums into metrics with confidence intervals."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from alsolike.dataset.log import Log
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.kernels.accuracy import ACCURACY_METRICS
from alsolike.kernels.dot_products import row_norms
from alsolike.kernels.jit import Array
from alsolike.metrics.ground_truth import HeldOutUsers
from alsolike.metrics.intervals import clustered_error, interval, standard_error
from alsolike.metrics.slices import AnySlicing, Slicer, check_size
from alsolike.metrics.sums import MAIN, Key, MetricSettings, tally

_EVALRS_MEANS = ("hit_rate", "mrr", "less_wrong", "latent_diversity")


@dataclass(frozen=True)
class Metric:
    """A row of the `metrics` table. With `versus`, a row of `comparisons`: `model`'s value minus `versus`'s."""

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
        """For a comparison: the model with the higher value, or None if the interval includes 0."""
        if self.low is None or self.high is None or self.low <= 0 <= self.high:
            return None
        return self.model if self.value > 0 else self.versus


@dataclass(frozen=True)
class Measurements:
    metrics: list[Metric]
    comparisons: list[Metric]
    names: list[str]
    clusters: dict[tuple[str, int], Array]
    """By (model, k): float64[clusters, 3, names], from which folds are pooled."""
    moments: dict[Key, Array]

    def only(self, models: set[str]) -> "Measurements":
        metrics = [row for row in self.metrics if row.model in models]
        comparisons = [row for row in self.comparisons if {row.model, row.versus} <= models]
        return replace(self, metrics=metrics, comparisons=comparisons)


def all_metric_settings(
    past: Log, ks: list[int], slicings: Sequence[AnySlicing], vectors: Array | None
) -> MetricSettings:
    """novelty = −log2 of an item's share of events; popularity_bias = the share of items that have fewer events."""
    events, known = past.summary.item_events, past.known_items
    fewer = np.searchsorted(np.sort(events[known]), events) / max(known.sum(), 1)
    item_values = {"novelty": -np.log2(np.maximum(events, 1) / max(events.sum(), 1)), "popularity_bias": fewer}
    embedding = None if vectors is None else (vectors, row_norms(vectors))
    return MetricSettings(ks, slicers_of(past, slicings), item_values, embedding, True)


def slicers_of(past: Log, slicings: Sequence[AnySlicing]) -> list[Slicer]:
    slicers = [slicing.slicer(past) for slicing in slicings]
    if len({slicer.name for slicer in slicers}) < len(slicers):
        raise InputError("`evaluation.slices` slices twice by the same thing. Keep one of the two.")
    return slicers


def measure(held_out: Shards[HeldOutUsers], settings: MetricSettings, known_items: Array) -> Measurements:
    """A slice without users has no rows. Coverage and Gini are over the bool[items] `known_items`."""
    shared = held_out.share(settings)
    moments: dict[Key, Any] = defaultdict(int)
    clusters: dict[tuple[str, int], Any] = defaultdict(int)
    exposure: dict[Key, list[tuple[Array, Array]]] = defaultdict(list)
    for part in held_out.map(lambda part: tally(part, shared.value)).collect():
        for key, sums in part.moments:
            moments[key] += sums
        for model_and_k, sums in part.clusters:
            clusters[model_and_k] += sums
        for key, items, counts in part.exposure:
            for name in ("all", key[1]):
                exposure[MAIN, name, *key[2:]].append((items, counts))
    rows = [row for key, sums in moments.items() for row in _means(key, [sums], settings.metrics)]
    for key, parts in exposure.items():
        if key in moments:
            rows += _coverage_and_gini(key, int(moments[key][0, 0]), parts, known_items)
    metrics = [row for row in rows if not row.versus]
    metrics += _miss_rate_differences(moments)
    metrics += _evalrs_scores(metrics)
    return Measurements(metrics, [row for row in rows if row.versus], settings.metrics, dict(clusters), dict(moments))


def pooled(folds: Sequence[Measurements]) -> Measurements:
    """Pools the folds, for the models that ran in all. Metrics that are not per user are averaged over folds."""
    if len(folds) == 1:
        return folds[0]
    names, shared = folds[0].names, [key for key in folds[0].clusters if all(key in fold.clusters for fold in folds)]
    clusters = {key: np.sum([fold.clusters[key] for fold in folds], axis=0) for key in shared}
    moments: dict[Key, list[Array]] = defaultdict(list)
    others: dict[tuple[str, str, int, str], list[Metric]] = defaultdict(list)
    for fold in folds:
        for key, sums in fold.moments.items():
            moments[key].append(sums)
        for row in fold.metrics:
            if row.metric not in names:
                others[row.model, row.metric, row.k, row.slice].append(row)
    rows = [_clustered(row, clusters, names) for key, parts in moments.items() for row in _means(key, parts, names)]
    rows += [
        Metric(*key, fmean(row.value for row in parts), None, None, sum(row.users for row in parts))
        for key, parts in others.items()
    ]
    measured = Measurements([row for row in rows if not row.versus], [row for row in rows if row.versus], names, {}, {})
    return measured.only({model for model, _ in shared})


def _clustered(row: Metric, clusters: dict[tuple[str, int], Array], names: list[str]) -> Metric:
    """Narrows the interval of an accuracy metric over all users, by clustering the users who recur in folds."""
    ran_in_all = all((model, row.k) in clusters for model in (row.model, row.versus or row.model))
    if row.slice != "all" or row.metric not in ACCURACY_METRICS or not ran_in_all:
        return row
    counts, totals, _ = clusters[row.model, row.k][:, :, names.index(row.metric)].T
    if row.versus:
        totals = totals - clusters[row.versus, row.k][:, 1, names.index(row.metric)]
    low, high = interval(row.value, clustered_error(counts, totals), int(np.count_nonzero(counts)), not row.versus)
    return replace(row, low=low, high=high)


def _means(key: Key, folds: list[Array], names: list[str]) -> Iterator[Metric]:
    """Means from each fold's moments. Standard errors are added: the worst case, of the same users in each fold."""
    slicing, group, model, versus, k = key
    label = group if slicing == MAIN else f"{slicing}={group}"
    for name, moments in zip(names, np.transpose(folds, (2, 0, 1)).tolist(), strict=False):
        counts, totals, _ = zip(*moments, strict=True)
        if count := sum(counts):
            mean, error = sum(totals) / count, sum(fold[0] * standard_error(*fold) for fold in moments) / count
            bounds = interval(mean, error, max(counts), is_share=name in ACCURACY_METRICS and not versus)
            yield Metric(model, name, k, label, mean, *bounds, int(count), versus)


def _coverage_and_gini(key: Key, users: int, parts: list[tuple[Array, Array]], known: Array) -> Iterator[Metric]:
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
    """The mean of hit_rate, mrr, less_wrong, latent_diversity and every slicing's mred."""
    parts: dict[tuple[str, int], list[Metric]] = defaultdict(list)
    for row in metrics:
        if row.metric == "mred" or (row.slice == "all" and row.metric in _EVALRS_MEANS):
            parts[row.model, row.k].append(row)
    return [
        Metric(model, "evalrs_score", k, "all", fmean(row.value for row in rows), None, None, rows[0].users)
        for (model, k), rows in parts.items()
        if {*_EVALRS_MEANS} <= {row.metric for row in rows}
    ]
