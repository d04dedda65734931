"""A reason is true, and fit to show a customer."""

from collections import Counter, defaultdict
from itertools import permutations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2_contingency

import alsolike
from alsolike.dataset.exclusions import with_exclusions
from alsolike.dataset.ids import Ids
from alsolike.dataset.signals import Signals
from alsolike.engine.shards import InMemory
from alsolike.kernels.closest import closest_in_history
from alsolike.kernels.heaps import drain, empty_heaps
from alsolike.ranking.two_stage import TwoStage
from alsolike.reasons.explainer import Explainer
from alsolike.reasons.links import LEAST_LIFT, strong_links
from alsolike.reasons.wording import are_purchases, in_words
from alsolike.scoring.rule_settings import RuleSettings
from alsolike.scoring.rules import Rules, numbers_of
from alsolike.scoring.user_lists import Reason, UserLists
from as_on_spark import as_on_spark
from helpers import dense, events_table, fit, goal_of, log_of, sparse, write_events

FILLERS = [f"f{number}" for number in range(60)]
TITLES = {
    "pasta": "Spaghetti",
    "sauce": "Tomato sauce",
    "saga1": "The Winter Dragon Saga 1",
    "saga2": "The Winter Dragon Saga 2",
    "mug": "Dragon",
    "twin": "Spaghetti",
    **{item: item for item in ["milk", "gin", "nappies", "unsold", *FILLERS]},
}
CATALOGUE = {"item_id": list(TITLES), "title": list(TITLES.values())}


def shop(*mine):
    """Ten users buy pasta with sauce, one often gin with nappies, and many milk. `mine` has (item, day, kind)."""
    random = np.random.default_rng(0)
    rows = [(f"u{user}", item, 1) for user in range(300) for item in random.choice(FILLERS, 3, replace=False)]
    rows += [(f"u{user}", item, 2) for user in range(10) for item in ("pasta", "sauce")]
    rows += [("habit", item, day) for day in range(20) for item in ("gin", "nappies")]
    rows += [(f"u{user}", "milk", 20) for user in range(100)]
    return events_table([*((*row, "purchase") for row in rows), *(("me", *event) for event in mine)], "event")


def goal_with(log, matches=None, leaks=(), **rules):
    matches = {where: Ids.encode(pa.array(items, pa.string()))[0] for where, items in (matches or {}).items()}
    return goal_of(log, True, ["purchase"], rule_settings=RuleSettings(**rules), matches=matches, leaks=list(leaks))


def reason_of(item, *mine, source="cooccurrence", catalogue=CATALOGUE, excluded=None, **rules):
    """The reason of this item on my list, and then the items that it names."""
    log = log_of(shop(*mine), catalogue=catalogue)
    goal, me = goal_with(log, **rules), Ids.encode(pa.array(["me"]))[0]
    rules, items = Rules.of(log, goal), numbers_of([item], log).astype(np.int32)[None]
    explainer = Explainer.fit(log, fit(log, "cooccurrence", goal), rules)
    if excluded:
        log = with_exclusions(log, InMemory([pa.table({"user_id": ["me"], "item_id": [excluded]})]))
    lists = UserLists(me, items, np.ones((1, 1), np.float32), np.zeros((1, 1), np.uint8), [source])
    explained = explainer.explained(lists, log.of_users(me).blocks.collect()[0], rules)
    (row,) = explained.rows(log.catalogue.ids.text, pa.string()).to_pylist()
    return [row["reason"], *row["because"]]


def bought(item, *days):
    return [(item, day, "purchase") for day in days or [5]]


@pytest.mark.parametrize(
    ("item", "mine", "expected"),
    [
        ("sauce", bought("sauce", 3, 4, 5), ["regular"]),
        ("sauce", bought("sauce", 3.1, 3.2, 3.3, 4), ["again"]),
        ("sauce", [("sauce", day, "view") for day in (3, 4, 5)], ["seen"]),
        ("sauce", [*bought("sauce"), ("sauce", 6, "return")], ["for_you"]),
        ("sauce", [*bought("pasta"), *bought("milk", 6)], ["goes_with", "pasta"]),
        ("sauce", [("pasta", 5, "view")], ["goes_with", "pasta"]),
        ("sauce", [*bought("pasta"), ("pasta", 6, "dislike")], ["for_you"]),
        ("nappies", bought("gin"), ["for_you"]),
        ("saga2", bought("saga1"), ["similar_to", "saga1"]),
        ("mug", bought("saga1"), ["for_you"]),
        ("twin", bought("pasta"), ["for_you"]),
        ("milk", bought("pasta"), ["popular"]),
    ],
)
def test_each_kind_of_reason(item, mine, expected):
    assert reason_of(item, *mine) == expected


