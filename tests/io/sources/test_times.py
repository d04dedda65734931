from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from alsolike.errors import InputError
from alsolike.io.sources.times import event_time

NOON = 1_706_702_400  # 2024-01-31T12:00:00Z
MIDNIGHT = NOON - 43_200


def seconds_of(spark, values, zone="UTC", pattern=None):
    frame = spark.createDataFrame(pa.table({"time": values}))
    micros = frame.select(event_time(frame, F.col("time"), zone, pattern)).collect()
    return [None if time is None else time / 10**6 for (time,) in micros]


@pytest.mark.parametrize(
    ("value", "zone", "seconds"),
    [
        ("2024-01-31T12:00:00Z", "Asia/Tokyo", NOON),
        ("2024-01-31 12:00:00.5 UTC", "Asia/Tokyo", NOON + 0.5),
        ("2024-01-31 21:00", "Asia/Tokyo", NOON),
        ("1/31/24 9:00:00.25 PM", "Asia/Tokyo", NOON + 0.25),
        ("31 Jan 2024", "UTC", MIDNIGHT),
        (202401311200, "UTC", NOON),
        (20240131.0, "UTC", MIDNIGHT),
        (date(2024, 1, 31), "UTC", MIDNIGHT),
        (str(NOON), "Asia/Tokyo", NOON),
        (float(NOON), "UTC", NOON),
        (NOON * 10**9 + 999, "UTC", NOON),
    ],
)
def test_a_time_and_a_gap(spark, value, zone, seconds):
    assert seconds_of(spark, [value, None], zone) == [seconds, None]


FORMS = {
    "ISO with an offset": lambda time: time.astimezone(timezone(timedelta(minutes=-210))).isoformat(),
    "ISO": lambda time: f"{time:%Y-%m-%d %H:%M:%S}",
    "day first": lambda time: f"{time:%d/%m/%Y %H:%M:%S}",
    "month first": lambda time: f"{time.month}/{time.day}/{time:%Y %I:%M:%S} {'AM' if time.hour < 12 else 'PM'}",
    "points": lambda time: f"{time:%d.%m.%Y, %H:%M:%S}",
    "compact": lambda time: f"{time:%Y%m%d%H%M%S}",
    "epoch": lambda time: str(int(time.timestamp()) * 1000 ** (time.second % 4)),
}


@pytest.mark.parametrize(("seed", "form"), list(enumerate(FORMS)))
def test_random_moments_from_1925_on_come_back(spark, seed, form):
    zone = ZoneInfo(["America/New_York", "UTC", "Asia/Kolkata"][seed % 3])
    drawn = np.random.default_rng(seed).integers(-1_400_000_000, NOON, 500)
    moments = [datetime.fromtimestamp(int(second), UTC).astimezone(zone) for second in drawn if abs(second) > 10**7]
    moments = [moment for moment in moments if not moment.fold]  # a clock shows that hour twice
    assert seconds_of(spark, list(map(FORMS[form], moments)), zone.key) == [time.timestamp() for time in moments]


@pytest.mark.parametrize(
    ("values", "seconds"),
    [
        (["20240131", "20240131.0", "0", "20240131"], [MIDNIGHT, MIDNIGHT, None, MIDNIGHT]),
        (["2024-01-31"] * 4 + [str(NOON), "12:30", "2024", "6"], [MIDNIGHT] * 4 + [NOON, None, None, None]),
        ([str(NOON), f"{NOON}.5", "2024-01-31"], [NOON, NOON + 0.5, MIDNIGHT]),
    ],
)
def test_odd_values_do_not_change_how_the_rest_is_read(spark, values, seconds):
    assert seconds_of(spark, values) == seconds


def test_the_last_row_can_settle_which_comes_first(spark):
    assert seconds_of(spark, ["01/02/1970"] * 2000 + ["01/13/1970"])[0] == 86_400


@pytest.mark.parametrize(
    ("values", "cause", "pattern", "first"),
    [
        (["01/02/1970"], "the day or the month first", "MM/dd/yyyy", 86_400),
        (["31/01/24"], "the day or the year first", "dd/MM/yy", MIDNIGHT),
        (["31/01/2024", "01/30/2024"], "not all in one form", "dd/MM/yyyy", MIDNIGHT),
        (["45322.5"], "a spreadsheet's days", "spreadsheet", NOON),
    ],
)
def test_what_could_be_read_in_two_ways_needs_a_pattern(spark, values, cause, pattern, first):
    with pytest.raises(InputError, match=f"{cause}.*time_format"):
        seconds_of(spark, values)
    assert seconds_of(spark, values, pattern=pattern)[0] == first


@pytest.mark.parametrize(
    ("values", "pattern", "first"),
    [
        ([202401, 202402], "yyyyMM", "2024-01-01"),
        ([202401.0, 202402.0], "yyyyMM", "2024-01-01"),
        (["202301", "202352"], "yyyyww", "2023-01-02"),
        ([2023, 2024], "yyyy", "2023-01-01"),
        ([240131, 240201], "yyMMdd", "2024-01-31"),
        ([1022024, 31012024], "ddMMyyyy", "2024-02-01"),
        ([2024031, 2024366], "yyyyDDD", "2024-01-31"),
    ],
)
def test_dates_in_few_digits_are_never_seconds(spark, values, pattern, first):
    with pytest.raises(InputError, match=f"could be dates.*'{pattern}'"):
        seconds_of(spark, values)
    assert seconds_of(spark, values, pattern=pattern)[0] == datetime.fromisoformat(f"{first}T00:00Z").timestamp()
    assert seconds_of(spark, values, pattern="epoch")[0] == float(values[0])
