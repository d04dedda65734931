"""A column of times, in whatever form, as microseconds since 1970."""

import re
from statistics import median

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, NumericType, StringType, TimestampNTZType, TimestampType

from alsolike.errors import InputError

_SAMPLE_ROWS = 1000
_LARGEST_EPOCH_SECONDS = 1e11  # the year 5138; as milliseconds it would be 1973


def event_time(frame: DataFrame, column: Column, zone: str) -> Column:
    """Null where a value is unreadable. A time that names no zone is in `zone`."""
    time_type = frame.select(column).schema[0].dataType
    if isinstance(time_type, TimestampType):
        return F.unix_micros(column)
    if isinstance(time_type, TimestampNTZType | DateType):
        return _local(column.cast("timestamp"), zone)
    if not isinstance(time_type, StringType | NumericType):
        raise InputError(f"The time column holds {time_type.simpleString()}. Set `events.time` to one with times.")
    text = F.trim(column.cast("string"))
    sample = [row[0] for row in frame.select(text).where(text != "").limit(_SAMPLE_ROWS).collect()]
    numbers = [value for value in sample if re.fullmatch(r"-?\d+(\.\d*)?([eE][+-]?\d+)?", value)]
    if 2 * len(numbers) <= len(sample):
        names_zone = text.rlike(r":\d\d(\.\d+)?\s*([A-Za-z]|[+-]\d)")
        parsed = text.try_cast("timestamp")
        return (
            F.unix_micros(parsed)
            if zone == "UTC"
            else F.when(names_zone, F.unix_micros(parsed)).otherwise(_local(parsed, zone))
        )
    if all(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d", value) for value in numbers):
        return _local(F.try_to_timestamp(text, F.lit("yyyyMMdd")), zone)
    typical, per_second = median(abs(float(value)) for value in numbers), 1
    while typical >= _LARGEST_EPOCH_SECONDS * per_second and per_second < 10**9:
        per_second *= 1000
    return F.floor(column.try_cast("decimal(26,6)") * 10**6 / per_second).try_cast("long")


def _local(wall_clock: Column, zone: str) -> Column:
    return F.unix_micros(F.to_utc_timestamp(wall_clock, zone))