def test_the_source_of_a_row_limits_what_it_claims():
    assert reason_of("sauce", *bought("pasta"), source="pinned") == ["featured"]
    assert reason_of("sauce", *bought("pasta"), source="popular") == ["popular"]
    assert reason_of("unsold", *bought("pasta"), source="popular") == ["for_you"]


def test_items_of_one_type_are_similar_even_if_they_are_linked_and_the_latest_comes_first():
    types = ["italian" if item in ("pasta", "sauce", "gin") else item for item in TITLES]
    catalogue, mine = CATALOGUE | {"category": types}, [*bought("pasta", 5), *bought("gin", 6)]
    assert reason_of("sauce", *mine, catalogue=catalogue) == ["similar_to", "gin", "pasta"]


@pytest.mark.parametrize(
    "rules",
    [
        {"sensitive": "private", "matches": {"private": ["pasta"]}},
        {"sensitive": "private", "matches": {"private": ["pasta"]}, "leaks": ["private"]},
        {"sensitive": "private", "matches": {"private": ["sauce"]}},
        {"sensitive": "private", "matches": {"private": []}, "listed_only": False, "catalogue": {"item_id": ["sauce"]}},
        {"eligible": "stocked", "matches": {"stocked": ["sauce"]}},
        {"boost": {"items": "pasta", "factor": 0}},
        {"active_within": "1w"},
        {"excluded": "pasta"},
    ],
)
def test_a_rule_keeps_an_item_out_of_reasons(rules):
    assert reason_of("sauce", *bought("pasta"), **rules) == ["for_you"]


@pytest.mark.parametrize("mine", [bought("milk", 3, 4, 5), bought("milk"), [("milk", 5, "view")]])
def test_a_sensitive_items_row_says_nothing_of_the_history(mine):
    assert reason_of("milk", *mine, sensitive="private", matches={"private": ["milk"]}) == ["popular"]


def test_a_sensitive_column_stays_a_feature():
    log = log_of(shop(), catalogue=CATALOGUE)
    model = TwoStage(candidates=["popular"])
    assert model.left_out(log, goal_with(log, sensitive="title = 'gin'")) == []
    assert model.left_out(log, goal_with(log, eligible="title = 'gin'")) == ["title"]


@pytest.mark.parametrize("day", [lambda place: place, lambda _: None], ids=["apart", "undated"])
def test_a_log_without_baskets_has_links_too(day):
    rows = [(user, item, day(place)) for user in range(200) for place, item in enumerate([user % 20, user % 20 + 20])]
    table = events_table(rows)
    log = log_of(table.set_column(2, "timestamp", table["timestamp"].cast(pa.int64()).fill_null(0)))
    ids = np.array(log.catalogue.ids.text.to_pylist(), int)
    first, second = np.nonzero(dense(strong_links(log, Signals()), 40))
    assert sorted(ids[first]) == list(range(40))
    assert (abs(ids[first] - ids[second]) == 20).all()


def random_baskets(seed):
    """Items 2n and 2n + 1 are often bought together."""
    random, rows = np.random.default_rng(seed), set()
    for user, day in random.integers([120, 6], size=(350, 2)).tolist():
        first, other = (random.random(2) ** 1.5 * 60).astype(int).tolist()
        rows |= {(user, item, day) for item in (first, first ^ 1 if random.random() < 0.6 else first, other)}
    return sorted(rows)


def reference_links(rows):
    baskets = defaultdict(set)
    for user, item, day in rows:
        baskets[user, day].add(item)
    had = {(user, *pair) for (user, _), items in baskets.items() for pair in permutations(items, 2)}
    users, margins, links = Counter(pair[1:] for pair in had), Counter(pair[1] for pair in had), set()
    for (first, second), both in users.items():
        one, other, total = margins[first], margins[second], len(had)
        if both >= 3 and both * total >= LEAST_LIFT * one * other:
            table = [[both, one - both], [other - both, total - one - other + both]]
            if chi2_contingency(table, False, "log-likelihood").statistic >= 2 * np.log(len(margins)):
                links.add((first, second))
    return links


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from(["cooccurrence", "als", "buy_again"]), st.sampled_from([200, 10**6]))
def test_reasons_are_those_that_plain_python_finds(seed, model, events_per_block):
    rows = random_baskets(seed)
    table = events_table([(*row, "purchase") for row in rows], "event")
    log, links = as_on_spark(log_of(table, events_per_block=events_per_block)), reference_links(rows)
    private, barred = set(range(0, 60, 7)), set(range(0, 60, 11))
    boost = {"items": list(map(str, barred)), "factor": 0}
    goal = goal_with(log, {"private": list(map(str, private))}, sensitive="private", boost=boost)
    recommender, rules, days = fit(log, model, goal), Rules.of(log, goal), Counter(row[:2] for row in rows)
    parts = Explainer.fit(log, recommender, rules).recommend(recommender, log, rules, 15).collect()
    for part, plain in zip(parts, recommender.recommend(log, rules, 15).collect(), strict=True):
        assert np.array_equal(part.items, plain.items)
        for row in part.rows(log.catalogue.ids.typed(pa.int64()), pa.int64()).to_pylist():
            user, item = row["user_id"], row["item_id"]
            linked = {had for one, had in links if one == item and days[user, had]} - private - barred
            if item not in private and days[user, item]:
                assert (row["reason"], row["because"]) == ("regular" if days[user, item] >= 3 else "again", [])
            elif item not in private and linked and row["source"] != "popular":
                assert (row["reason"], set(row["because"])) == ("goes_with", linked)
            else:
                assert (row["reason"], row["because"]) in [("popular", []), ("for_you", [])]
    assert links


