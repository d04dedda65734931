"""Finds what the columns of `items` are: the title, the levels of categories, tags, and the product of a variant."""

import re
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import Field

from alsolike.dataset.attribute_encoding import labels
from alsolike.dataset.category_hierarchy import MOST_LEVELS, find_hierarchy, most_categories
from alsolike.dataset.category_hierarchy import ItemPairs as ItemPairs
from alsolike.dataset.column_profiles import ColumnProfile, words_of
from alsolike.dataset.names import require_name
from alsolike.engine.codec import stored
from alsolike.kernels.jit import Array
from alsolike.settings import OneOrMore, Settings

CURRENT_STATE = re.compile(r"stock|availab|inventory", re.IGNORECASE)

_SAMPLE = 50_000
_OWNER = "(product|prod|item|article|artikel|produkt|display|movie|book|track)"
_TITLE_NAMES = (
    f"{_OWNER}?title",
    f"{_OWNER}?name",
    f"{_OWNER}?(titel|titre|titulo|titolo|bezeichnung|nom|nombre|nome|naam|название|наименование|商品名称?|标题)",
)
_DESCRIPTION = f"{_OWNER}?desc(ription)?"
_PRODUCT_NAMES = (
    *("itemgroupid", "parent(sku|asin|product(id)?)", "variantof", "product", "productid", "productcode", "handle"),
    *("style(id|code)", "parent(id)?"),
)
_LARGEST_PRODUCT = 50
_COMPARED_TITLES = 500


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
    categories: Annotated[list[str] | None, OneOrMore] = Field(None, max_length=MOST_LEVELS)
    """The columns of categories, broadest first. By default they are found from the data; `[]` says that there are
    none."""
    product: str | None = None
    """The column whose value the variants of one product share. Defaults to one with a usual name, such as product or
    parent_sku; `null` says that there is none."""


def profiles(attributes: pa.Table, listed: Array | None) -> list[ColumnProfile]:
    """In the order of their names, so that the order of the columns decides nothing."""
    # Items are in the order of their hashes, so the first are a random sample.
    rows = (np.arange(len(attributes)) if listed is None else np.flatnonzero(listed))[:_SAMPLE]
    start = attributes.slice(0, int(rows.max(initial=-1)) + 1)
    return [ColumnProfile(name, start[name].take(rows).combine_chunks()) for name in sorted(start.column_names)]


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
    columns = [column for column in profiles(attributes, listed) if column.filled and column.name not in levels]
    if "title" not in given.model_fields_set:
        title = _title(columns)
    titles = next((column for column in columns if column.name == title), None)
    columns = [column for column in columns if column.name != title]
    product_like = _named(columns, *_PRODUCT_NAMES)
    if "product" not in given.model_fields_set:
        # A column whose values all differ says that there are no variants, unless another says that there are.
        product_like = [column for column in product_like if _is_product(column, titles)]
        product = next((one.name for one in sorted(product_like, key=lambda one: one.distinct == one.filled)), None)
    columns = [column for column in columns if column.name != product and column not in product_like]
    if given.categories is None:
        levels = find_hierarchy(columns, attributes, pairs)
    return ColumnRoles(title, levels, [column.name for column in columns if column.is_tags], product)


def _named(columns: list[ColumnProfile], *patterns: str) -> list[ColumnProfile]:
    """In the order of the patterns. A prefix, as in a feed's `g:title`, does not count."""
    names = [words_of(column.name.rpartition(":")[2]).replace(" ", "") for column in columns]
    return [one for usual in patterns for one, name in zip(columns, names, strict=True) if re.fullmatch(usual, name)]


def _title(columns: list[ColumnProfile]) -> str | None:
    """A column with a usual name, or else the short text that tells most items apart, or else a description."""
    if usual := _named(columns, *_TITLE_NAMES):
        # Beside `product_title`, a variant's own `title` may be just `Small`.
        most = max(column.distinct for column in usual)
        return min(usual, key=lambda one: (one.is_number, one.is_size or one.is_colour, 10 * one.distinct < most)).name
    products = min((column.distinct for column in _named(columns, *_PRODUCT_NAMES) if not column.is_wordy), default=0)
    texts = [
        column
        for column in columns
        if column.is_wordy and not (column.is_prose or column.is_list or column.path_separator)
        if not (column.is_size or column.is_colour or column.is_named("category", "grouping", "maker", "other"))
    ]

    def tells_apart(column: ColumnProfile) -> bool:
        rows = len(column.codes)
        return column.distinct > max(most_categories(rows), rows / 10) or column.distinct >= 0.9 * products > 1

    def has_variants(column: ColumnProfile) -> bool:
        return column.filled <= _LARGEST_PRODUCT * column.distinct and any(c.is_size or c.is_colour for c in columns)

    descriptions = _named(columns, _DESCRIPTION)
    hinted = [one for one in _named(texts, "product", "item", "article") if tells_apart(one) or has_variants(one)]
    texts = hinted or [column for column in texts if tells_apart(column)]
    most = max((column.distinct for column in texts), default=0)
    texts = [column for column in texts if column.distinct >= 0.9 * most]
    # Lone words are likelier to be handles or makers, and the longer of two texts to be a description.
    best = min(texts, key=lambda column: (column.share_like(r"\s|[^ -~]") < 0.3, column.length), default=None)
    return best.name if best else next((column.name for column in descriptions), None)


def _is_product(column: ColumnProfile, titles: ColumnProfile | None) -> bool:
    commonest = np.bincount(column.codes[column.codes >= 0]).max()  # it may stand for none, as a parent 0 does
    if column.is_list or column.is_flag or column.filled - commonest > _LARGEST_PRODUCT * (column.distinct - 1):
        return False
    if column.distinct == 1 and column.filled == len(column.codes):
        return False
    if _named([column], "parent(id)?") or (column.is_wordy and _named([column], "product")):  # may be a category
        return titles is not None and _titles_start_alike(column.codes, labels(titles.values))
    return True


def _titles_start_alike(groups: Array, titles: pa.Array) -> bool:
    """Whether, in most groups, two items share the first half of their titles."""
    rows = np.flatnonzero((groups >= 0) & titles.is_valid().to_numpy(zero_copy_only=False))
    rows = rows[np.argsort(groups[rows], kind="stable")]
    seconds = np.flatnonzero(np.diff(groups[rows]) == 0) + 1
    seconds = seconds[np.unique(groups[rows[seconds]], return_index=True)[1]][:_COMPARED_TITLES]
    alike = 0
    for one, other in zip(*(titles.take(rows[seconds - back]).to_pylist() for back in (0, 1)), strict=True):
        half = (min(len(one), len(other)) + 1) // 2
        alike += one[:half].lower() == other[:half].lower()
    return 2 * alike > len(seconds)
