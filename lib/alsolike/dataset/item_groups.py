"""Groups of items: the levels of categories, and the variants of one product. A group is int32[items], -1 for none."""

from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alsolike.dataset.attribute_encoding import group_numbers, labels, numbers, times
from alsolike.dataset.column_roles import CURRENT_STATE
from alsolike.dataset.log import Catalogue
from alsolike.dataset.names import folded
from alsolike.kernels.jit import Array

_PATH_DEPTHS = (1, 2)
_COLOURS = "black|white|red|green|blue|yellow|pink|purple|orange|brown|gr[ae]y|beige|navy|ivory|silver|gold"
_SIZES = r"x{0,3}[sl]|m|small|medium|large|\d+([.,/]\d+)? ?(ml|cl|l|g|kg|oz|lb|ga|gal|mm|cm|gb|tb|ct|pk|pack)"
_VARIATION = rf"(^|[ ,(/-])({_COLOURS}|{_SIZES})([ ,)/-]|$)"
_VARYING_COLUMNS = ("size", "colour", "color")
_MOST_VARIANTS = 100


def column(catalogue: Catalogue, name: str) -> pa.Array:
    return catalogue.attributes[name].combine_chunks()  # type: ignore[index]


def category_levels(catalogue: Catalogue) -> list[Array]:
    """Broadest first. A column of paths, such as `Home > Kitchen > Mugs`, gives several."""
    levels: list[Array] = []
    for name in catalogue.roles.categories if catalogue.names else ():
        parts = pc.split_pattern(text := labels(column(catalogue, name)), ">")
        if (pc.mean(pc.list_value_length(parts)).as_py() or 0) > 1.5:
            between = pa.scalar(">", pa.large_string())
            levels += [group_numbers(pc.binary_join(pc.list_slice(parts, 0, n), between)) for n in _PATH_DEPTHS]
        levels.append(group_numbers(text))
    distinct = {int(level.max()): level for level in levels if level.max() >= 0}
    return list(distinct.values())


def product_types(levels: list[Array]) -> Array | None:
    """The finest level, if it names types of product, such as dry spaghetti, rather than aisles.

    A shop with n items has about √n aisles, and several times as many types.
    """
    if not levels:
        return None
    types, items = levels[-1].max() + 1, np.count_nonzero(levels[-1] >= 0)
    return levels[-1] if types >= max(items**0.6, 20) else None


def combined(*groups: Array) -> Array:
    """Items share a group if they share all of these. Having none counts as a value."""

    def both(first: Array, second: Array) -> Array:
        return np.unique((first.astype(np.int64) + 1) << 32 | (second + 1), return_inverse=True)[1].astype(np.int32)

    return reduce(both, groups)


def products(catalogue: Catalogue) -> Array | None:
    """Each item's product, for items that have variants. None if no item has."""
    if not catalogue.names:
        return None
    named = catalogue.roles.product
    groups = group_numbers(column(catalogue, named)) if named else _near_identical(catalogue)
    if groups is None:
        return None
    sizes = np.bincount(groups + 1)[groups + 1]
    # A title that hundreds of items share is a placeholder.
    has_variants = (groups >= 0) & (sizes > 1) & (bool(named) | (sizes <= _MOST_VARIANTS))
    return np.where(has_variants, groups, -1).astype(np.int32) if has_variants.any() else None


def _near_identical(catalogue: Catalogue) -> Array | None:
    """Items with one title, apart from a colour or a size, that agree in every column that describes them.

    Without titles, the type of product stands in, and the size must agree too: a flavour is all that is left to vary.
    """
    roles = catalogue.roles
    if roles.title:
        titles = pc.utf8_lower(labels(column(catalogue, roles.title)))
        # Twice, because two matches in a row share a separator.
        plain = reduce(lambda text, _: pc.replace_substring_regex(text, _VARIATION, " "), range(2), titles)
        plain = labels(pc.replace_substring_regex(plain, r"[^\pL\pM\pN+#]+", " "))
        # What is left of `Red Dragon (2002)` and `Black Dragon (2002)` is too little to go by, but a title is not.
        has_enough = pc.match_substring_regex(plain, r"\pL{3}") if not roles.tags else pa.scalar(False)
        names = group_numbers(pc.if_else(pc.fill_null(has_enough, False), plain, titles))
    elif (types := product_types(category_levels(catalogue))) is not None:
        names = types
    else:
        return None
    describing = [name for name in catalogue.names if _describes(catalogue, name)]
    others = [group_numbers(column(catalogue, name)) for name in describing]
    if not roles.title:
        details = [groups for name, groups in zip(describing, others, strict=True) if name not in roles.categories]
        if len(details) < 2:
            return None
        names = np.where(np.min(details, axis=0) >= 0, names, -1)
    return np.where(names >= 0, combined(names, *others), -1)


def _describes(catalogue: Catalogue, name: str) -> bool:
    """Whether variants agree in this column. They differ in their prices, dates, barcodes and pictures."""
    roles, values = catalogue.roles, column(catalogue, name)
    if name in (*roles.categories, *roles.tags):
        return True
    if name == roles.title or CURRENT_STATE.search(name):
        return False
    if roles.title and any(word in folded(name) for word in _VARYING_COLUMNS):
        return False
    if (amounts := numbers(values)) is not None:
        return folded(name).endswith(("id", "code", "year")) and _is_shared(pa.array(amounts, from_pandas=True))
    return times(values) is None and _is_shared(labels(values))


def _is_shared(values: pa.Array) -> bool:
    return bool(pc.count_distinct(values).as_py() < len(values) - values.null_count)
