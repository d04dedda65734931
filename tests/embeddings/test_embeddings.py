import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsolike.api.vectors import published_space
from alsolike.carousels.lists import carousel_lists
from alsolike.carousels.presets import Carousel
from alsolike.config.sections import VectorSettings
from alsolike.embeddings.groups import agreement
from alsolike.embeddings.imputing import Attribute
from alsolike.embeddings.intrinsic import random_pair_cosine, within_products
from alsolike.embeddings.nearest import IndexSearch
from alsolike.embeddings.pipeline import EmbeddingPipeline
from alsolike.embeddings.retrofitting import towards_counts
from alsolike.errors import InputError
from alsolike.kernels.dot_products import unit
from alsolike.kernels.heaps import Ranked
from alsolike.scoring.rules import numbers_of
from helpers import (
    events_table,
    goal_of,
    items_only,
    log_of,
    random_events,
    sparse,
    tasteful_catalogue,
    tasteful_log,
    unpacked,
    write_events,
)

MODEL = {"type": "meta_prod2vec", "rank": 16, "epochs": 10, "subsample": 0}
seeds = st.integers(0, 1000)


def random_vectors(seed, *shape):
    return unit(np.random.default_rng(seed).normal(size=shape))


def figures(outcome):
    return {(row.slice, row.metric): row.value for row in outcome.metrics}


