"""What decides whether a run publishes: a run does so or fails, unless it is given an earlier --as-of."""

import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from alsolike import clock
from alsolike.dataset.source_stats import SourceStats
from alsolike.dataset.timeline import Timeline
from alsolike.engine.shards import InMemory
from alsolike.jobs.publishing.guards import list_degradation
from alsolike.jobs.publishing.list_stats import ListStats
from alsolike.scoring.user_lists import UserLists
from helpers import DAY, events_table, log_of, random_events, write_events

EVENTS = random_events(0, users=200, items=60, events=1500)
LISTS = ListStats(200, 60, {"als": 1900, "popular": 100}, 10, "settings", 60)


def stats_of(*tables):
    return SourceStats.of(log_of(pa.concat_tables(tables)))


def days(first, last, table=EVENTS):
    return table.filter((pc.field("timestamp") >= first * DAY) & (pc.field("timestamp") < (last + 1) * DAY))


def published_day(project, table="recommendations"):
    (as_of,) = project.table(table)["as_of"].unique().cast(pa.int64()).to_pylist()
    return as_of // DAY


@pytest.mark.parametrize("same_config", [True, False])
def test_lost_days_are_told_from_a_lost_row_or_stray(same_config):
    def lost(now, *before):
        return stats_of(now).lost_from_the_end(stats_of(*before), clock.now(), same_config)

    assert lost(days(0, 28), EVENTS) == len(days(29, 29))
    assert lost(days(0, 9), EVENTS) == len(days(10, 29))
    assert lost(EVENTS, EVENTS, events_table([(1, 1, 33)])) == 0
    assert lost(EVENTS, EVENTS, events_table([(user, 1, 200) for user in range(40)])) == 0


def test_days_lost_inside_the_log_are_told_from_events_that_expire():
    whole, views = stats_of(EVENTS), random_events(1, events=20_000)
    assert stats_of(days(0, 3), days(5, 29)).lost_inside(whole) == {4: len(days(4, 4))}
    assert list(stats_of(days(0, 15), days(16, 16)[:5], days(18, 29)).lost_inside(whole)) == [16, 17]
    for day in range(1, 28):
        assert stats_of(days(day, day)[:3], days(day + 1, 29)).lost_inside(whole) == {}
        assert stats_of(EVENTS, days(day + 1, 29, views)).lost_inside(stats_of(EVENTS, days(day, 29, views))) == {}


def test_days_that_were_loaded_twice_are_told_from_usual_duplicates():
    usual = stats_of(days(0, 20))
    assert stats_of(EVENTS, days(10, 16)).loaded_twice(usual) == list(range(10, 17))
    assert stats_of(EVENTS, EVENTS).loaded_twice(usual) == list(range(30))
    assert stats_of(EVENTS, days(29, 29)).loaded_twice(None) == [29]
    assert stats_of(EVENTS, days(10, 16)).loaded_twice(stats_of(days(0, 20), days(10, 16))) == []
    assert stats_of(EVENTS, events_table([(1, 1, 29)] * 500)).loaded_twice(usual) == []
    plays = random_events(1, users=20, items=10, events=6000)
    assert stats_of(plays).loaded_twice(stats_of(days(0, 20, plays))) == []
    assert stats_of(plays, days(29, 29, plays)).loaded_twice(stats_of(plays)) == [29]


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({"items": 25, "rows": {"als": 1500, "popular": 300}, "eligible": 40}, "None"),
        ({"eligible": 20}, "only 20 items may be recommended"),
        ({"items": 10}, "only 10 different items"),
        ({"rows": {"als": 800}}, "4.0 items on average"),
        ({"rows": {"als": 1000, "popular": 1000}}, "50% of the rows would come from fallbacks"),
    ],
)
def test_lists_that_collapse_are_found(changes, found):
    assert found in str(list_degradation(replace(LISTS, **changes), LISTS, 0.5))
    assert list_degradation(replace(LISTS, **changes), LISTS, 0) is None


@pytest.mark.parametrize(("items", "error"), [(3000, 0), (50_000, 0.05)])
def test_distinct_items_are_counted_or_estimated(items, error):
    listed = np.random.default_rng(0).choice(200_000, items, replace=False).astype(np.int32).reshape(2, -1, 10)
    parts = [
        UserLists(None, part, part * 0.0, np.zeros(part.shape, np.uint8), ["als"]) for part in [*listed, listed[0]]
    ]
    assert ListStats.of(InMemory(parts), 200_000, 10, "").items == pytest.approx(items, rel=error)


