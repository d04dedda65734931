"""What the presets list, on a made-up shop whose complements, substitutes and staples are known."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from alsolike.carousels.likeness import Likeness
from alsolike.carousels.lists import lists_and_report
from alsolike.dataset.text_vectors import TextVectors, quantised
from alsolike.errors import InputError
from alsolike.scoring.rule_settings import RuleSettings
from as_on_spark import as_on_spark
from carousel_helpers import carousel, plan_of
from helpers import events_table, goal_of, items_only, log_of, recommend

TYPES, BRANDS = 60, 10
STAPLE = "0-0"


def type_of(item):
    return int(item.split("-")[0])


def catalogue(**more):
    """Types 2n and 2n + 1 go together, and are in different aisles. Brand 9 has never sold, and 8 no longer does."""
    pairs = [(kind, brand) for kind in range(TYPES) for brand in range(BRANDS)]
    return {
        "item_id": [f"{kind}-{brand}" for kind, brand in pairs],
        "x1": [f"aisle {kind % 12}" for kind, _ in pairs],
        "x2": [f"sort {kind}" for kind, _ in pairs],
        "price": [1.0 + brand for _, brand in pairs],
        **{name: [value(*pair) for pair in pairs] for name, value in more.items()},
    }


def baskets(seed=0, users=300):
    random, rows = np.random.default_rng(seed), []
    appeal = 0.6 ** np.arange(9)
    for basket in range(15 * users):
        day, kind = random.integers(70), random.integers(2, TYPES)
        kinds = [
            kind,
            *[kind ^ 1] * (random.random() < 0.7),
            *[kind] * (random.random() < 0.2),
            random.integers(2, TYPES),
        ]
        brands = random.choice(9, len(kinds), p=appeal / appeal.sum())
        items = [f"{kind}-{brand}" for kind, brand in zip(kinds, brands, strict=True) if brand != 8 or day < 10]
        rows += [
            (basket % users, item, day, "buy", basket + 1) for item in [*items, *[STAPLE] * (random.random() < 0.6)]
        ]
    return rows


def shop(rows=None, items=None, **options):
    return log_of(events_table(rows or baskets(), "event", "basket"), catalogue=items or catalogue(), **options)


@pytest.fixture(scope="module")
def log():
    return shop()


@pytest.fixture(scope="module")
def together(log):
    return carousel(log, "bought_together", 10)


def sold(lists):
    return {item: rows for item, rows in lists.items() if type_of(item) > 1}


def test_bought_together_leads_with_a_complement_even_without_events(together):
    assert {type_of(rows[0][0]) == type_of(item) ^ 1 for item, rows in sold(together).items()} == {True}
    assert together["7-0"][0][::2] == ("6-0", "bought_together")
    assert together["7-9"][0][::2] == ("6-0", "bought_together_by_kind")


def test_bought_together_lists_no_substitute_although_they_share_baskets(together):
    assert not [(item, row) for item, rows in together.items() for row in rows if type_of(row[0]) == type_of(item)]


def test_what_everybody_buys_is_no_complement(together):
    leading = Counter(item for rows in sold(together).values() for item, _, _ in rows[:3])
    assert leading[STAPLE] == 0


def test_one_users_habit_does_not_outrank_the_kind():
    habit = [(0, item, day, "buy", 10**6 + day) for day in range(0, 70, 3) for item in ("7-7", "30-7")]
    rows = carousel(shop([*baskets(), *habit]), "bought_together", 3)["7-7"]
    assert [type_of(item) for item, _, _ in rows][:1] == [6]
    assert "30-7" not in [item for item, _, _ in rows]


def test_one_basket_does_not_link_two_kinds():
    items = catalogue() | {
        "x1": [f"aisle {kind if kind in (7, 40) else kind % 5}" for kind in range(TYPES) for _ in range(BRANDS)]
    }
    rows = [row for row in baskets() if type_of(row[1]) not in (7, 40)]
    lists = carousel(
        shop([*rows, (0, "7-0", 69, "buy", 10**6), (0, "40-3", 69, "buy", 10**6)], items), "bought_together"
    )
    assert {source for item in ("7-0", "7-5") for _, _, source in lists[item]} == {"popular"}


def test_without_a_catalogue_a_lone_pair_does_not_outrank_the_best_sellers():
    rows = [*baskets(), (0, "rare", 69, "buy", 10**6), (0, "odd", 69, "buy", 10**6)]
    lists = carousel(log_of(events_table(rows, "event", "basket")), "bought_together", 3)
    assert [source for _, _, source in lists["rare"]] == ["popular"] * 3


def test_with_aisles_only_an_item_of_the_same_aisle_needs_evidence():
    items = catalogue(category=lambda kind, _: f"aisle {kind // 4}")
    lists = carousel(shop(items={name: items[name] for name in ("item_id", "category")}), "bought_together", 5)
    assert lists["7-0"][0][0] == "6-0"
    assert not [row for row in lists["7-9"] if type_of(row[0]) // 4 == 1 and row[2] != "popular"]


def test_similar_lists_the_same_type_and_puts_what_still_sells_first(log):
    lists = items_only(sold(carousel(log, "similar", 9)))
    assert all(type_of(other) == type_of(item) for item, others in lists.items() for other in others[:5])
    assert not [item for item, others in lists.items() if {other[-1] for other in others[:3]} & {"8", "9"}]


def test_the_case_of_a_category_does_not_matter(together):
    items = catalogue(x2=lambda kind, brand: f"{'Sort' if brand == 3 else 'sort'} {kind}")
    assert items_only(carousel(shop(items=items), "bought_together", 10)) == items_only(together)


def test_similar_prefers_a_like_price():
    rows = [(user, f"{kind}-{brand}", 0, "buy", 1) for user in range(5) for kind in range(4) for brand in range(BRANDS)]
    assert items_only(carousel(shop(rows), "similar", 2))["3-7"] == ["3-8", "3-6"]


def test_similar_goes_by_titles_and_by_meaning_without_categories():
    titles = ["Puppy drinking dish", "Soap dish", "Dog water bowl", "Garden spade", "Garden fork"]
    rows = [(user, item, 0, "buy") for item in range(5) for user in range(10 * item, 10 * item + 3)]
    log = log_of(events_table(rows, "event"), catalogue={"item_id": list(range(5)), "title": titles})
    assert items_only(carousel(log, "similar", 1))["0"] == ["1"]
    topics = np.eye(4)[[[0, 1, 0, 2, 2][int(item)] for item in log.catalogue.ids.text.to_pylist()]]
    text = TextVectors("made up", np.ones(5, np.uint64), quantised(topics))
    assert items_only(carousel(log.with_catalogue(replace(log.catalogue, text=text)), "similar", 1))["0"] == ["2"]


@pytest.mark.parametrize("name", ["bought_together", "similar"])
def test_weights_are_learnt_and_checked(log, name):
    goal = goal_of(log)
    report = lists_and_report(plan_of(name, log, goal, 3), log, goal)[1]
    assert min(report.recall["prior weights"], report.recall["learnt weights"]) > 0.25
    assert sum(report.importance.values()) == pytest.approx(1)


def test_with_a_ranker_no_item_leads_every_carousel(log):
    lists = sold(carousel(log, {"bought_together": {"ranker": {"windows": 2}}}, 5))
    assert {rows[0][2] for rows in lists.values()} == {"ranked"}
    assert max(Counter(row[0] for rows in lists.values() for row in rows[:3]).values()) < 0.15 * len(lists)


@pytest.mark.parametrize("name", ["bought_together", "similar"])
def test_blocks_and_the_order_of_rows_change_nothing(name):
    rows = baskets(1, 100)
    many = as_on_spark(shop(rows[::-1], events_per_block=1500))
    one, other = (items_only(carousel(each, name, 3)) for each in (shop(rows), many))
    assert one == other


@pytest.mark.parametrize("name", ["bought_together", "similar"])
def test_variants_take_one_place_and_none_in_their_own_carousel(name):
    log = shop(items=catalogue(product=lambda kind, brand: f"p{kind}.{brand // 3}"))
    for item, others in items_only(carousel(log, name, 10)).items():
        assert len({(type_of(each), int(each[-1]) // 3) for each in [item, *others]}) == 11
    everything = items_only(carousel(log, {name: {"rules": {"one_per_product": False}}}, 10))
    assert len({(type_of(each), int(each[-1]) // 3) for each in everything["7-0"]}) < 10


@pytest.mark.parametrize("model", ["popular", "buy_again", "cooccurrence"])
def test_variants_take_one_place_in_users_lists(model):
    log = shop(items=catalogue(product=lambda kind, brand: f"p{kind}.{brand // 3}"))

    def products(**settings):
        lists = items_only(recommend(log, model, 40, goal_of(log, True, rule_settings=RuleSettings(**settings))))
        return {len({(type_of(item), int(item[-1]) // 3) for item in items}) for items in lists.values()}

    assert products() == {40}
    assert min(products(one_per_product=False)) < 40


@pytest.mark.parametrize("model", [{}, {"model": "als"}, {"model": "similar_attributes"}])
@pytest.mark.parametrize("name", ["bought_together", "similar"])
def test_rules_on_the_trigger_hold_and_leave_lists_full(log, name, model):
    rules = {"differs": "x1", "relative": {"price": {"at_least": 0.5, "at_most": 2}}}
    for item, others in items_only(carousel(log, {name: {"rules": rules, **model}}, 10)).items():
        assert len(others) == 10
        assert all(type_of(other) % 12 != type_of(item) % 12 for other in others)
        assert all(0.5 <= (int(other[-1]) + 1) / (int(item[-1]) + 1) <= 2 for other in others)


def test_many_variants_do_not_use_up_the_neighbours():
    ids = [f"{product}-{size}" for product in range(12) for size in range(40)]
    items = {
        "item_id": ids,
        "product": [str(type_of(item)) for item in ids],
        "category": ["ab"[type_of(item) == 0] for item in ids],
    }
    rows = [(number % 50, item, 0, "buy", 1) for number, item in enumerate(ids) for _ in range(12 - type_of(item))]
    assert [source for _, _, source in carousel(shop(rows, items), "similar", 10)["5-0"]] == ["substitutes"] * 10


def test_useless_columns_do_not_crowd_out_the_brand():
    useless = {f"a{number}": lambda kind, brand, n=number: bool(n and (kind + brand) % (n + 1)) for number in range(9)}
    assert "maker" in Likeness.of(shop(items=catalogue(**useless, maker=lambda _, brand: f"m{brand}"))).attributes


def test_a_pin_leads_the_carousels_of_its_own_type_too(log):
    assert carousel(log, {"bought_together": {"rules": {"pin": "3-0"}}})["3-1"][0][::2] == ("3-0", "pinned")


@pytest.mark.parametrize(
    ("settings", "labels"),
    [
        ({}, ["bought_together", "popular"]),
        ({"model": {}}, ["bought_together", "association", "popular"]),
        ({"model": "ease"}, ["ease", "bought_together", "popular"]),
        ({"model": "popular"}, ["popular"]),
    ],
)
def test_the_presets_model_is_the_fallback_of_another(log, settings, labels):
    plan = plan_of({"bought_together": settings}, log, goal := goal_of(log), 3)
    assert [step.label for step in plan.for_log(log, goal).steps] == labels


def test_purchases_that_come_alone_are_paired_by_user():
    log = shop([(*row[:4], number + 1) for number, row in enumerate(baskets())])
    item, _, source = carousel(log, "bought_together", 1)["7-0"][0]
    assert (type_of(item), source) == (6, "bought_by_same_users")


def test_prices_as_text_are_refused_and_a_free_item_is_cheap():
    rules = {"similar": {"rules": {"relative": {"price": {"at_most": 2}}}}}
    rows = events_table([(0, item, 0, "buy") for item in "abc"], "event")
    assert items_only(carousel(log_of(rows, catalogue={"item_id": list("abc"), "price": [1, 0, 3]}), rules))["a"] == [
        "b"
    ]
    with pytest.raises(InputError, match="compares numbers"):
        carousel(log_of(rows, catalogue={"item_id": list("abc"), "price": ["$1", "$0", "$3"]}), rules)


def test_a_missing_value_fails_a_bound_but_sets_none():
    items = {"item_id": list("abcd"), "weight": [1, 2, 5, None], "tags": ["x|y", "Y", "z", None]}
    log = log_of(events_table([(0, item, 0, "buy") for item in "abcd"], "event"), catalogue=items)

    def lists(**rules):
        return {
            item: "".join(sorted(others))
            for item, others in items_only(carousel(log, {"similar": {"rules": rules}})).items()
        }

    assert lists(relative={"Weight": {"at_most": 2}}) == {"a": "b", "b": "a", "c": "ab", "d": "abc"}
    assert lists(differs="tags") == {"a": "cd", "b": "cd", "c": "abd", "d": "abc"}


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"differs": "x3"}, "no column 'x3' for `rules.differs`"),
        ({"relative": {"x1": {"at_most": 2}}}, "compares numbers"),
        ({"relative": {"price": {"at_least": 3, "at_most": 2}}}, "first not above the second"),
        ({"eligible": "price <= 2 * trigger.price"}, "`differs` or `relative`"),
    ],
)
def test_a_bad_rule_on_the_trigger_is_refused_before_fitting(log, rules, message):
    with pytest.raises((InputError, ValueError), match=message):
        plan_of({"similar": {"rules": rules}}, log, goal_of(log), 3)


def test_the_few_eligible_substitutes_are_found(log):
    eligible = log.catalogue.ids[np.flatnonzero(pa.compute.ends_with(log.catalogue.ids.text, "-9"))]
    goal = goal_of(log, rule_settings=RuleSettings(eligible="new"), matches={"new": eligible})
    assert carousel(log, "similar", 1, goal)["7-0"][0][::2] == ("7-9", "substitutes")


@pytest.mark.parametrize(
    "related", [{"similar": {"model": "similar_attributes"}}, {"mine": {"model": "similar_attributes"}}]
)
def test_similar_attributes_can_be_the_model(log, related):
    ((item, _, source),) = carousel(log, related, 1)["7-9"]
    assert (type_of(item), source) == (7, "similar_attributes")


@pytest.mark.parametrize("seed", range(12))
def test_any_small_log_gives_full_lists(seed):
    random = np.random.default_rng(seed)
    count, events = random.integers(2, 30), random.integers(2, 400)
    columns = {
        "title": lambda: " ".join(random.choice(["oak", "tin", "box", "lamp", "mat"], 3)) + f" no {random.random()}",
        "category": lambda: random.choice(["a", "b", "c"]),
        "genres": lambda: "|".join(random.choice(["x", "y", "z"], 2)),
        "price": lambda: float(random.integers(5)),
    }
    items = {"item_id": list(range(count))}
    for name in random.choice(list(columns), random.integers(5), replace=False):
        items[str(name)] = [None if random.random() < 0.2 else columns[name]() for _ in range(count)]
    rows = [
        (random.integers(20), random.integers(count), random.integers(60), ["view", "buy"][n % 2])
        for n in range(events)
    ]
    log = as_on_spark(log_of(events_table(rows, "event"), catalogue=items, events_per_block=150))
    for name in ("similar", "bought_together", "view_to_purchase"):
        lists = carousel(log, name, 5)
        assert len(lists) == count
        for item, listed in lists.items():
            assert len({item, *(row[0] for row in listed)}) == min(6, count)
            assert np.isfinite([row[1] for row in listed]).all()
