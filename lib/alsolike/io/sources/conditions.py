"""A user's SQL condition, on columns that may hold numbers and times as text.

Spark would compare dates as text, and cast text to the type of the other operand, and so fail on `price > 0` at the
first 2.55. Each mention of such a column is therefore replaced by the column as what it is compared with.
"""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DoubleType, FloatType, NumericType, StringType, TimestampType

from alsolike.dataset.faults import NO_DATE, NO_NUMBER, NO_TIME
from alsolike.dataset.findings import MOST_UNREADABLE
from alsolike.errors import InputError
from alsolike.io.sources.columns import find_column, quoted
from alsolike.io.sources.mentions import TEXT, Mention, mentions_in
from alsolike.io.sources.numbers import Mark, decimal_mark, is_blank, is_unsettled, plain_number, written_number
from alsolike.io.sources.times import LIKE_A_TIME, NAMES_A_ZONE

logger = logging.getLogger(__name__)

Operand = Literal["text", "number", "other", "local time", "moment"]

_ORDER = r"<=?(?![>=])|>=?|(?:not\s+)?between"
_ANY = r"[<>=!]+|(?:not\s+)?(?:in\s*\(|[ri]?like|regexp|between)"
_COMPARED = r"[<>=!]+|(?:not\s+)?(?:in\s*\(|between)"
_DAY = r"""(?:date|timestamp)?\s*['"](?!0000)\d{4}-(?:0?[1-9]|1[0-2])-(?:0?[1-9]|[12]\d|3[01])(?:[T ]\d[^'"]*)?['"]"""
_SHIFTED = r"date_?add|date_sub|timestampadd|add_months|date_trunc|to_date|to_timestamp"
_CLOCK = rf"(?:current_date|current_timestamp|now|make_date|{_SHIFTED})\b(?:\(\))?"
_TAKES_TIMES = re.compile(
    rf"year|quarter|month|day\w*|week\w+|hour|minute|date|extract|date_?diff|date_format|months_between|{_SHIFTED}"
)
_YEAR_LAST = r"\d\d?[-/. ]\w+[-/. ]\d\d|[A-Za-z]+ \d\d?,? \d{4}"
_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Condition:
    passes: Column
    """The condition itself, valid once `columns` are added to the frame."""
    columns: dict[str, Column]
    faults: list[Column]
    """For each row, the reasons why the condition cannot be evaluated on it."""
    rows: int


