"""Columns of `items` and `users` that were written after a cut-off, found by what they know of later events.

A snapshot's `updated_at` or `units_sold` makes any backtest look good, and tells nothing about next week.
"""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from alsolike.data.block import Block
from alsolike.data.columns import VALUE
from alsolike.data.log import Log
from alsolike.data.traits import group_numbers, labels, numbers, times, tokens
from alsolike.engine.blas import one_thread
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import row_numbers

_MOST_ROWS = 20_000
_LATE_DATES = 0.02
_SPELT_DATE = r"^(\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]|[A-Za-z]{3,9} \d\d?, )\d{4}\b"
_FEW_LABELS = 32
_EXPLAINED = {"numbers": 0.06, "labels": 0.2, "words": 0.3}
"""The share of what the past leaves unexplained. A season lets a true category or title explain some."""
_SIGNIFICANCE = 1e-5
_MAXIMA = 3


def leaking_columns(log: Log, cut_offs: Sequence[int], horizon: int, targets: list[str]) -> list[str]:
    """Those that know what happened after any of these times."""
    span, found = (log.summary.oldest, log.summary.newest), list[str]()
    sample = next(number for number, users in enumerate(log.summary.block_users) if users)

    def of_items(block: Block) -> Array:
        parts = [_activity(block, block.item, block.item_count, cut, horizon, span, targets) for cut in cut_offs]
        return np.stack(parts, axis=1)

    def of_users(block: Block) -> Iterator[str]:
        for cut in cut_offs if block.number == sample and block.attributes is not None else ():
            activity = _activity(block, row_numbers(block.offsets), len(block), cut, horizon, span, targets)
            yield from _leaks(block.attributes, activity[:, None], [cut])
            yield from _knowing_later_items(block, cut)

    if log.catalogue.names and cut_offs:
        found += _leaks(log.catalogue.attributes, log.by_item(of_items, _combined), cut_offs)
    if log.summary.user_columns and cut_offs:
        found += log.blocks.flat_map(of_users).collect()
    return list(dict.fromkeys(found))


def _activity(
    block: Block, owner: Array, count: int, cut: int, horizon: int, span: tuple[int, int], targets: list[str]
) -> Array:
    """float64[items or users, 13]. The first three columns are maxima, and the others sums. See `_sides`."""
    time, past, activity = block.time, block.time < cut, np.zeros((13, count))
    for row, amounts in zip(
        activity, [(span[1] + 1 - time) * past, (time + 1 - span[0]) * past, time + 1 - span[0]], strict=False
    ):
        np.maximum.at(row, owner, amounts.astype(np.float64))
    is_target = block.is_kind(targets)
    values = np.nan_to_num(block.extras[VALUE], nan=1).clip(0, 1e12) * is_target if VALUE in block.extras else is_target
    sums = [each * side for side in (past, ~past) for each in (1, is_target, values)]
    sums += [past & (time >= cut - back * horizon) for back in (1, 4)]
    sums += [~past & (time < cut + horizon), time > span[1] - horizon]
    for row, amounts in zip(activity[_MAXIMA:], sums, strict=True):
        row[:] = np.bincount(owner, amounts, count)
    return activity.T


def _combined(so_far: Array, part: Array) -> Array:
    return np.where(np.arange(part.shape[-1]) < _MAXIMA, np.maximum(so_far, part), so_far + part)


def _sides(activity: Array) -> tuple[Array, Array]:
    """What was known at the cut-off, and what a snapshot may hold, as ranks and as roots: [rows, features]."""
    first, last, latest, *rest = activity.T
    past, later, lately, (next_horizon, last_horizon) = rest[:3], rest[3:6], rest[6:8], rest[8:]
    ranks = np.column_stack([_ranks(each) for each in (first, last, *past, *lately)])
    known = np.column_stack([ranks, ranks**2, ranks**3, *np.sqrt([*past, *lately]), np.ones(len(first))])
    outcomes = [latest, *np.add(past, later), later[0], next_horizon, last_horizon]
    return known, np.column_stack([*map(_ranks, outcomes), np.sqrt(next_horizon), later[0] > 0])


