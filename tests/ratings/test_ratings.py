"""The predictors, splits and errors, in memory."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from alsolike.config.sections import RatingSettings
from alsolike.dataset.limits import Limits
from alsolike.dataset.ratings import rating_range
from alsolike.errors import InputError
from alsolike.kernels.histories import order_in_time
from alsolike.kernels.ratings import concordance
from alsolike.kernels.sparse import CsrMatrix, offsets_of
from alsolike.ratings.comparison import PREDICTORS, RatingComparison
from alsolike.ratings.splits import RatingSplit
from alsolike.settings import validated
from as_on_spark import as_on_spark
from helpers import DAY, events_table, goal_of, log_of
from rated_logs import compare, predict, random_ratings, values_of

every_predictor = pytest.mark.parametrize("predictor", PREDICTORS)
EVERY_PAIR = list(itertools.product(range(82), range(42)))
FEW = [("a", "x", 0, 5.0), ("a", "y", 1, 4.0), ("b", "x", 2, 3.5), ("b", "z", 3, 0.5), ("c", "x", 4, 1.0)]


def matrices(table, predicted):
    """The ratings, NaN where there is none, and the predictions, with two unknown users and items."""
    ratings = np.full((82, 42), np.nan)
    ratings[table["user_id"].to_numpy(), table["item_id"].to_numpy()] = table["value"]
    return ratings, np.reshape([predicted[str(user), str(item)] for user, item in EVERY_PAIR], ratings.shape)


def offsets_by_numpy(ratings, iterations=5):
    mean, rated, items = np.nanmean(ratings), np.isfinite(ratings), 0
    for _ in range(iterations):
        users = np.nansum(ratings - mean - items, axis=1, keepdims=True) / (rated.sum(axis=1, keepdims=True) + 3)
        items = np.nansum(ratings - mean - users, axis=0, keepdims=True) / (rated.sum(axis=0, keepdims=True) + 3)
    return mean + users + items


@pytest.mark.parametrize(
    ("predictor", "expected"),
    [
        ("constant", [2.8] * 5),
        ({"type": "constant", "value": 2.5}, [2.5] * 5),
        ({"type": "constant", "value": 9}, [5] * 5),
        ("user_median", [4.5, 1, 2, 2, 2]),
        ("item_median", [4, 0.5, 3.5, 4, 3.5]),
        ("user_adjusted", [5, 0.5, 3.5, 4, 3.5]),
    ],
)
def test_baselines_by_hand(predictor, expected):
    """The users' medians are 4.5, 2 and 1, and the items' 3.5, 4 and 0.5."""
    pairs = [("a", "y"), ("c", "z"), ("b", "new"), ("new", "y"), ("new", "new")]
    assert predict(log_of(events_table(FEW, "value")), predictor, pairs) == dict(zip(pairs, expected, strict=True))


def test_biases_are_the_regularised_offsets():
    table = random_ratings(0)
    ratings, found = matrices(table, predict(log_of(table, events_per_block=300), "biases", EVERY_PAIR))
    assert found == pytest.approx(np.clip(offsets_by_numpy(ratings), 0.5, 5), abs=1e-4)


@pytest.mark.parametrize("panel", [1000, 12])
@pytest.mark.parametrize("side", ["user", "item"])
def test_knn_against_numpy(side, panel):
    table, predictor = random_ratings(1), {"type": f"{side}_knn", "neighbours": 5, "panel": panel}
    log = log_of(table, events_per_block=300)
    ratings, found = matrices(table, predict(as_on_spark(log), predictor, EVERY_PAIR))
    base, spread, index = offsets_by_numpy(ratings), np.nanstd(ratings), log.catalogue.ids.text.to_pylist()
    if side == "user":
        index = [user for block in log.blocks.collect() for user in block.users.text.to_pylist()]
    else:
        ratings, found, base = ratings.T, found.T, base.T
    rated, centred = np.isfinite(ratings), np.nan_to_num(ratings - base) / spread
    in_panel, by_count = np.zeros_like(rated), sorted(map(int, index), key=lambda row: -rated[row].sum())
    in_panel[by_count] = rated[by_count] & (rated[by_count].cumsum(axis=0) <= panel)
    norms = np.sqrt(np.square(centred).sum(axis=1) + 30)
    cosines = centred @ (centred * in_panel).T / np.outer(norms, norms) * (1 - np.eye(len(norms)))
    for row, column in np.ndindex(base.shape):
        weights = np.maximum(cosines[row] * in_panel[:, column], 0)
        best = np.argsort(-weights)[:5]
        base[row, column] += spread * weights[best] @ centred[best, column] / (weights[best].sum() + 0.5)
    assert found == pytest.approx(np.clip(base, 0.5, 5), abs=1e-3)


def test_those_that_know_of_tastes_find_them():
    outcome = compare(log_of(random_ratings(2)), split="random")
    values = values_of(outcome)
    for name in ("mf", "user_knn", "item_knn"):
        assert values[name, "all", "mse"] < 0.5 * values["biases", "all", "mse"]
        assert values[name, "all", "concordance"] > 0.85
    assert values["constant", "all", "concordance"] == values["user_median", "all", "concordance"] == 0.5
    for metric in ("mae", "rmse", "concordance"):
        assert RatingComparison(metric=metric).leaderboard(outcome.errors)[0].model in ("mf", "user_knn", "item_knn")
    assert "is clearly behind" in RatingComparison().verdict(
        compare(log_of(random_ratings(2)), predictors=["biases", "mf"]).errors
    )


@pytest.mark.parametrize("split", ["time", "random"])
def test_row_order_and_blocks_change_nothing(split):
    table = random_ratings(3)
    shuffled = table.take(np.random.default_rng(0).permutation(len(table)))
    many = values_of(compare(log_of(table, events_per_block=100), split=split))
    assert values_of(compare(as_on_spark(log_of(shuffled, 7, events_per_block=100)), split=split)) == many
    assert values_of(compare(log_of(table), split=split)) == pytest.approx(many, abs=1e-5)


@every_predictor
def test_the_scale_of_the_ratings_changes_nothing(predictor):
    table = random_ratings(4)
    moved = table.set_column(3, "value", pa.array(table["value"].to_numpy() * 20 - 50))
    plain, scaled = (predict(log_of(each), predictor, EVERY_PAIR) for each in (table, moved))
    assert scaled == pytest.approx({pair: rating * 20 - 50 for pair, rating in plain.items()}, abs=0.01)


@every_predictor
def test_only_the_last_rating_of_a_target_kind_counts(predictor):
    pairs = list(itertools.product("abcd", "xyzw"))
    noise = [("a", "x", -1, 1.0, "rate"), ("a", "x", 9, None, "rate"), ("d", "w", 1, 99.0, "view")]
    log = log_of(events_table([(*row, "rate") for row in FEW] + noise, "value", "event"))
    expected = predict(log_of(events_table(FEW, "value")), predictor, pairs)
    assert predict(log, predictor, pairs, goal_of(log, targets=["rate"])) == pytest.approx(expected)


stars = st.sampled_from([-3.0, 0.0, 0.5, 3.7, 5.0, 1e30, 1e-30])
rows_of_ratings = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 9), stars), min_size=1)


@settings(max_examples=30)
@given(rows_of_ratings, st.sampled_from([2, 100]))
def test_every_pair_gets_one_rating_within_the_range(rows, events_per_block):
    log, values = log_of(events_table(rows, "value"), events_per_block=events_per_block), [row[3] for row in rows]
    pairs = list(itertools.product(range(8), range(7)))
    for predictor in PREDICTORS:
        found = predict(log, predictor, [*pairs, pairs[0], (None, 1), (1, None)])
        assert found.keys() == {(str(user), str(item)) for user, item in pairs}
        assert all(min(values) <= rating <= max(values) for rating in found.values())


@given(st.lists(st.integers(-(10**15), 10**15) | st.integers(0, 3), min_size=2), st.sampled_from([0.1, 0.5, 0.99]))
def test_the_split_by_time_trains_on_the_earliest_share(times, share):
    numbers = np.arange(len(times))
    table = pa.table({"user_id": numbers % 7, "item_id": numbers, "timestamp": times, "value": numbers * 1.0})
    log, split = log_of(table, events_per_block=5), RatingSplit(train_share=share)
    if len(set(times)) == 1:
        with pytest.raises(InputError, match="split: random"):
            split.fold(log, ["event"])
        return
    exam = split.fold(log, ["event"])
    assert exam.as_of == max(sorted(times)[int(share * len(times))], min(times) + 1)
    held_out = np.concatenate([row_block.rows.values for row_block in exam.held_out.collect()])
    assert sorted(held_out) == [number for number in numbers if times[number] >= exam.as_of]
    assert exam.known.item_counts.sum() == len(times) - len(held_out)


def test_the_random_split_keeps_a_pair_on_one_side():
    table = random_ratings(5)
    again = table.set_column(2, "timestamp", pa.array(table["timestamp"].to_numpy() + DAY))
    outcomes = [compare(log_of(pa.concat_tables([table, again])), split="random", seed=seed) for seed in (0, 1)]
    for outcome in outcomes:
        assert outcome.trained_on + outcome.errors.ratings("all") == 2000
        assert outcome.trained_on == pytest.approx(1500, abs=60)
    assert values_of(outcomes[0]) != values_of(outcomes[1])


def test_errors_by_hand():
    later = [("a", "z", 5, 1.5), ("a", "w", 6, 2.5), ("d", "x", 7, 1.5), ("d", "y", 8, 1.0), ("e", "x", 9, 3.5)]
    outcome = compare(log_of(events_table(FEW + later, "value")), predictors="item_median")
    rows = {(row.slice, row.metric): row for row in outcome.errors.metrics()}
    found = [rows[name, metric].value for name in ("all", "warm", "cold") for metric in ("mae", "mse", "concordance")]
    assert found == pytest.approx([7 / 5, 3, 0.5, 1, 1, 1, 5 / 3, 13 / 3, 0])
    assert rows["all", "rmse"].value == pytest.approx(3**0.5)
    assert [rows[name, "mse"].users for name in ("all", "warm", "cold")] == [3, 1, 2]
    assert rows["warm", "mse"].low is None
    assert 0 <= rows["all", "mse"].low < 3 < rows["all", "mse"].high


@given(st.lists(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), max_size=30), min_size=1, max_size=4))
def test_concordance_against_all_pairs(rows):
    truth, guesses = np.array([entry for row in rows for entry in row], np.float32).reshape(-1, 2).T.copy()
    offsets, columns = offsets_of(np.array(list(map(len, rows)))), np.zeros(len(truth), np.int32)
    by_truth, by_guess = (order_in_time(offsets, values, columns) for values in (truth, guesses))
    pairs = [[(np.sign(b[1] - a[1]) + 1) / 2 for a in row for b in row if a[0] < b[0]] for row in rows]
    expected = [np.mean(right) if right else np.nan for right in pairs]
    assert concordance(CsrMatrix(offsets, columns, truth), by_truth, guesses, by_guess) == pytest.approx(
        expected, nan_ok=True
    )


@pytest.mark.parametrize(("predictor", "key"), [("mf", "`rank`"), ("user_knn", "`panel`"), ("item_knn", "`panel`")])
def test_what_is_too_large_is_refused(predictor, key):
    log = log_of(random_ratings(6))
    with pytest.raises(InputError, match=key):
        RatingComparison(predictors=predictor).run(log, goal_of(log, limits=Limits(model_size=1000)), (0.5, 5))


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"predictors": ["item_kn"]}, "Did you mean 'item_knn'"),
        ({"predictors": [{"rank": 3}]}, "needs a `type`"),
        ({"predictors": ["mf", {"type": "mf", "rank": 3}]}, "Give each a `name`"),
        ({"predictors": []}, "at least 1"),
        ({"predictors": "biases", "predictor": "mf"}, "'mf' is not one of `predictors`"),
        ({"train_share": 1}, "less than 1"),
    ],
)
def test_bad_settings_are_named(section, message):
    with pytest.raises(InputError, match=message):
        validated(RatingSettings, section, "conf")


def test_a_log_without_ratings_is_refused():
    with pytest.raises(InputError, match="'value' column"):
        rating_range(log_of(events_table([("a", "x", 0)])), ["event"])


def test_the_reference_values_on_movielens(public_logs):
    table = pyarrow.csv.read_csv(public_logs / "ml-latest-small/ratings.csv")
    columns = [table["userId"], table["movieId"], table["timestamp"].to_numpy() * 10**6, table["rating"]]
    constants = [{"type": "constant", "value": value} for value in (1, 2.5, 5)]
    log = log_of(pa.table(columns, ["user_id", "item_id", "timestamp", "value"]))
    outcome = compare(log, predictors=[*constants, *PREDICTORS])
    assert (outcome.trained_on, outcome.as_of) == (50_002, 1_110_421_828 * 10**6)
    values = values_of(outcome)
    expected = {
        "constant 1": [2.536, 7.426],
        "constant 2.5": [1.271, 2.126],
        "constant 5": [1.483, 3.292],
        "user_median": [0.811, 1.244],
        "item_median": [0.793, 1.122],
        "user_adjusted": [0.795, 1.107],
    }
    assert {name: [round(values[name, "all", metric], 3) for metric in ("mae", "mse")] for name in expected} == expected
    assert values["mf", "all", "mse"] < min(values[name, "all", "mse"] for name in [*expected, "constant"])