@dataclass(frozen=True)
class ColumnTyping:
    """Casts a frame's columns to the types that a condition compares them with."""

    frame: DataFrame
    decimal: Mark | None
    time: str | None
    """The column of the events' times."""
    zone: str
    times_of: Callable[[str], Column]
    """A column's times, in microseconds."""
    _samples: dict[str, list[str]] = field(default_factory=dict, init=False)

    def condition(self, sql: str) -> Condition:
        found = mentions_in(sql, self.frame.columns)
        mentions = {mention.span: (mention.column, self._operand(mention)) for mention in found}
        uses = set(mentions.values())
        rows, numbers, faults = self._numbers(uses)
        typed: dict[tuple[str, Operand], Column] = {}
        for name, use in sorted(uses):
            if use in ("local time", "moment"):
                moment = F.timestamp_micros(self.times_of(name))
                typed[name, use] = moment if use == "moment" else F.from_utc_timestamp(moment, self.zone)
                if (name, "text") not in uses:
                    unread = moment.isNull() & ~is_blank(text := quoted(name).cast("string")) & ~text.startswith("0000")
                    faults.append(F.when(unread, NO_TIME if name == self.time else NO_DATE))
            elif use != "text" and name in numbers:
                typed[name, use] = numbers[name]
            elif isinstance(self._type(name), FloatType | DoubleType) and "nan" not in sql.lower():
                typed[name, use] = F.nanvl(quoted(name), F.lit(None).cast(self._type(name)))  # NaN is above all numbers
        aliases = {(name, use): f"{name} (as {use.replace('other', 'value')})".replace("`", "") for name, use in typed}
        for (start, end), key in reversed(mentions.items()):
            sql = sql[:start] + (f"`{aliases[key]}`" if key in typed else sql[start:end]) + sql[end:]
        return Condition(F.expr(sql), {aliases[key]: typed[key] for key in typed}, faults, rows)

    def _operand(self, mention: Mention) -> Operand:
        """What the column is compared with there."""
        found = self._type(mention.column)
        may_be_times = found == StringType() or (mention.column == self.time and isinstance(found, NumericType))
        if may_be_times and (time := self._as_time(mention)):
            return time
        text = mention.beside(_ORDER, r"""['"]\d[^'"]*['"]""") if found == StringType() else None
        if text and (re.match(r".\d\d?[-/.]\d\d?[-/.]\d\d", text) or self._mostly(mention.column, _YEAR_LAST)):
            raise InputError(f"{text} would be compared as text. Write a date like '2024-01-31'.")
        if mention.beside(_ANY, TEXT):
            return "text"
        return "number" if mention.beside(_ANY, r"-?\.?\d[\d.]*") else "other"

    def _as_time(self, mention: Mention) -> Operand | None:
        name, call, is_time = mention.column, mention.call, mention.column == self.time
        if day := mention.beside(_COMPARED, _DAY):
            if not is_time and re.fullmatch(r".\d{4}-\d\d-\d\d.", day):
                is_code = not mention.beside(_ORDER, _DAY) and not self._mostly(name, LIKE_A_TIME)
                if is_code or self._mostly(name, r"\d{4}-\d\d-\d\d(?![T ]\d)"):
                    return None  # as text it compares rightly, and so do `never` and `2024-02-01-13`
            return "moment" if re.search(NAMES_A_ZONE, day) else "local time"
        if clock := mention.beside(_COMPARED, _CLOCK):
            return "moment" if re.match("now|current_timestamp", clock, re.IGNORECASE) else "local time"
        if is_time and mention.beside(_ORDER, r"""['"](?:19|20)\d\d(?:-\d\d)?['"]"""):
            return "local time"
        if call:
            has_pattern = call.name.startswith("to_") and call.arguments > 1
            is_cast = re.match(r"\s*as\s+(date|timestamp)", mention.after, re.IGNORECASE)
            takes_times = is_cast or (_TAKES_TIMES.fullmatch(call.name) and not has_pattern)
            if takes_times and ((is_time and not is_cast) or self._mostly(name, _YEAR_LAST)):
                return "local time"
        elif (other := mention.beside(_ORDER, r"`[^`]+`|[A-Za-z_(][\w.]*|\)")) and self._mostly(name, _YEAR_LAST):
            column = find_column(self.frame, other.strip("`"))
            return "moment" if column and self._type(column) == TimestampType() else "local time"
        return None

    def _mostly(self, name: str, pattern: str) -> bool:
        """Whether the pattern matches the start of most sampled values that contain a digit."""
        if name not in self._samples:
            texts = self.frame.select(F.trim(quoted(name).cast("string")).alias("text"))
            self._samples[name] = [row[0] for row in texts.where(F.col("text").rlike("[1-9]")).take(_SAMPLE_ROWS)]
        return 2 * sum(bool(re.match(pattern, text)) for text in self._samples[name]) > len(self._samples[name])

    def _numbers(self, uses: set[tuple[str, Operand]]) -> tuple[int, dict[str, Column], list[Column]]:
        """The row count, the text columns that hold numbers cast to numbers, and faults for their other values.

        A column compared with a number may hold a few non-numbers, or any amount if it is also compared with text.
        """
        named = sorted({name for name, use in uses if use in ("number", "other") and self._type(name) == StringType()})

        def unparsed(text: Column, number: Column) -> Column:
            unread = ~is_blank(text) & number.isNull()
            return F.struct(F.count_if(unread), F.min(F.when(unread, text)))

        def whole(text: Column) -> Column:
            return F.when(text.rlike(r"^\s*[+-]?[0-9]+\s*$"), text.try_cast("long"))

        statistics = (
            F.struct(
                unparsed(text, whole(text)),
                unparsed(text, plain_number(text)),
                F.count_if(is_unsettled(text)),
                F.count_if(text.rlike("^0[0-9]")),
            )
            for text in map(quoted, named)
        )
        rows, *found = self.frame.agg(F.count("*"), *statistics).collect()[0]
        numbers, faults = {}, []
        for name, ((not_whole, _), (unread, example), unsettled, codes) in zip(named, found, strict=True):
            text = quoted(name)
            number = plain_number(text) if not_whole else whole(text)
            if unsettled or (not_whole and self.decimal == ","):
                number = written_number(text, self.decimal or decimal_mark(self.frame, [text], f"the column {name!r}"))
                unread, example = self.frame.agg(unparsed(text, number)).collect()[0][0]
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
                    logger.info("%s values of %r are not numbers, such as %r", f"{unread:,}", name, example)
        return rows, numbers, faults

    def _type(self, name: str) -> DataType:
        return self.frame.schema[name].dataType
