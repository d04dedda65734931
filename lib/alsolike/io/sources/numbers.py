"""Numbers in text, as programs write them and as people do: 1250.5, 1,250.5, 1.250,5 or 2,55 €."""

import re
from collections.abc import Sequence
from typing import Literal

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from alsolike.errors import InputError

Mark = Literal[".", ","]

_SPACE = r"\h'\u2019"
_CURRENCY = r"^(-?)\h*\p{Sc}\h*|\h*\p{Sc}$"


def is_blank(text: Column) -> Column:
    """Whether text stands for no number."""
    return text.isNull() | F.lower(F.trim(text)).isin("", "na", "n/a", "null", "none", "\\n")


def plain_number(text: Column) -> Column:
    """Null for all but what a program writes. A cast that fails is slow, so commas are not tried."""
    return F.when(~text.contains(","), text.try_cast("double"))


def is_unsettled(text: Column) -> Column:
    """Whether text may be a formatted number, such as 1,250.5, which needs a known decimal mark."""
    return plain_number(text).isNull() & text.rlike("[0-9]")


def written_number(text: Column, mark: Mark) -> Column:
    """With this decimal mark, perhaps thousands in groups and a currency sign. Null for other text."""
    point, grouping = re.escape(mark), f"[{_SPACE}{',' if mark == '.' else '.'}]"
    groups = rf"[1-9]\d{{0,2}}(?:{grouping}\d{{2,3}})*{grouping}\d{{3}}"
    form = rf"^[+-]?(?:(?:\d+|{groups})(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?$"
    bare = F.regexp_replace(F.trim(text), _CURRENCY, "$1")
    return F.when(bare.rlike(form), F.translate(F.regexp_replace(bare, grouping, ""), ",", ".").try_cast("double"))


def decimal_mark(frame: DataFrame, texts: Sequence[Column], place: str) -> Mark:
    """The decimal mark of most of the distinct, unambiguous numbers in these columns.

    If there are none, `1.250` has a decimal point and `1,250` is refused.
    """
    text = F.col("text")
    point, comma = written_number(text, "."), written_number(text, ",")
    distinct = frame.select(F.explode(F.array(*texts)).alias("text")).distinct()
    points, commas, either = distinct.agg(
        F.count_if(point.isNotNull() & comma.isNull()),
        F.count_if(comma.isNotNull() & point.isNull()),
        F.min(F.when(text.contains(",") & (point != comma), text)),
    ).collect()[0]
    if either and points == commas:
        raise InputError(
            f"In {place}, the comma of numbers such as {either!r} could mark thousands or decimals. "
            "Set the source's `decimal` to '.' for thousands, or to ',' for decimals."
        )
    return "," if commas > points else "."
