"""One user alone gets what they get in a block, from work that does not grow with the catalogue."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pytest

from alsolike.dataset.ids import Ids
from alsolike.kernels import reuse
from alsolike.kernels.sparse import sorted_sets
from alsolike.reasons.explainer import Explainer
from alsolike.scoring.rule_settings import RuleSettings
from alsolike.scoring.rules import Rules
from as_on_spark import stored
from helpers import MODELS_FOR_ANY_LOG, fit, goal_of, log_of, random_events, tasteful_catalogue

MODELS = [{"type": name} for name in [*MODELS_FOR_ANY_LOG, "similar_price", "similar_attributes", "new_items", "mf"]]
MODELS += [{"type": "popular", "segment": "side"}, {"type": "popular", "within": "category"}]
MODELS += [{"type": "two_tower"}] if find_spec("torch") else []
RULES = {"pin": ["36", "3"], "at_most": {"category": 6}, "diversity": {}, "boost": {"items": ["9", "20"], "factor": 3}}
USERS = 48

every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: "-".join(model.values()))


@cache
def shop(items=42):
    """Only even users dislike or ignore anything, so both ways through the discounts are taken."""
    table, random = random_events(0, users=USERS, events=900), np.random.default_rng(0)
    kinds = random.choice(["buy", "view", "dislike", "impression"], len(table), p=[0.5, 0.3, 0.05, 0.15])
    table = table.append_column("event", pa.array(np.where(table["user_id"].to_numpy() % 2, "buy", kinds)))
    table = table.append_column("value", pa.array(random.integers(1, 6, len(table)).astype(float)))
    catalogue = {name: np.resize(column, items) for name, column in tasteful_catalogue().items()}
    catalogue |= {"item_id": np.arange(items), "price": 5.0 + np.arange(items) % 7}
    people = {"user_id": range(USERS), "side": ["left", "right"] * (USERS // 2)}
    return log_of(table, catalogue=catalogue, people=people)


def answering(recommender, log, settings):
    """A function from users' numbers to their lists, their reasons, and their scores for the first 20 items."""
    rules = Rules.of(log, goal_of(log, False, ["buy"], rule_settings=RuleSettings(**settings)))
    explainer, (block,) = Explainer.fit(log, recommender, rules), log.blocks.collect()

    def answer(users):
        some = block.take(np.array(users))
        lists = explainer.explained(recommender.lists(some, rules, 10), some, rules)
        pairs = sorted_sets(*np.divmod(np.arange(20 * len(some)), 20), len(some))
        scores = recommender.scores(some, pairs, rules).reshape(len(some), 20)
        columns = lists.items, lists.scores, lists.sources, lists.reason, lists.because, scores
        return [[column[row].tolist() for column in columns] for row in range(len(some))]

    return answer


def fitted(model):
    return stored(fit(shop(), model, goal_of(shop(), False, ["buy"])))


@every_model
def test_a_user_alone_gets_their_rows_of_the_block_also_in_threads(model):
    recommender = fitted(model)
    for settings in ({}, RULES):
        answer = answering(recommender, shop(), settings)
        with ThreadPoolExecutor(4) as threads:
            alone = [rows[0] for rows in threads.map(answer, np.arange(USERS)[:, None])]
        assert alone == answer(range(USERS))
    assert not any(scratch.any() for scratch in reuse._idle_scratch)


@every_model
def test_a_user_alone_makes_no_array_as_long_as_the_catalogue(model):
    log = shop(200_000)
    answer = answering(fitted(model).on(log.catalogue.ids), log, RULES)
    users = np.arange(6)[:, None]
    for user in users:
        answer(user)
    tracemalloc.start()  # it sees NumPy's arrays and Numba's
    try:
        for user in users:
            answer(user)
        assert tracemalloc.get_traced_memory()[1] < log.item_count
    finally:
        tracemalloc.stop()


def test_a_user_is_copied_out_of_read_only_unaligned_arrays():
    def unaligned(array):
        return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1)

    (block,), user = shop().blocks.collect(), np.array([5])
    arrays = {name: unaligned(getattr(block, name)) for name in ("offsets", "item", "time", "kind")}
    users, extras = Ids(block.users.text, unaligned(block.users.hashes)), {"value": unaligned(block.extras["value"])}
    taken, expected = (
        [one.offsets, one.item, one.time, one.kind, one.users.hashes, one.extras["value"]]
        for one in (replace(block, users=users, extras=extras, **arrays).take(user), block.take(user))
    )
    assert all(array.flags.behaved for array in taken)
    assert all(map(np.array_equal, taken, expected))
