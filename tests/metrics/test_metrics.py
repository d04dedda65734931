import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from alsolike.dataset.attributes import Attributes
from alsolike.dataset.packing import Users
from alsolike.engine.shards import InMemory
from alsolike.errors import InputError
from alsolike.kernels.accuracy import ACCURACY_METRICS, accuracy, first_distinct, latent
from alsolike.kernels.dot_products import row_norms
from alsolike.kernels.sparse import offsets_of
from alsolike.metrics.ground_truth import held_out_at
from alsolike.metrics.intervals import clustered_error, interval, standard_error
from alsolike.metrics.list_tables import with_table
from alsolike.metrics.measures import all_metric_settings, measure, pooled
from alsolike.metrics.slices import AnySlicing
from alsolike.metrics.verdicts import verdict
from helpers import DAY, events_table, goal_of, log_of, sparse


def means(lists, truths, k):
    truth, lists = sparse(np.array([[item in wanted for item in range(20)] for wanted in truths])), np.int32(lists)
    lists = first_distinct(offsets_of((lists >= 0).sum(axis=1)), lists[lists >= 0], 20, 20)
    return dict(zip(ACCURACY_METRICS, accuracy(lists, np.arange(len(lists)), truth, k).mean(axis=0), strict=True))


def test_reference_values():
    assert means([[1, 9, 8]], [{1, 2, 3, 4, 5}], 10)["ndcg"] == pytest.approx(0.3392, abs=5e-5)
    lists, truths = [[1, 6, 2, 7, 8, 3, 9, 10, 4, 5], [4, 1, 5, 6, 2, 7, 3, 8, 9, 10]], [{1, 2, 3, 4, 5}, {1, 2, 3}]
    assert means(lists, truths, 2)["map"] == pytest.approx(0.25 * 3 / 2)
    assert means(lists, truths, 10)["ndcg"] == pytest.approx(0.4879 * 3 / 2, abs=1e-4)


@given(st.lists(st.integers(-1, 8), min_size=1), st.sets(st.integers(0, 8), min_size=1), st.integers(1, 12))
def test_against_plain_numpy_with_padding_and_duplicates(items, truth, k):
    hits = np.array([item in truth for item in dict.fromkeys(items) if item >= 0][:k], float)
    ranks, most = np.arange(1, len(hits) + 1), min(k, len(truth))
    expected = {
        "ndcg": (hits / np.log2(ranks + 1)).sum() / (1 / np.log2(np.arange(most) + 2)).sum(),
        "map": (hits * hits.cumsum() / ranks).sum() / most,
        "recall": hits.sum() / len(truth),
        "precision": hits.sum() / k,
        "hit_rate": hits.max(initial=0),
        "mrr": (hits / ranks).max(initial=0),
    }
    assert means([items], [truth], k) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore")
def test_against_ranx():
    from ranx import metrics as ranx

    random = np.random.default_rng(0)
    lists, truths = [random.permutation(20)[:12] for _ in range(50)], [set(random.choice(20, 4)) for _ in range(50)]
    theirs = {"ndcg": ranx.ndcg, "map": ranx.average_precision, "mrr": ranx.reciprocal_rank}
    theirs |= {"recall": ranx.recall, "precision": ranx.precision, "hit_rate": ranx.hit_rate}
    judgements = [np.array([[item, 1.0] for item in truth]) for truth in truths]
    runs = [np.c_[items, np.arange(12.0, 0, -1)] for items in lists]
    # No truth is larger than k, so the two definitions of MAP coincide.
    expected = {name: metric(judgements, runs, 10).mean() for name, metric in theirs.items()}
    assert means(lists, truths, 10) == pytest.approx(expected, abs=1e-9)


def test_latent_metrics_against_plain_numpy():
    vectors = np.random.default_rng(0).normal(size=(40, 5)).astype(np.float32)
    vectors[3] = 0
    unit = vectors / np.maximum(row_norms(vectors), 1e-9)[:, None]
    listed, wanted, top = np.r_[0:3, 4:25], [30, 31], np.r_[0:3, 4:20]
    centre = vectors[top].mean(axis=0) / np.linalg.norm(vectors[top].mean(axis=0))
    expected = [
        1 - (unit[listed] @ unit[listed].T)[~np.eye(24, dtype=bool)].mean(),
        (unit[wanted] @ unit[0]).mean(),
        0.3 * (1 - unit[top] @ centre).mean() - 0.7 * (1 - unit[wanted] @ centre).mean(),
    ]
    lists, truth = np.int32([range(28), [-1] * 28]), sparse(np.isin([range(40)] * 2, wanted))
    found = latent(lists, truth, 25, vectors, row_norms(vectors))
    assert found[0] == pytest.approx(expected, abs=1e-6)
    assert np.isnan(found[1]).all()


