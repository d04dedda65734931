import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsolike.kernels.dot_products import unit, weighted_means
from alsolike.kernels.lanes import table_of
from alsolike.kernels.noise import AliasSampler, draw
from alsolike.kernels.pairwise import Bags, Pairwise, train_pairs
from alsolike.kernels.skip_gram import StepBuffers, Windows, logistic_step, train_windows
from alsolike.models.sgd import merged
from helpers import sparse

seeds = st.integers(0, 1000)


def stream():
    return np.ones(1, np.uint64)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def even_noise(groups):
    return AliasSampler.of(np.ones(len(groups)), np.array(groups, np.int32))


@given(st.lists(st.tuples(st.floats(1e-3, 1e3), st.integers(0, 3)), min_size=1, max_size=30))
def test_alias_tables_hold_each_rows_share_of_its_group(rows):
    weights, groups = np.array([weight for weight, _ in rows]), np.array([group for _, group in rows], np.int32)
    spans, slots = AliasSampler.of(weights, groups)
    own = slots[:, 1] / 2**24
    held = np.bincount(slots[:, 0], own, len(rows)) + np.bincount(slots[:, 2], 1 - own, len(rows))
    assert held / spans[:, 1] == pytest.approx(weights / np.bincount(groups, weights)[groups], abs=1e-5)


def test_draws_follow_the_weights_of_one_group():
    noise, bits = AliasSampler.of(np.array([1.0, 5, 3, 6]), np.array([0, 1, 0, 0], np.int32)), stream()
    drawn = np.bincount([draw(noise, 2, bits) for _ in range(10_000)])
    assert drawn / 10_000 == pytest.approx([0.1, 0, 0.3, 0.6], abs=0.015)


@given(seeds, st.integers(1, 40), st.booleans())
def test_a_logistic_step_is_three_matrix_products(seed, rank, pooled):
    random = np.random.default_rng(seed)
    start, inputs, outputs = (
        random.normal(0, 0.3, (12, rank)),
        random.integers(6, size=5),
        6 + random.integers(6, size=4),
    )
    vectors = table_of(start)
    bench = StepBuffers.of(Windows(2, 3, pooled, 0.0), vectors.shape[1])
    bench.inputs[:5], bench.outputs[:], bench.weights[:5] = inputs, outputs, 1 if pooled else random.random(5)
    logistic_step(vectors, bench, 0, 5, 4, pooled, 0.1)
    left = start[inputs].mean(axis=0, keepdims=True) if pooled else start[inputs]
    gradients = 0.1 * bench.weights[: len(left), None] * (np.eye(1, 4) - sigmoid(left @ start[outputs].T))
    expected = start.copy()
    np.add.at(expected, inputs, gradients @ start[outputs])
    np.add.at(expected, outputs, gradients.T @ left)
    assert vectors[:, :rank] == pytest.approx(expected, abs=2e-3)
    assert not vectors[:, rank:].any()


@pytest.mark.parametrize("weight", [0.0, 0.5])
def test_windows_make_the_five_terms_of_meta_prod2vec(weight):
    """Items 0 and 1 have the tokens 2 and 3. With one-hot inputs, an output shows who predicted it and how hard."""
    vectors, windows = table_of(np.eye(8, 4)), Windows(1, 1, False, weight)
    bags, sequence = sparse(np.eye(2, 4, 2)), sparse(np.ones((1, 2)))
    rates, bench = np.full(2, 2e-4), StepBuffers.of(windows, vectors.shape[1])
    train_windows(vectors, sequence, bags, even_noise(range(4)), windows, rates, bench, stream())
    expected = [[0, 1, weight, weight], [1, 0, weight, weight], [weight, 0, 0, weight], [0, weight, weight, 0]]
    assert vectors[4:, :4] * 1e4 == pytest.approx(np.array(expected), abs=0.02)


@given(seeds, st.booleans())
def test_a_pairwise_step_is_adagrad_on_the_features(seed, warp):
    """The user has rows 0 and 1; item 0 has rows 2 and 3; the other items, all alike, have row 4."""
    start = np.random.default_rng(seed).normal(0, 0.2, (5, 4))
    start[:2, 3] = 0
    weights = np.array([[0.5, 0.5, 0, 0, 0], [0, 0, 0.25, 0.75, 0], *[[0, 0, 0, 0, 1]] * 8])
    vectors, squares, zero = table_of(start), table_of(np.ones((5, 16))), np.zeros(1, np.int32)
    noise = AliasSampler.of(np.r_[1e-9, np.ones(8)], np.zeros(9, np.int32))
    bags, loss = Bags(sparse(weights[:1]), sparse(weights[1:])), Pairwise(warp, 10, 0.1, 0.0, 3)
    train_pairs(vectors, squares, zero, zero, np.full(1, 2, np.float32), sparse(np.eye(1)), bags, noise, loss, stream())
    user, liked, other = weights[:3] @ start
    user[3] = 1
    lead = user @ (liked - other)
    size = 2 * (np.log(8) * (lead < 1) if warp else sigmoid(-lead))
    gradient = size * (np.outer(weights[0], np.r_[(liked - other)[:3], 0]) + np.outer(weights[1] - weights[2], user))
    assert vectors[:, :4] == pytest.approx(start + 0.1 * gradient, abs=1e-5)
    assert squares[:, :4] == pytest.approx(1 + gradient**2, rel=1e-4)


def test_warp_tries_independent_negatives():
    """A fifth of 1,000 items violate the margin. The step is too small to change that, and shows in Adagrad's sums."""
    start, steps = np.zeros((1001, 2)), np.zeros(20_000, np.int32)
    start[1:, 1] = np.where(np.arange(1000) % 5 == 1, 0, -2) + np.eye(1, 1000)[0] * 2
    vectors, squares, rows = table_of(start), table_of(np.ones((1001, 16))), np.eye(1001)
    bags, loss = Bags(sparse(rows[:1]), sparse(rows[1:])), Pairwise(True, 10, 1e-9, 0.0, 1)
    weights, noise = np.ones(len(steps), np.float32), even_noise([0] * 1000)
    train_pairs(vectors, squares, steps, steps, weights, sparse(np.eye(1)), bags, noise, loss, stream())
    draws = np.arange(1, 11)
    expected = (0.8 ** (draws - 1) * 0.2 * np.log(999 // draws) ** 2).sum()
    assert squares[1, 1] / len(steps) == pytest.approx(expected, rel=0.03)


@given(seeds)
def test_weighted_means_and_unit_vectors(seed):
    random = np.random.default_rng(seed)
    weights, queries = random.random((1, 6)), random.random((6, 3), np.float32)
    assert weighted_means(sparse(weights), queries) == pytest.approx(weights @ queries / weights.sum(), rel=1e-5)
    assert np.linalg.norm(unit(np.r_[queries, 0 * queries]), axis=1) == pytest.approx([1] * 6 + [0] * 6)


def test_changes_that_agree_are_averaged_and_a_lone_one_is_kept():
    first = np.array([0, 1, 2]), np.array([[2, 0], [2, 0], [0, 3]], np.float32)
    second = np.array([0, 1]), np.array([[2, 0], [-2, 0]], np.float32)
    assert merged([first, second, second], 4)[[0, 2, 3]].tolist() == [[2, 0], [0, 3], [0, 0]]
    assert merged([first, second], 4)[1].tolist() == [0, 0]