def _ranks(values: Array) -> Array:
    """From 0 to 1. Equal values share one, and NaN comes first."""
    _, place, counts = np.unique(np.nan_to_num(values, nan=-np.inf), return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[place] / len(values)


def _leaks(table: pa.Table, activities: Array, cut_offs: Sequence[int]) -> Iterator[str]:
    """`activities` is [rows, cut-offs, 13]. Rows are in the order of their hashes, so the first are a random sample."""
    for number, cut in enumerate(cut_offs):
        if not len(rows := np.flatnonzero(activities[:, number, 0])[:_MOST_ROWS]):
            continue
        known, outcomes = _sides(activities[rows, number])
        with one_thread():
            for name, column in zip(table.column_names, table.take(rows).columns, strict=True):
                if _is_leak(column.combine_chunks(), known, outcomes, cut):
                    yield name


def _is_leak(column: pa.Array, known: Array, outcomes: Array, cut: int) -> bool:
    if (values := numbers(column)) is None:
        values = _dates(column)
        if values is not None and np.mean(values >= cut) > _LATE_DATES:
            return True  # what already had events has a date that was yet to come
    form, share, chance = _explained(column, values, known, outcomes)
    return bool(((share > _EXPLAINED[form]) & (chance < _SIGNIFICANCE)).any())


def _dates(column: pa.Array) -> Array | None:
    """Like `times`, and also of text such as 31/01/2024, in whichever order of day and month reads more of it."""
    text = labels(column)
    if (pc.mean(pc.match_substring_regex(text, _SPELT_DATE).cast(pa.int8())).as_py() or 0) < 0.9:
        return times(column)
    import pandas as pd  # slow to import, and most jobs need none

    with warnings.catch_warnings(action="ignore"):
        tried = [pd.to_datetime(text.to_pandas(), utc=True, errors="coerce", dayfirst=first) for first in (True, False)]
    parsed = max(tried, key=lambda each: each.count())
    return np.where(parsed.isna(), np.nan, parsed.dt.as_unit("us").astype("int64")) if parsed.count() else None


def _explained(column: pa.Array, values: Array | None, known: Array, outcomes: Array) -> tuple[str, Array, Array]:
    """The column's form, and for each outcome its partial R² given what was known, and the F-test's p-value."""
    left = _residuals(known, outcomes)
    if values is not None:
        form, features = "numbers", [_ranks(values), np.sqrt(np.abs(np.nan_to_num(values - np.fmin.reduce(values))))]
    elif (groups := group_numbers(column)).max() < _FEW_LABELS:
        form, features = "labels", [groups == group for group in range(groups.max() + 1)]
    else:
        form, features = "words", _means_of_others(column, left)
    free = len(known) - known.shape[1] - len(features)
    if not features or free < 5:
        return form, np.zeros(1), np.ones(1)
    before, after = (
        np.square(each).sum(axis=0) + 1e-9 for each in (left, _residuals(np.column_stack([known, *features]), outcomes))
    )
    ratio = np.maximum(before - after, 0) / len(features) / (after / free)
    adjusted = 1 - after / before * (free + len(features)) / free
    return form, adjusted, scipy.special.fdtrc(len(features), free, ratio)


def _residuals(features: Array, outcomes: Array) -> Array:
    scaled = features / np.abs(features).max(axis=0).clip(min=1e-30)
    return outcomes - scaled @ np.linalg.lstsq(scaled, outcomes, rcond=1e-10)[0]


def _means_of_others(column: pa.Array, left: Array) -> list[Array]:
    """For each outcome, what a row's values or words lead one to expect, from the other half of the rows."""
    sets, width = tokens(column)
    row = row_numbers(sets.offsets)
    own, other = 2 * sets.columns + row % 2, 2 * sets.columns + 1 - row % 2
    counts = np.bincount(own, minlength=2 * width)[other] + 3
    return [np.bincount(row, np.bincount(own, each[row], 2 * width)[other] / counts, len(left)) for each in left.T]


def _knowing_later_items(block: Block, cut: int) -> Iterator[str]:
    """Such as a user's `last_category`: users who share its value agree far more on their last item than they did."""
    before = block.where(block.time < cut)
    users = np.flatnonzero((np.diff(before.offsets) > 0) & (np.diff(before.offsets) < np.diff(block.offsets)))
    lasts = [each.item[each.offsets[users + 1] - 1] for each in (before, block)]

    def agreeing(*keys: Array) -> int:
        """The pairs of users that are equal in all."""
        counts = np.unique(np.column_stack(keys), axis=0, return_counts=True)[1]
        return int((counts * (counts - 1) // 2).sum())

    for name in block.attributes.column_names if len(users) > 100 else ():  # type: ignore[union-attr]
        groups = group_numbers(block.attributes[name].combine_chunks())[users]  # type: ignore[index]
        chance = agreeing(groups) / agreeing(np.zeros(len(users)))
        then, now = ((agreeing(groups, last) + 30) / (chance * agreeing(last) + 30) for last in lasts)
        if now > 1.5 * max(then, 1):
            yield name
