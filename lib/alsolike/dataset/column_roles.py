"""Finds what the columns of `items` are: the title, the levels of categories, tags, and the product of a variant."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from alsolike.dataset.attribute_encoding import group_numbers, is_categorical, labels, members, numbers, times
from alsolike.dataset.names import is_among, require_name
from alsolike.engine.codec import stored
from alsolike.kernels.jit import Array
from alsolike.settings import OneOrMore, Settings

ItemPairs = Callable[[], tuple[Array, Array]]
"""Gives a sample of pairs of items that one user had in a row."""

CURRENT_STATE = re.compile(r"stock|availab|inventory", re.IGNORECASE)

_SAMPLE = 100_000
_TITLE_NAMES = ("title", "name", "product_name", "product_title", "item_name", "item_title", "description")
_PRODUCT_NAMES = (
    *("product", "product_id", "product_code", "parent", "parent_id", "parent_sku", "parent_asin"),
    *("item_group_id", "style_id", "variant_of"),
)
_CATEGORY_NAME = re.compile(r"[ck]ategor|(?<![a-z])(sub)?cat(?![a-z])|type|class|genre|dep(artmen)?t|group|aisle", re.I)
_OTHER_NAME = re.compile(
    r"brand|manufactur|maker|seller|vendor|supplier|author|artist|publisher|colou?r|size|status|country|language"
    r"|currency|material|gender|url|image",
    re.I,
)
_LONGEST_TITLE = 120
_LARGEST_PRODUCT = 50
_LEAST_NESTING = 0.8
_MOST_LEVELS = 4


@stored("column_roles", "title categories tags product")
@dataclass(frozen=True)
class ColumnRoles:
    title: str | None = None
    categories: list[str] = field(default_factory=list)
    """The levels of the hierarchy, broadest first."""
    tags: list[str] = field(default_factory=list)
    """Columns with several values per item, such as genres."""
    product: str | None = None
    """Items with the same value in this column are variants of one product."""

    def __str__(self) -> str:
        found = {
            "title": self.title,
            "categories": " > ".join(self.categories),
            "tags": ", ".join(self.tags),
            "product": self.product,
        }
        return "; ".join(f"{role}: {names or 'none'}" for role, names in found.items() if names or role != "tags")


class RoleSettings(Settings):
    title: str | None = None
    """The column of titles. By default it is found from the data; `null` says that there is none."""
    categories: Annotated[list[str] | None, OneOrMore] = Field(None, max_length=_MOST_LEVELS)
    """The columns of categories, broadest first. By default they are found from the data; `[]` says that there are
    none."""
    product: str | None = None
    """The column whose value the variants of one product share. Defaults to one with a usual name, such as product or
    parent_sku; `null` says that there is none."""


@dataclass(frozen=True)
class _Column:
    """What a sample of the rows shows of one column."""

    name: str
    codes: Array
    distinct: int
    filled: int
    is_wordy: bool
    length: float
    is_amount: bool
    is_list: bool

    @staticmethod
    def of(name: str, column: pa.Array) -> "_Column":
        codes, text = group_numbers(column), labels(column).drop_null()
        words = pc.match_substring_regex(text, r"\pL{3}|\p{Han}")
        code = pc.match_substring_regex(text, r"^\S*(\d\pL|\pL\d|://|\.(jpe?g|png|html?)$)\S*$")
        values = numbers(column)
        is_whole = values is not None and bool((np.nan_to_num(values) % 1 == 0).all())
        is_code = values is not None and is_whole and (is_categorical(values) or bool(_CATEGORY_NAME.search(name)))
        is_amount = not is_code and (values is not None or times(column) is not None)
        several = np.count_nonzero(np.diff(members(column)[0].offsets) > 1)
        return _Column(
            name,
            codes,
            int(codes.max(initial=-1)) + 1,
            len(text),
            (pc.mean(pc.and_not(words, code).cast(pa.int8())).as_py() or 0) > 0.6 and not is_amount,
            pc.mean(pc.utf8_length(text)).as_py() or 0,
            is_amount,
            several > 0.1 * len(text),
        )

    @property
    def has_category_name(self) -> bool:
        return bool(_CATEGORY_NAME.search(self.name))

    @property
    def may_be_category(self) -> bool:
        if self.is_amount or self.is_list or self.distinct < 2 or 2 * self.filled < len(self.codes):
            return False
        if _OTHER_NAME.search(self.name) or CURRENT_STATE.search(self.name):
            return False
        return self.distinct < self.filled if self.has_category_name else 2 < self.distinct <= self.filled / 3


def find_roles(
    attributes: pa.Table | None, listed: Array | None, given: RoleSettings, pairs: ItemPairs | None = None
) -> ColumnRoles:
    """The roles that `given` does not name are found from the columns' names and values."""
    names = [] if attributes is None else attributes.column_names

    def named(key: str, name: str | None) -> str | None:
        return name and require_name(names, name, "items", f"items.{key}")

    title, product = named("title", given.title), named("product", given.product)
    levels = [named("categories", name) or "" for name in given.categories or ()]
    if attributes is None or listed is None:
        return ColumnRoles()
    rows = np.flatnonzero(listed)[:_SAMPLE]  # items are in the order of their hashes
    columns = [_Column.of(name, attributes[name].take(rows).combine_chunks()) for name in names if name not in levels]
    if "product" not in given.model_fields_set:
        product = next((column.name for column in columns if _is_product(column)), None)
    if "title" not in given.model_fields_set:
        title = _title(columns)
    columns = [column for column in columns if column.name not in (title, product)]
    if given.categories is None:
        levels = _hierarchy([column for column in columns if column.may_be_category], attributes, pairs)
    return ColumnRoles(title, levels, [column.name for column in columns if column.is_list], product)


