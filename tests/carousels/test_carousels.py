import shutil
from pathlib import Path
from unittest.mock import ANY

import pyarrow as pa
import pyarrow.csv
import pytest

from alsolike.carousels.evaluation import evaluate_carousel
from alsolike.carousels.lists import carousel_lists
from alsolike.cli.demo import write_demo
from alsolike.dataset.limits import Limits
from alsolike.errors import InputError
from alsolike.scoring.rule_settings import RuleSettings
from as_on_spark import as_on_spark
from carousel_helpers import carousel, plan_of
from helpers import DAY, events_table, goal_of, items_only, log_of, random_events

CONF = Path(__file__).parents[2] / "conf"
CATALOGUE = {
    "item_id": ["phone", "better phone", "case", "cable", "unseen phone", "sock", "shoe"],
    "category": ["phones", "phones", "extras", "extras", "phones", "clothes", "clothes"],
    "seller": ["a", "b", "a", "a", "b", "b", None],
}


def shop(days=(0,)):
    visit = [("phone", 0, "view"), ("better phone", 0.001, "buy"), ("case", 0.001, "buy"), ("cable", 0.5, "view")]
    other = [("sock", 0, "view"), ("shoe", 0.001, "buy"), ("sock", 0.002, "buy")]
    rows = [
        (f"{day}-{user}", item, day + time, kind)
        for day in days
        for user in range(9)
        for item, time, kind in (visit[: 3 + user % 2] if user < 5 else other)
    ]
    return log_of(
        events_table([*rows, ("x", "better phone", 0.1, "buy"), ("x", "phone", 0, "view")], "event"),
        catalogue=CATALOGUE,
    )


def test_view_to_purchase_leads_forward_and_falls_back_step_by_step():
    lists = carousel(shop(), ["view_to_purchase"], 4)
    assert [(item, source) for item, _, source in lists["phone"]] == [
        ("better phone", "bought_after_viewing"),
        ("case", "bought_after_viewing"),
        ("unseen phone", "substitutes"),
        (ANY, "popular"),
    ]
    assert "bought_after_viewing" not in {source for _, _, source in lists["cable"]}
    assert [item for item, _, _ in lists["unseen phone"]][:2] == ["better phone", "phone"]
    assert [source for _, _, source in lists["shoe"]][1:] == ["popular"] * 3


def test_bought_together_needs_both_to_be_bought():
    lists = carousel(shop(), {"bought_together": {}})
    found = {item: [other for other, _, source in rows if source == "bought_together"] for item, rows in lists.items()}
    assert {item: others for item, others in found.items() if others} == {
        "better phone": ["case"],
        "case": ["better phone"],
        "sock": ["shoe"],
        "shoe": ["sock"],
    }


@pytest.mark.parametrize("settings", [{}, {"model": "als"}, {"fallback": "popular", "rules": {"pin": "sock"}}])
def test_same_seller_never_leaves_the_seller(settings):
    lists = items_only(carousel(shop(), {"same_seller": settings}))
    assert [sorted(lists[item]) for item in ("phone", "unseen phone", "shoe")] == [
        ["cable", "case"],
        ["better phone", "sock"],
        [],
    ]


@pytest.mark.parametrize("name", ["view_to_purchase", "bought_together", "similar"])
def test_every_item_gets_a_full_list_without_itself(name):
    lists = items_only(carousel(shop(), name, 10))
    assert {item: sorted([item, *others]) for item, others in lists.items()} == dict.fromkeys(
        CATALOGUE["item_id"], sorted(CATALOGUE["item_id"])
    )


def test_a_general_quota_on_sellers_does_not_cut_same_seller_short():
    goal = goal_of(log := shop(), targets=["buy"], rule_settings=RuleSettings(at_most={"Seller": 1}))
    assert len(carousel(log, "same_seller", goal=goal)["phone"]) == 2


def test_a_presets_parts_can_be_overridden():
    changed = {"preset": "view_to_purchase", "model": {"similarity": "probability"}, "fallback": [], "k": 3}
    first, second, third = carousel(shop(), {"mine": changed | {"rules": {"at_most": {"category": 1}}}})["phone"]
    assert (first, second[1]) == (
        ("better phone", pytest.approx(6 / 11), "bought_after_viewing"),
        pytest.approx(5 / 11),
    )
    assert (third[0] in ("sock", "shoe"), third[2]) == (True, "popular")


@pytest.mark.parametrize("model", ["cooccurrence", "ease", "rp3beta", "als"])
def test_many_blocks_give_the_carousels_of_one(model):
    one, many = log_of(random_events(0)), as_on_spark(log_of(random_events(0), events_per_block=100))
    related = {"mine": {"model": model}}
    assert items_only(carousel(one, related, 5, goal_of(one))) == items_only(carousel(many, related, 5, goal_of(many)))


