"""Times far from the rest of a log steer nothing, and legitimate logs lose no event. No Spark is needed."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsolike.dataset.cleaned import KEPT, Events
from alsolike.dataset.cleaning import MISTYPED
from alsolike.dataset.packing import build_log
from alsolike.dataset.timeline import Timeline
from alsolike.engine.shards import InMemory
from alsolike.evaluation.folds import Split
from alsolike.evaluation.profile import profile
from alsolike.ranking.windows import windows_of
from helpers import (
    DAY,
    MODELS_FOR_ANY_LOG,
    events_table,
    goal_of,
    histories,
    items_only,
    log_of,
    random_events,
    recommend,
)

CLEAN = random_events(0, users=200, events=3000, days=60)
END = 59 * DAY


def with_rows(days, table=CLEAN):
    """Each by a new user, on the new item 999."""
    return pa.concat_tables([table, events_table([(1000 + n, 999, day) for n, day in enumerate(days)])])


def cut_offs(log):
    goal = goal_of(log)
    splits = (Split(split=split).folds_of(log, goal) for split in ("rolling", "last_share"))
    return [fold.past.summary.as_of for folds in splits for fold in folds], windows_of(log, goal, 8)


@pytest.mark.parametrize("as_of", [None, 1000 * DAY])
@pytest.mark.parametrize("days", [[790], [200], [790] * 5, [380], [370, 391, 402], [430, 800], list(range(735, 775))])
def test_mistyped_years_are_counted_and_change_nothing(days, as_of):
    log, (outcomes,) = build_log([Events(InMemory([with_rows(days)]))], as_of)
    clean = log_of(CLEAN, as_of=as_of)
    assert outcomes == {KEPT: len(CLEAN), MISTYPED: len(days)}
    assert log.summary.as_of == clean.summary.as_of
    assert recommend(log, "popular", 5) == recommend(clean, "popular", 5)


@pytest.mark.parametrize(
    ("days", "as_of"),
    [
        pytest.param([-25567, -25567, -3652], None, id="placeholders"),
        pytest.param([-3652] * 1500, None, id="a third of the rows"),
        pytest.param([-700, -690], None, id="an earlier year"),
        pytest.param([90], None, id="a mistyped month"),
        pytest.param([240.4, 240.5, 241.4], None, id="a shop that reopens"),
        pytest.param([390.4, 390.5, 390.6], None, id="a Christmas shop"),
        pytest.param([790], 791 * DAY, id="just before a given as_of"),
    ],
)
def test_other_strays_are_kept_and_steer_nothing(days, as_of):
    log, clean = log_of(with_rows(days), as_of=as_of), log_of(CLEAN)
    assert histories(log)["1000"] == ["999"]
    assert (log.summary.oldest, log.summary.newest, log.summary.strays) == (0, END, len(days))
    assert cut_offs(log)[0] == cut_offs(clean)[0]
    assert cut_offs(log)[1][:5] == cut_offs(clean)[1][:5]
    assert items_only(recommend(log, "popular", 5))["7"] == items_only(recommend(clean, "popular", 5))["7"]
    assert profile(log, goal_of(log).signals).period_events.sum() == log.summary.events


@pytest.mark.parametrize("days", [[119], [399, 399.1]])
def test_a_lookback_is_not_counted_from_strays(days):
    log, clean = (build_log([Events(InMemory([table]), lookback=20 * DAY)])[0] for table in (with_rows(days), CLEAN))
    assert log.summary.events == clean.summary.events + len(days) < len(CLEAN)
    assert histories(log.as_at(40 * DAY)) == histories(clean.as_at(40 * DAY))


@pytest.mark.parametrize(
    "days",
    [
        pytest.param([0, 1, 2, 3, 800], id="five rows"),
        pytest.param([*range(0, 12000, 400), 12300], id="an event a year"),
        pytest.param([*np.arange(3000) / 50, *800 + np.arange(100) / 10], id="a revived shop"),
        pytest.param([0, 1e-5] * 1500 + [19000, 19001, 19002], id="nearly all placeholders"),
        pytest.param([*range(0, 2000, 200), *2000 + np.arange(3000) / 50], id="a thin early history"),
    ],
)
def test_a_legitimate_log_keeps_its_ends(days):
    summary = log_of(events_table([(n, 1, day) for n, day in enumerate(days)])).summary
    assert (summary.events, summary.strays, summary.newest) == (len(days), 0, round(days[-1] * DAY))


@pytest.mark.parametrize("model", MODELS_FOR_ANY_LOG)
def test_every_model_scores_users_with_stray_events(model):
    strays = events_table([(1, 3, 240), (2, 999, 240), (500, 4, 241), (3, 3, -3650)])
    log = log_of(pa.concat_tables([CLEAN, strays]))
    lists = recommend(log, model, 5, goal_of(log, repeats=True))
    assert np.isfinite([[score for _, score, _ in lists[user]] for user in ("1", "2", "500", "3")]).all()


@given(st.lists(st.integers(-30000, 15000), max_size=8), st.integers(1, 7), st.randoms())
def test_neither_the_order_of_rows_nor_their_partitions_matter(days, chunks, random):
    table = with_rows([59, *days], CLEAN.slice(0, 400))
    shuffled = table.take(random.sample(range(len(table)), len(table)))
    whole, parts = log_of(table), log_of(shuffled, chunks, events_per_block=150)
    assert histories(whole) == histories(parts)
    assert len({(log.summary.as_of, log.summary.oldest, log.summary.newest) for log in (whole, parts)}) == 1
    assert whole.summary.oldest <= 0 < END <= whole.summary.newest


@given(st.lists(st.integers(-3 * DAY, 3 * DAY), min_size=1), st.integers(0, 5))
def test_timelines_add_up(times, cut):
    merged = Timeline.merged(Timeline.of(np.array(part, np.int64)) for part in (times[:cut], times[cut:]))
    by_day = [[time for time in times if time // DAY == day] for day in sorted({time // DAY for time in times})]
    assert list(zip(merged.events, merged.first, merged.last, strict=True)) == [
        (len(t), min(t), max(t)) for t in by_day
    ]
