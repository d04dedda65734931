"""The kernels of the carousels' models, against plain NumPy."""

import os

import numpy as np
import pytest

from alsolike.carousels import exposure
from alsolike.carousels.pair_rules import PairRules
from alsolike.cooccurrence.pair_counts import by_trigger
from alsolike.kernels.heaps import empty_heaps
from alsolike.kernels.lists import strongest
from alsolike.kernels.pair_evidence import evidence_of, sums_by_group
from alsolike.kernels.pair_features import best_of_groups, common_prefixes, reached, sparse_dots
from alsolike.kernels.pairs import UNWEIGHTED, PairSlices
from helpers import dense, sparse

ITEMS = 12
seeded = pytest.mark.parametrize("seed", range(4))


def random_pairs(random):
    """Baskets of three items, and their weights[users, triggers, items, marks]."""
    items = np.concatenate([random.choice(ITEMS, 3, replace=False) for _ in range(40)]).astype(np.int32)
    start, users = np.arange(120) // 3 * 3, (np.arange(120) // 15).astype(np.int32)
    pair_slices = PairSlices(items, UNWEIGHTED, items, users, start, start + 3, random.random((120, 2), np.float32))
    weights = np.zeros((8, ITEMS, ITEMS, 2))
    for event, item in enumerate(items):
        weights[users[event], item, items[start[event] : start[event] + 3]] += pair_slices.marks[event]
    return pair_slices, weights * (1 - np.eye(ITEMS))[:, :, None]


@seeded
def test_evidence(seed):
    pair_slices, weights = random_pairs(random := np.random.default_rng(seed))
    total, users = weights[..., 0].sum(axis=0), (weights[..., 0] > 0).sum(axis=0)
    given, scale = (random.random((ITEMS, ITEMS)) < 0.2) * (1 - np.eye(ITEMS)), random.random(ITEMS, np.float32)
    scale[0] = 0
    grouped, offsets = by_trigger([pair_slices], 0, ITEMS)
    triggers, spans = np.arange(ITEMS, dtype=np.int32), np.column_stack([offsets[:-1], offsets[1:]])
    found = evidence_of(grouped, spans, triggers, sparse(given), scale, empty_heaps(1, 3))
    listed = (given > 0) | ((total * scale >= np.sort(total * scale)[:, -3:-2]) & (total * scale > 0))
    assert np.array_equal(np.diff(found.pairs.offsets), listed.sum(axis=1))
    assert dense(found.pairs, ITEMS) == pytest.approx(total * listed, rel=1e-5)
    assert np.array_equal(dense(found.pairs._replace(values=found.users), ITEMS), users * listed)
    assert found.total == pytest.approx(total.sum(axis=1), rel=1e-5)
    assert np.array_equal(found.all_users, weights.any(axis=(2, 3)).sum(axis=0))


@seeded
def test_sums_by_group(seed):
    pair_slices, weights = random_pairs(random := np.random.default_rng(seed))
    groups = random.integers(3, size=ITEMS, dtype=np.int32)
    by_item, by_groups = sums_by_group(pair_slices, groups, 3)
    assert by_item == pytest.approx(weights[..., 0].sum(axis=(0, 1)))
    by_user = np.eye(3)[groups].T @ weights[..., 1] @ np.eye(3)[groups]
    assert by_groups == pytest.approx(np.dstack([by_user.sum(axis=0), (by_user > 0).sum(axis=0)]))


@seeded
def test_best_of_groups(seed):
    random = np.random.default_rng(seed)
    scores, groups = random.random((5, ITEMS)) + 1, random.integers(-1, 3, ITEMS, dtype=np.int32)
    best = np.where(groups[:, None] == groups, scores[:, None], 0).max(axis=2)
    assert np.array_equal(best_of_groups(sparse(scores), groups), ((scores == best) | (groups < 0)).ravel())


@seeded
def test_dots_and_reach(seed):
    random = np.random.default_rng(seed)
    vectors = random.random((ITEMS, 6)) * (random.random((ITEMS, 6)) < 0.3)
    triggers, products = np.array([3, 0, 7], np.int32), vectors @ vectors.T * (1 - np.eye(ITEMS))
    pairs = reached(sparse(vectors), sparse(vectors.T), triggers, ITEMS)
    assert len(pairs.columns) == np.count_nonzero(products[triggers])
    dots = pairs._replace(values=sparse_dots(sparse(vectors), 6, triggers, pairs))
    assert dense(dots, ITEMS) == pytest.approx(products[triggers], rel=1e-5)


def test_common_prefixes():
    ids = [b"47110001", b"47110002", b"4712", b"4711", b"9", b"47110001"]
    words, everything = np.array(ids, "S8").view(">u8").astype(np.uint64), sparse(np.ones((6, 6)))
    expected = [len(os.path.commonprefix([one, other])) for one in ids for other in ids]  # noqa: RUF071
    assert common_prefixes(words, np.arange(6, dtype=np.int32), everything).tolist() == expected


def test_exposure_takes_an_item_from_the_lists_in_which_it_leads_by_least():
    scores = np.random.default_rng(0).random((1000, 800)) + 1
    scores[:, 0], scores[:50, 0], scores[:, 1] = np.linspace(2, 4, 1000), 1000, 1000
    lists = strongest(sparse(scores), exposure.DEPTH, 800)
    factors = exposure.discounts(lists, np.arange(800), PairRules(np.ones(800, bool), None, None))
    in_top = dense(strongest(lists._replace(values=lists.values * factors[lists.columns]), 10, 800), 800) > 0
    assert in_top[:50, 0].all()
    assert in_top[:, 0].mean() <= 0.11
    assert in_top[:, 1].all()  # it leads by far everywhere
    assert (factors[2:] == 1).all()


def test_a_products_variants_share_its_exposure():
    scores, products = np.random.default_rng(0).random((1000, 800)) + 1, np.where(np.arange(800) < 20, 0, -1)
    scores[np.arange(1000), np.arange(1000) % 20] = np.linspace(2, 4, 1000)
    rules = PairRules(np.ones(800, bool), None, products.astype(np.int32))
    factors = exposure.discounts(strongest(sparse(scores), exposure.DEPTH, 800), np.arange(800), rules)
    assert len(set(factors[:20])) == 1
    assert factors[0] < 0.6
