"""Groups of items: the levels of categories, and the variants of one product. A group is int32[items], -1 for none."""

import re
import weakref
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alsolike.dataset import near_identical
from alsolike.dataset.attribute_encoding import group_numbers, labels
from alsolike.dataset.category_hierarchy import MOST_LEVELS
from alsolike.dataset.column_profiles import PLACEHOLDER
from alsolike.dataset.column_roles import profiles
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Catalogue
from alsolike.dataset.near_identical import combined as combined
from alsolike.kernels.jit import Array

_PARENT = re.compile("parent|variant.?of", re.IGNORECASE)
_DEEPEST_PATH = 8

_found_products: dict[tuple[int, str], Array | None] = {}
"""By the identity of the table, which outlives the many copies that a job makes of its Catalogue."""


def column(catalogue: Catalogue, name: str) -> pa.Array:
    return catalogue.attributes[name].combine_chunks()  # type: ignore[index]


def inherited(catalogue: Catalogue, name: str) -> pa.Array:
    """The column as text. A variant without a value has its product's, since some exports state that only once."""
    text = labels(column(catalogue, name))
    if not (catalogue.roles.product and text.null_count) or (groups := products(catalogue)) is None:
        return text
    stating = np.flatnonzero((groups >= 0) & text.is_valid().to_numpy(zero_copy_only=False))
    row = np.full(groups.max() + 2, -1)
    row[groups[stating]] = stating
    return pc.coalesce(text, text.take(pa.array(row[groups], mask=row[groups] < 0)))


def category_levels(catalogue: Catalogue) -> list[Array]:
    """Broadest first. A column of paths, such as `Home > Kitchen > Mugs`, gives several."""
    if catalogue.attributes is None:
        return []
    names, levels = catalogue.roles.categories, list[Array]()
    separators = {
        one.name: one.path_separator for one in profiles(catalogue.attributes.select(names), catalogue.listed)
    }
    for name in names:
        text, separator = pc.utf8_lower(inherited(catalogue, name)), separators[name]
        levels += _path_levels(text, separator) if separator else [group_numbers(text)]
    levels = [level for level in levels if level.max(initial=-1) >= 0]
    # A name such as `Premium` may recur in several categories.
    return list(accumulate(levels, _within))


def _within(broad: Array, fine: Array) -> Array:
    groups = np.full(len(fine), -1, np.int32)
    groups[fine >= 0] = combined(broad[fine >= 0], fine[fine >= 0])
    return groups


def _path_levels(text: pa.Array, separator: str) -> list[Array]:
    """The first few depths that divide the items further, and the whole path."""
    paths, numbers = Ids.encode(text)
    parts, between = pc.split_pattern_regex(paths.text, separator), pa.scalar(">", pa.large_string())
    starts = [pc.list_slice(parts, 0, depth) for depth in range(1, _DEEPEST_PATH)]
    by_count = {
        int(level.max()): level for level in (group_numbers(pc.binary_join(s, between)) for s in [*starts, parts])
    }
    *broad, finest = by_count.values()
    broad = [level for level in broad if level.max() > 0]  # a root that all share
    return [np.append(level, np.int32(-1))[numbers] for level in [*broad[: MOST_LEVELS - 1], finest]]


def product_types(levels: list[Array]) -> Array | None:
    """The finest level, if it names types of product, such as dry spaghetti, rather than aisles.

    A shop with n items has about √n aisles, and several times as many types.
    """
    if not levels:
        return None
    types, items = levels[-1].max() + 1, np.count_nonzero(levels[-1] >= 0)
    return levels[-1] if types >= max(items**0.6, 20) else None


def products(catalogue: Catalogue) -> Array | None:
    """Each item's product, for items that have variants. None if no item has."""
    if (attributes := catalogue.attributes) is None:
        return None
    if (key := (id(attributes), repr(catalogue.roles))) not in _found_products:
        _found_products[key] = _products(catalogue, attributes)
        weakref.finalize(attributes, _found_products.pop, key, None)
    return None if (found := _found_products[key]) is None else found.copy()


def _products(catalogue: Catalogue, attributes: pa.Table) -> Array | None:
    roles, groups = catalogue.roles, None
    if roles.product:
        groups = _named_products(catalogue, roles.product)
    elif roles.title:
        groups = near_identical.by_title(attributes, profiles(attributes, catalogue.listed), roles)
    elif (types := product_types(category_levels(catalogue))) is not None:
        groups = near_identical.by_type(attributes, profiles(attributes, catalogue.listed), roles, types)
    if groups is None or not (has_variants := (groups >= 0) & (np.bincount(groups + 1)[groups + 1] > 1)).any():
        return None
    # Numbered by their first items, so that the order and names of the columns do not show.
    _, firsts, numbers = np.unique(groups[has_variants], return_index=True, return_inverse=True)
    found = np.full(len(groups), -1, np.int32)
    found[has_variants] = np.argsort(np.argsort(firsts))[numbers]
    return found


def _named_products(catalogue: Catalogue, name: str) -> Array:
    values, groups = Ids.encode(labels(column(catalogue, name)))
    sizes, is_parent = np.bincount(groups + 1, minlength=len(values) + 1)[1:], bool(_PARENT.search(name))
    is_none = pc.match_substring_regex(values.text, PLACEHOLDER).to_numpy(zero_copy_only=False)
    if (zero := pc.index(values.text, "0").as_py()) >= 0:  # a product like any other, or a way to write none
        is_none[zero] = is_parent or sizes[zero] > 2 * np.delete(sizes, zero).max(initial=1)
    groups = np.where(np.append(is_none, True)[groups], -1, groups)
    if is_parent and len(real := np.flatnonzero(~is_none)):
        # A parent that is itself an item belongs with its variants. If only some are, their ids match by chance.
        items = catalogue.ids.find(values[real])
        is_item = (items >= 0) & ((groups[items] < 0) | (groups[items] == real))
        if is_item.mean() > 0.9:
            groups[items[is_item]] = real[is_item]
    return groups
