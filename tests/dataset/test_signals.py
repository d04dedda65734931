"""An event means one thing: in fitting, in what is seen, in the truth and in reasons."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsolike.dataset.cleaned import Events
from alsolike.dataset.packing import build_log
from alsolike.dataset.signal_names import usual_meaning, usual_value_type
from alsolike.engine.shards import InMemory
from alsolike.errors import InputError
from alsolike.evaluation.folds import Split
from alsolike.kernels.heaps import NO_ITEM
from alsolike.metrics.ground_truth import held_out_at
from alsolike.reasons.explainer import Explainer
from alsolike.scoring.goal import GoalSettings, resolve_goal
from alsolike.scoring.rules import Rules
from as_on_spark import as_on_spark, stored
from helpers import DAY, MODELS_FOR_ANY_LOG, events_table, fit, histories, items_only, lists_of, recommend, write_events

TASTES, ITEMS = 4, 80


def read(rows, *columns, value_column="value", per_block=10**6, **settings):
    """The log and the goal that a config with these settings gives."""
    source = Events(InMemory([events_table(rows, *columns)]), value_column=value_column)
    log = build_log([source], events_per_block=per_block)[0]
    return log, resolve_goal(GoalSettings.model_validate({"repeats": False, **settings}), log)


def tasteful(*extras, users=240, seed=0):
    """Each user has eight distinct items whose number is theirs modulo TASTES, over six weeks."""
    random = np.random.default_rng(seed)
    return [
        (user, TASTES * int(item) + user % TASTES, random.uniform(0, 42), *extras)
        for user in range(users)
        for item in random.choice(ITEMS // TASTES, 8, replace=False)
    ]


def positives(log, goal):
    return {user: items for user, items in histories(goal.for_fitting(log)).items() if items}


def by_user(log, block, rows):
    ids = np.array(log.catalogue.ids.text.to_pylist())
    parts = np.split(rows.columns, rows.offsets[1:])[:-1]
    return {user: set(ids[part]) for user, part in zip(block.users.text.to_pylist(), parts, strict=True) if len(part)}


def disliked(log, goal):
    block = goal.signals.positives(log.blocks.collect()[0])
    return by_user(log, block, goal.signals.disliked_items(block))


def truth(log, goal, day):
    (held_out,) = held_out_at(log, day * DAY, goal).collect()
    return by_user(log, held_out.past, held_out.truth)


@pytest.mark.parametrize(
    ("meaning", "kinds"),
    [
        (
            "negative",
            "dislike disliked thumbs_down thumbsdown downvote not_interested hide item-disliked "
            "dislike_click not_relevant",
        ),
        (
            "return",
            "return returns returned refund order_refunded productreturned cancelled cancellation unlike goods_return",
        ),
        ("skip", "skip skipped track_skipped skips"),
        ("shown", "impression impressions shown displayed item.impression view_item_list ad_impression widget_shown"),
        ("positive", "view click add_to_cart addtocart wish play like page_view product_viewed rating"),
        (None, "return_visit skip_intro undislike whatever e17 remove_from_cart 3 impression_click refund_policy_view"),
    ],
)
def test_usual_names(meaning, kinds):
    assert {kind: usual_meaning(kind, ["like"]) for kind in kinds.split()} == dict.fromkeys(kinds.split(), meaning)


def test_usual_names_of_value_columns():
    types = {"rating": "rating", "Stars": "rating", "userRating": "rating", "review_score": "rating"}
    types |= {"Quantity": "amount", "star_count": None, "playCount": "amount", "value": None, "score": None}
    assert {name: usual_value_type(name) for name in types} == types


@pytest.mark.parametrize(
    ("scale", "low", "liked"),
    [
        ([1, 2, 3, 4, 5], [1, 2], [3, 4, 5]),
        ([0.5, 2, 2.5, 3, 5], [0.5, 2], [3, 5]),
        ([0, 1, 2, 3, 4, 5, 6, 10], [0, 1, 2, 3, 4], [6, 10]),
        ([10, 40, 50, 60, 100], [10, 40], [60, 100]),
        ([1, 2, 3], [1], [2, 3]),
        ([0, 1], [0], [1]),
        ([-1, 1], [-1], [1]),
        ([-2, -1, 0, 1, 2], [-2, -1], [1, 2]),
        ([0.1, 0.4, 0.6, 0.95], [0.1, 0.4], [0.6, 0.95]),
    ],
)
def test_a_low_rating_is_a_dislike_on_any_usual_scale(scale, low, liked):
    rows = [(user, f"r{rating}", 0, float(rating)) for user in range(30) for rating in scale]
    log, goal = read(rows, "value", value_column="rating")
    assert disliked(log, goal)["0"] == {f"r{rating}" for rating in low}
    assert set(positives(log, goal)["0"]) == {f"r{rating}" for rating in liked}


@pytest.mark.parametrize("none", [0.0, -1.0])
def test_a_number_that_stands_for_no_rating_is_no_dislike(none):
    rows = [(user, f"r{rating}", 0, float(rating)) for user in range(9) for rating in range(1, 11)]
    log, goal = read([*rows, *((user, "had", 0, none) for user in range(200))], "value", value_column="rating")
    assert disliked(log, goal)["0"] == {"r1", "r2", "r3", "r4"}
    assert "had" in positives(log, goal)["0"]


def test_values_that_could_be_either_are_asked_about():
    def with_values(values):
        rows = tasteful()
        return [(*row, float(value)) for row, value in zip(rows, np.resize(values, len(rows)), strict=True)]

    stars = with_values([1, 2, 3, 4, 4, 5, 5])
    with pytest.raises(InputError, match=r"'score' run from 1 to 5, and could be ratings or amounts.*`value_type"):
        read(stars, "value", value_column="score")
    assert disliked(*read(stars, "value", value_column="score", value_type="rating"))
    assert disliked(*read(stars, "value", value_column="score", confidence={"binarise": 4}))
    assert not disliked(*read(stars, "value", value_column="score", value_type="amount"))
    assert not disliked(*read(stars, "value", value_column="quantity"))
    for evident in ([1] * 9 + [2, 2, 3, 5], [1, 20, 300, 4000], [1]):
        assert not disliked(*read(with_values(evident), "value"))


def valued(values, value_column, **settings):
    rows = tasteful()
    rows = [(*row, float(value)) for row, value in zip(rows, np.resize(values, len(rows)), strict=True)]
    return read(rows, "value", value_column=value_column, **settings)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("rating", [1] * 45 + [2] * 4 + [3]),
        ("likes", [1, 30, 500, 9000]),
        ("score", [0.1, 0.6, 0.8, 1]),
        ("x", [-1, 2, 4, 5]),
    ],
)
def test_so_are_counts_under_a_ratings_name_and_ratings_of_unusual_shape(column, values):
    with pytest.raises(InputError, match="could be ratings or amounts"):
        valued(values, column)


@pytest.mark.parametrize("stray", [99, 10, -5])
def test_a_few_stray_values_do_not_move_the_scale(stray):
    (thresholds,) = valued([1, 2, 3, 4, 5] * 10 + [stray], "rating")[1].signals.thresholds.values()
    assert (thresholds.dislike_below, thresholds.positive_from) == (2.25, pytest.approx(2.5))


def test_a_constant_is_no_rating():
    assert not disliked(*read([(user, 0, 0, 1.0) for user in range(9)], "value", value_column="rating"))
    rows = [*tasteful("view", 0.0), *((user, 99, 1, "buy", 1.0 + user % 5) for user in range(50))]
    for column in ("rating", "quantity"):
        log, goal = read(rows, "event", "value", value_column=column, target="buy")
        assert goal.for_fitting(log).summary.kind_events["view"] == len(tasteful())


@pytest.mark.parametrize(
    ("column", "top", "fault"), [("quantity", 5, "amounts in another"), ("stars", 10, "different scales")]
)
def test_sources_of_one_kind_must_agree_on_their_values(column, top, fault):
    tables = [
        events_table([(user, item, 0, 1.0 + user % most) for user in range(60)], "value")
        for item, most in enumerate((5, top))
    ]
    log = build_log(
        [Events(InMemory([table]), None, name) for table, name in zip(tables, ["rating", column], strict=True)]
    )[0]
    with pytest.raises(InputError, match=f"{fault}. Give each source its own `kind`"):
        resolve_goal(GoalSettings(), log)


def test_the_latest_rating_counts():
    steps = {"up": [1, 5], "down": [5, 1], "cooled": [5, 3], "warmed": [1, 3]}
    rows = [("u", item, day, float(stars)) for item, each in steps.items() for day, stars in enumerate(each)]
    log, goal = read(rows, "value", value_column="rating", confidence={"binarise": 4})
    assert (positives(log, goal), disliked(log, goal)) == ({"u": ["up"]}, {"u": {"down"}})


@pytest.mark.parametrize("order", ["cart buy", "buy cart"])
def test_among_several_targets_a_refund_cancels_the_purchase(order):
    rows = [("u", "x", 8 + day, kind) for day, kind in enumerate([*order.split(), "refund"])]
    log, goal = read(rows, "event", target=["cart", "buy"])
    assert (truth(log, goal, 7), disliked(log, goal)) == ({}, {"u": {"x"}})


def test_one_value_column_may_hold_ratings_and_quantities():
    rows = [(user, item, 0, "rating", 1.0 + 4 * item) for user in range(3) for item in (0, 1)]
    log, goal = read([*rows, (0, 2, 0, "purchase", 1.0)], "event", "value", target="purchase", value_column="amount")
    assert (disliked(log, goal)["0"], set(positives(log, goal)["0"])) == ({"0"}, {"1", "2"})


@pytest.mark.parametrize(
    ("events", "left", "is_disliked"),
    [
        ("buy:2 buy:-2", [], True),
        ("buy:12 buy:-2", [10], False),
        ("buy:2 buy:3 buy:-4", [1], False),
        ("buy:2 buy:3 refund:", [2], False),
        ("buy:2 refund:2 buy:1", [1], False),
        ("view: buy:2 refund:-2 view:", [], True),
        ("buy:-5", [], True),
        ("buy:0", [], False),
        ("buy:1 buy:1 dislike: view:", [], True),
        ("dislike: buy:1", [1], False),
        ("buy:1 play:7 skip:", [1], False),
        ("play:7 skip:", [], True),
        ("buy:1 cart:3 cart:-3", [1], False),
        ("cart:3 cart:-3", [], False),
        ("buy:2 like:9 unlike:", [2], False),
        ("add_to_cart:9 buy:2 remove_from_cart:", [2], False),
    ],
)
def test_what_cancels_what(events, left, is_disliked):
    steps = [step.split(":") for step in events.split()]
    rows = [("u", "x", day, kind, float(value) if value else None) for day, (kind, value) in enumerate(steps)]
    log, goal = read([*rows, ("v", "y", 0, "buy", 1.0)], "event", "value", target="buy", value_column="qty")
    (block,) = goal.for_fitting(log).blocks.collect()
    assert block.take(np.array([block.users.text.index("u").as_py()])).extras["value"].tolist() == left
    assert ("u" in disliked(log, goal)) == is_disliked


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(0, 3), st.integers(-3, 4)), min_size=1))
def test_what_is_left_of_purchases_is_their_running_balance(rows):
    rows = [*rows, (9, 9, 0, 1)]
    log, goal = read([(*row[:3], float(row[3])) for row in rows], "value", value_column="qty", repeats=True)
    expected, ids = {}, log.catalogue.ids.text.to_pylist()
    for user, item, _, amount in sorted(rows, key=lambda row: (row[2], -row[3])):
        expected[str(user), str(item)] = max(expected.get((str(user), str(item)), 0) + amount, 0)
    (block,) = goal.for_fitting(log).blocks.collect()
    found, users = dict.fromkeys(expected, 0), np.repeat(block.users.text.to_pylist(), np.diff(block.offsets))
    for user, item, amount in zip(users, block.item, block.extras["value"], strict=True):
        found[user, ids[item]] += amount
    assert found == expected


@pytest.mark.parametrize("model", MODELS_FOR_ANY_LOG)
def test_a_disliked_item_is_never_listed_or_a_reason_and_counts_against_its_like(model):
    """The twins like two tastes alike. One also dislikes three items of the first."""
    rows = tasteful("like") + [(user, item, 41, "like") for user in (900, 901) for item in (0, 4, 1, 5)]
    rows += [(901, item, 41.5, "dislike") for item in (8, 12, 16)] + [(902, item, 41, "dislike") for item in (8, 12)]
    log, goal = read(rows, "event", repeats=True, per_block=1000)
    assert goal.targets == ["like"]
    recommender, rules = stored(fit(as_on_spark(log), model, goal)), Rules.of(log, goal)
    lists = items_only(lists_of(recommender, log, ITEMS, goal))
    assert set(lists["900"]) - set(lists["901"]) == {"8", "12", "16"}
    assert model == "trending" or not [item for item in lists["902"][:10] if int(item) % TASTES == 0]  # few trend

    def mean_rank(user):
        others = [item for item in lists[user] if item not in ("8", "12", "16")]
        return np.mean([rank for rank, item in enumerate(others) if int(item) % TASTES == 0])

    assert mean_rank("901") > mean_rank("900")
    ids = log.catalogue.ids.text.to_pylist()
    for part in Explainer.fit(log, recommender, rules).recommend(recommender, log, rules, 10).collect():
        for user, reasons in zip(part.users.text.to_pylist(), part.because, strict=True):
            assert user != "901" or {ids[item] for item in reasons.ravel() if item != NO_ITEM} <= {"0", "4", "1", "5"}


@pytest.mark.parametrize("model", ["popular", "als", "cooccurrence", "auto"])
@pytest.mark.parametrize("kind", ["Impression", "e17"])
def test_being_shown_is_not_liking(model, kind):
    clicks = tasteful("click")
    had = {(user, item) for user, item, _, _ in clicks}
    shown = [(user, item, 40, kind) for user in range(200) for item in (0, 1, 2) if (user, item) not in had] * 5
    places = []
    for rows in (clicks, clicks + shown):
        log, goal = read(rows, "event", target="click")
        lists = items_only(recommend(log, model, 10, goal))
        places.append(sum(len({"0", "1", "2"} & set(lists[str(user)])) for user in range(200)))
    assert places[1] <= places[0] / 4


def test_discounted_lists_are_exact_and_k_only_cuts_them():
    random = np.random.default_rng(0)
    rows = [(user, int(item), 1, "click") for user in range(300) for item in random.random(9) ** 2 * 900]
    rows += [(0, item, 2, "impression") for item in range(400)] * 20
    log, goal = read(rows, "event", repeats=True)
    short, whole = (recommend(log, "popular", k, goal)["0"] for k in (5, 900))
    assert short == whole[:5]
    assert [score for _, score, _ in whole] == sorted((score for _, score, _ in whole), reverse=True)


@pytest.mark.parametrize("dated", [True, False])
def test_the_log_decides_what_a_kind_without_a_usual_name_means(dated, caplog):
    random, buys = np.random.default_rng(1), tasteful("buy")
    rows = buys + [(user, item, max(day - 2, 0), "a1") for user, item, day, _ in buys[::2]]
    rows += [(user, int(random.integers(ITEMS)), day, "a2") for user, _, day, _ in buys]
    rows += [(user, 500, day, "a3") for user, _, day, _ in buys]
    rows = rows if dated else [(user, item, 0, kind) for user, item, _, kind in rows]
    with caplog.at_level("INFO", "alsolike"):
        meanings = read(rows, "event", target="buy")[1].signals.meanings
    assert meanings == {"buy": "positive", "a1": "positive", "a2": "ignore", "a3": "shown"}
    assert "'a1' predicts the target" in caplog.text
    settled = read(rows, "event", target="buy", signals={"a1": "negative"}, confidence={"weights": {"a2": 0.3}})[1]
    assert [settled.signals.meaning(kind) for kind in ("a1", "a2")] == ["negative", "positive"]


def test_impressions_are_not_saved_by_the_clicks_that_follow_them_at_once():
    random = np.random.default_rng(0)
    shown = [(int(random.integers(200)), int(random.integers(300)), random.uniform(0, 42)) for _ in range(20_000)]
    rows = [(*row, "e1") for row in shown] + [(user, item, day + 1e-4, "e2") for user, item, day in shown[::20]]
    assert read(rows, "event", target="e2")[1].signals.meaning("e1") != "positive"


@pytest.mark.parametrize("times", [1, 5])
def test_a_kind_that_predicts_clicks_does_not_lift_the_items_that_nobody_clicks(times):
    shown = [row for seed in range(3) for row in tasteful("e1", seed=seed)]
    rows = shown + [(user, item, day + 1, "e2") for user, item, day, _ in shown[::6]]
    assert read(rows, "event", target="e2")[1].signals.meaning("e1") == "positive"
    rows += [(user, item, 20, "e1") for user in range(240) for item in (500, 501, 502)] * times
    log, goal = read(rows, "event", target="e2")
    assert not {"500", "501", "502"} & {
        item for items in items_only(recommend(log, "als", 10, goal)).values() for item in items
    }


def test_a_target_cannot_be_negative():
    with pytest.raises(InputError, match="so it cannot be the `target`"):
        read([(0, 0, 0, "a"), (0, 1, 0, "b")], "event", target="a", signals={"a": "negative"})


def test_only_a_positive_event_is_a_hit_and_only_a_known_return_cancels():
    rows = [("u", "kept", 8, 1.0), ("u", "returned", 8, 2.0), ("u", "returned", 9, -2.0), ("u", "free", 8, 0.0)]
    rows += [
        ("u", "old", 1, 5.0),
        ("u", "old", 8, -5.0),
        ("u", "returned late", 9, 1.0),
        ("u", "returned late", 30, -1.0),
    ]
    log, goal = read(rows, "value", value_column="qty", repeats=True)
    assert truth(log, goal, 7) == {"u": {"kept", "returned late"}}
    assert histories(goal.for_fitting(log).before(7 * DAY)) == {"u": ["old"]}
    stars = [("u", f"r{rating}", 8, float(rating)) for rating in range(1, 6)]
    assert truth(*read(stars, "value", value_column="rating"), 7) == {"u": {"r3", "r4", "r5"}}
    assert truth(*read(stars, "value", confidence={"binarise": 4}), 7) == {"u": {"r4", "r5"}}


def test_evalrs_holds_out_only_positive_events():
    rows = [(user, item, 0, 5.0 if item < 3 else 1.0) for user in range(40) for item in range(9)]
    log, goal = read(rows, "value", value_column="rating")
    (fold,) = Split(split="evalrs", folds=1, share=1, core=2).folds_of(log, goal)
    (held_out,) = fold.held_out.collect()
    assert set().union(*by_user(log, held_out.past, held_out.truth).values()) == {"0", "1", "2"}


def test_returns_do_not_teach_auto_that_users_buy_again():
    buys = tasteful(1.0, users=400)
    returns = [(user, item, day + 3, -1.0) for user, item, day, _ in buys[::3] if day < 39]
    log, goal = read(buys + returns, "value", value_column="qty", repeats=True)
    had, lists = histories(log), items_only(recommend(log, "auto", 3, goal))
    assert np.mean([item in had[user] for user, items in lists.items() for item in items]) < 0.01


@pytest.mark.parametrize("model", ["popular", "als", "auto"])
def test_a_log_without_a_positive_event_still_has_lists(model):
    log, goal = read([(user, user, user, -1.0) for user in range(20)], "value")
    lists = items_only(recommend(log, model, 3, goal))
    assert all(len(items) == 3 and user not in items for user, items in lists.items())


def test_mf_still_learns_from_low_ratings():
    rows = [(user, item, 0, 5.0 if (user + item) % 2 else 1.0) for user in range(40) for item in range(12)]
    log, goal = read([*rows, (99, 0, 0, 1.0), (99, 2, 0, 1.0)], "value", value_column="rating")
    first, *_, last = recommend(log, {"type": "mf", "regularisation": 1}, 10, goal)["99"]
    assert (int(first[0]) % 2, int(last[0]) % 2, first[2]) == (1, 0, "mf")


def test_a_job_says_what_it_took_each_kind_for_and_ignored_kinds_change_nothing(project):
    rows = [*tasteful("like", users=60), (0, 1, 3, "Thumbs Down"), (0, 2, 3, "impression")]
    write_events(project, events_table(rows, "event"), k=ITEMS)
    printed = project.run("run")
    assert "By its name, 'thumbs down' is negative" in printed
    assert "By its name, 'impression' means shown" in printed
    assert 1 not in (lists := project.lists())[0]
    noisy = pa.concat_tables(
        [events_table(each, "event") for each in (rows, [(99, 99, 60, "view"), (0, 3, 1, "view")])]
    )
    write_events(project, noisy, k=ITEMS, signals={"view": "ignore"})
    assert "dropped 2: ignored by `signals`" in project.run("run")
    assert project.lists() == lists
