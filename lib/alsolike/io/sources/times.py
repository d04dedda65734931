"""A column of times, in whatever form, as microseconds since 1970."""

import re
from collections.abc import Sequence
from decimal import Decimal

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DateType, IntegralType, NumericType, StringType, TimestampNTZType, TimestampType

from alsolike.errors import InputError

_SAMPLE_ROWS = 1000
_LARGEST_EPOCH_SECONDS = 10**10  # the year 2286; as milliseconds it would be April 1970
_SPREADSHEET_1970 = 25_569
_NUMBER = r"-?\d{1,30}(\.\d*)?([eE][+-]?\d\d?)?"
_CLOCK = "[[,] h:mm[:ss[.SSSSSSSSS]] a][[,] H:mm[:ss[.SSSSSSSSS]]]"
_DATES = ["d/M/yyyy", "M/d/yyyy", "d.M.yyyy", "d-M-yyyy", "M-d-yyyy", "yyyy/M/d", "yyyy.M.d"]
_DATES += ["d/M/yy", "M/d/yy", "yy/M/d", "d.M.yy"]
_DATES += ["d MMM yyyy", "d-MMM-yyyy", "d-MMM-yy", "d MMMM yyyy", "MMM d, yyyy", "MMMM d, yyyy"]
_COMPACT = "yyyyMMddHHmmss"
_COMPACT_FORM = r"(1[89]|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2})?"
LIKE_A_TIME = rf"\d{{1,4}}[-/.]\w{{1,3}}[-/.]\d{{2,4}}|\w+ \w+,? \d{{4}}\b|({_COMPACT_FORM}|\d{{9,19}})(\.\d+)?$"
NAMES_A_ZONE = r":\d\d(\.\d+)?\s*((?![AaPp][Mm]$)[A-Za-z]|[+-]\d)"

_YEAR, _MONTH, _DAY = r"(19[5-9]|20\d)\d", "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_DATES_IN_DIGITS = {
    "yyyy": _YEAR,
    "yyyyMM": _YEAR + _MONTH,
    "yyyyDDD": _YEAR + r"[0-3]\d\d",
    "yyMMdd": rf"\d\d{_MONTH}{_DAY}",
    "yyMMddHH": rf"\d\d{_MONTH}{_DAY}[0-2]\d",
    "ddMMyyyy": _DAY + _MONTH + _YEAR,
    "MMddyyyy": _MONTH + _DAY + _YEAR,
    "ddMMyy": rf"{_DAY}{_MONTH}[0-3]\d",
    "yyyyww": _YEAR + r"[0-5]\d",
}
_MOST_ODD_DATES = 0.1
_REMEDY = "Set `events.time_format` to their pattern, such as 'dd/MM/yyyy HH:mm' or 'MM/dd/yy'."


def event_time(
    frame: DataFrame, column: Column, zone: str, pattern: str | None = None, remedy: str | None = None
) -> Column:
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
        wall_clock = F.timestamp_add("SECOND", seconds.try_cast("int"), F.lit("1970-01-01").cast("timestamp_ntz"))
        return _local(wall_clock.cast("timestamp"), zone)
    if pattern == "yyyyww":  # Spark has no patterns for weeks
        year, week = (F.substring(text, *part).try_cast("int") for part in [(1, 4), (5, 2)])
        fourth = F.try_to_timestamp(F.concat(year.cast("string"), F.lit("-01-04"))).cast("date")
        monday = F.date_add(fourth, 7 * (week - 1) - F.weekday(fourth))
        return F.when(text.rlike(r"^\d{6}(\.0+)?$") & week.between(1, 53), _local(monday.cast("timestamp"), zone))
    if pattern not in (None, "epoch"):
        if re.fullmatch("[yMdDHms]+", pattern):  # as a number, it has lost its leading zero and may have gained .0
            digits = F.regexp_replace(text, r"\.0+$", "") if isinstance(time_type, StringType) else _digits(column)
            text = F.when(F.length(digits) == len(pattern) - 1, F.concat(F.lit("0"), digits)).otherwise(digits)
        return _from_text(text, pattern, zone)
    sample = [row[0] for row in frame.select(text).where(text.rlike("[0-9]")).limit(_SAMPLE_ROWS).collect()]
    numbers = [int(Decimal(value)) for value in sample if re.fullmatch(_NUMBER, value)]
    if 2 * len(numbers) > len(sample):
        if pattern is None:
            _check_no_dates(numbers, remedy)
        return _from_numbers(column, time_type, numbers, zone, pattern == "epoch")
    # Files of one folder may differ, so forms that cannot be mistaken are read wherever they stand.
    iso = _from_iso(text, zone)
    epoch = F.when(
        text.rlike(r"^\d{9,19}(\.\d*)?$") & ~text.rlike(f"^{_COMPACT_FORM}$"), _from_epoch(column, time_type)
    )
    if 2 * sum(bool(re.match(r"\d{4}-\d", value)) for value in sample) >= len(sample):
        return F.coalesce(iso, epoch)
    return F.coalesce(_from_text(text, _detect_pattern(frame, text, sample[0], remedy or _REMEDY), zone), iso, epoch)


