"""A backtest sees what that night's run would have seen, and nothing later."""

from datetime import UTC, datetime
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from alsolike.dataset.cleaned import Events
from alsolike.dataset.leaks import leaking_columns
from alsolike.dataset.packing import build_log
from alsolike.dataset.signals import Signals
from alsolike.engine.shards import InMemory
from alsolike.evaluation.comparison import compare_models
from alsolike.evaluation.folds import Fold, Split
from alsolike.ranking.fallback_chain import ModelSettings, fit_models
from alsolike.scoring.rule_settings import RuleSettings
from alsolike.scoring.rules import Rules
from as_on_spark import as_on_spark
from helpers import DAY, events_table, fit, goal_of, histories, items_only, log_of, random_events, recommend

ITEMS, USERS, WEEKS = 600, 1500, 10


@pytest.fixture(scope="module")
def shop():
    """Each week has its own best sellers, and users keep to a category."""
    random, weeks = np.random.default_rng(0), []
    for week in range(WEEKS):
        appeal = random.lognormal(sigma=1.5, size=ITEMS // 6)
        user = random.integers(USERS, size=1500)
        item = (
            6 * random.choice(ITEMS // 6, len(user), p=appeal / appeal.sum()) + (user + (random.random(1500) < 0.3)) % 6
        )
        weeks.append(
            pd.DataFrame({"user_id": user, "item_id": item, "timestamp": (week + random.random(1500)) * 7 * DAY})
        )
    return pd.concat(weeks).astype("int64").sort_values("timestamp")


def snapshot(shop):
    """The columns that are true at any time, and those that were written after the last event."""
    random, by_item, index = np.random.default_rng(1), shop.groupby("item_id").timestamp, range(ITEMS)
    sold, last = by_item.size().reindex(index, fill_value=0), by_item.max().reindex(index, fill_value=0)
    lately = shop[shop.timestamp > (WEEKS - 1) * 7 * DAY].groupby("item_id").size().reindex(index, fill_value=0)
    dates = [datetime.fromtimestamp(time / 1e6, UTC) for time in last]
    safe = {
        "category": [f"c{item % 6}" for item in index],
        "title": [f"thing {item} of c{item % 6}" for item in index],
        "weight": random.lognormal(size=ITEMS),
        "added": [f"1969-12-{1 + item % 28:02}" for item in index],
    }
    leaky = {"a": dates, "b": last // 10**6, "c": [f"{date:%d/%m/%Y}" for date in dates], "d": sold, "e": 5000 - sold}
    leaky |= {"f": sold * random.lognormal(0, 0.05, ITEMS), "g": lately, "h": np.where(lately > 2, "hot", "cold")}
    leaky |= {"i": sold.rank(ascending=False) <= 20, "j": [f"${99 * count:,}" for count in sold]}
    return safe, leaky


def with_catalogue(shop, columns, **options):
    return log_of(pa.table(shop.to_dict("list")), catalogue={"item_id": range(ITEMS), **columns}, **options)


def test_columns_that_know_later_events_are_found_whatever_their_names(shop):
    safe, leaky = snapshot(shop)
    log = as_on_spark(with_catalogue(shop, safe | leaky, events_per_block=5000))
    assert leaking_columns(log, [(WEEKS - 1) * 7 * DAY], 7 * DAY, ["event"]) == list(leaky)


def test_true_attributes_stay_although_they_predict_later_events():
    """Demand drifts by category, and each item sells from a little before its release on."""
    random, item = np.random.default_rng(0), np.arange(ITEMS)
    release, level, weeks = random.uniform(-4, WEEKS, ITEMS), random.lognormal(size=ITEMS), []
    for week, drift in enumerate(np.cumsum(random.normal(0, 0.4, (WEEKS, 40)), axis=0)):
        rate = (
            20 * level * np.exp(drift[item % 6] + drift[item % 40] - np.abs(week - release) / 4) * (week > release - 1)
        )
        sold = np.repeat(item, random.poisson(rate))
        times = (week + random.random(len(sold))) * 7 * DAY
        weeks.append(
            pd.DataFrame({"user_id": random.integers(USERS, size=len(sold)), "item_id": sold, "timestamp": times})
        )
    columns = {"department": [f"d{n % 6}" for n in item], "kind": [f"k{n % 40}" for n in item], "code": item % 6}
    columns |= {"price": 1.5 * (item % 40), "released": (release * 7 * DAY).astype("datetime64[us]")}
    log = with_catalogue(pd.concat(weeks).astype("int64"), columns)
    assert leaking_columns(log, [3 * 7 * DAY, (WEEKS - 1) * 7 * DAY], 7 * DAY, ["event"]) == []


def test_a_catalogue_of_what_still_sells_bars_nothing_in_a_fold(shop):
    selling = shop[shop.timestamp > (WEEKS - 1) * 7 * DAY].item_id.unique()
    log = log_of(pa.table(shop.to_dict("list")), catalogue={"item_id": selling})
    fold = Fold.at(log, (WEEKS - 1) * 7 * DAY, goal_of(log))
    assert Rules.of(log, goal_of(log)).boost.sum() == len(selling) < Rules.of(fold.past, fold.goal).boost.sum() == ITEMS


def test_leaking_columns_of_users_are_found_and_not_used(shop):
    by_user = shop.groupby("user_id")
    people = {"user_id": by_user.size().index, "side": by_user.size().index % 6, "x": by_user.size()}
    people |= {"y": by_user.timestamp.max(), "z": (by_user.item_id.last() // 30).astype(str) + "th"}
    log = log_of(pa.table(shop.to_dict("list")), people=people)
    assert leaking_columns(log, [(WEEKS - 1) * 7 * DAY], 7 * DAY, ["event"]) == ["x", "y", "z"]
    fold = Fold.at(log, (WEEKS - 1) * 7 * DAY, goal_of(log))
    fits = {
        "segments": partial(fit_models, ModelSettings(model={"type": "popular", "segment": "z"})),
        "plain": partial(fit_models, ModelSettings(model="popular")),
    }
    np.testing.assert_equal(*compare_models(fold, fits, 5).held_out.collect()[0].lists.values())


@pytest.mark.parametrize("model", ["auto", "similar_attributes"])
def test_such_columns_change_no_backtest(shop, model):
    def lists(columns):
        log = with_catalogue(shop, columns)
        fold = Fold.at(log, (WEEKS - 1) * 7 * DAY, goal_of(log))
        return (
            compare_models(fold, {"m": partial(fit_models, ModelSettings(model=model))}, 5)
            .held_out.collect()[0]
            .lists["m"]
        )

    safe, leaky = snapshot(shop)
    np.testing.assert_equal(lists(safe | leaky), lists(safe))


def test_nor_what_auto_learns(shop):
    safe, leaky = snapshot(shop)
    plain, log = with_catalogue(shop, safe), with_catalogue(shop, safe | leaky)
    assert recommend(log, "auto", 5) == recommend(plain, "auto", 5)
    assert set(fit(log, "auto").scorers["auto"].settings["leave_out"]) == set(leaky)


def test_nor_do_rules_on_them(shop):
    log = with_catalogue(shop, snapshot(shop)[1])
    goal = goal_of(log, rule_settings=RuleSettings(eligible="g > 2"), matches={"g > 2": log.catalogue.ids[:5]})
    fold = Fold.at(log, (WEEKS - 1) * 7 * DAY, goal)
    assert (Rules.of(log, goal).boost.sum(), Rules.of(fold.past, fold.goal).boost.sum()) == (5, ITEMS)


def test_a_log_past_autos_budget_is_still_validated_on_a_later_window(shop):
    log = log_of(pa.table(shop.to_dict("list")))
    scorer = fit(log, {"type": "auto", "events": 1000}).scorers["auto"]
    assert scorer.settings["windows"] == 2
    (lead,) = scorer.findings.leads.values()
    assert lead.own == pytest.approx(scorer.findings.ndcg["blend"], rel=1e-5)
    assert lead.baseline_ndcg >= scorer.findings.ndcg["recent"] - 1e-6
    assert lead.margin > 0.1 * lead.own  # one week's best sellers are mostly luck


def test_one_window_validates_nothing(shop):
    scorer = fit(log_of(pa.table(shop.to_dict("list"))), {"type": "auto", "windows": 1}).scorers["auto"]
    assert scorer.findings.recall
    assert not (scorer.findings.ndcg or scorer.findings.leads or scorer.second.rankers)


def looking_back(table, days, **options):
    return build_log([Events(InMemory([table]), days * DAY)], events_per_block=400, **options)[0]


def test_each_fold_has_the_lookback_of_its_night():
    table = random_events(0, events=1500, days=60)
    log = looking_back(table, 10, as_of=60 * DAY)
    for fold in Split().folds_of(log, goal_of(log)):
        night = looking_back(table, 10, as_of=fold.past.summary.as_of)
        assert fold.past.summary.as_of - fold.past.summary.oldest == 10 * DAY
        assert histories(fold.past) == histories(night)
        assert recommend(fold.past, "als", 5) == recommend(night, "als", 5)


def test_items_had_or_disliked_before_the_lookback_stay_out_and_teach_nothing():
    table = random_events(0, events=1500, days=60)
    log, had = as_on_spark(looking_back(table, 10)), histories(log_of(table))
    assert not [user for user, items in items_only(recommend(log, "auto", 5)).items() if {*items} & {*had[user]}]
    recent = log_of(table.filter(table["timestamp"].to_numpy() >= 50 * DAY), events_per_block=100)
    again = [items_only(recommend(each, "cooccurrence", 5, goal_of(each, True))) for each in (log, recent)]
    assert again[0] == again[1]

    rows = [("u", item, 0, "dislike") for item in "ab"] + [("u", "b", 50, "buy")]
    log = looking_back(events_table(rows + [("v", item, 50, "buy") for item in "abc"], "event"), 10)
    goal = goal_of(log, True, ["buy"], signals=Signals(["buy"]))
    assert sorted(items_only(recommend(log, "popular", 5, goal))["u"]) == ["b", "c"]