def test_neighbours_for_carousels_have_no_limit_on_their_size():
    log = log_of(random_events(0), events_per_block=100)
    assert len(carousel(log, "similar", goal=goal_of(log, limits=Limits(model_size="1KiB")))) == log.item_count


def test_coverage_and_recall_by_step():
    log = as_on_spark(shop(days=(0, 10)))
    past, goal = log.before(10 * DAY), goal_of(log, targets=["buy"])
    counts = {
        "view_to_purchase": {
            "model": {},
            "fallback": {"name": "viewed_together", "cross": {"trigger": "view", "result": "view"}},
        }
    }
    plan = plan_of(counts, past, goal, 1)
    verdict = evaluate_carousel(
        "c", carousel_lists(plan, past, goal), log.catalogue.ids, 1, plan.truth_scope, log, goal, 10 * DAY
    )
    found = {(row.slice, row.metric): (row.value, row.users) for row in verdict.metrics}
    # Five who view a phone buy two items, of which one is listed; four who view a sock buy a shoe; two view a cable.
    assert found["step=bought_after_viewing", "recall"] == found["all", "recall"] == (9 / 14, 14)
    assert found["step=bought_after_viewing", "coverage"] == (2 / 7, 7)
    assert found["step=bought_after_viewing", "coverage_by_traffic"] == (9 / 11, 11)
    assert found["step=viewed_together", "coverage"][0] == 3 / 7
    assert found["all", "coverage"][0] == 1


@pytest.mark.parametrize(
    ("related", "message"),
    [
        ("bought_togehter", "Did you mean 'bought_together'"),
        ("view_to_purchase", "needs views"),
        ("same_seller", "needs `items`"),
        ({"similar": {"model": {"windw": 3}}}, "Did you mean 'window'"),
    ],
)
def test_a_carousel_that_cannot_work_is_refused(related, message):
    log = log_of(random_events(0))
    with pytest.raises((InputError, ValueError), match=message):
        plan_of(related, log, goal_of(log), 3)


def test_the_marketplace_config_from_run_to_report(project):
    write_demo(Path("demo"))
    shutil.copy(CONF / "marketplace.yaml", "conf.yaml")
    Path("owned.csv").write_text("user_id,item_id\n" + "".join(f"u0001,{item:05}\n" for item in range(390)))
    options = ["--as-of", "2024-04-15", "--set", "rules.exclude.path=owned.csv", "limits.events_per_block=30000"]
    assert "items are never recommended: failed `eligible`" in project.run("run", *options)
    as_text = pyarrow.csv.ConvertOptions(column_types={"item_id": pa.string()})
    items = {row["item_id"]: row for row in pyarrow.csv.read_csv("demo/items.csv", convert_options=as_text).to_pylist()}
    related, lists = project.table("related"), project.table("recommendations").to_pylist()
    assert related.column_names == ["carousel", "item_id", "rank", "related_id", "score", "source", "as_of"]
    sizes = related.group_by("carousel").aggregate([([], "count_all")]).to_pydict().values()
    assert dict(zip(*sizes, strict=True)) == {"view_to_purchase": 4800, "bought_together": 4800, "same_seller": 2400}
    assert all(
        items[item]["stock"] for item in {*related["related_id"].to_pylist(), *(row["item_id"] for row in lists)}
    )
    assert min(project.lists()["u0001"]) >= "00390"

    first = next(row for row in lists if (row["user_id"], row["rank"]) == ("u0002", 1))
    line = next(line for line in project.run("show", "--user", "u0002").splitlines() if first["item_id"] in line)
    assert items[first["item_id"]]["title"] in line
    assert line.endswith("; ".join(items[item]["title"] for item in first["because"]))
    assert bool(first["because"]) == (first["reason"] in ("goes_with", "similar_to"))
    assert any(row["because"] for row in lists)
    assert "same_seller, beside 00007" in project.run("show", "--item", "00007")
    assert "has no carousel" in project.refusal("show", "--item", "7")

    assert "popular_in_category" in project.run("evaluate", *options)
    recall = {
        key[1]: row["value"]
        for key, row in project.metrics().items()
        if key[::2] == ("related.bought_together", "recall")
    }
    assert recall["all"] >= recall["step=bought_together"] > 0.2
    project.run("report", *options, "evaluation.fit_vectors=false")
    assert "Carousel same_seller" in (project.output / "report.html").read_text()


def test_the_rekko_config_backtests_with_a_carousel(project):
    write_demo(Path("demo"))
    shutil.copy(CONF / "rekko.yaml", "conf.yaml")
    project.run("backtest", "--set", "backtest.folds=1", "related=similar", "evaluation.fit_vectors=false")
    metrics = project.metrics()
    assert metrics["cooccurrence", "all", "map"]["k"] == 20
    assert metrics["related.similar", "all", "coverage"]["value"] == 1
