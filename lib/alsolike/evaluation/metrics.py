"""Means over users, summed block by block."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from alsolike.engine.codec import packable
from alsolike.engine.shards import Shards
from alsolike.evaluation.cases import Cases
from alsolike.kernels.accuracy import ACCURACY_METRICS, accuracy
from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.jit import Array

_Z_95 = 1.959964


@dataclass(frozen=True)
class Metric:
    """A row of the `metrics` table."""

    model: str
    metric: str
    k: int
    slice: str
    value: float
    low: float | None
    high: float | None
    users: int


@packable("tally")
@dataclass(frozen=True)
class _Tally:
    model: str
    slice: str
    users: int
    sums: Array
    squares: Array
    recommended: Array
    """One bit per item."""


def measure(cases: Shards[Cases], k: int, known_items: Array) -> list[Metric]:
    """Every model's metrics for all, warm and cold users. A slice without users has no rows.

    Coverage is the share of bool[items] `known_items` that is in the list of some user of the slice.
    """
    groups: dict[tuple[str, str], list[_Tally]] = {}
    for tally in cases.flat_map(partial(_tallies, k=k)).collect():
        groups.setdefault((tally.slice, tally.model), []).append(tally)
    return [metric for tallies in groups.values() for metric in _metrics(tallies, k, known_items)]


def _tallies(cases: Cases, k: int) -> Iterator[_Tally]:
    items, warm = cases.past.item_count, cases.warm
    for model, lists in cases.lists.items():
        values = accuracy(lists, cases.truth, k, items + lists.shape[1])
        for name, chosen in {"all": np.ones_like(warm), "warm": warm, "cold": ~warm}.items():
            listed, recommended = lists[chosen, :k], np.zeros(items + lists.shape[1], bool)
            recommended[listed[listed != NO_ITEM]] = True
            sums, squares = values[chosen].sum(axis=0), np.square(values[chosen]).sum(axis=0)
            yield _Tally(model, name, len(listed), sums, squares, np.packbits(recommended[:items]))


def _metrics(tallies: list[_Tally], k: int, known_items: Array) -> Iterator[Metric]:
    model, slice_name, users = tallies[0].model, tallies[0].slice, sum(tally.users for tally in tallies)
    if not users:
        return
    means = np.sum([tally.sums for tally in tallies], axis=0) / users
    variances = np.maximum(np.sum([tally.squares for tally in tallies], axis=0) / users - means**2, 0)
    for name, mean, variance in zip(ACCURACY_METRICS, means.tolist(), variances.tolist(), strict=True):
        margin = _Z_95 * (variance / (users - 1)) ** 0.5 if users > 1 else 1.0
        yield Metric(model, name, k, slice_name, mean, max(mean - margin, 0.0), min(mean + margin, 1.0), users)
    recommended = np.unpackbits(np.bitwise_or.reduce([tally.recommended for tally in tallies]), count=len(known_items))
    yield Metric(model, "coverage", k, slice_name, float(recommended[known_items].mean()), None, None, users)
