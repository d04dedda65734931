from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from alsolike.dataset.columns import UNDATED
from alsolike.dataset.signals import Signals
from alsolike.ranking.auto import Auto
from alsolike.ranking.drawn_future import FUTURE, with_drawn_future
from helpers import fit, goal_of, items_only, lists_of, log_of, random_events


def undated(table):
    return table.set_column(2, "timestamp", pa.array([UNDATED] * len(table)))


def events_of(log):
    ids, found = log.catalogue.ids.text.to_pylist(), Counter()
    for block in (block.all_events for block in log.blocks.collect()):
        for user, start, stop in zip(block.users.text.to_pylist(), block.offsets, block.offsets[1:], strict=False):
            assert (np.diff(block.time[start:stop]) >= 0).all()
            rows = zip(block.item[start:stop], block.kind[start:stop], block.time[start:stop], strict=True)
            found.update((user, ids[item], block.kinds[kind], time) for item, kind, time in rows)
    return found


@pytest.mark.parametrize("seed", range(3))
def test_a_fifth_of_the_positive_targets_move_however_the_log_is_packed(seed):
    table, random = undated(random_events(seed, users=200, items=400, events=6000)), np.random.default_rng(seed)
    table = table.append_column("event", pa.array(random.choice(["buy", "view"], len(table))))
    table = table.append_column("value", pa.array(np.where(table["item_id"].to_numpy() % 10, 1, -1), pa.float32()))
    whole, in_blocks = log_of(table), log_of(table, chunks=3, events_per_block=1000)
    goal = goal_of(whole, targets=["buy"], signals=Signals(["buy"]))
    drawn, *others = (
        events_of(with_drawn_future(goal.for_fitting(log), goal, number))
        for log, number in [(whole, 1), (in_blocks, 1), (whole, 2)]
    )
    assert [other == drawn for other in others] == [True, False]
    assert Counter((*event[:3], UNDATED) for event in drawn.elements()) == events_of(whole)
    positive = [event for event in drawn.elements() if event[2] == "buy" and int(event[1]) % 10]
    moved = [event for event in drawn.elements() if event[3] == FUTURE]
    assert set(moved) <= set(positive)
    assert len(moved) / len(positive) == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize(
    ("users", "events", "repeats", "learns"),
    [(60, 900, False, True), (90, 900, False, True), (90, 900, True, False), (8, 80, False, False)],
)
def test_auto_needs_no_times(users, events, repeats, learns):
    log = log_of(undated(random_events(0, users=users, events=events)))
    recommender = fit(log, "auto", goal := goal_of(log, repeats))
    scorer, lists = recommender.scorers["auto"], items_only(lists_of(recommender, log, 3, goal))
    assert bool(scorer.findings.ndcg) == learns
    assert np.mean([int(item) % 2 == int(user) % 2 for user, items in lists.items() for item in items]) > 0.7
    again = fit(log, scorer.settings | {"rankers": []}, goal)
    assert items_only(lists_of(again, log, 3, goal)) == lists


def test_it_learns_whether_attributes_matter():
    items, weights = np.arange(400), []
    for tags in (items % 2, items // 2 % 2):  # the users' taste, or nothing of the kind
        catalogue = {"item_id": items, "tag": [f"tag{tag}" for tag in tags]}
        log = log_of(undated(random_events(0, users=400, items=400, events=5000)), catalogue=catalogue)
        model = {"type": "two_stage", "candidates": "popular", "rankers": [], "windows": 2}
        weights.append(fit(log, model).scorers["two_stage"].second.weights["affinity.tag"])
    assert weights[0] > 0.5 > abs(weights[1])


def test_a_total_that_gives_the_drawn_events_away_is_left_out():
    table, items = undated(random_events(0, users=400, items=400, events=5000)), np.arange(400)
    catalogue = {"item_id": items, "sold": np.bincount(table["item_id"], minlength=400), "weight": items * 7 % 13}
    log = log_of(table, catalogue=catalogue | {"added": [f"2020-01-{1 + item % 28:02}" for item in items]})
    assert Auto().without_leaks(log, goal_of(log)).leave_out == ["sold"]


def test_a_job_learns_from_a_log_without_times_and_reuses_its_choice(project):
    pq.write_table(random_events(0, users=200, events=3000).drop_columns("timestamp"), project.folder / "log.parquet")
    project.configure(events={"path": str(project.folder / "log.parquet")}, model="auto", k=3)
    assert "events drawn at random" in project.run("run")
    first = project.table("recommendations").select(["user_id", "item_id", "rank"]).to_pylist()
    assert "Using what auto chose" in project.run("run")
    second = project.table("recommendations").select(["user_id", "item_id", "rank"]).to_pylist()
    assert sorted(map(str, first)) == sorted(map(str, second))


@pytest.mark.parametrize(("users", "events"), [(1, 1), (1, 2), (2, 3), (1, 60), (5000, 60), (10, 31)])
def test_tiny_logs_get_lists(users, events):
    for user in range(8):  # the ids decide what is drawn
        table = undated(random_events(user, users=users, events=events))
        table = table.set_column(0, "user_id", pa.array(table["user_id"].to_numpy() + user))
        log = log_of(table, catalogue={"item_id": range(45), "size": range(45)})
        lists = items_only(lists_of(fit(log, "auto"), log, 1))
        assert len(lists) == log.summary.users
        assert all(lists.values())
