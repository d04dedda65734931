"""A DataFrame's columns, by the names that a config gives them."""

import re
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from alsolike.dataset.columns import FAULT, ROW
from alsolike.dataset.names import find_name
from alsolike.errors import InputError, suggest


def quoted(name: str) -> Column:
    return F.col("`" + name.replace("`", "``") + "`")


def own_columns(frame: DataFrame) -> list[str]:
    """The source's columns, without ours that mark unreadable rows."""
    return [name for name in frame.columns if name not in (FAULT, ROW)]


def find_column(frame: DataFrame, name: str) -> str | None:
    return find_name(frame.columns, name)


def require_id_column(frame: DataFrame, names: Sequence[str], key: str, place: str) -> str:
    """The first of these names that the frame has."""
    return require_column(frame, next((name for name in names if find_column(frame, name)), names[0]), key, place)


def require_column(frame: DataFrame, name: str, key: str, place: str) -> str:
    if column := find_column(frame, name):
        return column
    remedy = suggest(name, own_columns(frame))
    if FAULT in frame.columns and any(re.fullmatch(r"[\d.#]{1,40}", column) for column in frame.columns):
        remedy += f" If the file has no header, list its columns' names in `{key.rpartition('.')[0]}.columns`."
    raise InputError(f"{place} has no column {name!r}. Set `{key}` to the right one. {remedy}")
