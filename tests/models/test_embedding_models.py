import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsolike.config.loading import load_config
from alsolike.dataset.ids import Ids
from alsolike.dataset.vocabulary import Metadata
from alsolike.errors import InputError
from alsolike.kernels.dot_products import unit
from alsolike.kernels.sparse import CsrMatrix
from alsolike.models.sgd import partitioned
from alsolike.models.towers import softmax_losses, wmrb_losses
from alsolike.ranking.fallback_chain import ModelSettings
from alsolike.scoring.rules import numbers_of
from helpers import (
    as_text,
    events_table,
    fit,
    goal_of,
    items_only,
    lists_of,
    log_of,
    random_events,
    recommend,
    tasteful_log,
    write_events,
)

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs the extra `torch`")
QUICK = {"rank": 15, "epochs": 10}


def vectors_of(log, model, items):
    return unit(ModelSettings(model=model).model.embed(log, goal_of(log)).items)[numbers_of(list(map(str, items)), log)]


def share_to_taste(lists):
    return np.mean([int(user) % 2 == int(item) % 2 for user, items in items_only(lists).items() for item in items])


@pytest.mark.parametrize("partitions", [1, 2, 8])
@pytest.mark.parametrize(
    "model",
    [
        *({"type": name, "subsample": 0, "scoring": "cosine"} for name in ("prod2vec", "cbow", "meta_prod2vec")),
        {"type": "prod2vec", "subsample": 0, "scoring": "cosine", "exponent": -0.5},
        {"type": "hybrid"},
        {"type": "hybrid", "loss": "bpr"},
    ],
    ids=str,
)
def test_tastes_are_found_with_any_number_of_partitions(model, partitions):
    assert (
        share_to_taste(recommend(tasteful_log(), model | {"rank": 15, "epochs": 50, "partitions": partitions}, 3)) > 0.9
    )


@pytest.mark.parametrize("exponent", [0.75, -0.5])
def test_scores_of_probability_follow_the_chance_to_occur_nearby(exponent):
    """Events are independent, so whatever the context and the noise, that chance is the item's share."""
    items = (np.random.default_rng(0).random(20_000) ** 3 * 200).astype(int)
    log = log_of(events_table([(event % 100, item, event) for event, item in enumerate(items.tolist())]))
    model = {"type": "prod2vec", "subsample": 0, "exponent": exponent, "rank": 4, "epochs": 5}
    listed, scores, _ = zip(*recommend(log, model, 200, goal_of(log, True))["0"], strict=True)
    slope, _ = np.polyfit(np.log(np.bincount(items))[list(map(int, listed))], scores, 1)
    assert slope == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("model", ["meta_prod2vec", "hybrid"])
def test_partitions_do_not_depend_on_the_blocks(model):
    model = {"type": model, "partitions": 3, "epochs": 2}
    one, many = (recommend(tasteful_log(events_per_block=size), model, 5) for size in (10_000, 200))
    assert one == many


@pytest.mark.parametrize(("count", "sizes"), [(3, [66, 67, 67]), (300, [1] * 200)])
def test_partitions_are_even_and_never_empty(count, sizes):
    log = tasteful_log(events_per_block=200)
    row_blocks = partitioned(log, count, lambda block: CsrMatrix(block.offsets, block.item, block.item)).collect()
    assert [(row_block.first, row_block.rows.height) for row_block in row_blocks] == list(
        zip(np.cumsum([0, *sizes]), sizes, strict=False)
    )


@pytest.mark.parametrize("model", [{"type": "meta_prod2vec", "subsample": 0}, {"type": "hybrid"}], ids=str)
def test_an_item_without_events_is_near_the_items_with_its_words(model):
    vectors = vectors_of(tasteful_log(), model | QUICK, range(42))
    for new in (40, 41):
        assert {*np.argsort(-vectors[:40] @ vectors[new])[:10] % 2} == {new % 2}


def test_a_new_item_is_the_mean_of_its_tokens():
    log = tasteful_log()
    learnt = ModelSettings(model={"type": "meta_prod2vec", "epochs": 1}).model.embed(log, goal_of(log))
    bags, new = learnt.vocabulary.bags(log.catalogue.attributes, log.item_count), numbers_of(["40"], log)
    assert learnt.items[new][0] == pytest.approx(learnt.tokens[bags.take(new).columns].mean(axis=0), abs=1e-6)


