"""A column of times, in whatever form, as microseconds since 1970."""

import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, IntegralType, NumericType, StringType, TimestampNTZType, TimestampType

from alsolike.errors import InputError

_SAMPLE_ROWS = 1000
_LARGEST_EPOCH_SECONDS = 10**10  # the year 2286; as milliseconds it would be April 1970
_SPREADSHEET_1970 = 25_569
_CLOCK = "[[,] h:mm[:ss] a][[,] H:mm[:ss]]"
_DATES = ["d/M/yyyy", "M/d/yyyy", "d.M.yyyy", "d-M-yyyy", "M-d-yyyy", "yyyy/M/d", "yyyy.M.d"]
_DATES += ["d MMM yyyy", "d-MMM-yyyy", "d MMMM yyyy", "MMM d, yyyy", "MMMM d, yyyy"]


def event_time(frame: DataFrame, column: Column, zone: str, pattern: str | None = None) -> Column:
    """Null where a value is unreadable. A time that names no zone is in `zone`. `pattern` is one of Spark's."""
    time_type = frame.select(column).schema[0].dataType
    if isinstance(time_type, TimestampType):
        return F.unix_micros(column)
    if isinstance(time_type, TimestampNTZType | DateType):
        return _local(column.cast("timestamp"), zone)
    if not isinstance(time_type, StringType | NumericType):
        raise InputError(f"The time column holds {time_type.simpleString()}. Set `events.time` to one with times.")
    text = F.trim(column.cast("string"))
    if pattern == "spreadsheet":
        seconds = F.round((column.try_cast("double") - _SPREADSHEET_1970) * 86_400)
        return _local(F.timestamp_seconds(seconds.try_cast("int")), zone)
    if pattern not in (None, "epoch"):
        return _from_text(text, pattern, zone)
    sample = [row[0] for row in frame.select(text).where(text != "").limit(_SAMPLE_ROWS).collect()]
    numbers = [value for value in sample if re.fullmatch(r"-?\d+(\.\d*)?([eE][+-]?\d+)?", value)]
    if 2 * len(numbers) <= len(sample):
        mostly_iso = 2 * sum(bool(re.match(r"\d{4}-\d", value)) for value in sample) >= len(sample)
        return _from_text(text, None if mostly_iso else _spelling(frame, text, sample[0]), zone)
    if all(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d", value) for value in numbers):
        return _from_text(text, "yyyyMMdd", zone)
    if all(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d[0-5]\d[0-5]\d", value) for value in numbers):
        return _from_text(text, "yyyyMMddHHmmss", zone)
    if pattern is None and all(_SPREADSHEET_1970 <= float(value) < 2 * _SPREADSHEET_1970 for value in numbers):
        raise InputError(
            f"Times such as {numbers[0]} could be a spreadsheet's days, or seconds on 1 January 1970. "
            "Set `events.time_format` to `spreadsheet` or `epoch`."
        )
    return _from_epoch(column if isinstance(time_type, IntegralType) else column.try_cast("decimal(26,6)"))


def _from_epoch(number: Column) -> Column:
    """Each value's size gives its unit, so that neither the order of rows nor a change of logger matters."""
    micros = F.call_function("div", number, F.lit(1000))
    for power, factor in [(6, 1), (3, 10**3), (0, 10**6)]:
        largest = _LARGEST_EPOCH_SECONDS * 10**power
        micros = F.when(number.between(-largest, largest), number * F.lit(factor).cast("long")).otherwise(micros)
    return micros.try_cast("long")


def _spelling(frame: DataFrame, text: Column, example: str) -> str:
    """The one pattern that reads most of the whole column."""
    patterns = [date + _CLOCK for date in _DATES]
    counts = frame.agg(*(F.count(F.try_to_timestamp(text, F.lit(pattern))) for pattern in patterns)).collect()[0]
    best = [pattern for pattern, count in zip(patterns, counts, strict=True) if count == max(counts) > 0]
    remedy = "Set `events.time_format` to their pattern, such as 'dd/MM/yyyy HH:mm' or 'MM/dd/yy'."
    if not best:
        raise InputError(f"Times such as {example!r} are in no known form. {remedy}")
    if len(best) > 1 and "MMM" not in best[0]:
        raise InputError(f"Times such as {example!r} could have the day or the month first. {remedy}")
    return best[0]


def _from_text(text: Column, pattern: str | None, zone: str) -> Column:
    parsed = text.try_cast("timestamp") if pattern is None else F.try_to_timestamp(text, F.lit(pattern))
    if zone == "UTC":
        return F.unix_micros(parsed)
    names_zone = text.rlike(r":\d\d(\.\d+)?\s*((?![AaPp][Mm]$)[A-Za-z]|[+-]\d)")
    return F.when(names_zone, F.unix_micros(parsed)).otherwise(_local(parsed, zone))


def _local(wall_clock: Column, zone: str) -> Column:
    return F.unix_micros(F.to_utc_timestamp(wall_clock, zone))
