"""Finds the columns of `items` that are levels of categories, from how their values nest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa

from alsolike.dataset.attribute_encoding import group_numbers
from alsolike.dataset.column_profiles import ColumnProfile
from alsolike.kernels.jit import Array

ItemPairs = Callable[[], tuple[Array, Array]]
"""Gives a sample of pairs of items that one user had in a row."""

MOST_LEVELS = 4

_LEAST_NESTING = 0.8
_LEAST_EVIDENCE = 8
_LEAST_DEPENDENCE = 0.1
_FEWEST_PAIRS = 100
_FINER = 1.2
_TINY = 20


@dataclass(frozen=True)
class _Level:
    column: ColumnProfile
    hint: int
    """How strongly its name, or that of its code, says that it is a category."""

    @property
    def is_doubtful(self) -> bool:
        """Plain numbers, or just two values, need more evidence than their own column."""
        column = self.column
        return not self.hint and (column.is_number or (column.distinct == 2 and column.filled > _TINY))


def most_categories(rows: int) -> float:
    """A column with more values than this, and no telling name, is about single products."""
    return float(rows**0.75)


def find_hierarchy(columns: list[ColumnProfile], attributes: pa.Table, pairs: ItemPairs | None) -> list[str]:
    """The best chain of columns in which each value lies within one value of the column before."""
    chains: list[list[_Level]] = []
    for level in sorted(_levels(columns), key=lambda level: level.column.distinct):
        above = [chain for chain in chains if _is_below(level, chain[-1])]
        chains.append([*max(above, key=_merit, default=[]), level][-MOST_LEVELS:])
    sample = cache(pairs) if pairs else None

    def dependence(chain: list[_Level]) -> float:
        if sample is None or len(sample()[0]) < _FEWEST_PAIRS:
            return 0
        codes = group_numbers(attributes[chain[-1].column.name].combine_chunks())
        return _dependence(*(codes[items] for items in sample()))

    sure = [chain for chain in chains if len(chain) > 1 or not chain[0].is_doubtful]
    chains = sure or [chain for chain in chains if dependence(chain) > _LEAST_DEPENDENCE]
    most = max(map(_merit, chains), default=None)
    best = [chain for chain in chains if _merit(chain) == most]
    if len(best) > 1:
        best = [max(best, key=lambda chain: (dependence(chain), chain[-1].column.distinct))]
    return [level.column.name for chain in best for level in chain]


def _levels(columns: list[ColumnProfile]) -> list[_Level]:
    """Of a code and its name, only the name."""
    found = [_Level(column, _hint(column)) for column in columns if _may_be_category(column)]
    levels: list[_Level] = []
    for level in sorted(found, key=lambda level: (not level.column.is_wordy, -level.hint)):
        twin = next((at for at, other in enumerate(levels) if _are_twins(level.column, other.column)), None)
        if twin is None:
            levels.append(level)
        else:
            levels[twin] = _Level(levels[twin].column, max(levels[twin].hint, level.hint))
    return levels


def _hint(column: ColumnProfile) -> int:
    if column.path_separator:
        return 7  # as much as two levels that are named like categories
    return 3 if column.is_named("category") else int(column.is_named("grouping"))


def _may_be_category(column: ColumnProfile) -> bool:
    if column.distinct < 2 or column.is_list or column.is_link or column.is_flag or column.is_time:
        return False
    if column.is_named("maker", "other", "offer", "size", "colour"):
        return False
    if column.is_number and (not column.is_whole or column.is_named("amount")):
        return False
    if _hint(column):
        # Some exports fill it only for a product's first variant.
        is_shared = column.distinct < column.filled or column.path_separator is not None
        return is_shared and 10 * column.filled >= len(column.codes)
    if column.is_prose or column.is_size or column.is_colour or column.is_year:
        return False
    return 2 * column.filled >= len(column.codes) and column.distinct <= most_categories(column.filled)


def _merit(chain: list[_Level]) -> tuple[int, int]:
    return sum(1 + level.hint for level in chain), sum(level.column.is_wordy for level in chain)


def _are_twins(one: ColumnProfile, other: ColumnProfile) -> bool:
    broad, fine = sorted([one, other], key=lambda column: column.distinct)
    return fine.distinct < _FINER * broad.distinct and _is_nested(fine, broad, 1)


def _is_below(fine: _Level, broad: _Level) -> bool:
    if fine.column.path_separator or broad.column.path_separator:  # a path is a whole hierarchy
        return False
    # In a few rows, columns nest by chance.
    evidence = 1 if fine.hint and broad.hint else _LEAST_EVIDENCE
    return fine.column.distinct > broad.column.distinct and _is_nested(fine.column, broad.column, evidence)


def _is_nested(fine: ColumnProfile, broad: ColumnProfile, least_guesses: int) -> bool:
    """By Goodman and Kruskal's lambda: the share of wrong guesses of `broad` that knowing `fine` saves."""
    both = (fine.codes >= 0) & (broad.codes >= 0)
    cells, counts = np.unique(fine.codes[both].astype(np.int64) << 32 | broad.codes[both], return_counts=True)
    commonest = np.zeros(fine.distinct, np.int64)
    np.maximum.at(commonest, cells >> 32, counts)
    # A value's first row is right by definition, so it is no evidence.
    if (guesses := both.sum() - np.count_nonzero(commonest)) < least_guesses:
        return False
    wrong_share = 1 - np.bincount(broad.codes[both]).max() / both.sum()
    return bool(both.sum() - commonest.sum() < (1 - _LEAST_NESTING) * wrong_share * guesses)


def _dependence(first: Array, second: Array) -> float:
    """The share of a value's entropy that the previous item's value explains, beyond what a random item's seems to."""

    def entropy(codes: Array) -> float:
        shares = np.unique(codes, return_counts=True)[1] / max(len(codes), 1)
        return -float(shares @ np.log(shares))

    high, others = (first.astype(np.int64) + 1) << 32, np.random.default_rng(0).permutation(second)
    return (entropy(high + others) - entropy(high + second)) / max(entropy(second), 1e-9)
