"""A user's SQL condition, on columns that may hold numbers and times as text.

Spark would compare dates as text, and cast text to the type of the other operand, and so fail on `price > 0` at the
first 2.55. Each mention of such a column is therefore replaced by the column as what it is compared with.
"""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DoubleType, FloatType, NumericType, StringType

from alsolike.data.faults import NO_DATE, NO_NUMBER, NO_TIME
from alsolike.data.findings import MOST_UNREADABLE
from alsolike.data.numbers import Mark, decimal_mark, is_blank, is_unsettled, plain_number, written_number
from alsolike.data.times import NAMES_A_ZONE
from alsolike.errors import InputError
from alsolike.store.names import quoted

logger = logging.getLogger(__name__)

Operand = Literal["text", "number", "other", "local time", "moment"]

_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TOKEN = re.compile(rf"{_TEXT}|`(?P<quoted>(?:[^`]|``)+)`|(?P<plain>[\w.]+)(?![\w.]|\s*\()")
_ORDER = r"<=?(?![>=])|>=?|(?:not\s+)?between"
_ANY = r"[<>=!]+|(?:not\s+)?(?:in\s*\(|[ri]?like|regexp|between)"
_CLOCK = r"(?:current_date|current_timestamp|now|date_sub|date_add|add_months|date_trunc|to_date|to_timestamp)\b"
_OF_A_TIME = r"\b(?:year|quarter|month|day|dayofmonth|dayofweek|weekday|hour|date|to_date|to_timestamp)\s*\(\s*$"


@dataclass(frozen=True)
class Condition:
    passes: Column
    """On the frame with `columns`."""
    columns: dict[str, Column]
    faults: list[Column]
    """Why it cannot read a row."""
    rows: int


@dataclass(frozen=True)
class Typing:
    """How the columns of one frame are read."""

    frame: DataFrame
    decimal: Mark | None
    time: str | None
    """The column of the events' times."""
    zone: str
    times_of: Callable[[str], Column]
    """A column's times, in microseconds."""

    def condition(self, sql: str) -> Condition:
        names = {name.lower(): name for name in self.frame.columns}
        mentions: dict[tuple[int, int], tuple[str, Operand]] = {}
        for token in _TOKEN.finditer(sql):
            if name := names.get((token["plain"] or token["quoted"] or "").replace("``", "`").lower()):
                mentions[token.span()] = name, self._operand(name, sql[: token.start()], sql[token.end() :])
        uses = set(mentions.values())
        rows, numbers, faults = self._numbers(uses)
        typed: dict[tuple[str, Operand], Column] = {}
        for name, use in sorted(uses):
            if use in ("local time", "moment"):
                moment = F.timestamp_micros(self.times_of(name))
                typed[name, use] = moment if use == "moment" else F.from_utc_timestamp(moment, self.zone)
                unread = moment.isNull() & ~is_blank(quoted(name).cast("string"))
                faults.append(F.when(unread, NO_TIME if name == self.time else NO_DATE))
            elif use != "text" and name in numbers:
                typed[name, use] = numbers[name]
            elif isinstance(self._type(name), FloatType | DoubleType) and "nan" not in sql.lower():
                typed[name, use] = F.nanvl(quoted(name), F.lit(None).cast(self._type(name)))  # NaN is above all numbers
        aliases = {(name, use): f"{name} (as {use.replace('other', 'value')})".replace("`", "") for name, use in typed}
        for (start, end), key in reversed(mentions.items()):
            sql = sql[:start] + (f"`{aliases[key]}`" if key in typed else sql[start:end]) + sql[end:]
        return Condition(F.expr(sql), {aliases[key]: typed[key] for key in typed}, faults, rows)

    def _operand(self, name: str, before: str, after: str) -> Operand:
        """What the column is compared with where it stands between these."""

        def beside(operator: str, value: str) -> str | None:
            found = re.match(rf"\s*(?:{operator})\s*({value})", after, re.IGNORECASE)
            found = found or re.search(rf"(?<![\w.])({value})\s*(?:{operator})\s*$", before, re.IGNORECASE)
            return found[1] if found else None

        is_text, is_time = isinstance(self._type(name), StringType), name == self.time
        if is_text or (is_time and isinstance(self._type(name), NumericType)):
            compared = r"[<>=!]+|(?:not\s+)?(?:in\s*\(|between)"
            day = r"""(?:date|timestamp)?\s*['"]\d{4}-\d\d?-\d\d?(?:[T ]\d[^'"]*)?['"]"""
            time = beside(compared, f"{day}|{_CLOCK}(?:\\(\\))?")
            time = time or (is_time and beside(_ORDER, r"""['"](?:19|20)\d\d(?:-\d\d)?['"]""")) or None
            if time or (re.search(_OF_A_TIME, before, re.IGNORECASE) and re.match(r"\s*\)", after)):
                return "moment" if re.search(f"{NAMES_A_ZONE}|now|current_timestamp", time or "") else "local time"
        if is_text and (unclear := beside(_ORDER, r"""['"]\d\d?[-/.]\d\d?[-/.]\d{2,4}[^'"]*['"]""")):
            raise InputError(f"{unclear} would be compared as text. Write a date like '2024-01-31'.")
        if beside(_ANY, _TEXT):
            return "text"
        return "number" if beside(_ANY, r"-?\.?\d[\d.]*") else "other"

    def _numbers(self, uses: set[tuple[str, Operand]]) -> tuple[int, dict[str, Column], list[Column]]:
        """The number of rows, the text columns that hold numbers as such, and the faults of other values in those.

        A column that is compared with a number may hold a few others, or any if it is compared with text too.
        """
        named = sorted({name for name, use in uses if use in ("number", "other") and self._type(name) == StringType()})

        def misfits(text: Column, number: Column) -> Column:
            unread = ~is_blank(text) & number.isNull()
            return F.struct(F.count_if(unread), F.min(F.when(unread, text)))

        def whole(text: Column) -> Column:
            return F.when(text.rlike(r"^\s*[+-]?[0-9]+\s*$"), text.try_cast("long"))

        surveys = (
            F.struct(
                misfits(text, whole(text)),
                misfits(text, plain_number(text)),
                F.count_if(is_unsettled(text)),
                F.count_if(text.rlike("^0[0-9]")),
            )
            for text in map(quoted, named)
        )
        rows, *found = self.frame.agg(F.count("*"), *surveys).collect()[0]
        numbers, faults = {}, []
        for name, ((not_whole, _), (unread, example), unsettled, codes) in zip(named, found, strict=True):
            text = quoted(name)
            number = plain_number(text) if not_whole else whole(text)
            if unsettled or (not_whole and self.decimal == ","):
                number = written_number(text, self.decimal or decimal_mark(self.frame, [text], f"the column {name!r}"))
                unread, example = self.frame.agg(misfits(text, number)).collect()[0][0]
            if (name, "number") not in uses and (unread or codes):
                continue
            numbers[name] = F.nanvl(number, F.lit(None)) if not_whole else number
            if (name, "text") not in uses:
                faults.append(F.when(number.isNull() & ~is_blank(text), NO_NUMBER))
                if unread > MOST_UNREADABLE * rows:
                    raise InputError(
                        f"the column {name!r} is compared with a number, and {unread:,} of its {rows:,} values are "
                        f"text, such as {example!r}. To let those rows fail, write try_cast({name} AS DOUBLE)."
                    )
                if unread:
                    logger.info("%s values of %r are no numbers, such as %r", f"{unread:,}", name, example)
        return rows, numbers, faults

    def _type(self, name: str) -> DataType:
        return self.frame.schema[name].dataType
