"""One source of events, as a frame with the standard columns."""

import re
from collections.abc import Collection

from pydantic import Field
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, NumericType, StringType, TimestampNTZType, TimestampType

from alsolike.dataset.columns import BASKET, FAULT, ITEM, KIND, PRICE, ROW, TIME, UNDATED, USER, VALUE
from alsolike.dataset.faults import AMBIGUOUS_NUMBER, NO_TIME, SLOW_FAULTS, UNREADABLE
from alsolike.errors import InputError
from alsolike.io.sources.columns import find_column, own_columns, quoted, require_column
from alsolike.io.sources.numbers import decimal_mark, is_blank, is_unsettled, plain_number, written_number
from alsolike.io.sources.source import Source, row_text, with_file
from alsolike.io.sources.times import event_time, look_like_times
from alsolike.settings import Duration

KEYS = {USER: "user", ITEM: "item", TIME: "time", KIND: "event", VALUE: "value", PRICE: "price", BASKET: "basket"}
"""The config's key for each standard column."""

_SAMPLE_ROWS = 100
_LEAST_UNREADABLE = 0.1
"""We look for a wholly unreadable file only if the unreadable rows exceed this share of the smallest file's rows."""
_NAMED_LIKE_A_TIME = re.compile(
    r"time|date|datum|fecha|epoch|created|(?<![a-z])(t|ts|dt|at|when|day|week|month|year)(?![a-z])", re.IGNORECASE
)


