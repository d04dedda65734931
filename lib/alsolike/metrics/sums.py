"""Each user's metrics, summed per group within a block. Only such sums leave the executors."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from alsolike.engine.codec import packable
from alsolike.kernels.accuracy import ACCURACY_METRICS, LATENT_METRICS, accuracy, latent, mean_over_list
from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.jit import Array
from alsolike.metrics.ground_truth import HeldOutUsers
from alsolike.metrics.slices import Slicer

MAIN = ""
"""The built-in slicing: all, warm and cold users, and the repeat and new parts of the ground truth."""
CLUSTERS = 256

Key = tuple[str, str, str, str, int]
"""(slicing, group, model, the model that is subtracted or "", k)."""


@packable("metric_settings")
@dataclass(frozen=True)
class MetricSettings:
    """All that is needed to evaluate a block's lists."""

    ks: list[int]
    slicers: list[Slicer] = field(default_factory=list)
    item_values: dict[str, Array] = field(default_factory=dict)
    """Metrics that are the mean over a list of one value per item."""
    embedding: tuple[Array, Array] | None = None
    """Vectors and their norms."""
    exposure: bool = False

    @property
    def metrics(self) -> list[str]:
        return [*ACCURACY_METRICS, *self.item_values, *(LATENT_METRICS if self.embedding else ())]


@packable("metric_sums")
@dataclass(frozen=True)
class MetricSums:
    moments: list[tuple[Key, Array]]
    """float64[3, metrics]: the number of users for whom a metric is defined, its sum, and its sum of squares."""
    clusters: list[tuple[tuple[str, int], Array]]
    """By (model, k): the same moments for all users, split into CLUSTERS groups by hash."""
    exposure: list[tuple[Key, Array, Array]]
    """Items, and the number of lists that each is in."""


def tally(held_out: HeldOutUsers, settings: MetricSettings) -> MetricSums:
    everyone, warm = np.arange(len(held_out.past)), held_out.warm
    main_user, main_group = np.r_[everyone, everyone], np.r_[np.zeros_like(everyone), np.where(warm, 1, 2)]
    main_names, cluster = ["all", "warm", "cold"], (held_out.past.users.hashes % CLUSTERS).astype(np.int64)
    sliced = {slicer.name: slicer.slice(held_out) for slicer in settings.slicers}
    result = MetricSums([], [], [])

    def add(slicing: str, names: list[str], group: Array, values: Array, model: str, other: str, k: int) -> None:
        moments = _moments(group, len(names), values)
        for number in np.flatnonzero(moments[:, 0, 0]):
            result.moments.append(((slicing, names[number], model, other, k), moments[number]))

    for k in settings.ks:
        values = {model: _per_user(lists, held_out, settings, k) for model, lists in held_out.lists.items()}
        for model, lists in held_out.lists.items():
            add(MAIN, main_names, main_group, values[model][main_user], model, "", k)
            result.clusters.append(((model, k), _moments(cluster, CLUSTERS, values[model])))
            for name, part in sliced.items():
                found = values[model][part.user] if part.truth is None else accuracy(lists, part.user, part.truth, k)
                add(name, part.names, part.group, found[:, : len(ACCURACY_METRICS)], model, "", k)
            if settings.exposure:
                result.exposure.extend(_exposure(lists[:, :k], warm, held_out.past.item_count, model, k))
        for model, other in combinations(values, 2):
            add(MAIN, main_names, main_group, (values[model] - values[other])[main_user], model, other, k)
        for name, truth in held_out.parts.items():
            users = np.flatnonzero(np.diff(truth.offsets))
            values = {model: accuracy(lists, users, truth.take(users), k) for model, lists in held_out.lists.items()}
            for model, other in [*((model, "") for model in values), *combinations(values, 2)]:
                difference = values[model] - (values[other] if other else 0)
                add(MAIN, [name], np.zeros_like(users), difference, model, other, k)
    return result


def _per_user(lists: Array, held_out: HeldOutUsers, settings: MetricSettings, k: int) -> Array:
    """float64[users, metrics], NaN where a metric is not defined."""
    hits = accuracy(lists, np.arange(len(lists)), held_out.truth, k)
    columns = [hits, *(mean_over_list(lists, k, values)[:, None] for values in settings.item_values.values())]
    if settings.embedding:
        columns.append(latent(lists, held_out.truth, k, *settings.embedding))
        columns[-1][hits[:, ACCURACY_METRICS.index("hit_rate")] > 0, LATENT_METRICS.index("less_wrong")] = np.nan
    return np.hstack(columns)


def _moments(group: Array, groups: int, values: Array) -> Array:
    """float64[groups, 3, metrics]."""
    defined = np.isfinite(values)
    values = np.where(defined, values, 0)
    sums = [[np.bincount(group, column, groups) for column in power.T] for power in (defined, values, values * values)]
    return np.array(sums, np.float64).transpose(2, 0, 1)


def _exposure(lists: Array, warm: Array, items: int, model: str, k: int) -> Iterator[tuple[Key, Array, Array]]:
    for name, chosen in {"warm": lists[warm], "cold": lists[~warm]}.items():
        listed, counts = np.unique(chosen[(chosen != NO_ITEM) & (chosen < items)], return_counts=True)
        yield (MAIN, name, model, "", k), listed, counts.astype(np.int32)
