"""The models and confidences that read attributes, prices or intervals."""

from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from alsolike.dataset import attribute_encoding
from alsolike.dataset.confidence import Confidence
from alsolike.engine import codec
from helpers import dense, events_table, fit, goal_of, items_only, lists_of, log_of, random_events, recommend

CATALOGUE = {
    "item_id": ["boot", "shoe", "sandal", "pan", "pot", "wok"],
    "title": ["Red leather boot", "Red leather shoe", "Red sandal", "Iron pan", "Iron pot", "Iron wok"],
    "category": ["feet", "feet", "feet", "kitchen", "kitchen", None],
    "price": ["100", "95", "20", "21", "110", ""],
}
EVENTS = [("a", "boot", 0), ("b", "pan", 0), ("c", "shoe", 0), ("c", "pot", 99), ("d", "pot", 99)]


def own(lists, user, source):
    return [item for item, _, origin in lists[user] if origin == source]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ({"type": "similar_price"}, ["pot", "shoe"]),
        ({"type": "similar_price", "same": "Category"}, ["shoe"]),
        ({"type": "similar_attributes", "attributes": ["title"]}, ["shoe", "sandal"]),
        ({"type": "new_items", "attributes": ["title"]}, ["sandal"]),
        ({"type": "popular", "within": "category", "name": "popular_here"}, ["shoe", "sandal"]),
    ],
)
def test_what_the_owner_of_a_boot_gets_also_from_a_stored_model(model, expected):
    log, label = log_of(events_table(EVENTS), catalogue=CATALOGUE), model.get("name", model["type"])
    assert own(recommend(log, model, 6), "a", label) == expected
    stored = codec.decode(np.frombuffer(bytearray().join(codec.encode(fit(log, model))), np.uint8))
    grown = log_of(events_table([*EVENTS, *(("e", f"new {n}", 99) for n in range(9))]), catalogue=CATALOGUE)
    assert own(lists_of(stored, grown, 6), "a", label) == expected


def test_prices_come_from_the_events_if_the_catalogue_has_none():
    rows = [("a", "x", 0, 10.0), ("b", "y", 0, 9.0), ("b", "y", 1, 12.0), ("b", "z", 0, 500.0), ("b", "free", 0, 0.0)]
    assert own(recommend(log_of(events_table(rows, "price")), "similar_price", 3), "a", "similar_price") == ["y"]


@pytest.mark.parametrize("events_per_block", [100, 10_000])
def test_each_segment_has_its_own_popularity(events_per_block):
    table = random_events(0)
    people = {"user_id": list(range(59)), "taste": ["tiny"] * 4 + ["even", "odd"] * 27 + [None]}
    log = log_of(table, people=people, events_per_block=events_per_block)
    lists = recommend(log, {"type": "popular", "segment": "taste"}, 5, goal_of(log, True))
    odd = log_of(table.filter(np.isin(table["user_id"], range(5, 58, 2))))
    assert items_only(lists)["5"] == items_only(recommend(odd, "popular", 5, goal_of(odd, True)))["5"]
    assert [lists[user][0][2] for user in ("4", "0", "58", "59")] == ["popular_in_taste"] + ["popular"] * 3


def test_trending_is_a_rise_and_not_a_size():
    steady = [(user, "steady", user % 50) for user in range(500)]
    rising = [(user, "rising", 49) for user in range(15)] + [(0, "once", 49), ("me", "mine", 0)]
    log = log_of(events_table([(str(user), *rest) for user, *rest in steady + rising]))
    assert own(recommend(log, "trending", 3), "me", "trending") == ["rising"]
    assert items_only(recommend(log, "popular", 1))["me"] == ["steady"]


def test_buy_again_waits_for_an_items_usual_interval():
    rows = [
        (f"u{user}", item, day) for user in range(9) for item, gap in [("milk", 5), ("bulb", 150)] for day in (0, gap)
    ]
    log = log_of(events_table([*rows, ("me", "milk", 190), ("me", "bulb", 200)]))
    first = [
        items_only(recommend(log, {"type": "buy_again", "intervals": intervals}, 1, goal_of(log, True)))["me"]
        for intervals in (True, False)
    ]
    assert first == [["milk"], ["bulb"]]


def weights(log, **confidence):
    (block,) = log.blocks.collect()
    return goal_of(log).weigher(log, Confidence(**confidence), None, 1).events(block).tolist()


def test_ratings_are_binarised_by_kind():
    rows = [("a", "w", 0, "rating", 6.0), ("a", "x", 1, "rating", 7.0), ("a", "y", 2, "watch", 3.0)]
    log = log_of(events_table([*rows, ("a", "z", 3, "rating", None)], "event", "value"))
    assert weights(log, binarise={"rating": 7}) == [0, 1, 2, 1]
    assert weights(log, binarise=7) == [0, 1, 0, 1]


@pytest.mark.parametrize("released", [["1970-01-03", None], [date(1970, 1, 3), None]])
def test_release_aware_confidence(released):
    rows = [("a", "old", 0), ("a", "new", 6), ("a", "old", 8), ("a", "new", 10)]
    log = log_of(events_table(rows), catalogue={"item_id": ["new", "old"], "released": released})
    assert weights(log, release={}) == pytest.approx([0.01, 0.6, 0.4, 0.8])
    assert weights(log, release={"column": "released", "beta": -1}) == pytest.approx([0.01, 0.01, 0.01, 0.01])
    assert weights(log, release={"column": "released"}) == pytest.approx([0.01, 0.4, 0.4, 0.6])


@pytest.mark.parametrize("model", ["als", "cooccurrence", "buy_again"])
def test_a_stored_model_keeps_its_releases_on_a_log_with_other_items(model):
    old = log_of(random_events(5))
    goal = goal_of(old, True, confidence=Confidence(release={}))
    grown = log_of(pa.concat_tables([random_events(5), events_table([(100, 100 + n, 3) for n in range(9)])]))
    lists = lists_of(fit(old, model, goal), grown, 3, goal)
    assert {user: rows for user, rows in lists.items() if user != "100"} == recommend(old, model, 3, goal)


@pytest.mark.parametrize(
    ("column", "shared"),
    [
        (pa.array(["a|b", "b", "c", None]), [0, 1]),
        (pa.array([["a", "b"], ["b"], [], None]), [0, 1]),
        (pa.array(["Green tea", "Tea, black", "Mug", ""]), [0, 1]),
        (pa.array([1.5, 1.5, float("nan"), float("nan")]), [0, 1]),
        (pa.array([True, True, False, None]), [0, 1]),
        (pa.array([{"a": 1}] * 4), []),
        (pa.array([b"\xff"] * 4), []),
        (pa.nulls(4), []),
    ],
)
def test_any_column_gives_tokens(column, shared):
    vectors, width = attribute_encoding.unit_vectors(pa.table({"c": column}), None, np.ones(4, bool), "")
    assert np.flatnonzero(dense(vectors, width).sum(axis=1)).tolist() == shared