def look_like_times(values: Sequence[str]) -> bool:
    return 2 * sum(bool(re.match(LIKE_A_TIME, value)) for value in values) > len(values)


def _are_compact(sample: list[int]) -> bool:
    """Most of the sample decides, so that a placeholder such as 0 does not."""
    return 2 * sum(bool(re.fullmatch(_COMPACT_FORM, str(number))) for number in sample) > len(sample)


def _from_numbers(column: Column, time_type: DataType, sample: list[int], zone: str, is_epoch: bool) -> Column:
    if is_epoch or not _are_compact(sample):
        times = _from_epoch(column, time_type)
    else:
        digits = _digits(column)
        times = _from_text(F.when(digits.rlike(f"^{_COMPACT_FORM}$"), F.rpad(digits, 14, "0")), _COMPACT, zone)
    return F.coalesce(times, _from_iso(F.trim(column), zone)) if isinstance(time_type, StringType) else times


def _digits(column: Column) -> Column:
    return column.try_cast("decimal(26,6)").try_cast("long").cast("string")


def _check_no_dates(sample: list[int], remedy: str | None) -> None:
    """Refuses numbers that look like dates, such as 202401. As epoch seconds they would all fall in 1970."""

    def fits(pattern: str) -> bool:
        texts = (str(number).zfill(len(pattern) * (pattern[0] != "y")) for number in sample)
        return sum(not re.fullmatch(_DATES_IN_DIGITS[pattern], text) for text in texts) <= _MOST_ODD_DATES * len(sample)

    days = [number for number in sample if _SPREADSHEET_1970 <= number < 2 * _SPREADSHEET_1970]
    patterns = ["spreadsheet"] * (2 * len(days) > len(sample)) + list(filter(fits, _DATES_IN_DIGITS))
    if patterns and not _are_compact(sample):
        remedy = remedy or f"Set `events.time_format` to {' or '.join(map(repr, [*patterns, 'epoch']))}."
        example, what = (days[0], "a spreadsheet's days") if "spreadsheet" in patterns else (sample[0], "dates")
        raise InputError(f"Times such as {example} could be {what}, or seconds in 1970. {remedy}")


def _from_epoch(column: Column, time_type: DataType) -> Column:
    whole, exact = _epoch_to_micros(column.try_cast("long")), _epoch_to_micros(column.try_cast("decimal(26,6)"))
    if isinstance(time_type, StringType):  # decimals are slow
        return F.coalesce(F.when(~column.contains("."), whole), exact)
    return whole if isinstance(time_type, IntegralType) else exact


def _epoch_to_micros(number: Column) -> Column:
    """Each value's size gives its unit, so that neither the order of rows nor a change of logger matters."""
    micros = F.call_function("div", number, F.lit(1000))
    for power, factor in [(6, 1), (3, 10**3), (0, 10**6)]:
        largest = _LARGEST_EPOCH_SECONDS * 10**power
        micros = F.when(F.abs(number.cast("double")) <= largest, number * F.lit(factor).cast("long")).otherwise(micros)
    return micros.try_cast("long")


def _detect_pattern(frame: DataFrame, text: Column, example: str, remedy: str) -> str:
    """The only known pattern that parses every parseable date in the column. Raises if there is not exactly one."""
    days = frame.select(F.regexp_replace(text, r",?\s+\d+:\d\d.*", "").alias("day"))
    days = days.where(~F.col("day").rlike(r"^(\d{4}-|[\d.]{11})")).distinct()
    parsed = [F.try_to_timestamp("day", F.lit(date)) for date in _DATES]
    readable, *counts = days.agg(F.count(F.coalesce(*parsed)), *map(F.count, parsed)).collect()[0]
    best = [date for date, count in zip(_DATES, counts, strict=True) if count == readable]
    if not readable:
        raise InputError(f"Times such as {example!r} are in no known form. {remedy}")
    if not best:
        raise InputError(
            f"Times such as {example!r} are not all in one form, as when some have the day first. {remedy}"
        )
    if len(best) > 1 and "MMM" not in best[0]:
        first = "the day or the month" if "M/d/yy" in best or "yy/M/d" not in best else "the day or the year"
        raise InputError(f"Times such as {example!r} could have {first} first. {remedy}")
    return best[0] + _CLOCK


def _from_iso(text: Column, zone: str) -> Column:
    """Spark's cast alone would take 2024 for a date and 12:30 for one today, and needs seconds before a zone."""
    with_seconds = F.regexp_replace(text, r"([T ]\d\d:\d\d)( ?[Z+-])", "$1:00$2")
    is_date = (F.octet_length(text) >= 8) & (F.substring(text, 5, 1) == "-")
    return F.when(is_date, F.coalesce(*(_from_text(one, None, zone) for one in (text, with_seconds))))


def _from_text(text: Column, pattern: str | None, zone: str) -> Column:
    parsed = text.try_cast("timestamp") if pattern is None else F.try_to_timestamp(text, F.lit(pattern))
    if zone == "UTC":
        return F.unix_micros(parsed)
    return F.when(text.rlike(NAMES_A_ZONE), F.unix_micros(parsed)).otherwise(_local(parsed, zone))


def _local(wall_clock: Column, zone: str) -> Column:
    return F.unix_micros(F.to_utc_timestamp(wall_clock, zone))
