"""Tests whether a column of items or users was computed from events after a cut-off.

Predicting later events is not enough, as a seasonal category does that too. The column must also order the rows nearly
as some statistic of all events does, and match it better than any statistic of the earlier events.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from alsolike.dataset.attribute_encoding import group_numbers, labels, numbers, times
from alsolike.kernels.jit import Array

_LATE_DATES, _REWRITTEN_DATES = 0.02, 0.2
_MOST_GROUPS = 32
_SIGNIFICANCE = 1e-5
_NEARLY_EXACT = 0.01
_FEWEST_PAIRS = 100
_NON_ISO_DATE = r"\d[-/.]\d\d?[-/.]\d|\d[- ][A-Za-z]{3,9}[- ]\d\d|[A-Za-z]{3,9} \d\d?, \d{4}"


@dataclass(frozen=True)
class Activity:
    """Event statistics of the items or users that had events before the cut-off."""

    cut_off: float
    settled: Array
    """The time one horizon after each row's first event."""
    known: Array
    """[rows, statistics] of the events before the cut-off, such as counts and last times."""
    outcomes: Array
    """The same statistics with the later events included, as a snapshot may have them."""

    def is_leaked_by(self, column: pa.Array) -> bool:
        values = _amounts(column)
        if values is None and (values := _dates(column)) is not None:
            if not (values >= self.cut_off).any():
                return False
            if self._follows_events(values):
                return True
        if values is None:
            groups = group_numbers(column) + 1
            if not 0 < groups.max(initial=0) <= _MOST_GROUPS:
                return False
            features, distinct = [groups == group for group in np.unique(groups)[1:]], groups.max()
        else:
            ranks, distinct = _ranks(values), len(np.unique(values))
            groups, features = (ranks * _MOST_GROUPS).astype(np.int64), [ranks, _scaled_roots(values)]
        if not features or len(np.unique(groups)) < 2:
            return False
        before, after = (
            min(_discordance(groups, statistic, values is not None) for statistic in side.T)
            for side in (self.known, self.outcomes)
        )
        sizes = np.bincount(groups)
        if after <= _NEARLY_EXACT and 3 * after < before and (sizes.sum() ** 2 - sizes @ sizes) / 2 >= _FEWEST_PAIRS:
            return True
        if distinct <= _MOST_GROUPS:
            return after <= min(0.1, before) and self._partial_r2(features) > 0.2
        # A near-unique number, such as the stock, may leak without following any one statistic.
        least = 0.06 if after <= min(0.25, before) else 0.5 if 5 * distinct > len(groups) else np.inf
        return self._partial_r2(features) > least

    def _follows_events(self, dates: Array) -> bool:
        """Whether dates follow the rows' events past the cut-off, unlike release dates, which few orders precede."""
        return bool(np.mean(dates >= self.cut_off) > _LATE_DATES and np.mean(dates > self.settled) > _REWRITTEN_DATES)

    def _partial_r2(self, features: list[Array]) -> float:
        """The largest significant partial R² of the features for an outcome, given the earlier statistics."""
        ranks = np.column_stack([_ranks(each) for each in self.known.T])
        known = np.column_stack([np.ones(len(ranks)), ranks, ranks**2, ranks**3, *map(_scaled_roots, self.known.T)])
        if (degrees := len(known) - known.shape[1] - len(features)) < 5:
            return 0.0
        outcomes = np.column_stack([form(each) for each in self.outcomes.T for form in (_ranks, _scaled_roots)])
        before, after = (_residual_squares(each, outcomes) for each in (known, np.column_stack([known, *features])))
        f_statistic = np.maximum(before - after, 0) / len(features) / (after / degrees)
        chance = scipy.special.fdtrc(len(features), degrees, f_statistic)
        return float(
            np.where(chance < _SIGNIFICANCE, 1 - after / before * (degrees + len(features)) / degrees, 0).max()
        )


def _ranks(values: Array) -> Array:
    """Ranks scaled to 0..1. Ties share a rank, and NaN comes first."""
    _, place, counts = np.unique(np.nan_to_num(values, nan=-np.inf), return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[place] / len(values)


def _scaled_roots(values: Array) -> Array:
    """Square roots scaled to 0..1. Unlike ranks, they let the best sellers count most."""
    roots = np.sqrt(np.nan_to_num(values - np.fmin.reduce(values)))
    return roots / max(roots.max(), 1e-30)


def _residual_squares(features: Array, outcomes: Array) -> Array:
    return np.square(outcomes - features @ np.linalg.lstsq(features, outcomes, rcond=1e-10)[0]).sum(axis=0) + 1e-9


def _discordance(groups: Array, statistic: Array, ordered: bool) -> float:
    """The share of pairs of rows from different groups that the statistic orders the other way. A tie counts half."""
    place, width = np.unique(statistic, return_inverse=True)[1], groups.max() + 1
    table = np.bincount(place * width + groups, minlength=(place.max() + 1) * width).reshape(-1, width).astype(float)
    above = table.T @ (np.cumsum(table, axis=0) - table / 2)  # [g, h]: the pairs in which g's row is above h's
    if ordered:
        wrong = min(np.triu(above, 1).sum(), np.tril(above, -1).sum())
    else:
        wrong = np.triu(np.minimum(above, above.T), 1).sum()
    return float(wrong / (above.sum() - np.trace(above)))


def _amounts(column: pa.Array) -> Array | None:
    """Like `numbers`, but also reads text such as $1,250."""
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return numbers(pc.replace_substring_regex(column, r"[,\p{Sc}]", "") if is_text else column)


def _dates(column: pa.Array) -> Array | None:
    """Like `times`, but also reads text such as 31/01/2024, with day and month in the order that parses most rows."""
    text = labels(column)
    looks_like_dates = (pc.mean(pc.match_substring_regex(text, _NON_ISO_DATE).cast(pa.int8())).as_py() or 0) >= 0.9
    if (found := times(column)) is not None or not looks_like_dates:
        return found
    import pandas as pd  # slow to import, and most jobs need none

    with warnings.catch_warnings(action="ignore"):
        tried = [pd.to_datetime(text.to_pandas(), utc=True, errors="coerce", dayfirst=first) for first in (False, True)]
    parsed = max(tried, key=lambda each: each.count())
    return np.where(parsed.isna(), np.nan, parsed.dt.as_unit("us").astype("int64")) if parsed.count() else None
