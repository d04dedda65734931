"""Finds variants in a catalogue that has no column for them. In doubt, items stay apart."""

from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alsolike.dataset.attribute_encoding import group_numbers, labels
from alsolike.dataset.column_profiles import COLOUR, PLACEHOLDER, SIZE, ColumnProfile
from alsolike.dataset.column_roles import ColumnRoles
from alsolike.kernels.jit import Array

# Before a lone noun, a colour does not count, since black tea is no variant of green tea.
_MARK = r"(?:\s*[,(/|]\s*|\s+[-–]\s+)"  # noqa: RUF001
_OPTION = rf"(?:{COLOUR}|{SIZE}|[sml])"
_ENDING = rf"(?:{_MARK}{_OPTION}|\s+{COLOUR}[\s,/]+(?:{SIZE}|[sml])|\s+{SIZE})(?:[\s,()/|-]+{_OPTION})*\)?$"
_OF_COLOUR = r"^(wine|tea|pepper|onion)s?\b|(\b(in|of|and|the|is)|:)$"
"""What is left of titles in which the colour makes the product: `Red wine vinegar`, `The Woman in White`."""
_MOST_VARIANTS = 100
_FEWEST_TELLING_VALUES = 20


def combined(*groups: Array) -> Array:
    """Items share a group if they share all of these. Having none counts as a value."""

    def both(first: Array, second: Array) -> Array:
        return np.unique((first.astype(np.int64) + 1) << 32 | (second + 1), return_inverse=True)[1].astype(np.int32)

    return reduce(both, groups)


def by_title(attributes: pa.Table, columns: list[ColumnProfile], roles: ColumnRoles) -> Array:
    """Groups the items that differ only in a size or a colour, and those that are listed twice."""
    columns = [one for one in columns if one.name != roles.title and _is_about_product(one)]
    # `Three Colours - Red` and `Three Colours - Blue` are two films.
    are_works = any(column.is_named("work") for column in columns)
    options = [] if are_works else [one for one in columns if _is_option(one, roles)]
    titles = pc.utf8_lower(labels(attributes[roles.title].combine_chunks()))
    stems = titles if are_works else _without_options(titles, attributes, options)
    names = group_numbers(pc.if_else(pc.match_substring_regex(stems, PLACEHOLDER), None, stems))
    rows = np.flatnonzero((names >= 0) & (np.bincount(names + 1)[names + 1] > 1))
    codes = {column: group_numbers(attributes[column.name].take(rows).combine_chunks()) for column in columns}

    has_option = pc.not_equal(titles.take(rows), stems.take(rows)).to_numpy(zero_copy_only=False)
    has_option = np.any([has_option, *(codes[column] >= 0 for column in options)], axis=0)
    # A title alone does not make two works one: many films are called Hamlet.
    is_vouched = np.any([has_option, *(codes[one] >= 0 for one in columns if _is_telling(one, roles))], axis=0)
    is_vouched |= bool(roles.categories) and not are_works
    keys = [
        np.where(has_option, -1, codes[column]) if _may_vary(column, roles) else codes[column]
        for column in columns
        if column not in options
    ]
    groups = np.full(len(attributes), -1, np.int32)
    groups[rows] = np.where(is_vouched, combined(names[rows], has_option, *keys), -1)
    return _without_large(groups)


def by_type(attributes: pa.Table, columns: list[ColumnProfile], roles: ColumnRoles, types: Array) -> Array | None:
    """Without titles: items of one type, size and maker that agree in all else. A flavour is what is left to vary."""
    columns = [column for column in columns if _is_about_product(column)]
    sizes = [column for column in columns if column.is_size and column.name not in roles.categories]
    makers = [column for column in columns if column not in sizes and _is_telling(column, roles)]
    if not (sizes and makers):
        return None
    codes = {column: group_numbers(attributes[column.name].combine_chunks()) for column in columns}
    is_known = np.min([types, *(codes[column] for column in [*sizes, *makers])], axis=0) >= 0
    return _without_large(np.where(is_known, combined(types, *codes.values()), -1))


def _without_large(groups: Array) -> Array:
    """What hundreds of items share is a placeholder."""
    return np.where(np.bincount(groups + 1)[groups + 1] <= _MOST_VARIANTS, groups, -1)


def _without_options(titles: pa.Array, attributes: pa.Table, options: list[ColumnProfile]) -> pa.Array:
    stems = pc.replace_substring_regex(titles, _ENDING, "", max_replacements=1)
    plain = pc.replace_substring_regex(stems, rf"^(?:{COLOUR}|small|medium|large) | {COLOUR}$", "")
    is_whole = pc.and_not(
        pc.match_substring_regex(plain, r"\pL{2}\S*\s+\S*\pL{2}"), pc.match_substring_regex(plain, _OF_COLOUR)
    )
    stems = pc.if_else(is_whole, plain, stems)
    for column in (column for column in options if column.is_colour):
        # Where an item is said to have a colour, that may stand anywhere in its title.
        has_colour = labels(attributes[column.name].combine_chunks()).is_valid()
        plain = pc.replace_substring_regex(pc.if_else(has_colour, stems, None), rf"^{COLOUR} | {COLOUR}\b", "")
        stems = pc.coalesce(plain, stems)
    return pc.if_else(pc.match_substring_regex(stems, r"\pL{2}"), stems, titles)


def _is_about_product(column: ColumnProfile) -> bool:
    """Prices, stock, barcodes and pictures belong to a listing."""
    return column.filled > 0 and not (column.is_link or column.is_named("offer"))


def _is_option(column: ColumnProfile, roles: ColumnRoles) -> bool:
    return (column.is_size or column.is_colour) and column.distinct > 1 and column.name not in roles.categories


def _may_vary(column: ColumnProfile, roles: ColumnRoles) -> bool:
    """Whether a product's sizes or colours may differ in it, as they do in weights, dates and their own codes."""
    if column.is_wordy or column.is_year or column.is_named("maker") or column.name in (*roles.categories, *roles.tags):
        return False
    if column.is_time or column.is_flag or column.is_named("amount") or (column.is_number and not column.is_whole):
        return True
    return column.distinct > 0.95 * column.filled


def _is_telling(column: ColumnProfile, roles: ColumnRoles) -> bool:
    """Whether two different products are unlikely to agree in it by chance."""
    if column.name in (*roles.categories, *roles.tags) or column.is_year or column.is_named("amount", "other"):
        return False
    return column.is_named("maker") or column.is_prose or column.distinct > _FEWEST_TELLING_VALUES
