"""Each model against its formula."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from alsolike.dataset.limits import Limits
from alsolike.errors import InputError
from alsolike.models.base import MODELS
from alsolike.ranking.fallback_chain import ModelSettings, check_models, fit_models
from helpers import dense, events_table, fit, goal_of, items_only, lists_of, log_of, random_events, recommend

NO_DECAY = {"confidence": {"half_life": "none"}}


def test_only_the_last_items_trigger_but_all_are_seen():
    rows = [(f"{a}{n}", item, day) for a, b in ["ab", "cd", "ca"] for n in range(3) for day, item in enumerate([a, b])]
    log = log_of(events_table([*rows, ("me", "a", 1), ("me", "c", 2)]))
    model = {"type": "cooccurrence", "similarity": "cosine", "history": 1}
    assert [(item, source) for item, _, source in recommend(log, model, 5)["me"]] == [
        ("d", "cooccurrence"),
        ("b", "popular"),
    ]


def test_whole_histories_pair_only_the_latest_items():
    log = log_of(events_table([("a", item, item) for item in range(50)]))
    model = {"type": "cooccurrence", "window": "all", "similarity": "cosine", "longest": 3}
    table = fit(log, model).scorers["cooccurrence"].table
    assert sorted(log.catalogue.ids.text.take(table.columns).to_pylist()) == ["47", "47", "48", "48", "49", "49"]


def test_popularity_decays_and_counts_a_user_once():
    rows = [("a", "old", 0), ("b", "old", 0), ("c", "old", 0), ("a", "new", 14), ("a", "new", 14), ("me", "mine", 7)]
    assert recommend(log_of(events_table(rows)), "popular", 5)["me"] == [
        ("new", 1, "popular"),
        ("old", 0.75, "popular"),
    ]


def test_buy_again_orders_by_count_and_age():
    rows = [("a", "often", 298), ("a", "often", 299), ("a", "lately", 300), ("a", "once", 0), ("b", "other", 300)]
    log = log_of(events_table(rows))
    lists = recommend(log, "buy_again", 5, goal_of(log, repeats=True))
    assert items_only(lists)["a"] == ["often", "lately", "once", "other"]
    assert [source for _, _, source in lists["a"]] == ["buy_again"] * 3 + ["popular"]


def test_the_fallback_sequence_is_followed_in_order():
    log = log_of(random_events(0))
    goal = goal_of(log, repeats=True)
    chain = ModelSettings(model="buy_again", fallback=[{"type": "cooccurrence", "neighbours": 2, "name": "near"}])
    sources = [
        [source for _, _, source in rows] for rows in lists_of(fit_models(chain, log, goal), log, 25, goal).values()
    ]
    assert all(row == sorted(row, key=["buy_again", "near", "popular"].index) for row in sources)
    assert {source for row in sources for source in row} == {"buy_again", "near", "popular"}


def test_als_does_not_depend_on_the_number_of_blas_threads():
    log, found = log_of(random_events(0, users=3001, items=2000, events=30_000)), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            found.append(fit(log, {"type": "als", "iterations": 2}).scorers["als"].vectors)
    assert np.array_equal(*found)


def test_als_minimises_sparks_objective():
    log = log_of(random_events(0), events_per_block=200)
    model = {"type": "als", "rank": 4, "iterations": 200, "alpha": 5, "regularisation": 0.2, **NO_DECAY}
    factors, blocks = fit(log, model).scorers["als"], log.blocks.collect()
    users = np.vstack([factors.user_vectors(block) for block in blocks])
    weights = np.vstack([dense(factors.weigher.histories(block), log.item_count) for block in blocks])[:, factors.items]
    liked = weights > 0
    errors = (1 + 5 * weights) * (users @ factors.vectors.T - liked)
    assert errors @ factors.vectors + 0.2 * liked.sum(axis=1)[:, None] * users == pytest.approx(0, abs=0.02)
    assert errors.T @ users + 0.2 * liked.sum(axis=0)[:, None] * factors.vectors == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(("model", "key"), [("als", "model.rank"), ("cooccurrence", "model.neighbours")])
def test_a_model_past_the_limit_is_refused_before_it_is_fitted(model, key):
    log = log_of(random_events(0))
    with pytest.raises(InputError, match=rf"limits.model_size.*{key}"):
        check_models(ModelSettings(model=model), log, goal_of(log, limits=Limits(model_size="1KiB")))


def test_a_subclass_cannot_take_another_models_place():
    with pytest.raises(TypeError, match="needs a `type` of its own"):

        class Mine(MODELS["als"]):
            pass
