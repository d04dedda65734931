"""Every option of co-occurrence against a few lines of plain Python, and its kin against their formulas."""

import itertools
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender, TFIDFRecommender
from scipy.sparse import csr_matrix

from alsolike.errors import InputError
from alsolike.settings import parse_duration
from helpers import DAY, dense, events_table, fit, goal_of, items_only, log_of, random_events, recommend

pytestmark = pytest.mark.filterwarnings("ignore:Method expects CSR")


def shop_log(seed):
    table, random = random_events(seed, users=25, items=20, events=400), np.random.default_rng(seed)
    table = table.append_column("event", pa.array(random.choice(["view", "buy"], len(table))))
    return log_of(table.append_column("basket", pa.array(random.integers(1, 4, len(table)))), events_per_block=150)


def table_of(log, model, goal=None):
    return dense(next(iter(fit(log, model, goal).scorers.values())).table, log.item_count)


def counts_of(log):
    """float64[users, items]."""
    return np.vstack(
        [
            np.bincount(block.item[start:stop], minlength=log.item_count)
            for block in log.blocks.collect()
            for start, stop in itertools.pairwise(block.offsets)
        ]
    ).astype(float)


def units_of(log, window, gap, kinds):
    """Each user's histories, sessions or baskets, as lists of (item, time, kind)."""
    for block in log.blocks.collect():
        for start, stop in itertools.pairwise(block.offsets):
            units, number, last = defaultdict(list), 0, None
            for event in (event for event in range(start, stop) if block.kinds[block.kind[event]] in kinds):
                number += bool(gap and last is not None and block.time[event] - last > gap)
                last, key = block.time[event], block.extras["basket"][event] if window == "basket" else number
                units[key].append((block.item[event], last, block.kinds[block.kind[event]]))
            yield list(units.values())


def plain_counts(log, window, direction, per_user, cross, session_gap=None, distance_decay=1, pair_half_life=None):
    """Mij, its support, ni, nj and N."""
    triggers, results = ([cross["trigger"]], [cross["result"]]) if cross else (["view", "buy"],) * 2
    both, support = np.zeros((2, log.item_count, log.item_count))
    first, second, total = np.zeros(log.item_count), np.zeros(log.item_count), 0
    sets, gap = window in ("all", "session", "basket"), session_gap and parse_duration(session_gap).days * DAY
    reach = 2 * DAY if window == "2d" else window

    def weight(time):
        return 0.5 ** ((log.summary.newest - time) / (10 * DAY)) if pair_half_life else 1

    for units in units_of(log, window, gap, triggers + results):
        pairs, share = defaultdict(list), np.ones(log.item_count)
        if sets and per_user:
            had = [item for unit in units for item in {e[0] for e in unit if e[2] in triggers}]
            share = per_user / np.maximum(np.bincount(had, minlength=log.item_count), per_user)
        for unit in units:
            leading, led = ([(p, *e) for p, e in enumerate(unit) if e[2] in kinds] for kinds in (triggers, results))
            if sets:
                leading = {e[1]: e for e in (leading[::-1] if direction == "forward" else leading)}.values()
                led = {e[1]: e for e in led}.values()
                for side, events in [(first, leading), (second, led)]:
                    np.add.at(
                        side,
                        [e[1] for e in events],
                        [weight(e[2]) * (share[e[1]] if side is first else 1) for e in events],
                    )
                total += weight(unit[-1][1])
            for (p, i, s, _), (q, j, t, _) in itertools.product(leading, led):
                near = sets or (abs(s - t) if window == "2d" else abs(p - q)) <= reach
                if i != j and near and (q > p or direction == "both"):
                    pairs[i, j].append(min(weight(s) * share[i], weight(t)) * distance_decay ** (abs(p - q) - 1))
        for pair, weights in pairs.items():
            both[pair] += sum(weights[: None if sets else per_user])
            support[pair] += len(weights[: None if sets else per_user])
    return both, support, *((first, second, total) if sets else (both.sum(axis=1), both.sum(axis=0), both.sum()))


def entropy(*counts):
    return sum(sign * x * np.log(np.maximum(x, 1e-99)) for sign, x in [(1, sum(counts)), *((-1, x) for x in counts)])


