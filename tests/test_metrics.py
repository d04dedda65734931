import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsolike.evaluation.cases import cases_at
from alsolike.evaluation.metrics import measure
from alsolike.kernels.accuracy import ACCURACY_METRICS, accuracy
from helpers import DAY, events_table, goal_of, log_of, sparse


def means(lists, truths, k):
    truth = sparse(np.array([[item in wanted for item in range(20)] for wanted in truths]))
    return dict(zip(ACCURACY_METRICS, accuracy(np.int32(lists), truth, k, 20).mean(axis=0), strict=True))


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


@pytest.fixture
def log():
    past = [("warm", "x", 1), ("idle", "y", 1), ("loyal", "x", 1), ("late", "x", 1)]
    later = [("warm", "y", 10), ("warm", "y", 11), ("warm", "x", 12), ("cold", "z", 16), ("loyal", "x", 12)]
    return log_of(events_table([*past, *later, ("late", "y", 17)]))


@pytest.mark.parametrize(
    ("repeats", "expected"),
    [(False, {"warm": {"y"}, "cold": {"z"}}), (True, {"warm": {"x", "y"}, "cold": {"z"}, "loyal": {"x"}})],
)
def test_truth_starts_on_the_cut_off_and_ends_before_the_horizon(log, repeats, expected):
    (cases,) = cases_at(log, 10 * DAY, goal_of(log, repeats)).collect()
    items = np.split(np.array(log.catalogue.ids.text.to_pylist())[cases.truth.columns], cases.truth.offsets[1:-1])
    assert dict(zip(cases.past.users.text.to_pylist(), map(set, items), strict=True)) == expected


def test_slices_and_coverage(log):
    item_y = log.catalogue.ids.text.to_pylist().index("y")
    cases = cases_at(log, 10 * DAY, goal_of(log)).map(
        lambda cases: cases.with_lists("m", np.where(cases.warm, item_y, -1).astype(np.int32)[:, None])
    )
    found = {(m.slice, m.metric): (m.value, m.users) for m in measure(cases, 1, log.before(10 * DAY).known_items)}
    assert [found[name, "ndcg"] for name in ("all", "warm", "cold")] == [(0.5, 2), (1, 1), (0, 1)]
    assert [found[name, "coverage"][0] for name in ("all", "warm", "cold")] == [0.5, 0.5, 0]