@pytest.mark.parametrize(("users", "hit_rate"), [(40, 0.3), (1000, 0.02), (1000, 0.1)])
def test_intervals_cover_a_known_mean_at_their_stated_rate(users, hit_rate):
    random = np.random.default_rng(0)
    first, second = (random.random((2, 3000, users)) < hit_rate) * random.random((2, 3000, users))
    for samples, truth, is_share in [(first, hit_rate / 2, True), (first - second, 0, False)]:
        errors = [standard_error(users, sample.sum(), sample @ sample) for sample in samples]
        bounds = np.array([interval(*pair, users, is_share) for pair in zip(samples.mean(axis=1), errors, strict=True)])
        assert np.mean((bounds[:, 0] <= truth) & (truth <= bounds[:, 1])) == pytest.approx(0.95, abs=0.025)


def test_seeing_the_same_users_again_does_not_narrow_an_interval():
    values = np.random.default_rng(0).random(200)
    once = standard_error(200, values.sum(), values @ values)
    assert clustered_error(np.full(200, 3.0), 3 * values) == pytest.approx(once)


def attributes(**columns):
    return pa.table({**columns, "alsolike_fingerprint": [0] * len(columns["id"])})


@pytest.fixture
def log():
    past = [("warm", "x", 1), ("idle", "y", 1), ("loyal", "x", 1), ("late", "x", 1)]
    later = [("warm", "y", 10), ("warm", "y", 11), ("warm", "x", 12), ("cold", "z", 16), ("loyal", "x", 12)]
    items = attributes(id=["x", "y", "w"], genres=[["pop"], ["pop", "jazz"], []], artist=["A", "A", None])
    users = attributes(id=["warm", "loyal"], country=["DE", "FR"], age=[17, 40])
    tables = {"items": Attributes.of(items), "users": Users(InMemory([users]), users.schema)}
    return log_of(events_table([*past, *later, ("late", "y", 17)]), **tables)


def measured(log, lists, ks=(1,), slices=(), vectors=None, as_of=10 * DAY):
    held_out, past = held_out_at(log, as_of, goal_of(log, repeats=True)), log.before(as_of)
    for model, rows in lists.items():
        table = pa.table(list(map(list, zip(*rows, strict=True))), ["user_id", "rank", "item_id"])
        held_out = with_table(held_out, log, model, InMemory([table[:1], table[1:]]), max(ks))
    slicings = TypeAdapter(list[AnySlicing]).validate_python(slices)
    return measure(held_out, all_metric_settings(past, list(ks), slicings, vectors), past.known_items)


def values(result, metric, k=1):
    return {row.slice: row.value for row in result.metrics if (row.metric, row.k) == (metric, k)}


@pytest.mark.parametrize(
    ("repeats", "expected"),
    [(False, {"warm": {"y"}, "cold": {"z"}}), (True, {"warm": {"x", "y"}, "cold": {"z"}, "loyal": {"x"}})],
)
def test_truth_starts_on_the_cut_off_and_ends_before_the_horizon(log, repeats, expected):
    (held_out,) = held_out_at(log, 10 * DAY, goal_of(log, repeats)).collect()
    items = np.split(np.array(log.catalogue.ids.text.to_pylist())[held_out.truth.columns], held_out.truth.offsets[1:-1])
    assert dict(zip(held_out.past.users.text.to_pylist(), map(set, items), strict=True)) == expected