def plain_similarity(name, both, first, second, total):
    first, second = np.maximum(first[:, None], 1e-99), np.maximum(second[None, :], 1e-99)
    cells = entropy(both, first - both, second - both, total - first - second + both)
    llr = 2 * (entropy(first, total - first) + entropy(second, total - second) - cells)
    return {
        "count": both,
        "probability": both / np.maximum(both.sum(axis=1, keepdims=True), 1e-99),
        "cosine": both / np.sqrt(first * second),
        "jaccard": both / (first + second - both),
        "lift": total * both / (first * second),
        "llr": llr * (both * total > first * second),
    }[name]


@st.composite
def scopes(draw):
    window = draw(st.sampled_from([1, 5, "2d", "all", "session", "basket"]))
    scope = {"window": window, "direction": draw(st.sampled_from(["both", "forward"]))}
    scope["cross"] = draw(st.sampled_from([[], {"trigger": "view", "result": "buy"}]))
    scope["per_user"] = draw(st.sampled_from([None, 1, 3]))
    if window == "session" or (window in (5, "2d") and draw(st.booleans())):
        scope["session_gap"] = "1d"
    if draw(st.booleans()):
        scope |= {"per_user": None, "pair_half_life": "10d"} | ({"distance_decay": 0.5} if window in (5, "2d") else {})
    return scope


@settings(max_examples=200)
@given(
    st.integers(0, 999),
    scopes(),
    st.sampled_from(["count", "probability", "cosine", "jaccard", "lift", "llr"]),
    st.sampled_from([3, 100]),
    st.sampled_from([{}, {"shrinkage": 2}, {"min_support": 2}, {"mask": {"threshold": 0.7}}]),
)
def test_cooccurrence_follows_its_definition(seed, scope, similarity, neighbours, more):
    log = shop_log(seed)
    model = {"type": "cooccurrence", "similarity": similarity, "neighbours": neighbours, "collapse": False}
    found, (both, support, *margins) = table_of(log, model | scope | more), plain_counts(log, **scope)
    expected = plain_similarity(similarity, both, *margins) * (support >= more.get("min_support", 1))
    expected *= support / np.maximum(support + more.get("shrinkage", 0), 1)
    if "mask" in more:
        expected *= plain_similarity("llr", both, *margins) >= 0.7
    assert found[found > 0] == pytest.approx(expected[found > 0], rel=1e-4, abs=1e-5)
    assert np.sort(found)[:, -neighbours:] == pytest.approx(np.sort(expected)[:, -neighbours:], rel=1e-4, abs=1e-5)
    assert np.count_nonzero(found, axis=1).max() <= neighbours


@pytest.mark.parametrize("similarity", ["cosine", "bm25"])
def test_a_mask_of_top_k_lets_llr_choose_and_the_similarity_weigh(similarity):
    log, model = log_of(random_events(0)), {"type": "cooccurrence", "window": "all", "similarity": similarity}
    chosen = table_of(log, model | {"similarity": "llr", "neighbours": 3}) > 0
    assert chosen.sum() > 100
    assert (table_of(log, model | {"mask": {"top": 3}}) == table_of(log, model) * chosen).all()


@pytest.mark.parametrize(
    ("similarity", "peer"), [("cosine", CosineRecommender), ("bm25", BM25Recommender), ("tfidf", TFIDFRecommender)]
)
def test_neighbours_equal_implicits(similarity, peer):
    log = log_of(random_events(0), events_per_block=200)
    counts, theirs = counts_of(log), peer(K=log.item_count)
    theirs.fit(csr_matrix(np.sign(counts) if similarity == "cosine" else np.log2(1 + counts)), show_progress=False)
    expected = theirs.similarity.toarray() * (1 - np.eye(log.item_count))
    ours = table_of(log, {"type": "cooccurrence", "window": "all", "similarity": similarity})
    assert ours == pytest.approx(expected, rel=1e-5)


def test_several_cross_events_add_up_by_their_weights():
    log, crosses = shop_log(0), [{"trigger": "view", "weight": 3}, {"trigger": "buy", "weight": 1}]
    goal = goal_of(log, True, ["buy"])

    def scores(cross):
        lists = recommend(log, {"type": "cooccurrence", "cross": cross}, 20, goal)
        return {(user, item): s for user, rows in lists.items() for item, s, source in rows if source != "popular"}

    views, purchases, together = scores({"trigger": "view"}), scores({"trigger": "buy"}), scores(crosses)
    assert together == pytest.approx({key: 3 * views.get(key, 0) + purchases.get(key, 0) for key in views | purchases})


