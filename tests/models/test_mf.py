"""`mf` as a model for lists. The logs of the common contract have no ratings, so it is held to its promises here."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from alsolike.carousels.lists import carousel_lists
from alsolike.carousels.presets import Carousel
from alsolike.dataset.ratings import Layout, RatingMatrix
from alsolike.errors import InputError
from alsolike.kernels.sparse import CsrMatrix, offsets_of
from alsolike.models.mf import Factorisation, Mf
from alsolike.ranking.fallback_chain import ModelSettings
from alsolike.scoring.rules import Rules
from alsolike.settings import overridden, validated
from as_on_spark import stored
from helpers import DAY, dense, events_table, fit, goal_of, histories, items_only, lists_of, log_of, recommend, unpacked
from rated_logs import predict, random_ratings


def test_the_item_side_is_the_ridge_solution():
    log = log_of(random_ratings(0))
    matrix = RatingMatrix.of(log, log.blocks.map(Layout.of(log).row_block))
    users, items = Factorisation(rank=5, steps=50, item_regularisation=7).solve(matrix)
    ratings = dense(matrix.users.row_blocks.collect()[0].rows, len(items))
    assert (users[:, 1] == 1).all()
    for item, column in enumerate(ratings.T):
        raters, rest = users[column > 0].astype(float), (column[column > 0] - matrix.mean) / matrix.spread
        penalty = np.diag([7] + [10 + 0.03 * len(raters)] * 5)
        expected = np.linalg.solve(raters[:, 1:].T @ raters[:, 1:] + penalty, raters[:, 1:].T @ (rest - raters[:, 0]))
        assert items[item] == pytest.approx([1, *expected], abs=1e-3)


def test_lists_are_the_unseen_items_by_predicted_rating():
    log, model = log_of(random_ratings(1), events_per_block=500), {"type": "mf", "iterations": 100}
    lists, seen = recommend(log, model, 100), histories(log)
    ratings = predict(log, model, list(itertools.product(range(80), range(40))))
    for user, rows in lists.items():
        items, scores, sources = zip(*rows, strict=True)
        assert sorted(items + tuple(seen[user])) == sorted(map(str, range(40)))
        assert set(sources) == {"mf"}
        assert list(scores) == sorted(scores, reverse=True)
        assert np.clip(scores, 0.5, 5) == pytest.approx([ratings[user, item] for item in items], abs=0.01)
    assert np.mean([(int(user) + int(rows[0][0])) % 2 == 0 for user, rows in lists.items()]) > 0.95
    assert recommend(log, model, 3) == {user: rows[:3] for user, rows in lists.items()}


def test_row_order_blocks_and_the_future_change_nothing():
    table = random_ratings(2)
    past = table.filter(pc.field("timestamp") < 20 * DAY)
    shuffled = table.take(np.random.default_rng(0).permutation(len(table)))
    expected = items_only(recommend(log_of(past), "mf", 5))
    assert items_only(recommend(log_of(shuffled, 7, events_per_block=100).before(20 * DAY), "mf", 5)) == expected


def test_a_stored_model_serves_new_users_from_their_ratings():
    table = random_ratings(3)
    loaded = stored(fit(log_of(table), "mf"))
    newcomers = [(100, item, 3, 5.0 if item % 2 else 1.0) for item in range(10)] + [(101, 101, 3, 5.0)]
    lists = lists_of(loaded, log_of(pa.concat_tables([table, events_table(newcomers, "value")])), 5)
    assert [(int(item) % 2, source) for item, _, source in lists.pop("100")] == [(1, "mf")] * 5
    assert [source for _, _, source in lists.pop("101")] == ["popular"] * 5
    assert lists == recommend(log_of(table), "mf", 5)


def test_scores_of_pairs_are_the_scores_in_the_lists():
    log = log_of(random_ratings(4))
    scorer, (block,) = fit(log, "mf").scorers["mf"], log.blocks.collect()
    items, scores = scorer.top(block, 4, Rules.of(log, goal_of(log, True)).allowed(block))
    pairs = CsrMatrix(offsets_of(np.full(len(block), 4)), items.ravel(), scores.ravel())
    assert scorer.score(block, pairs) == pytest.approx(pairs.values, rel=1e-5)


@pytest.mark.parametrize("values", [[3.0], [0.0, -5.0], [0.0, -5.0, 1.0, 1e30, 1e-30, None]])
def test_extreme_values_give_full_finite_lists(values):
    table = random_ratings(5)
    log = log_of(table.set_column(3, "value", pa.array(np.resize(values, len(table)), pa.float64())))
    scores = [[score for _, score, _ in rows] for rows in recommend(log, "mf", 3).values()]
    assert np.isfinite(scores).all()
    assert np.shape(scores) == (80, 3)


def test_in_a_carousel_it_gives_items_of_the_same_taste():
    log = log_of(random_ratings(8))
    lists = unpacked(carousel_lists(Carousel(model="mf").plan("c", log, goal_of(log), 3), log, goal_of(log)), log)
    found = {((int(trigger) + int(item)) % 2, source) for trigger, rows in lists.items() for item, _, source in rows}
    assert found == {(0, "mf")}


def test_as_a_candidate_it_bears_windows_from_before_the_first_rating():
    table = random_ratings(9)
    table = table.set_column(3, "value", pc.if_else(pc.less(table["timestamp"], 20 * DAY), None, table["value"]))
    lists = recommend(log_of(table), {"type": "two_stage", "candidates": ["mf", "popular"], "rankers": []}, 3)
    assert {source for rows in lists.values() for _, _, source in rows} == {"two_stage"}


def test_it_refuses_a_log_without_ratings_and_confidence():
    with pytest.raises(InputError, match=r"events\.value"):
        fit(log_of(random_ratings(6).drop_columns("value")), "mf")
    with pytest.raises(InputError, match="takes no `confidence`"):
        validated(ModelSettings, {"model": {"type": "mf", "confidence": {"half_life": "1d"}}}, "conf")


def test_tune_tries_only_keys_that_it_has():
    log = log_of(random_ratings(7))
    for key, tried in Mf().search_space(log, goal_of(log)).items():
        value = tried[0] if isinstance(tried, list) else tried.low
        assert validated(ModelSettings, overridden({"model": "mf"}, key.split("."), value), "conf").model != Mf()