def test_slices_and_mred(log):
    slices = ["activity", "user.country", {"user": "age", "bins": [18]}, "item.genres", {"popularity_of": "artist"}]
    result = measured(log, {"m": [("warm", 1, "y"), ("loyal", 1, "y"), ("stranger", 1, "x")]}, slices=slices)
    assert values(result, "recall") == pytest.approx(
        {
            "all": 1 / 6,
            "warm": 1 / 4,
            "cold": 0,
            "repeat": 0,
            "new": 1 / 2,
            "activity=under 1": 0,
            "activity=1 to under 100": 1 / 4,
            "user.country=DE": 1 / 2,
            "user.country=FR": 0,
            "user.country=(none)": 0,
            "user.age=under 18": 1 / 2,
            "user.age=18 and over": 0,
            "user.age=(none)": 0,
            "item.genres=pop": 1 / 4,
            "item.genres=jazz": 1,
            "item.genres=(none)": 0,
            "popularity_of.artist=1 to under 100": 1 / 4,
            "popularity_of.artist=(none)": 0,
        }
    )
    only = measured(log, {"m": [("warm", 1, "y")]}, slices=[{"user": "country", "only": ["DE", "(none)"]}])
    assert values(only, "mred") == {"user.country": -0.5}
    assert values(result, "mred")["user.country"] == pytest.approx(-(2 / 3 + 1 / 3 + 1 / 3) / 3)


def test_metrics_beyond_accuracy(log):
    vectors = np.float32([{"x": [1, 0], "y": [3, 4]}.get(item, [0, 0]) for item in log.catalogue.ids.text.to_pylist()])
    result = measured(log, {"m": [("warm", 1, "y"), ("loyal", 1, "y")]}, slices=["activity"], vectors=vectors)
    found = {row.metric: row.value for row in result.metrics if row.slice in ("all", "activity")}
    expected = {"coverage": 1 / 3, "gini": 2 / 3, "novelty": 2, "popularity_bias": 1 / 3, "less_wrong": 0.6}
    expected |= {"latent_diversity": -0.7 * (0.2 + 0.4) / 2, "mred": -(1 / 3 + 1 / 6) / 2}
    expected |= {"evalrs_score": (1 / 3 + 1 / 3 + 0.6 - 0.21 - 0.25) / 5}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_any_rising_rank_orders_a_list_and_unknown_items_keep_their_place(log):
    rows = [("loyal", 7.5, "x"), ("loyal", -2.0, "gone"), ("loyal", 0.0, "gone"), ("loyal", 1.0, "other")]
    result = measured(log, {"m": [*rows * 5, ("loyal", 0.5, None), (None, 1.0, "x")]}, ks=[2, 3])
    assert (values(result, "mrr", 2)["warm"], values(result, "mrr", 3)["warm"]) == (0, pytest.approx(1 / 6))


@pytest.mark.parametrize(
    ("rows", "slices", "message"),
    [
        ([(1, 1, "x")], [], "No test user"),
        ([("warm", 1, 7)], [], "No item in the lists"),
        ([("warm", 1, "x")], ["user.contry"], "Did you mean 'country'"),
        ([("warm", 1, "x")], [{"item": "artist", "bins": [1]}], "not all numbers"),
    ],
)
def test_what_would_be_a_silent_zero_is_refused(log, rows, slices, message):
    with pytest.raises(InputError, match=message):
        measured(log, {"m": rows}, slices=slices)


def test_paired_intervals_find_small_steady_gains_and_doubt_noise():
    users = range(400)
    log = log_of(events_table([(user, 0, day) for user in users for day in (1, 10, 20)]), events_per_block=300)
    hitting = {
        "base": lambda user: user % 2,
        "better": lambda user: user % 2 or user < 24,
        "noisy": lambda user: user < 212,
    }
    lists = {name: [(user, 1, 0 if hits(user) else 5) for user in users] for name, hits in hitting.items()}
    clear, unclear = ({name: lists[name] for name in ("base", other)} for other in ("better", "noisy"))
    assert "better wins: better leads base by 0.0300" in verdict(measured(log, clear), "ndcg", 1)[-1]
    assert "there is no clear winner: noisy leads base by 0.0300" in verdict(measured(log, unclear), "ndcg", 1)[-1]
    both = pooled([measured(log, clear, as_of=day * DAY) for day in (10, 20)])
    assert "better wins: better leads base by 0.0300" in verdict(both, "ndcg", 1)[-1]
    assert {row.users for row in both.metrics if (row.slice, row.metric) == ("all", "ndcg")} == {800}
    assert all(row.low < row.value < row.high for row in both.metrics if row.metric == "ndcg")
