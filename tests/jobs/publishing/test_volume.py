"""What counts as a stalled or half-loaded source, and what is masked in messages. No Spark is needed."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest

from alsolike import clock
from alsolike.config.job_config import Guards
from alsolike.errors import InputError, redacted, register_secrets
from alsolike.jobs.publishing.volume import Calendar, daily_events, shortfall
from alsolike.settings import validated
from helpers import DAY, events_table, log_of

BERLIN = "Europe/Berlin"
AUTUMN = Calendar(clock.parse("2023-10-11"))


def shop(latest=(), days=100, closed_weekday=None, noise=0.05, usual=1000):
    """Events by day, the latest first."""
    events = np.round(usual * np.exp(np.random.default_rng(0).normal(0, noise, days))).astype(int)
    if closed_weekday is not None:
        events[closed_weekday::7] = 0
    events[: len(latest)] = latest
    return events


def with_days(events, changes):
    events[list(changes)] = list(changes.values())
    return events


@pytest.mark.parametrize(
    ("events", "new_days", "days"),
    [
        (shop([0]), 1, range(1)),
        (shop([0] * 70), 1, range(70)),
        (shop([500]), 1, range(1)),
        (shop([50] * 7), 7, range(1)),
        (shop([100], days=10), 1, range(1)),
        (shop([100], noise=0.3), 1, range(1)),
        (shop([0, 100], closed_weekday=0), 2, range(1, 2)),
        (shop([0, 0], closed_weekday=1), 1, range(2)),
        (with_days(shop([0, 0]), {20: 0, 45: 0}), 2, range(2)),
    ],
)
def test_a_shortfall_is_found(events, new_days, days):
    found = shortfall(events, new_days, AUTUMN, 0.6)
    assert (found.days, found.events) == (days, events[days.start])


@pytest.mark.parametrize(
    "events",
    [
        pytest.param(shop(), id="an ordinary day"),
        pytest.param(shop(closed_weekday=0), id="closed every week"),
        pytest.param(shop([500], noise=0.3), id="an erratic log"),
        pytest.param(shop([0, 0], usual=5), id="a small log"),
        pytest.param(shop([0], days=6), id="a short log"),
        pytest.param(shop([200, 200]), id="a lull that was published"),
        pytest.param(with_days(shop([0]), {20: 0, 45: 0}), id="one more holiday"),
        pytest.param(with_days(shop([0] * 5, days=500), dict.fromkeys(range(365, 370), 0)), id="closed last year too"),
    ],
)
def test_ordinary_days_pass(events):
    assert shortfall(events, 1, AUTUMN, 0.6) is None


@pytest.mark.parametrize(
    ("last_year", "this_year"),
    [
        pytest.param("2023-12-25", "2024-12-25", id="a date, across a leap day"),
        pytest.param("2022-11-24", "2023-11-23", id="the fourth Thursday"),
        pytest.param("2023-11-23", "2024-11-28", id="the fourth Thursday, 53 weeks on"),
        pytest.param("2024-03-29", "2025-04-18", id="Good Friday"),
    ],
)
def test_a_holiday_is_known_from_last_year_and_excuses_no_other_day(last_year, this_year):
    def found(days_later):
        until = clock.parse(this_year) + (1 + days_later) * DAY
        events = with_days(shop([0], days=500), {(until - 1 - clock.parse(last_year)) // DAY: 0})
        return shortfall(events, 1, Calendar(until), 0.6)

    assert found(0) is None
    assert found(9).days == found(-9).days == range(1)


def test_named_days_pass():
    def found(closed):
        return shortfall(shop([0, 0, 10]), 3, Calendar(AUTUMN.until, "UTC", Guards(closed=closed).closed), 0.6)

    assert found("2023-10-08..2023-10-10") is None
    assert found([date(2023, 10, 9), "2023-10-10"]).days == range(2, 3)


@pytest.mark.parametrize("closed", ["2024-01-02..2023-12-24", "2023-12-24..", "0001-01-01..9999-01-01", "Easter"])
def test_a_bad_span_of_closed_days_is_refused(closed):
    with pytest.raises(InputError, match="in `closed`"):
        validated(Guards, {"closed": closed}, "conf.yaml")


def test_days_are_counted_back_from_the_cut_off():
    rows = [(1, 1, 0.2, "view"), (1, 1, 0.5, "buy"), (1, 2, 1.4, "view"), (2, 1, 2.5, "buy"), (2, 2, 3.49, "view")]
    log = log_of(events_table(rows, "event"))

    def counts(until):
        calendar = Calendar(round(until * DAY))
        return [
            events.tolist()
            for _, events in daily_events(log, calendar, calendar.whole_dates(True, clock.now()), ["buy"])
        ]

    assert counts(4.5) == [[0, 2, 0, 2], [0, 1, 0, 1]]
    assert counts(2.5) == [[0, 2], [0, 1]]


def dated_log(last, stamped_in, last_day_events=100):
    """A hundred events on each of 70 dates."""
    times = [clock.parse(str(last - timedelta(days)), stamped_in) for days in range(70)]
    times = np.repeat(times, [last_day_events] + [100] * 69)
    return log_of(pa.table({"user_id": np.arange(len(times)), "item_id": times % 7, "timestamp": times}))


def evaluated(log, until, is_given):
    calendar = Calendar(until, BERLIN)
    days, events = daily_events(log, calendar, calendar.whole_dates(is_given, clock.now()), [])[0]
    return shortfall(events, 1, days, 0.6)


@pytest.mark.parametrize("stamped_in", [BERLIN, "UTC"])
@pytest.mark.parametrize("change", [date(2024, 3, 31), date(2024, 10, 27)])
@pytest.mark.parametrize("days_later", [-1, 0, 1, 2])
def test_dates_are_judged_as_whole_days_when_the_clocks_change(stamped_in, change, days_later):
    last = change + timedelta(days_later)
    for events in (100, 10):
        log = dated_log(last, stamped_in, events)
        cut_offs = [(clock.parse(f"{last + timedelta(1)}T{hour}", BERLIN), True) for hour in ("00:00", "06:00")]
        for until, is_given in [*cut_offs, (log.summary.as_of, False)]:
            found = evaluated(log, until, is_given)
            assert (found and (found.events, found.usual)) == (None if events == 100 else (10, 100))


def test_a_date_that_is_under_way_is_not_judged(monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: clock.parse("2024-05-06T09:00", BERLIN))
    log = dated_log(date(2024, 5, 6), BERLIN, last_day_events=10)
    assert evaluated(log, log.summary.as_of, False) is evaluated(log, clock.now(), True) is None


@pytest.mark.parametrize(
    "text",
    [
        "s3a://key:hunter2/x@bucket/log",
        "https://host/log.csv?sig=hunter2",
        "jdbc:sqlserver://host;user=me;password=hunter2;db=x",
        "spark.hadoop.fs.s3a.secret.key: 'a hunter2' ^ (line: 3)",
        "fs.azure.account.key.shop.dfs.core.windows.net=hunter2",
        'found duplicate key "fs.s3a.secret.key" with value "a" (original value: "hunter2")',
    ],
)
def test_credentials_are_masked(text):
    assert "hunter2" not in redacted(text)


def test_a_configured_secret_is_masked_wherever_it_turns_up():
    register_secrets({"spark.hadoop.fs.s3a.secret.key": "wJalrXUtnFEMI", "spark.driver.memory": "1234567"})
    assert redacted('For input string: "wJalrXUtnFEMI" 1234567') == 'For input string: "***" 1234567'