def test_only_a_given_as_of_is_a_backfill(project):
    write_events(project, pa.concat_tables([EVENTS, events_table([(1, 999, 32)])]), model="popular")
    project.run("run")
    filtered = "--set", "events.where=item_id != 999"
    project.run("run", *filtered)
    assert published_day(project) == published_day(project, "popular") == 29
    assert "no events in the horizon from 1970-01-30" in project.refusal("evaluate", *filtered)

    write_events(project, days(0, 26), model="popular")
    assert "lost its last days" in project.refusal("run")
    assert "this is a backfill" in project.run("run", "--as-of", "1970-01-20")
    project.run("recommend", *filtered, "k=2")
    assert (published_day(project), len(project.lists()[1])) == (29, 2)
    project.run("prepare", "--as-of", "1970-01-20")
    project.run("train")
    assert "this is a backfill" in project.run("recommend")
    assert published_day(project) == 29
    project.run("prepare", "--force")
    project.run("recommend")
    assert published_day(project) == 26

    project.run("rollback")
    assert "lost its last days" in project.refusal("prepare")


def test_a_stray_as_of_from_an_earlier_version_gives_way(project, monkeypatch):
    write_events(project, pa.concat_tables([EVENTS, events_table([(1, 999, 760)])]), model="popular")
    with monkeypatch.context() as earlier:
        earlier.setattr(Timeline, "first_mistyped", None)
        project.run("run")
    shutil.rmtree(project.output / "_alsolike/published")
    assert published_day(project) == 760
    project.run("run", "--as-of", "1970-01-31")
    assert published_day(project) == 30


def test_a_stray_that_is_kept_blocks_no_later_night_but_a_lost_day_does(project):
    stray = events_table([(1, 999, 88)])
    write_events(project, pa.concat_tables([days(0, 28), stray]), model="popular")
    project.run("run")
    write_events(project, pa.concat_tables([days(0, 9), days(11, 29), stray]), model="popular")
    assert "on 1 days from 1970-01-11" in project.refusal("prepare", "--as-of", "1970-01-31")
    write_events(project, pa.concat_tables([EVENTS, stray]), model="popular")
    project.run("run", "--as-of", "1970-01-31")
    assert published_day(project) == 30


def test_side_tables_and_lists_that_shrink_are_refused(project):
    def write(name, header, rows):
        (project.folder / f"{name}.csv").write_text("\n".join([header, *rows]) + "\n")

    def write_tables(items=60, in_stock=60, users=200, exclusions=10):
        write("items", "item_id,stock", [f"{item},{int(item < in_stock)}" for item in range(items)])
        write("users", "user_id,country", [f"{user},DE" for user in range(users)])
        write("exclude", "user_id,item_id", [f"{user},1" for user in range(exclusions)])

    rules = {"eligible": "stock > 0", "exclude": {"path": "exclude.csv"}}
    tables = {name: {"path": f"{name}.csv"} for name in ("items", "users")}
    write_events(project, EVENTS, model="popular", related={"bought_together": {}}, rules=rules, **tables)
    write_tables()
    project.run("run")
    lists = project.lists()
    for cut, job, message in [
        ({"items": 2}, "prepare", "`items` looks cut short: it has 2 usable rows, and had 60"),
        ({"users": 100}, "prepare", "`users` looks cut short"),
        ({"exclusions": 0}, "recommend", "`rules.exclude` looks cut short"),
        ({"in_stock": 12}, "recommend", "In the lists, only 12 items may be recommended"),
        ({"in_stock": 12}, "related", "In the carousel 'bought_together', only 12 items"),
    ]:
        write_tables(**cut)
        assert message in project.refusal(job)
    assert project.lists() == lists
    write_tables()
    project.run("recommend", "--set", "k=1", "rules.eligible=item_id < 9")
    assert len(project.table("recommendations")) <= 200
    project.run("run", "--set", "k=1", "rules.eligible=item_id < 9", "items.where=item_id < 4")


def test_a_source_that_stops_growing_or_is_loaded_twice_is_noticed(project, monkeypatch):
    def at(day):
        monkeypatch.setattr(clock, "now", lambda: round(day * DAY))

    write_events(project, EVENTS, model="popular")
    at(30.1)
    project.run("run")
    at(31.1)
    assert "no new events since the last publish" in project.run("run")
    at(32.1)
    assert "no new events since it was published on 1970-01-31" in project.refusal("prepare")
    assert "no new events since the last publish" in project.run("prepare", "--set", "k=3")
    write_events(project, pa.concat_tables([EVENTS, days(10, 16)]), model="popular")
    assert "on 7 days from 1970-01-11 to 1970-01-17, as if they were loaded twice" in project.refusal("prepare")
