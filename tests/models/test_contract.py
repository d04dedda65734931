"""What every model must do. A new model is tested here by being registered."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from alsolike.dataset.confidence import Confidence
from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.sparse import CsrMatrix, offsets_of
from alsolike.scoring.rules import Rules
from as_on_spark import as_on_spark, stored
from helpers import (
    DAY,
    MODELS_FOR_ANY_LOG,
    events_table,
    fit,
    goal_of,
    histories,
    items_only,
    lists_of,
    log_of,
    random_events,
    recommend,
)

VARIANTS = [{"type": name} for name in MODELS_FOR_ANY_LOG]
VARIANTS += [{"type": "cooccurrence", "window": "all", "similarity": "cosine"}]
VARIANTS += [{"type": "cooccurrence", "window": "3d", "similarity": "bm25"}, {"type": "ease", "exact_up_to": "0"}]

pytestmark = pytest.mark.parametrize("model", VARIANTS, ids=lambda model: "-".join(model.values()))
NOT_BY_TASTE = {"popular": ("11", "popular"), "trending": ("11", "popular"), "buy_again": ("11", "popular")}
either_way = pytest.mark.parametrize("repeats", [False, True])


@either_way
@pytest.mark.parametrize("k", [1, 10, 100])
def test_lists_are_full_distinct_and_finite(model, k, repeats):
    log = log_of(random_events(0), events_per_block=300)
    lists, seen = recommend(log, model, k, goal_of(log, repeats)), histories(log)
    assert lists.keys() == seen.keys()
    for user, rows in lists.items():
        barred, items = set() if repeats else set(seen[user]), {item for item, _, _ in rows}
        assert len(items) == len(rows) == min(k, log.item_count - len(barred))
        assert not items & barred
        assert np.isfinite([score for _, score, _ in rows]).all()


def test_it_finds_what_is_planted(model):
    """Users of each taste have all of its items often, except that user 0 lacks its most popular one."""
    rows = [(user, 2 * item + user % 2, day) for user in range(1, 40) for item in range(5) for day in range(3)]
    rows = [row for row in rows if row[1] == 8 or (row[0] + row[1]) % 7] + [(0, item, 2) for item in (0, 2, 4, 6)]
    rows += [(user, 11, day) for user in range(1, 50, 2) for day in range(3)]  # the other taste's best seller
    ((item, _, source),) = recommend(log_of(events_table(rows)), model, 1)["0"]
    assert (item, source) == NOT_BY_TASTE.get(model["type"], ("8", model["type"]))


@either_way
def test_k_only_cuts_the_list(model, repeats):
    log = log_of(random_events(1))
    short, long = (recommend(log, model, k, goal_of(log, repeats)) for k in (5, 30))
    assert short == {user: rows[:5] for user, rows in long.items()}


def test_row_order_and_chunks_change_nothing(model):
    table = random_events(2)
    shuffled = table.take(np.random.default_rng(0).permutation(len(table)))
    first, second = log_of(table, events_per_block=200), log_of(shuffled, 7, events_per_block=200)
    assert recommend(first, model, 10) == recommend(second, model, 10)


def test_many_blocks_give_the_lists_of_one(model):
    # Sums differ in their last digits, which would move the splits of trees.
    table, model = random_events(3), model | ({"rankers": []} if model["type"] == "two_stage" else {})
    one, many = log_of(table), as_on_spark(log_of(table, events_per_block=100))
    assert items_only(recommend(one, model, 5)) == items_only(recommend(many, model, 5))


def test_the_type_of_the_ids_changes_nothing(model):
    table = random_events(3)
    as_text = table.cast(pa.schema({"user_id": pa.string(), "item_id": pa.string(), "timestamp": pa.int64()}))
    assert recommend(log_of(table), model, 5) == recommend(log_of(as_text), model, 5)


def test_nothing_at_or_after_the_cut_off_counts(model):
    table = random_events(4)
    past = table.filter(pc.field("timestamp") < 20 * DAY)
    future = events_table([(user, item, 20) for user in range(50, 70) for item in range(35, 50)])
    expected = recommend(log_of(past), model, 40)
    assert recommend(log_of(table, as_of=20 * DAY), model, 40) == expected
    assert recommend(log_of(pa.concat_tables([past, future])).before(20 * DAY), model, 40) == expected


def test_a_late_as_of_changes_nothing(model):
    table = random_events(4)
    assert recommend(log_of(table, as_of=9_000 * DAY), model, 5) == recommend(log_of(table), model, 5)


def test_a_stored_model_scores_a_log_of_users_and_items_it_never_saw(model):
    old = log_of(random_events(5))
    loaded = stored(fit(old, model))
    assert lists_of(loaded, old, 5) == recommend(old, model, 5)
    newcomers = events_table([(100, 100, 3), (101, 101, 3)])
    lists = lists_of(loaded, log_of(pa.concat_tables([random_events(5), newcomers])), 5)
    # Two stages share a user's score among the candidates, which now hold the new items too.
    compared = items_only if model["type"] in ("auto", "two_stage") else dict
    assert compared({user: lists[user] for user in histories(old)}) == compared(recommend(old, model, 5))
    assert len(lists["100"]) == 5
    assert items_only(lists_of(loaded, log_of(newcomers), 5)) == {"100": ["101"], "101": ["100"]}


def test_a_user_who_has_seen_nearly_everything_gets_a_short_list(model):
    rows = [("most", item, item) for item in range(9)] + [("all", item, item) for item in range(10)]
    lists = items_only(recommend(log_of(events_table(rows)), model, 5))
    assert lists == {"most": ["9"], "all": []}


@pytest.mark.parametrize("rows", [[("a", "x", 0)], [(user, item, 0) for user in range(10) for item in range(10)]])
def test_tiny_and_uniform_logs_give_finite_scores(model, rows):
    log = log_of(events_table(rows))
    scores = [score for rows in recommend(log, model, 10, goal_of(log, True)).values() for _, score, _ in rows]
    assert len(scores) == log.summary.users * log.item_count
    assert np.isfinite(scores).all()


def test_weights_and_decay_change_the_lists(model):
    table = random_events(6)
    log = log_of(table.append_column("event", pa.array(np.random.default_rng(0).choice(["view", "buy"], len(table)))))
    settings = [{}, {"weights": {"view": 20}}, {"half_life": "1d"}]
    plain, weighted, decayed = (
        items_only(recommend(log, model, 10, goal_of(log, True, ["buy"], confidence=Confidence(**confidence))))
        for confidence in settings
    )
    assert weighted != plain != decayed


@pytest.mark.parametrize("values", [[0.0, -5.0], [0.0, -5.0, 1.0, 1e30, 1e-30]])
def test_extreme_values_give_full_finite_lists(model, values):
    table = random_events(7)
    log = log_of(table.append_column("value", pa.array(np.resize(values, len(table)))))
    scores = [[score for _, score, _ in rows] for rows in recommend(log, model, 3).values()]
    assert np.isfinite(scores).all()
    assert np.shape(scores) == (60, 3)


def test_one_vast_history_does_not_swamp_other_lists(model):
    table = random_events(8, users=400, events=6000)
    flood = events_table([(999, 900 + event % 2 if event % 3 else 0, 29 + event / 1e5) for event in range(30_000)])
    lists = items_only(recommend(log_of(pa.concat_tables([table, flood])), model, 3))
    assert sum("900" in items or "901" in items for items in lists.values()) == 0


def test_scores_of_pairs_are_the_scores_in_the_lists(model):
    log = log_of(random_events(9))
    scorer, (block,) = fit(log, model).scorers[model["type"]], log.blocks.collect()
    items, scores = scorer.top(block, 8, Rules.of(log, goal_of(log, True)).allowed(block))
    listed = items != NO_ITEM
    assert listed.sum() > 200
    pairs = CsrMatrix(offsets_of(listed.sum(axis=1)), items[listed], scores[listed])
    assert scorer.score(block, pairs) == pytest.approx(pairs.values, rel=1e-5)


def test_a_boost_raises(model):
    """Among the least popular items, where some models' scores are all below 0."""
    log = log_of(random_events(10, users=100, events=3000))
    recommender, rules = fit(log, model), Rules.of(log, goal_of(log, True))
    eligible, ranks = np.argsort(log.summary.item_events)[:16], []
    for factor in (0.1, 1, 10):
        boost = np.zeros(log.item_count, np.float32)
        boost[eligible], boost[eligible[::2]] = 1, factor
        (lists,) = recommender.recommend(log, replace(rules, boost=boost), 16).collect()
        ranks.append(np.cumsum(np.isin(lists.items, eligible[::2]), axis=1))
    assert (np.diff(ranks, axis=0) >= 0).all()
    assert np.diff(ranks, axis=0).any(axis=(1, 2)).all()