def test_hybrid_works_from_features_alone_and_for_users_who_come_later():
    model = {"type": "hybrid", "item_ids": False, "user_ids": False, "user_attributes": "side"} | QUICK
    later = tasteful_log(more=[(1000, 777, 1), (1001, 777, 1)])
    lists = lists_of(fit(tasteful_log(), model), later, 3)
    assert share_to_taste(lists) > 0.9
    assert share_to_taste({user: lists[user] for user in ("1000", "1001")}) == 1
    assert {source for _, _, source in lists["1000"]} == {"hybrid"}


def test_the_end_of_a_long_history_counts():
    rows = [("one", step % 50, step) for step in range(12_000)] + [("one", 100 + n % 2, 12_000 + n) for n in range(200)]
    model = {"type": "prod2vec", "subsample": 0, "epochs": 2, "rank": 16}
    vectors = vectors_of(log_of(events_table(rows)), model, [100, 101, *range(50)])
    assert (vectors[1:] @ vectors[0]).argmax() == 0


@pytest.mark.parametrize("sequences", ["session", "basket"])
def test_no_window_crosses_a_session_or_a_basket(sequences):
    log = log_of(events_table([(user, day % 4, day, day + 1) for user in range(9) for day in range(9)], "basket"))
    model = {"type": "prod2vec", "subsample": 0, "sequences": sequences}
    untrained, trained, whole = (
        vectors_of(log, model | more, range(4)) for more in ({"epochs": 1}, {"epochs": 9}, {"sequences": "history"})
    )
    assert np.array_equal(untrained, trained)
    assert not np.allclose(untrained, whole)