@given(st.integers(0, 10**6))
def test_the_closest_items_in_a_history(seed):
    random = np.random.default_rng(seed)
    left, right = random.random((2, 8, 5)) * (random.random((2, 8, 5)) < 0.6)
    weights, names, heaps = random.random((1, 8)), random.integers(6, size=8, dtype=np.int32), empty_heaps(8, 3)
    closest_in_history(sparse(np.ones((1, 8))), sparse(weights), sparse(left), sparse(right), 5, 0.3, names, heaps)
    scores = (products := left @ right.T) * weights * (products >= 0.3) * (names[:, None] != names)
    assert drain(heaps).scores == pytest.approx(-np.sort(-scores)[:, :3], rel=1e-5)


def test_only_purchases_are_worded_as_purchases():
    summary = log_of(shop()).summary
    assert in_words(Reason.REGULAR, [], are_purchases(["order"], summary)) == "you buy this regularly"
    assert in_words(Reason.REGULAR, [], are_purchases(["play"], summary)) == "you often come back to this"


def test_show_agrees_with_the_table_through_a_refresh_and_an_erasure(project):
    pq.write_table(pa.table(CATALOGUE), "items.parquet")
    table, model = shop(*bought("pasta", 3, 4, 5)), {"type": "cooccurrence", "window": "basket"}
    write_events(project, table, items={"path": "items.parquet"}, repeats=True, model=model, fallback="buy_again", k=3)

    def shown(*options):
        printed = project.run("show", "--user", "me", *options)
        return printed[printed.index("The list of") :].split("\n\n")[0]

    def mine():
        rows = project.table("recommendations").to_pylist()
        return {row["item_id"]: [row["reason"], *row["because"]] for row in rows if row["user_id"] == "me"}

    project.run("run")
    found, private = shown(), "rules.sensitive=title = 'Spaghetti'"
    assert all(words in found for words in ("goes with Spaghetti", "you buy this regularly", "popular now"))
    project.run("recommend", "--set", private)
    assert not any(words in shown() for words in ("goes with", "regularly"))
    project.run("recommend", "--set", "explain=true")
    assert shown() == found
    expected = {"sauce": ["goes_with", "pasta"], "pasta": ["regular"], "milk": ["popular"]}
    assert mine() == expected
    (project.folder / "me.csv").write_text("user_id\nme\n")
    only = "--set", "explain=true", "refresh.users.path=me.csv"
    project.run("recommend", *only)
    assert mine() == expected
    project.run("recommend", *only, private)
    assert mine() == {"sauce": ["for_you"], "pasta": ["for_you"], "milk": ["popular"]}
    project.run("erase", "--user", "me")
    assert mine() == {}


def test_a_saved_model_keeps_its_sensitive_items_through_a_partial_refresh(spark, tmp_path):
    def frame(table):
        return spark.createDataFrame(table.set_column(2, "timestamp", table[2].cast(pa.timestamp("us", "UTC"))))

    def mine(fitted):
        rows = fitted.recommend(1, spark.createDataFrame([("me",)], ["user_id"]), explain=True).collect()
        return [(row["item_id"], row["reason"], row["because"]) for row in rows]

    items, rules = spark.createDataFrame(pa.table(CATALOGUE)), {"sensitive": "title = 'Spaghetti'"}
    events = frame(shop(*bought("pasta")))
    fitted = alsolike.read(events, items=items, repeats=False).fit("cooccurrence", window="basket")
    assert mine(fitted) == [("sauce", "goes_with", ["pasta"])]
    alsolike.read(events, items=items, repeats=False, rules=rules).refresh(fitted).save(tmp_path)
    assert mine(loaded := alsolike.load(tmp_path)) == [("sauce", "for_you", [])]
    newer = frame(events_table([("me", "unsold", 21, "purchase")], "event"))
    assert mine(alsolike.read(newer).refresh(loaded)) == [("sauce", "for_you", [])]