def listings(noise, **settings):
    """300 products of three listings each, with vectors of their own. Every tenth listing lacks its attributes."""
    known = [None if item % 10 == 0 else item // 3 + 5 for item in range(900)]
    columns = {"product": known, "weight": [n and n * 1.5 for n in known], "kind": [n and f"k{n % 5}" for n in known]}
    log = log_of(events_table([(0, 0, 0)]), catalogue={"item_id": list(range(900)), **columns})
    items = np.array(log.catalogue.ids.text.to_pylist(), int)
    own = random_vectors(0, 300, 24)[items // 3] + noise * random_vectors(1, 900, 24)
    return items, EmbeddingPipeline(weight=0, held_out=0.3, **settings).run(log, goal_of(log), [(own, 1)])


@given(seeds, st.integers(1, 12))
def test_exact_neighbours(seed, k):
    vectors = random_vectors(seed, 30, 5)
    cosines = vectors @ vectors.T - 9 * np.eye(30)
    found = IndexSearch().index(vectors, np.arange(0, 30, 2)).top(np.arange(30), k)
    assert found.items.tolist() == (2 * np.argsort(-cosines[:, ::2])[:, :k]).tolist()


def test_the_index_finds_what_exact_search_does_or_gives_way_to_it():
    items, search = np.arange(4000), IndexSearch(exact_up_to=0)
    clustered = unit(random_vectors(0, 100, 16)[items % 100] + 0.5 * random_vectors(1, 4000, 16))
    index = search.index(clustered, items)
    found, exact = index.top(items[2000:], 20).items, IndexSearch().index(clustered, items).top(items[2000:], 20).items
    assert index.lists is not None
    assert (found[:, :, None] == exact[:, None]).any(axis=2).mean() == pytest.approx(index.recall, abs=0.02)
    assert index.recall >= 0.95
    assert search.index(random_vectors(2, 4000, 64), items).lists is None


@pytest.mark.parametrize("model", [MODEL, {"type": "als", "rank": 2}], ids=["learnt tokens", "means of items"])
def test_an_item_minus_bag_plus_wallet_is_a_wallet(model):
    space = EmbeddingPipeline(model=model).run(log := tasteful_log(), goal_of(log)).space
    assert {int(item) % 2 for item, _ in space.search(["2"], k=5)} == {0}
    assert {int(item) % 2 for item, _ in space.search(["2"], ["Wallet"], ["bag"], k=5)} == {1}
    assert {int(item) % 2 for item, _ in space.search(plus=["category=wallet"], k=5)} == {1}
    for query, message in [({"plus": ["walet"]}, "Did you mean 'wallet'"), ({"items": ["x"]}, "has no vector")]:
        with pytest.raises(InputError, match=message):
            space.search(**query)


def test_a_merged_cosine_is_the_weighted_mean_of_its_parts():
    log, pair = tasteful_log(), [pa.array(["2"]), pa.array(["4"])]
    own = random_vectors(0, log.item_count, 7)
    learnt, merged = (
        EmbeddingPipeline(model=MODEL).run(log, goal_of(log), more).space for more in ([], [(5 * own, 3)])
    )
    first, second = own[numbers_of(["2", "4"], log)]
    assert merged.similarity(*pair) == pytest.approx((learnt.similarity(*pair) + 3 * first @ second) / 4, abs=1e-5)


def test_listings_are_grouped_with_the_precision_that_is_reported():
    items, outcome = listings(0.4, product="product", groups={})
    truly = agreement(outcome.groups, items // 3, np.ones(900, bool))
    assert truly.right / truly.grouped > 0.85
    assert truly.right / truly.true > 0.8
    assert figures(outcome)["groups", "precision"] == pytest.approx(truly.right / truly.grouped, abs=0.15)


def test_adjusting_to_products_never_flatters_the_figures():
    (items, plain), (_, adjusted) = (listings(1, product="product", adjust={"products": share}) for share in (0, 0.9))
    before, after = (within_products(each.space.vectors, items // 3) for each in (plain, adjusted))
    assert after["cosine_within_product"][0] > before["cosine_within_product"][0] + 0.2
    key = "all", "cosine_within_product"
    assert figures(adjusted)[key] == pytest.approx(figures(plain)[key])


def test_items_bought_after_one_another_move_together():
    rows = [(user, item, item) for user in range(20) for item in ((0, 1) if user else (2, 3))]
    log, pairs = log_of(events_table(rows)), [pa.array([0, 2]), pa.array([1, 3])]
    study = EmbeddingPipeline(weight=0, adjust={"purchases": 5, "full_count": 20})
    often, once = study.run(log, goal_of(log), [(np.eye(4, dtype=np.float32), 1)]).space.similarity(*pairs)
    assert (often > 0.6, once) == (True, 0)


@given(seeds)
def test_the_fit_to_counts_lowers_its_loss(seed):
    start, counts = random_vectors(seed, 8, 4), np.triu(np.random.default_rng(seed).integers(0, 10, (8, 8)), 1)
    targets = np.log(counts.clip(min=1)) / np.log(10)

    def loss(vectors):
        gaps = (targets - vectors @ vectors.T).clip(min=0)
        return ((vectors - start) ** 2).sum() + 2 * ((counts / 10) ** 0.75 * gaps**2).sum()

    assert loss(towards_counts(start, sparse(counts), 2, 10)) < loss(start)


def test_missing_values_come_from_neighbours():
    items, outcome = listings(0.2, impute=["weight", "kind"], donors=1)
    lacking, kinds = outcome.imputed["kind"]
    assert set(items[lacking]) == set(range(0, 900, 10))
    assert (
        np.mean([kind == f"k{item // 3 % 5}" for item, kind in zip(items[lacking], kinds.to_pylist(), strict=True)])
        > 0.8
    )
    found = figures(outcome)
    assert 1 > found["impute=kind", "precision"] > 2 * found["impute=kind", "precision_of_commonest"]
    assert 0 < found["impute=weight", "mae"] < found["impute=weight", "mae_of_median"] / 2


def test_a_guess_is_the_median_or_the_commonest_class():
    nearest, column = Ranked(np.array([[3, 1, 2, 0], [3, 0, -1, -1]]), None), pa.array([1, 5, 5, 9])
    guesses = [(each := Attribute.of(column, is_class)).text(each.guesses(nearest)) for is_class in (False, True)]
    assert [found.to_pylist() for found in guesses] == [["5", "5"], ["5", "9"]]


@given(seeds)
def test_intrinsic_metrics_and_agreement(seed):
    vectors, (products, groups) = random_vectors(seed, 12, 3), np.random.default_rng(seed).integers(0, 4, (2, 12))
    cosines, others = vectors @ vectors.T, ~np.eye(12, dtype=bool)
    same, grouped = ((keys[:, None] == keys) & others for keys in (products, groups))
    evaluated, found = same.any(axis=1), within_products(vectors, products)
    assert random_pair_cosine(vectors)["cosine_at_random"][0] == pytest.approx(cosines[others].mean(), abs=1e-5)
    mean = ((cosines * same).sum(axis=1)[evaluated] / same.sum(axis=1)[evaluated]).mean()
    assert found["cosine_within_product"][0] == pytest.approx(mean, abs=1e-5)
    assert found["cosine_to_product"][0] == pytest.approx(
        (unit(same @ vectors) * vectors).sum() / evaluated.sum(), abs=1e-4
    )
    assert agreement(groups, products, np.ones(12, bool)) == (grouped.sum(), (grouped & same).sum(), same.sum())


@pytest.mark.parametrize("bounds", [{"at_least": 0.8}, {"at_most": 0.7}])
def test_a_carousel_keeps_its_order_and_only_what_passes(bounds):
    log = tasteful_log()
    goal, space = goal_of(log), EmbeddingPipeline(model=MODEL).run(log, goal_of(log)).space

    def lists(k, **more):
        plan = Carousel(preset="similar", **more).plan("similar", log, goal, k)
        return items_only(unpacked(carousel_lists(plan, log, goal), log))

    plain, filtered = lists(41), lists(3, alike={"model": MODEL, **bounds})
    for trigger, items in plain.items():
        cosines = space.similarity(pa.array([trigger] * len(items)), pa.array(items))
        passing = (cosines >= bounds.get("at_least", -1)) & (cosines <= bounds.get("at_most", 1))
        assert filtered[trigger] == np.array(items)[passing][:3].tolist()
    assert filtered != lists(3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "popular"}, "has no vectors"),
        ({"weight": 0}, "needs some `own`"),
        ({"adjust": {"products": 1}}, "needs `product`"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        VectorSettings(**settings)


def test_the_job_and_the_search(project, spark):
    catalogue = tasteful_catalogue() | {"weight": [None, None] + [100, 900] * 20}
    pq.write_table(pa.table(catalogue), "items.parquet")
    pq.write_table(pa.table({"item_id": [0, 0, 0], "related_id": [2, 1, 999]}), "pairs.parquet")
    pq.write_table(pa.table({"item_id": [0, 1], "vector": [[1.0, 0.0], [0.0, 1.0]]}), "own.parquet")
    settings = {
        "model": MODEL | {"partitions": 2, "epochs": 2},
        "similar": 3,
        "impute": "weight",
        "groups": {},
    }
    settings |= {"pairs": {"path": "pairs.parquet"}, "own": {"path": "own.parquet", "weight": 0.1}}
    write_events(project, random_events(0, users=200, events=3000), items={"path": "items.parquet"}, vectors=settings)
    assert "Run `alsolike vectors` first" in project.refusal("search", "--plus", "bag")
    assert "cosine_to_metadata" in project.run("vectors")

    vectors = {row["item_id"]: np.array(row["vector"]) for row in project.table("vectors").to_pylist()}
    assert (sorted(vectors), len(vectors[0])) == (list(range(42)), 18)
    similar = project.table("similar_items").to_pylist()
    assert len(similar) == 3 * 42
    for row in similar:
        assert row["score"] == pytest.approx(vectors[row["item_id"]] @ vectors[row["related_id"]], abs=1e-5)
    cosines = {row["related_id"]: row["similarity"] for row in project.table("similarities").to_pylist()}
    assert cosines == {999: None, **{item: pytest.approx(vectors[0] @ vectors[item], abs=1e-5) for item in (1, 2)}}
    assert sorted(project.table("imputed")["item_id"].to_pylist()) == [0, 1]
    assert len(project.table("item_groups")) == 42
    assert ("vectors.meta_prod2vec", "impute=weight", "mae") in project.metrics()

    (best, _), *_ = published_space(spark, str(project.output)).search(["2"], ["wallet"], ["bag"])
    printed = project.run("search", "--item", "2", "--minus", "bag", "--plus", "wallet", "--set", "k=1")
    assert catalogue["title"][int(best)] in printed
    assert "diverged" in project.refusal("vectors", "--set", "vectors.model.learning_rate=10000")