class EventSource(Source):
    user: str = USER
    """The column of user ids."""
    item: str = ITEM
    """The column of item ids."""
    time: str | None = TIME
    """The column of times: timestamps, dates, ISO text or epoch numbers. `null` for a log that has none."""
    time_format: str | None = None
    """A Spark pattern such as `dd/MM/yy HH:mm`, `yyyyww`, `epoch` or `spreadsheet`, for ambiguous times."""
    event: str | None = None
    """The column with each event's kind. Defaults to `event`, if there is one."""
    kind: str | None = Field(None, min_length=1)
    """The kind of all events in this source, instead of a column."""
    value: str | None = None
    """A column of amounts, such as a quantity or a rating. Defaults to `value`, if there is one; `null` for none."""
    price: str | None = None
    """The column of prices. Defaults to `price`, if there is one."""
    basket: str | None = None
    """The column of basket or order ids. Defaults to `basket`, if there is one."""
    lookback: Duration | None = None
    """Events more than this long before `as_of` are not trained on. They still filter out seen and disliked items."""

    @property
    def named_columns(self) -> list[str]:
        return [name for key in KEYS.values() if (name := getattr(self, key))]

    @property
    def key_columns(self) -> list[str]:
        return self.named_columns + [KIND] * (self.kind is None and "event" not in self.model_fields_set)

    def read(
        self, spark: SparkSession, zone: str, handled_faults: Collection[str] = SLOW_FAULTS
    ) -> tuple[DataFrame, int | None]:
        """The standard columns, and the number of rows before `where` if there is one.

        A source of text also has FAULT and ROW. See `scan` for `minding`.
        """
        frame = self.scan(spark, handled_faults)
        names = self.column_names(frame)
        given = {column: quoted(name) for column, name in names.items()}
        texts = {column for column, name in names.items() if isinstance(frame.schema[name].dataType, StringType)}
        columns = given | self._converted(frame, given, zone)
        faults = [F.col(FAULT)] if FAULT in frame.columns else []
        if amounts := {column: given[column] for column in (VALUE, PRICE) if column in texts}:
            numbers, unsettled = self._numbers(frame, amounts, AMBIGUOUS_NUMBER in handled_faults)
            columns, faults = columns | numbers, faults + unsettled
        if faults or amounts or TIME in texts:
            columns[FAULT] = F.coalesce(*faults, F.lit(None).cast("string"))
            columns[ROW] = row_text(frame, {names[column]: field for column, field in given.items()})
        rows, before_where = self.select(frame, columns)
        if ROW in columns:
            signs = [F.col(FAULT).isNotNull(), F.col(TIME).isNull(), *map(F.isnan, amounts)]
            text = with_file(F.col(ROW)) if FAULT in frame.columns else F.col(ROW)
            rows = rows.withColumn(ROW, F.when(F.greatest(*signs), text))
        return rows.withMetadata(TIME, {"dated": TIME in names, "value_column": names.get(VALUE, "")}), before_where

    def column_names(self, frame: DataFrame) -> dict[str, str]:
        """The source's own name for each standard column that it has."""
        names = {}
        for column, key in KEYS.items():
            if column not in (USER, ITEM) and key not in self.model_fields_set:
                if found := find_column(frame, column):
                    names[column] = found
            elif (name := getattr(self, key)) is not None:
                names[column] = require_column(frame, name, f"events.{key}", self.place)
        is_unset = TIME not in names and "time" not in self.model_fields_set
        if is_unset and (likely := time_columns(frame, names.values())):
            raise InputError(
                f"{self.place} has no column {TIME!r}, but {likely[0]!r} may hold its times. "
                "Set `events.time` to the column of times, or to null if the log has none."
            )
        if TIME not in names and (self.lookback or self.time_format):
            raise InputError(f"`lookback` and `time_format` need times. Set `events.time` to a column of {self.place}.")
        return names

    def check_each_file(self, spark: SparkSession, events: DataFrame, unreadable: int, rows: int) -> None:
        """A whole file that is unreadable may be a small share of the source. `events` is what `read` gave."""
        sizes = [file.size for file in self.members(spark) if file.size] if unreadable else []
        if len(sizes) < 2 or unreadable < _LEAST_UNREADABLE * rows * min(sizes) / sum(sizes):
            return
        fault = F.coalesce(FAULT, F.when(F.col(TIME).isNull(), NO_TIME)) if FAULT in events.columns else F.lit(None)
        counts = [F.count_if(fault.cast("string") == reason) for reason in UNREADABLE]
        for name, (rows, *faulty) in self.rows_by_file(spark, events, *counts).items():
            if 2 * sum(faulty) > rows:
                most, reason = max(zip(faulty, UNREADABLE, strict=True))
                raise InputError(f"{most:,} of the {rows:,} rows of {name} have {reason}. {UNREADABLE[reason]}.")

    def _time_column(self, frame: DataFrame) -> str | None:
        return find_column(frame, self.time) if self.time else None

    def _times(self, frame: DataFrame, name: str) -> Column:
        if name != self._time_column(frame):
            return super()._times(frame, name)
        return event_time(frame, quoted(name), self._conventions.zone, self.time_format)

    def _converted(self, frame: DataFrame, given: dict[str, Column], zone: str) -> dict[str, Column]:
        conversions = {
            TIME: lambda time: event_time(frame, time, zone, self.time_format),
            KIND: lambda kind: kind.cast("string"),
            VALUE: lambda value: value.try_cast("double"),
            PRICE: lambda price: F.nanvl(price.try_cast("double"), F.lit(None)),
            BASKET: lambda basket: F.when(basket.isNotNull(), F.xxhash64(basket.cast("string"))),
        }
        converted = {name: convert(given[name]) for name, convert in conversions.items() if name in given}
        if self.kind is not None:
            converted[KIND] = F.lit(self.kind)
        return {TIME: F.lit(UNDATED).cast("long")} | converted

    def _numbers(
        self, frame: DataFrame, texts: dict[str, Column], detect_mark: bool
    ) -> tuple[dict[str, Column], list[Column]]:
        """Blanks become null, and other non-numbers NaN. Also returns faults for values that need a decimal mark."""
        mark = self.decimal or (decimal_mark(frame, list(texts.values()), self.place) if detect_mark else None)
        numbers, faults = {}, []
        for name, text in texts.items():
            number = written_number(text, mark) if mark else plain_number(text)
            numbers[name] = F.coalesce(number, F.when(~is_blank(text), float("nan")))
            if not mark:
                faults.append(F.when(is_unsettled(text), AMBIGUOUS_NUMBER))
        return numbers, faults


def is_dated(events: DataFrame) -> bool:
    """Whether a frame from `EventSource.read` has real times."""
    return bool(events.schema[TIME].metadata["dated"])


def value_column(events: DataFrame) -> str | None:
    """The source's own name for the value column of a frame from `EventSource.read`."""
    return events.schema[TIME].metadata["value_column"] or None


def time_columns(frame: DataFrame, taken: Collection[str]) -> list[str]:
    """The other columns that may hold times, likeliest first: by their type, their first values and their name."""
    types = {name: frame.schema[name].dataType for name in own_columns(frame) if name not in taken}
    like_times = {
        name for name, found in types.items() if isinstance(found, TimestampType | TimestampNTZType | DateType)
    }
    if plain := [name for name, found in types.items() if isinstance(found, StringType | NumericType)]:
        sample = frame.select(*map(quoted, plain)).take(_SAMPLE_ROWS)
        values = {name: [str(row[name]) for row in sample if row[name] is not None] for name in plain}
        like_times |= {name for name in plain if look_like_times(values[name])}
    signs = {name: (name in like_times, bool(_NAMED_LIKE_A_TIME.search(name))) for name in types}
    return sorted((name for name in types if any(signs[name])), key=signs.__getitem__, reverse=True)