def _is_product(column: _Column) -> bool:
    return is_among(column.name, _PRODUCT_NAMES) and 0 < column.filled <= _LARGEST_PRODUCT * column.distinct


def _title(columns: list[_Column]) -> str | None:
    """A column with a usual name, or else the short text that tells most items apart."""
    for usual in _TITLE_NAMES:
        if found := [column.name for column in columns if is_among(column.name, [usual]) and column.filled]:
            return found[0]
    texts = [
        column
        for column in columns
        if column.is_wordy and column.length <= _LONGEST_TITLE and column.distinct > len(column.codes) / 3
        if not (column.has_category_name or _OTHER_NAME.search(column.name) or column.is_list)
    ]
    most = max((column.distinct for column in texts), default=0)
    texts = [column for column in texts if column.distinct >= 0.8 * most]
    return min(texts, key=lambda column: column.length).name if texts else None


def _hierarchy(columns: list[_Column], attributes: pa.Table, pairs: ItemPairs | None) -> list[str]:
    """The best chain of columns in which each value lies within one value of the column before."""

    def merit(chain: list[_Column]) -> tuple[int, int, int]:
        return sum(level.has_category_name for level in chain), len(chain), sum(level.is_wordy for level in chain)

    chains: list[list[_Column]] = []
    for column in sorted(columns, key=lambda column: (column.distinct, not column.is_wordy)):
        above = [chain for chain in chains if _is_nested(column, chain[-1])]
        chains.append([*max(above, key=merit, default=[]), column][-_MOST_LEVELS:])
    most = max(map(merit, chains), default=None)
    best = [[level.name for level in chain] for chain in chains if merit(chain) == most]
    if len(best) > 1 and pairs is not None:
        first, second = pairs()
        codes = [group_numbers(attributes[chain[-1]].combine_chunks()) for chain in best]
        return best[int(np.argmax([_dependence(each[first], each[second]) for each in codes]))]
    return best[0] if best else []


def _is_nested(fine: _Column, broad: _Column) -> bool:
    """By Goodman and Kruskal's lambda: the share of wrong guesses of `broad` that knowing `fine` saves."""
    both = (fine.codes >= 0) & (broad.codes >= 0)
    if fine.distinct < 1.2 * broad.distinct or not both.any():  # a code and its name are one level
        return False
    cells, counts = np.unique(fine.codes[both].astype(np.int64) << 32 | broad.codes[both], return_counts=True)
    commonest = np.zeros(fine.distinct, np.int64)
    np.maximum.at(commonest, cells >> 32, counts)
    # A value's first row is right by definition, so it is no evidence.
    guesses = both.sum() - np.count_nonzero(commonest)
    wrong_share = 1 - np.bincount(broad.codes[both]).max() / both.sum()
    return bool(both.sum() - commonest.sum() < (1 - _LEAST_NESTING) * wrong_share * guesses)


def _dependence(first: Array, second: Array) -> float:
    """The share of a value's entropy that the previous item's value explains, beyond what a random item's seems to."""

    def entropy(codes: Array) -> float:
        shares = np.unique(codes, return_counts=True)[1] / max(len(codes), 1)
        return -float(shares @ np.log(shares))

    high, others = (first.astype(np.int64) + 1) << 32, np.random.default_rng(0).permutation(second)
    return (entropy(high + others) - entropy(high + second)) / max(entropy(second), 1e-9)