@pytest.mark.parametrize("similarity", ["cosine", "count", "bm25"])
def test_the_best_of_long_rows_are_the_start_of_the_whole_rows(similarity):
    log, model = log_of(random_events(0, items=1000, events=9000)), {"type": "cooccurrence", "window": "all"}
    short, whole = (
        fit(log, model | {"similarity": similarity, "neighbours": n}).scorers["cooccurrence"] for n in (20, 999)
    )
    np.testing.assert_equal(tuple(short.table), tuple(whole.table.first(20)))


def test_staples_that_are_always_bought_together_are_neighbours_despite_the_cap():
    rows = [(user, item, day) for user in range(9) for day in range(60) for item in ["ab", "c", "d"][day % 3]]
    log = log_of(events_table(rows))
    assert np.count_nonzero(table_of(log, {"type": "cooccurrence", "window": "basket"})) == 2


def test_going_back_and_forth_counts_once():
    rows = [("a", item, minute / 1440) for minute, item in enumerate("xyxyxyz")] + [("a", "y", 5)]
    log, model = log_of(events_table(rows)), {"type": "cooccurrence", "window": 1, "similarity": "count"}
    x, y, z = (log.catalogue.ids.text.to_pylist().index(item) for item in "xyz")
    assert table_of(log, model)[y, [x, z]].tolist() == [1, 2]
    assert table_of(log, model | {"collapse": False, "per_user": None})[y, [x, z]].tolist() == [5, 2]


@pytest.mark.parametrize("model", ["popular", "trending", "cooccurrence", "als", "rp3beta"])
def test_a_few_accounts_that_flood_one_item_lift_it_nowhere(model):
    table = random_events(8, users=100, events=1500)
    flood = [(bot, 900 if n % 50 else n // 50 % 8, 29 - n / 100) for bot in range(500, 520) for n in range(1000)]
    log = log_of(pa.concat_tables([table, events_table(flood)]))
    lifted = [
        sum("900" in items for items in items_only(recommend(log, model, 10, goal_of(log, damp_floods=damp))).values())
        for damp in (True, False)
    ]
    assert lifted[0] == 0 < lifted[1]


def test_a_log_of_heartbeats_is_no_flood():
    rows = [(user, item, beat / 1000) for user in range(4) for item in range(user + 1) for beat in range(600)]
    assert items_only(recommend(log_of(events_table(rows)), "popular", 3))["0"] == ["1", "2", "3"]


def test_rp3beta_follows_its_formula():
    log = log_of(random_events(0), events_per_block=200)
    weights = np.log2(1 + counts_of(log))
    users = np.count_nonzero(weights, axis=0)
    expected = (np.sign(weights) / users).T ** 0.8 @ (weights / weights.sum(axis=1, keepdims=True)) ** 0.8 / users**0.6
    found = table_of(log, {"type": "rp3beta", "alpha": 0.8})
    assert found == pytest.approx(expected * (1 - np.eye(log.item_count)), rel=1e-5)


@pytest.mark.parametrize("exact_up_to", [5000, 0])
def test_ease_equals_the_closed_form(exact_up_to):
    log = log_of(random_events(0, users=300, items=30, events=6000), events_per_block=2000)
    had = np.sign(counts_of(log))
    assert (had.T @ had).all(), "every item must be every other's neighbour for the two ways to agree"
    inverse = np.linalg.inv(had.T @ had + 20 * np.eye(log.item_count))
    found = table_of(log, {"type": "ease", "regularisation": 20, "exact_up_to": exact_up_to})
    assert found == pytest.approx(np.eye(log.item_count) - inverse / np.diag(inverse), abs=1e-6)


def test_ease_on_a_hundred_thousand_items_finds_the_planted_groups():
    random = np.random.default_rng(0)
    user = np.repeat(np.arange(40_000), 8)
    item = user % 10_000 * 11 + random.integers(11, size=len(user))
    log = log_of(pa.table({"user_id": user, "item_id": item, "timestamp": user}))
    table, ids = fit(log, "ease").scorers["ease"].table, np.array(log.catalogue.ids.text.to_pylist(), int)
    assert log.item_count > 100_000
    assert np.isfinite(table.values).all()
    assert (np.repeat(ids // 11, np.diff(table.offsets)) == ids[table.columns] // 11).all()
    assert np.mean(table.values > 0) > 0.95


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"cross": {"trigger": "veiw"}}, "Did you mean 'view'"),
        ({"same": "seller"}, "needs `items`"),
        ({"confidence": {"binarise": 7}}, "events.value"),
    ],
)
def test_options_that_the_log_cannot_serve_are_refused(model, message):
    with pytest.raises(InputError, match=message):
        fit(shop_log(0), {"type": "cooccurrence", **model})
