"""Whether a column of items or users was computed from events after a cut-off.

To predict later events is not enough, as a seasonal category does that too. The column must also put the rows in
nearly the order of some statistic of all events, and do so better than any statistic of the earlier ones.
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
_SPELT_DATE = r"\d[-/.]\d\d?[-/.]\d|\d[- ][A-Za-z]{3,9}[- ]\d\d|[A-Za-z]{3,9} \d\d?, \d{4}"


@dataclass(frozen=True)
class Activity:
    """Of rows that had events before the cut-off."""

    cut_off: int
    settled: Array
    """A horizon after each row's first event."""
    known: Array
    """[rows, statistics] of the events before the cut-off, such as counts and last times."""
    outcomes: Array
    """The same with the later events, which a snapshot may hold."""

    def is_known_to(self, column: pa.Array) -> bool:
        values = _amounts(column)
        if values is None and (values := _dates(column)) is not None:
            if not (values >= self.cut_off).any():
                return False
            if self._moves_on(values):
                return True
        if values is None:
            groups = group_numbers(column) + 1
            if not 0 < groups.max(initial=0) <= _MOST_GROUPS:
                return False
            features, distinct = [groups == group for group in np.unique(groups)[1:]], groups.max()
        else:
            ranks, distinct = _ranks(values), len(np.unique(values))
            groups, features = (ranks * _MOST_GROUPS).astype(np.int64), [ranks, _root(values)]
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
            return after <= min(0.1, before) and self._explained_by(features) > 0.2
        # A number that each row has of its own, such as the stock, may know much and follow no statistic.
        least = 0.06 if after <= min(0.25, before) else 0.5 if 5 * distinct > len(groups) else np.inf
        return self._explained_by(features) > least

    def _moves_on(self, dates: Array) -> bool:
        """With the rows' events and past the cut-off, unlike a release date, which only a few orders precede."""
        return bool(np.mean(dates >= self.cut_off) > _LATE_DATES and np.mean(dates > self.settled) > _REWRITTEN_DATES)

    def _explained_by(self, features: list[Array]) -> float:
        """The largest significant partial R² of an outcome, given what was known."""
        ranks = np.column_stack([_ranks(each) for each in self.known.T])
        known = np.column_stack([np.ones(len(ranks)), ranks, ranks**2, ranks**3, *map(_root, self.known.T)])
        if (free := len(known) - known.shape[1] - len(features)) < 5:
            return 0.0
        outcomes = np.column_stack([form(each) for each in self.outcomes.T for form in (_ranks, _root)])
        before, after = (_unexplained(each, outcomes) for each in (known, np.column_stack([known, *features])))
        chance = scipy.special.fdtrc(
            len(features), free, np.maximum(before - after, 0) / len(features) / (after / free)
        )
        return float(np.where(chance < _SIGNIFICANCE, 1 - after / before * (free + len(features)) / free, 0).max())


def _ranks(values: Array) -> Array:
    """From 0 to 1. Equal values share one, and NaN comes first."""
    _, place, counts = np.unique(np.nan_to_num(values, nan=-np.inf), return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[place] / len(values)


def _root(values: Array) -> Array:
    """From 0 to 1. Unlike ranks, it lets the best sellers count most."""
    roots = np.sqrt(np.nan_to_num(values - np.fmin.reduce(values)))
    return roots / max(roots.max(), 1e-30)


def _unexplained(features: Array, outcomes: Array) -> Array:
    return np.square(outcomes - features @ np.linalg.lstsq(features, outcomes, rcond=1e-10)[0]).sum(axis=0) + 1e-9


def _discordance(groups: Array, statistic: Array, ordered: bool) -> float:
    """Of the pairs of rows from two groups, the share that the statistic has the other way round. A tie counts half."""
    place, width = np.unique(statistic, return_inverse=True)[1], groups.max() + 1
    table = np.bincount(place * width + groups, minlength=(place.max() + 1) * width).reshape(-1, width).astype(float)
    above = table.T @ (np.cumsum(table, axis=0) - table / 2)  # [g, h]: the pairs in which g's row is above h's
    wrong = (
        min(np.triu(above, 1).sum(), np.tril(above, -1).sum())
        if ordered
        else np.triu(np.minimum(above, above.T), 1).sum()
    )
    return float(wrong / (above.sum() - np.trace(above)))


def _amounts(column: pa.Array) -> Array | None:
    """Like `numbers`, and also of text such as $1,250."""
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return numbers(pc.replace_substring_regex(column, r"[,\p{Sc}]", "") if is_text else column)


def _dates(column: pa.Array) -> Array | None:
    """Like `times`, and also of text such as 31/01/2024, in whichever order of day and month reads more of it."""
    text = labels(column)
    is_spelt = (pc.mean(pc.match_substring_regex(text, _SPELT_DATE).cast(pa.int8())).as_py() or 0) >= 0.9
    if (found := times(column)) is not None or not is_spelt:
        return found
    import pandas as pd  # slow to import, and most jobs need none

    with warnings.catch_warnings(action="ignore"):
        tried = [pd.to_datetime(text.to_pandas(), utc=True, errors="coerce", dayfirst=first) for first in (False, True)]
    parsed = max(tried, key=lambda each: each.count())
    return np.where(parsed.isna(), np.nan, parsed.dt.as_unit("us").astype("int64")) if parsed.count() else None