def test_sites_that_share_metadata_share_a_space():
    """Items n and 100 + n have the same title, and no user has both."""
    table = random_events(0, users=200, events=4000)
    items = table["item_id"].to_numpy() + 100 * (table["user_id"].to_numpy() // 100)
    ids = [*range(40), *range(100, 140)]
    catalogue = {"item_id": ids, "kind": [f"kind {n % 2}" for n in ids], "site": [n // 100 for n in ids]}
    log = log_of(table.set_column(1, "item_id", pa.array(items)), catalogue=catalogue)
    model = {"type": "meta_prod2vec", "attributes": "kind", "subsample": 0} | QUICK
    apart, joined = (vectors_of(log, model | site, ids) for site in ({}, {"site": "site"}))
    assert np.mean((joined[:40] @ joined[40:].T).argmax(axis=1) % 2 == np.arange(40) % 2) > 0.9
    assert np.trace(joined[:40] @ joined[40:].T) > np.trace(apart[:40] @ apart[40:].T)


def test_the_evalrs_preset_averages_a_sample_and_yields_to_given_keys():
    model = ModelSettings(model={"type": "cbow", "preset": "evalrs", "rank": 8, "history": 3}).model
    assert (model.rank, model.window, model.sample) == (8, 40, True)
    log = log_of(random_events(0))
    scorer, (block,) = model.fit(log, goal_of(log)), log.blocks.collect()
    sampled, latest = scorer.histories(block), scorer.weigher.histories(block, 3)
    assert np.array_equal(sampled.offsets, latest.offsets)
    assert not np.array_equal(scorer.items[sampled.columns], latest.columns)


@pytest.mark.parametrize("partitions", [1, 2])
@pytest.mark.parametrize("model", ["prod2vec", "cbow", "meta_prod2vec", "hybrid"])
def test_divergence_is_refused(model, partitions):
    with pytest.raises(InputError, match=f"`{model}` diverged"):
        fit(tasteful_log(), {"type": model, "learning_rate": 1e4, "partitions": partitions})


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("meta_prod2vec", "needs `items`"),
        ({"type": "hybrid", "item_ids": False}, "needs `items`"),
        ({"type": "hybrid", "user_ids": False}, "needs some `user_attributes`"),
        ({"type": "hybrid", "user_attributes": "age"}, "needs `users`"),
    ],
)
def test_a_model_that_lacks_its_features_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        fit(log_of(random_events(0)), model)


@given(st.lists(st.none() | st.text("ab -", max_size=9), min_size=1, max_size=8), st.integers(1, 3))
def test_tokens_are_the_runs_of_a_rows_words(titles, ngrams):
    table, settings = (
        pa.table({"title": pa.array(titles, pa.string())}),
        Metadata(text="title", ngrams=ngrams, min_token_count=1),
    )
    vocabulary = settings.vocabulary(table, ["title"], np.ones(len(titles), bool))
    bags = vocabulary.bags(table, len(titles))
    for row, title in enumerate(titles):
        words = (title or "").replace("-", " ").split()
        runs = {" ".join(words[at : at + n]) for n in range(1, ngrams + 1) for at in range(len(words) - n + 1)}
        assert set(vocabulary.names.text.take(bags.take(np.array([row])).columns).to_pylist()) == runs


def test_tokens_of_values_lists_and_amounts():
    table = pa.table({"Kind": ["Bag", "bag|Hat"] * 12, "tags": [["x"], None] * 12, "price": np.arange(24) + 0.5})
    names = Metadata().vocabulary(table, table.column_names, np.ones(24, bool)).names.text.to_pylist()
    assert set(names) == {"kind=bag", "kind=hat", "tags=x", *(f"price#{n}" for n in range(1, 13))}


@pytest.mark.parametrize("values", [[f"{n}.5" for n in range(40)], [f"{1980 + n}-01-02" for n in range(40)]])
def test_a_rows_tokens_do_not_depend_on_the_rows_beside_it(values):
    table = pa.table({"born": [*values, "unknown"]})
    vocabulary = Metadata().vocabulary(table, ["born"], np.ones(41, bool))
    whole, end = vocabulary.bags(table, 41), vocabulary.bags(table[39:], 2)
    assert (
        end.columns.tolist()
        == whole.columns[39:].tolist()
        == vocabulary.names.find(Ids.encode(pa.array(["born#12"]))[0]).tolist()
    )


@needs_torch
def test_the_losses_of_two_towers():
    import torch

    scores, same = (
        torch.tensor([[2.0, 1, 5], [0, 3, 1], [4, 4, 4]]),
        torch.tensor([[1, 0, 1], [0, 1, 0], [1, 0, 1]]) > 0,
    )
    assert wmrb_losses(torch.tensor([1.5, 3, 0]), scores, same, 30).numpy() == pytest.approx(np.log([6, 1, 51]))
    expected = np.log1p([np.exp(-1), np.exp(-3) + np.exp(-2), 1])
    assert softmax_losses(scores, same).numpy() == pytest.approx(expected, abs=1e-6)


@needs_torch
@pytest.mark.parametrize("loss", ["softmax", "wmrb"])
@pytest.mark.parametrize(("scoring", "layers"), [("dot", []), ("cosine", [16]), ("euclidean", [])])
def test_two_towers_find_the_tastes(loss, scoring, layers, caplog):
    model = {"type": "two_tower", "loss": loss, "scoring": scoring, "layers": layers, "user_attributes": "side"}
    with caplog.at_level("INFO", "alsolike"):
        assert share_to_taste(recommend(tasteful_log(), model | QUICK, 3)) > 0.85
    assert "epoch 2: Recall@20" in caplog.text


@needs_torch
def test_two_towers_that_diverge_are_refused():
    with pytest.raises(InputError, match="`two_tower` diverged"):
        fit(tasteful_log(), {"type": "two_tower", "learning_rate": 1e4})


@needs_torch
def test_two_towers_train_through_spark(project):
    """One process learns the same from any blocks. Two learn as much."""
    events, model = random_events(0, users=200, events=3000), {"type": "two_tower", "rank": 8}
    write_events(project, events, k=3, model=model, limits={"events_per_block": 1000})
    project.run("run")
    assert as_text(project.lists()) == items_only(recommend(log_of(events), model, 3))
    project.run("run", "--set", "model.processes=2")
    assert np.mean([user % 2 == item % 2 for user, items in project.lists().items() for item in items]) > 0.85
    assert "Spark has 2 cores" in project.refusal("train", "--set", "model.processes=3", writes=True)


def test_the_fashion_config_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    candidates = load_config(Path(__file__).parents[2] / "conf/fashion.yaml").model.candidates
    model = {"type": "two_stage", "candidates": [each for each in candidates if each.type == "two_tower"]}
    with pytest.raises(InputError, match=r"alsolike\[torch\]"):
        fit(log_of(random_events(0), people={"user_id": [0], "country": ["DE"]}), model)
