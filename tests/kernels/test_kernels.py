"""Each kernel against a few lines of plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsolike.kernels.assembly import NO_QUOTAS, fill_up
from alsolike.kernels.dot_products import row_norms, score_by_dot_product, top_by_dot_product
from alsolike.kernels.hashing import hash_texts, hashed_vectors
from alsolike.kernels.heaps import NO_ITEM, Ranked, drain, empty_heaps
from alsolike.kernels.histories import count_repeats, latest_items, order_in_time
from alsolike.kernels.least_squares import eigenbasis, gram_of, improve
from alsolike.kernels.lists import best_first, look_up_in_segments, top_from_common_list, top_from_own_lists
from alsolike.kernels.neighbours import score_from_neighbours, top_from_neighbours
from alsolike.kernels.similarity import log_likelihood_ratio, positive_llr
from alsolike.kernels.sparse import CsrMatrix, group, look_up, offsets_of, row_numbers, sorted_sets
from helpers import dense, sparse

randoms = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def whole_numbers(random, shape, density=0.3):
    """Small whole numbers, so that sums are exact and ties are common."""
    return (random.integers(1, 4, shape) * (random.random(shape) < density)).astype(np.float32)


def best(scores, allowed, depth):
    order = np.argsort(-np.where(allowed, scores, -np.inf), axis=1, kind="stable")[:, :depth]
    return np.where(np.take_along_axis(allowed, order, axis=1), order, NO_ITEM)


def rules(random, users, items):
    return random.choice([0, 1, 1, 2], items).astype(np.float32), whole_numbers(random, (users, items))


@given(randoms)
def test_group_is_a_stable_sort(random):
    keys = random.integers(7, size=random.integers(50), dtype=np.int32)
    offsets, order = group(keys, 7)
    assert order.tolist() == np.argsort(keys, kind="stable").tolist()
    assert np.diff(offsets).tolist() == np.bincount(keys, minlength=7).tolist()


@given(randoms)
def test_sorted_sets_and_look_up(random):
    rows, columns = random.integers(5, size=(2, random.integers(30)), dtype=np.int32)
    expected = np.zeros((6, 5))
    expected[rows, columns] = 1
    sets = sorted_sets(rows, columns, 6)
    assert sets.columns.tolist() == np.nonzero(expected)[1].tolist()
    assert look_up(sets, sparse(np.ones((6, 5))), 5).tolist() == expected.ravel().tolist()


@given(randoms)
def test_order_in_time(random):
    offsets = offsets_of(random.integers(40, size=6))
    time, tie = random.integers(-3, 9, size=offsets[-1]), random.permutation(offsets[-1]).astype(np.uint64)
    assert order_in_time(offsets, time, tie).tolist() == np.lexsort((tie, time, row_numbers(offsets))).tolist()


@pytest.mark.parametrize(
    ("last", "strongest", "items", "weights"),
    [(9, False, [1, 2, 0], [5, 2, 1]), (2, False, [1, 2], [5, 2]), (9, True, [1, 2, 0], [4, 2, 1])],
)
def test_latest_items(last, strongest, items, weights):
    events = CsrMatrix(np.array([0, 1, 6]), np.int32([1, 1, 0, 2, 1, 3]), np.float32([7, 4, 1, 2, 1, 0]))
    found = latest_items(events, 4, last, strongest)
    assert (found.columns.tolist(), found.values.tolist()) == ([1, *items], [7, *weights])


def test_events_at_one_time_are_not_repeats():
    assert count_repeats(np.array([0, 4, 5]), np.int32([0, 0, 1, 0, 0]), np.array([1, 1, 2, 3, 9]), 2) == 1


def test_hashes_are_fnv_then_splitmix():
    def plain(text):
        state = 0xCBF29CE484222325
        for byte in text:
            state = (state ^ byte) * 0x100000001B3 % 2**64
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        return state ^ state >> 31

    hashes = hash_texts(np.array([0, 5, 7]), np.frombuffer(bytearray("17850é".encode()), np.uint8))
    assert hashes.tolist() == [plain(b"17850"), plain("é".encode())]


def test_hashed_vectors_depend_on_their_own_hash_alone():
    hashes = np.arange(1000, dtype=np.uint64)
    vectors = hashed_vectors(hashes, 8, 0)
    assert (hashed_vectors(hashes[500:], 8, 0) == vectors[500:]).all()
    assert np.cov(vectors.T) == pytest.approx(np.eye(8) / 3, abs=0.05)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ((1, 0, 0, 1), 2.772589),
        ((10, 0, 0, 10), 27.72589),
        ((5, 1995, 0, 100000), 39.33052),
        ((1000, 1995, 1000, 100000), 4730.737),
        ((1000, 1000, 1000, 100000), 5734.343),
        ((1000, 1000, 1000, 99000), 5714.932),
    ],
)
def test_llr_has_mahouts_values(cells, expected):
    both, only_first, only_second, _ = map(float, cells)
    found = log_likelihood_ratio(both, both + only_first, both + only_second, float(sum(cells)))
    assert found == pytest.approx(expected, rel=1e-6)


def test_items_that_avoid_each_other_are_not_similar():
    assert log_likelihood_ratio(1.0, 500.0, 500.0, 1000.0) > 1000
    assert positive_llr(1.0, 500.0, 500.0, 1000.0) == 0


@given(randoms, st.integers(1, 12))
def test_neighbour_scores(random, depth):
    histories, table = whole_numbers(random, (9, 12)), whole_numbers(random, (12, 12)) - whole_numbers(random, (12, 12))
    (boost, barred), heaps = rules(random, 9, 12), empty_heaps(9, depth)
    top_from_neighbours(sparse(histories), sparse(table), boost, sparse(barred), heaps)
    scores = histories @ table
    assert (drain(heaps).items == best(scores * boost, (scores * boost > 0) & (barred == 0), depth)).all()
    assert (
        score_from_neighbours(sparse(histories), sparse(table), sparse(barred), len(table)) == scores[barred > 0]
    ).all()


@given(randoms, st.integers(1, 30), st.sampled_from([30, 700, 3000]), st.sampled_from([3, 300]))
def test_top_by_dot_product_is_exact(random, depth, count, height):
    users = random.integers(-3, 4, (height, 5)).astype(np.float32)
    vectors = (random.integers(-3, 4, (count, 5)) * random.zipf(2, (count, 1)).clip(max=99)).astype(np.float32)
    (boost, barred), heaps = rules(random, height, count), empty_heaps(height, depth)
    items = np.argsort(-row_norms(vectors)).astype(np.int32)
    top_by_dot_product(users, vectors[items], row_norms(vectors)[items], items, boost, sparse(barred), heaps)
    scores = users @ vectors.T
    allowed = (boost > 0) & (barred == 0) & users.any(axis=1, keepdims=True)
    assert (
        drain(heaps).items == best(np.where(scores < 0, scores / boost.clip(1e-9), scores * boost), allowed, depth)
    ).all()
    row_of = np.argsort(items).astype(np.int32)
    assert (score_by_dot_product(users, vectors[items], row_of, sparse(barred)) == scores[barred > 0]).all()


@pytest.mark.parametrize("rank", [1, 7, 16, 31, 32, 34, 64, 65, 128, 200, 384])
def test_a_dot_product_has_the_same_bits_for_one_user_as_for_many(rank):
    random = np.random.default_rng(rank)
    users, vectors = (random.normal(size=(height, rank)).astype(np.float32) for height in (20, 900))
    vectors = vectors[np.argsort(-row_norms(vectors))]
    items = np.where(random.random(900) < 0.9, np.arange(900), NO_ITEM).astype(np.int32)
    boost, barred = rules(random, 20, 900)
    together, alone, listable = empty_heaps(20, 50), empty_heaps(20, 50), (vectors, row_norms(vectors), items, boost)
    top_by_dot_product(users, *listable, sparse(barred), together)
    for user in (slice(row, row + 1) for row in range(20)):
        top_by_dot_product(users[user], *listable, sparse(barred[user]), alone[user])
    assert (np.sort(alone) == np.sort(together)).all()
    assert np.isin(drain(alone).items, items[items != NO_ITEM]).all()


@given(randoms, st.integers(1, 12), st.sampled_from([0, 0.3, 1, 7]), st.sampled_from([np.float32, np.float64]))
def test_a_common_list_is_exact_where_boosted_scores_round_to_ties(random, depth, most, dtype):
    scores = (random.choice([-1.5, 0, 1.5, np.nan], 200) * (1 + random.random(200) * 4e-7)).astype(dtype)
    boost, barred = np.float32(most * random.choice([0, 0.5, 1], 200)), whole_numbers(random, (3, 200), 0.02)
    top_from_common_list(best_first(scores), scores, boost, sparse(barred), heaps := empty_heaps(3, depth))
    boosted = np.float32(np.where(scores < 0, scores / boost.clip(1e-9), scores * boost))
    assert (drain(heaps).items == best(boosted, (boost > 0) & (barred == 0) & ~np.isnan(scores), depth)).all()


@given(randoms)
def test_look_up_in_segments(random):
    lists, segments = whole_numbers(random, (3, 8)), random.integers(-1, 3, 7, np.int32)
    found = look_up_in_segments(sparse(lists), segments, sparse(np.ones((7, 8))), 8)
    assert (found.reshape(7, 8) == lists[segments] * (segments >= 0)[:, None]).all()


@given(randoms, st.integers(1, 12))
def test_ready_made_lists(random, depth):
    own, (boost, barred) = whole_numbers(random, (9, 12), 0.6), rules(random, 9, 12)
    allowed, own_heaps, common_heaps = (boost > 0) & (barred == 0), empty_heaps(9, depth), empty_heaps(9, depth)
    top_from_own_lists(sparse(own), boost, sparse(barred), own_heaps)
    top_from_common_list(best_first(own[0]), own[0], boost, sparse(barred), common_heaps)
    assert (drain(own_heaps).items == best(own * boost, allowed & (own > 0), depth)).all()
    assert (drain(common_heaps).items == best(own[0] * boost, allowed, depth)).all()


def test_fill_up_skips_what_is_listed():
    lists, sources = Ranked(np.int32([[0, 1, 2], [3, -1, -1]]), np.ones((2, 3), np.float32)), np.zeros((2, 3), np.uint8)
    fill_up(lists, sources, np.array([1]), Ranked(np.int32([[3, 0, -1]]), np.float32([[9, 8, 0]])), 1, NO_QUOTAS)
    assert (lists.items[1].tolist(), lists.scores[1, 1], sources[1].tolist()) == ([3, 0, -1], 8, [0, 1, 0])


@given(randoms, st.sampled_from([1, 7, 64]))
def test_conjugate_gradients_reach_the_normal_equations(random, rank):
    vectors, extra = random.normal(size=(90, rank)).astype(np.float32), whole_numbers(random, (8, 90), random.random())
    rotation, spectrum = eigenbasis(gram_of(vectors))
    vectors, solutions = vectors @ rotation, random.normal(size=(8, rank)).astype(np.float32)
    improve(solutions, sparse(extra), vectors, spectrum, 0.3, 200)
    for row, solution in zip(dense(sparse(extra), 90), solutions, strict=True):
        matrix = vectors.T @ ((1 + row)[:, None] * vectors) + 0.3 * np.count_nonzero(row) * np.eye(rank)
        assert solution == pytest.approx(np.linalg.solve(matrix, ((1 + row) * (row > 0)) @ vectors), abs=3e-3)
