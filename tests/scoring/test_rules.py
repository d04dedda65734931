"""Rules, on logs in memory."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from alsolike.dataset.exclusions import with_exclusions
from alsolike.dataset.ids import Ids
from alsolike.dataset.user_rows import UserRows, join_by_user
from alsolike.engine.shards import InMemory
from alsolike.errors import InputError
from alsolike.scoring.rule_settings import RuleSettings
from as_on_spark import as_on_spark
from helpers import events_table, fit, goal_of, items_only, lists_of, log_of, random_events, recommend

CATALOGUE = {"item_id": list(range(38)), "seller": [n % 5 for n in range(38)], "taste": [n % 2 for n in range(38)]}


def ruled(log, model="als", k=10, matches=None, **rule_settings):
    matches = {where: Ids.encode(pa.array(items))[0] for where, items in (matches or {}).items()}
    return recommend(log, model, k, goal_of(log, rule_settings=RuleSettings(**rule_settings), matches=matches))


@pytest.fixture(scope="module")
def log():
    return log_of(random_events(0), catalogue=CATALOGUE, events_per_block=300)


def without(lists, barred, k):
    return {user: [row for row in rows if row[0] not in barred][:k] for user, rows in lists.items()}


def test_only_listed_and_eligible_items_are_recommended_and_lists_stay_full(log):
    everything = ruled(log, k=40, listed_only=False)
    assert ruled(log) == without(everything, {"38", "39"}, 10) != without(everything, (), 10)
    in_stock = ruled(log, eligible="in stock", matches={"in stock": list(range(10, 99))})
    assert in_stock == without(everything, {str(n) for n in [*range(10), 38, 39]}, 10)


def test_only_items_with_a_recent_event():
    log = log_of(events_table([("a", "old", 0), ("b", "old", 0), ("b", "new", 20), ("me", "mine", 30)]))
    assert items_only(ruled(log, "popular", active_within="2w"))["me"] == ["new"]


def test_a_boost_multiplies_scores(log):
    plain = {item: score for item, score, _ in ruled(log, "popular", 40)["0"]}
    item = list(plain)[-1]
    boosts = [{"items": item, "factor": 100}, {"where": "dear", "factor": 2}]
    assert ruled(log, "popular", boost=boosts, matches={"dear": [item]})["0"][0][:2] == (
        item,
        pytest.approx(200 * plain[item]),
    )


def test_pinned_items_lead_unless_they_are_barred(log):
    plain, lists = ruled(log, k=40), ruled(log, pin=[36, "nowhere", 39, 3], diversity={})
    for user, rows in lists.items():
        pins = [item for item in ("36", "3") if item in items_only(plain)[user]]
        assert [item for item, _, source in rows if source == "pinned"] == pins == items_only(lists)[user][: len(pins)]
        assert len({item for item, _, _ in rows}) == 10


@settings(max_examples=25)
@given(st.integers(1, 3), st.integers(1, 12), st.integers(1, 20), st.sampled_from(["als", "cooccurrence", "popular"]))
def test_quotas_take_the_best_items_that_fit(log, per_seller, per_taste, k, model):
    lists = ruled(log, model, k, at_most={"seller": per_seller, "taste": per_taste})
    for user, rows in ruled(log, model, 40).items():
        expected, sellers, tastes = [], Counter(), Counter()
        for row in rows:
            if sellers[int(row[0]) % 5] < per_seller and tastes[int(row[0]) % 2] < per_taste:
                expected.append(row)
                sellers[int(row[0]) % 5] += 1
                tastes[int(row[0]) % 2] += 1
        assert lists[user] == expected[:k]


def test_diversity_is_maximal_marginal_relevance_and_k_only_cuts_it(log):
    diversity = {"by": "seller", "weight": 0.4, "pool": 8}
    lists = ruled(log, k=12, diversity=diversity)
    for user, rows in ruled(log, k=12).items():
        pool, chosen = rows[1:8], rows[:1]
        while pool:
            sellers = {int(item) % 5 for item, _, _ in chosen}
            chosen.append(
                max(pool, key=lambda row: 0.6 * row[1] / abs(rows[0][1]) - 0.4 * (int(row[0]) % 5 in sellers))
            )
            pool.remove(chosen[-1])
        assert lists[user] == chosen + rows[8:]
    assert ruled(log, k=3, diversity=diversity) == without(lists, (), 3) != ruled(log, k=3)


def test_exclusions_are_per_user(log):
    recommender, pairs = fit(log, "als"), {"user_id": ["0", "0", "1", "99", None], "item_id": [None, 0, 0, 0, 0]}
    plain = lists_of(recommender, log, 11)
    pairs["item_id"][1:3] = [int(plain[user][0][0]) for user in "01"]
    lists = lists_of(recommender, with_exclusions(log, InMemory([pa.table(pairs)])), 10)
    assert lists == {user: rows[1:] if user in ("0", "1") else rows[:10] for user, rows in plain.items()}
    with pytest.raises(InputError, match=r"rules\.exclude"):
        with_exclusions(log, InMemory([pa.table({"user_id": ["000"], "item_id": ["000"]})]))


def test_a_table_in_pieces_reaches_its_users_and_unknown_items_stay_apart():
    log = as_on_spark(log_of(random_events(0), events_per_block=100))
    known, random = log.catalogue.ids.text.to_pylist(), np.random.default_rng(0)
    user, item = random.integers(70, size=500), random.integers(50, size=500)
    table = pa.table({"user_id": user, "item_id": pa.array(item, mask=item == 0), "row": np.arange(500)})

    def as_ids(block, parts):
        theirs = UserRows.of(block.users, parts, block.item_count)
        items = known + theirs.unknown.text.to_pylist()
        users = np.repeat(block.users.text.to_pylist(), np.diff(theirs.rows.offsets))
        return [(row, int(user), int(items[item])) for user, item, row in zip(users, *theirs.rows[1:], strict=True)]

    numbered, pieces = log.blocks.map(lambda block: (block.number, block)), InMemory([table[:0], table[:9], table[9:]])
    found = [row for rows in join_by_user(log, numbered, pieces, as_ids, "row").collect() for row in rows]
    assert sorted(found) == [(row, user[row], item[row]) for row in np.flatnonzero((user < 60) & (item > 0))]


@pytest.mark.parametrize(
    ("rule_settings", "message"), [({"at_most": {"selller": 1}}, "'seller'"), ({"diversity": {"by": "x"}}, "no column")]
)
def test_a_rule_on_a_missing_column_is_refused(log, rule_settings, message):
    with pytest.raises(InputError, match=message):
        ruled(log, **rule_settings)


def test_a_rule_finds_its_column_however_it_is_spelt():
    catalogue = {"item_id": list(range(40)), "Seller ID": [item % 5 for item in range(40)]}
    log = log_of(random_events(0), catalogue=catalogue)
    for rows in ruled(log, "popular", 5, at_most={"seller_id": 1}).values():
        assert len({int(item) % 5 for item, _, _ in rows}) == len(rows) > 1
