"""What `alsolike.online` answers, against the batch code on the same log."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsolike import InputError, clock, online
from alsolike.dataset.ids import Ids
from alsolike.dataset.signals import Signals
from alsolike.scoring.rule_settings import RuleSettings
from helpers import (
    DAY,
    MODELS_FOR_ANY_LOG,
    events_table,
    fit,
    goal_of,
    histories,
    lists_of,
    log_of,
    random_events,
    tasteful_catalogue,
    tasteful_log,
)
from online_helpers import ids, loaded, save, triples

CATALOGUE = tasteful_catalogue() | {
    "price": pa.array([item + 0.99 for item in range(41)] + [None], pa.float32()),
    "tags": [["sale", "new"][: item % 3] for item in range(42)],
    "added": [date(2024, 1, 1 + item % 28) for item in range(42)],
    "fragile": [item % 5 == 0 for item in range(42)],
    "size": [f"{item % 4}.0" for item in range(42)],
}
EVENTS = random_events(0, users=200, events=3000)


def ruled(log, **rules):
    return goal_of(log, rule_settings=RuleSettings(**rules))


@pytest.fixture(scope="module")
def log():
    return log_of(EVENTS, catalogue=CATALOGUE, events_per_block=1000)


@pytest.fixture(scope="module")
def model(log, tmp_path_factory):
    return loaded(tmp_path_factory.mktemp("model"), log, "cooccurrence")


@pytest.mark.parametrize("name", [*MODELS_FOR_ANY_LOG, "similar_attributes", "new_items", "meta_prod2vec"])
def test_a_known_users_list_is_the_batch_list(name, tmp_path):
    log = tasteful_log(events_per_block=2000)
    goal = ruled(log, pin=["7"], boost=[{"items": ["4", "9"], "factor": 3}], at_most={"category": 6}, diversity={})
    recommender = fit(log, {"type": name, "candidates": ["als", "popular"]} if name == "two_stage" else name, goal)
    save(tmp_path, log, recommender, goal)
    model = online.load(tmp_path)
    assert {user: triples(model.recommend(user)) for user in map(str, range(200))} == lists_of(
        recommender, log, 10, goal
    )


@pytest.mark.parametrize("name", ["als", "cooccurrence", "auto"])
def test_a_history_sent_whole_or_in_part_gives_the_list_of_the_stored_one(name, tmp_path):
    rows = [(row["user_id"], row["item_id"], n / 100) for n, row in enumerate(EVENTS.to_pylist())]
    whole = log_of(events_table(rows))
    recommender, latest = fit(whole, name), [row for row in rows if row[0] == 5][-3:]
    save(tmp_path, log_of(events_table([row for row in rows if row not in latest])), recommender)
    model, expected = online.load(tmp_path), lists_of(recommender, whole, 10)["5"]
    events = [{"item_id": item, "timestamp": clock.show(round(day * DAY))} for user, item, day in rows if user == 5]
    assert triples(model.recommend("5")) != expected
    assert triples(model.recommend(history=events)) == expected
    assert triples(model.recommend("5", events[-3:])) == expected
    assert triples(model.recommend("5", events[-6:])) == expected  # three of them are stored already


def test_a_visitors_clicks_decide_their_list(model):
    for clicks, parity in [(["2", "4", "6"], 0), ([3, np.int64(5), 7.0], 1)]:
        answer = model.recommend(history=clicks, k=5)
        assert [int(item) % 2 for item in ids(answer)] == [parity] * 5
        assert not {str(int(item)) for item in clicks} & set(ids(answer))
        assert not answer.known_user


def test_unknown_items_are_skipped_and_reported(model):
    late = {"item_id": "new", "timestamp": "1970-06-01"}
    answer = model.recommend("3", ["nope", "2", late, "nope"])
    assert (answer, answer.unknown_items, answer.known_user) == (model.recommend("3", "2"), ["nope", "new"], True)
    assert model.recommend(history=["nope"]) == model.recommend("nobody") == model.recommend()
    assert {row.source for row in model.recommend()} == {"popular"}


def test_a_clock_far_ahead_does_not_erase_the_stored_history(model):
    def after(time):
        return ids(model.recommend("3", [{"item_id": "2", "timestamp": time}]))

    assert after(datetime(2030, 1, 1)) == after(np.datetime64("1970-02-10")) != ids(model.recommend(history=["2"]))


def test_events_mean_what_they_mean_in_the_log(tmp_path):
    kinds = pa.array(["purchase", "view", "view"] * 1000)
    log = log_of(EVENTS.append_column("event", kinds).append_column("value", pa.array([1.0] * 3000)))
    model = loaded(tmp_path, log, "cooccurrence", goal_of(log, targets=["purchase"], signals=Signals(["purchase"])))
    first = model.recommend(history=["2"])[0].item_id

    def lists(*events):
        return ids(model.recommend(history=["2", *({"item_id": first, **event} for event in events)], k=40))

    assert first in lists({"event": "View"})
    assert first not in lists({}) + lists({"event": "dislike"})
    bought = [{"item_id": "3", "value": 1}, {"item_id": "3", "value": -1}]
    assert [int(item) % 2 for item in ids(model.recommend(history=["2", *bought], k=5))] == [0] * 5
    with pytest.raises(InputError, match=r"`history.event`.*Did you mean 'purchase'"):
        lists({"event": "purchse"})


def test_later_events_outweigh_earlier_ones_and_an_undoing_is_no_interest(tmp_path):
    log = log_of(EVENTS.append_column("event", pa.array(["purchase", "add_to_cart"] * 1500)))
    goal = goal_of(log, repeats=True, targets=["purchase"], signals=Signals(["purchase"]))
    model = loaded(tmp_path, log, "buy_again", goal)

    def source(*kinds):
        return model.rank("30", history=[{"item_id": "30", "event": kind} for kind in kinds])[0].source

    assert (source("dislike", "purchase"), source("purchase", "dislike")) == ("buy_again", "barred")
    model = loaded(tmp_path, log, "cooccurrence", goal)
    added, removed = ({"item_id": "31", "event": kind} for kind in ("add_to_cart", "remove_from_cart"))
    assert model.recommend(history=["2", added, removed]) == model.recommend(history=["2"])
    assert model.recommend(history=["2", added]) != model.recommend(history=["2"])


def test_an_excluded_item_may_still_be_a_reason(model):
    answer = model.recommend(history=[10, 12], exclude=[10, 12], explain=True)
    assert answer == model.recommend(history=[10, 12], explain=True)
    assert {"10", "12"} & {item for row in answer for item in row.because}


def test_a_visitor_gets_their_segments_list(tmp_path):
    log = tasteful_log()
    model = loaded(tmp_path, log, {"type": "popular", "segment": "side"})
    for parity, side in enumerate(["left", "right"]):
        assert [int(item) % 2 for item in ids(model.recommend("new", user_attributes={"Side": side}, k=5))] == [
            parity
        ] * 5
    assert model.recommend(user_attributes={"side": "middle"}) == model.recommend(user_attributes={"side": None})
    with pytest.raises(InputError, match=r"`user_attributes`.*Did you mean 'side'"):
        model.recommend(user_attributes={"sides": "left"})


@pytest.mark.parametrize(
    ("where", "passes"),
    [
        ({"Category": "BAG"}, lambda item: item % 2 == 0),
        ({"category": ["bag", "hat"], "price": {"at_most": 20.99}}, lambda item: item % 2 == 0 and item <= 20),
        ({"price": {"at_least": "9.99"}}, lambda item: 9 <= item < 41),
        ({"price": 9.99}, lambda item: item == 9),
        ({"tags": "new"}, lambda item: item % 3 == 2),
        ({"tags": {"none_of": "sale"}}, lambda item: item % 3 == 0),
        ({"added": {"at_least": "2024-01-20"}}, lambda item: item % 28 >= 19),
        ({"fragile": False}, lambda item: item % 5 > 0),
        ({"size": [1, 2]}, lambda item: item % 4 in (1, 2)),
        ({"category": "bag' OR 1=1 --"}, lambda item: False),
        ({"category": "bag|wallet"}, lambda item: False),
        ({"category": []}, lambda item: False),
    ],
)
def test_a_filter_acts_as_the_rule_eligible_does(log, model, where, passes):
    matching = Ids.encode(pa.array([str(item) for item in range(42) if passes(item)], pa.string()))[0]
    goal = replace(ruled(log, eligible="x"), matches={"x": matching})
    expected = lists_of(model.layers[0].recommender, log, 10, goal)
    assert all(triples(model.recommend(user, where=where)) == expected[user] for user in ("1", "2", "3"))


@given(st.integers(0, 199), st.sets(st.integers(0, 45), max_size=20), st.integers(1, 12))
def test_excluded_and_sold_out_items_make_room_for_the_next(model, user, items, k):
    expected = [row for row in model.recommend(user, k=42) if int(row.item_id) not in items][:k]
    assert model.recommend(user, k=k, exclude=items) == expected
    model.set_stock(sold_out=items)
    assert model.recommend(user, k=k) == expected
    model.set_stock()


def test_a_restocked_item_returns_with_its_boost_unless_another_rule_bars_it(log, tmp_path):
    boosts = [{"items": "6", "factor": 100}, {"items": "8", "factor": 0}]
    in_stock = Ids.encode(pa.array([str(item) for item in range(42) if item not in (6, 8)]))[0]
    model = loaded(tmp_path, log, "popular", replace(ruled(log, eligible="x", boost=boosts), matches={"x": in_stock}))
    assert not {"6", "8"} & set(ids(model.recommend(k=42)))
    model.set_stock(restocked=[6, 8, "unknown"])
    assert ids(model.recommend(k=42))[0] == "6" and "8" not in ids(model.recommend(k=42))
    assert ids(model.recommend(where={"category": "bag"}))[0] == "6"
    model.set_stock(sold_out=6, restocked=6)
    assert "6" not in ids(model.recommend(k=42))


@pytest.mark.parametrize("name", ["als", "cooccurrence", "buy_again", "auto"])
def test_a_ranking_agrees_with_the_list_and_keeps_every_item(log, name, tmp_path):
    model = loaded(tmp_path, log, name, ruled(log, pin=["31", "30"], boost=[{"items": ["4", "9"], "factor": 3}]))
    for user, had in [*list(histories(log).items())[:20], ("nobody", [])]:
        listed = model.recommend(user)
        assert triples(model.rank(sorted(ids(listed)), user)) == triples(listed)
        ranked = model.rank(["x", *range(42), 3], user)
        assert sorted(ids(ranked)) == sorted(["x", *map(str, range(42))])
        assert [row.source for row in ranked[41 - len(set(had)) + 1 :]] == ["barred"] * len(set(had)) + ["unknown"]
        assert ranked.unknown_items == ["x"]
    assert sorted(ids(model.rank([1, 2, 4, 6, "x"], exclude=4, where={"category": "bag"}))) == ["2", "6"]
    assert model.rank([]) == []


def test_ids_have_the_type_of_the_tables(log, tmp_path):
    model = loaded(tmp_path, log, "popular", item_type="bigint")
    assert ids(model.rank(pd.Series([2, 999, "007"]))) == [2, 999, "007"]
    model = loaded(tmp_path, log, "popular", item_type="decimal(38,0)")
    assert ids(model.rank([Decimal("2")])) == [2]
    assert model.recommend(Decimal("1E+2")).known_user


def test_threads_share_a_model(model):
    def ask(user):
        return model.recommend(user, [user % 40], where={"size": user % 4})

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(200))) == list(map(ask, range(200)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 0}, "`k`"),
        ({"k": True}, "`k`"),
        ({"k": 10_001}, "`k`.*10000"),
        ({"user": 1.5}, "`user`.*whole number"),
        ({"user": ""}, "`user`"),
        ({"user": "\ud800"}, "`user`"),
        ({"history": ["1"] * 10_001}, "`history`.*10000"),
        ({"history": ["1", {"item": "1"}]}, "`history.1`.*'item_id'"),
        ({"history": [{"item_id": "1", "timestamp": "yesterday"}]}, "`history.timestamp`"),
        ({"history": [{"item_id": "1", "value": float("inf")}]}, "`history.value`"),
        ({"history": pd.DataFrame({"item_id": [1]})}, "`history`.*one column"),
        ({"where": "price < 5"}, "`where`"),
        ({"where": {"colour": "red"}}, "`where`.*no column 'colour'"),
        ({"where": {"price": {"below": 5}}}, "`where.price`.*'below'"),
        ({"where": {"price": {}}}, "`where.price`"),
        ({"where": {"price": None}}, "`where.price"),
        ({"where": {"title": {"at_least": 5}}}, "`where.title`.*numbers"),
        ({"where": {"added": {"at_least": "soon"}}}, "`where.added`.*not a time"),
    ],
)
def test_a_bad_request_names_its_field(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.recommend(**arguments)


def test_a_damaged_file_is_refused_and_a_new_save_is_found(log, tmp_path):
    with pytest.raises(InputError, match="Nothing is published"):
        online.load(tmp_path)
    model = loaded(tmp_path, log, "popular")
    model.set_stock(sold_out="0")
    assert model.latest() is model
    artifact = save(tmp_path, log, fit(log, "cooccurrence"))
    for path in [artifact / "model.bin", artifact / "manifest.json", *artifact.glob("blocks/*")]:
        whole = path.read_bytes()
        for damaged in (whole[:-30], whole[:40] + bytes(20) + whole[60:], whole[:-900] + b"\xff" * 8 + whole[-892:]):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match=f"{path.name} is damaged"):
                model.latest()
        path.write_bytes(whole)
    assert model.recommend("1")[0].source == "popular"  # its files are gone
    assert model.latest().recommend("1")[0].source == "cooccurrence"
    assert "0" not in ids(model.latest().recommend(k=42))


MEMORY = """
import sys
from alsolike import online

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096

online.load(sys.argv[1]).recommend("1")
before, model = resident(), online.load(sys.argv[2])
assert model.recommend("1").known_user
assert not {"pyspark", "py4j", "delta", "mlflow"} & set(sys.modules)
print(resident() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_other_users_take_no_memory(log, tmp_path):
    loaded(tmp_path / "small", log, "popular")
    large = log_of(random_events(0, users=1_000_000, events=4_000_000), events_per_block=4_000_000)
    artifact = save(tmp_path / "large", large, fit(large, "popular"))
    grown = int(subprocess.check_output([sys.executable, "-c", MEMORY, tmp_path / "small", tmp_path / "large"]))
    assert grown < sum(path.stat().st_size for path in artifact.rglob("*")) / 3
