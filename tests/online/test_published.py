"""`alsolike.online` follows what the jobs publish."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import alsolike
from alsolike import InputError, online
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Catalogue
from alsolike.jobs.erased_artifacts import catalogue_without
from helpers import DAY, events_table, random_events, tasteful_catalogue, write_events
from maintenance import ALL_FEATURES, FIRST, SECOND, THIRD, expire_log, holding, set_properties, sql, write_named_events
from online_helpers import assert_online_is_the_table, ids, rows_by


def count(project, kind):
    return len(list(project.output.glob(f"_alsolike/{kind}/*")))


def test_auto_under_every_rule_with_dislikes_impressions_and_reasons(project, spark):
    table = random_events(0, users=200, events=3000)
    kinds = np.random.default_rng(0).choice(
        ["purchase", "view", "dislike", "impression"], 3000, p=[0.6, 0.2, 0.05, 0.15]
    )
    pq.write_table(pa.table(tasteful_catalogue() | {"stock": [item % 7 for item in range(42)]}), "items.parquet")
    pq.write_table(
        pa.table(
            {
                "user_id": range(202),
                "side": ["left", "right"] * 101,
                "email": [f"{user}@example.com" for user in range(202)],
            }
        ),
        "users.parquet",
    )
    pq.write_table(pa.table({"user_id": [1, 1, 200, 300], "item_id": [3, 5, 2, 1]}), "never.parquet")
    rules = {"eligible": "stock > 0", "pin": [9], "at_most": {"category": 4}, "diversity": {}, "sensitive": "stock = 3"}
    write_events(
        project,
        table.append_column("event", pa.array(kinds)),
        events={"path": "events.parquet", "lookback": "25d"},
        items={"path": "items.parquet"},
        users={"path": "users.parquet"},
        target="purchase",
        model="auto",
        fallback=[{"type": "popular", "segment": "side", "name": "by_side"}],
        rules=rules | {"exclude": {"path": "never.parquet"}},
        related=["similar", "bought_together"],
        limits={"events_per_block": 1600},
        explain=True,
        k=6,
    )
    project.run("run")
    model = assert_online_is_the_table(project)
    assert holding(project.output, "201@example.com") == []
    assert model.explains and model.carousels == ["similar", "bought_together"]

    # Users 200 and 201 have no events, and 300 has only an exclusion.
    popular = {
        name: [row["item_id"] for row in rows] for (name,), rows in rows_by(project.table("popular"), "segment").items()
    }
    assert ids(model.recommend(201)) == popular["side=right"] != popular["all"]
    for user, segment, item in [(200, "side=left", 2), (300, "all", 1)]:
        assert item in popular[segment]
        assert model.recommend(user) == model.recommend(exclude=item, user_attributes={"side": segment[5:] or None})

    model.set_stock(sold_out=ids(model.related(2, "similar"))[1], restocked=0)
    assert 0 in ids(model.recommend())
    assert len(model.related(2, "similar")) == 5
    with pytest.raises(InputError, match="name one of similar, bought_together"):
        model.related(2)

    # The same from Python.
    frames = {
        name: spark.read.parquet(str(project.folder / f"{name}.parquet")) for name in ("events", "users", "never")
    }
    data = alsolike.read(
        frames["events"], users=frames["users"], target="purchase", repeats=False, rules={"exclude": frames["never"]}
    )
    data.fit("popular", segment="side").save(project.folder / "saved")
    saved, visitors = online.load(project.folder / "saved"), [1, 200, 201, 300, 400]
    lists = rows_by(alsolike.load(project.folder / "saved").recommend(users=visitors).toArrow(), "user_id")
    assert {user: [row["item_id"] for row in rows] for (user,), rows in lists.items()} == {
        user: ids(saved.recommend(user)) for user in visitors
    }
    assert len({tuple(ids(saved.recommend(user))) for user in visitors}) == 5


def test_it_follows_runs_backfills_rollbacks_and_others_commits(project, spark):
    write_events(project, random_events(0, items=100), related="similar", k=3)
    project.run("run", *FIRST)
    first = online.load(project.output)
    assert {path.name for path in project.output.glob("_alsolike/list_snapshots/*/[!.]*")} == {
        "manifest.json",
        "rules.bin",
    }
    project.run("prepare", *THIRD)
    project.run("train")
    assert first.latest() is first
    project.run("recommend")  # the carousels are still the first night's
    third = assert_online_is_the_table(project, first.latest())
    assert (first.as_of.day, third.as_of.day) == (20, 29)

    project.run("run", *SECOND, "--set", "related={}")  # a backfill
    set_properties(spark, project.output / "recommendations", ALL_FEATURES)
    assert third.latest() is third
    project.run("rollback")
    assert assert_online_is_the_table(project, third.latest()).as_of == first.as_of
    sql(spark, project.output / "recommendations", "RESTORE TABLE_ TO VERSION AS OF 1")
    assert online.load(project.output).as_of == third.as_of
    sql(spark, project.output / "recommendations", "RESTORE TABLE_ TO VERSION AS OF 0")

    expire_log(spark, project.output / "recommendations")
    project.run("clean", "--now")
    assert assert_online_is_the_table(project).as_of == first.as_of
    assert count(project, "list_snapshots") == 1

    project.run("run", "--set", "related={}")  # the carousels stay, and must not hold on to their log
    project.run("clean", "--now")
    assert count(project, "logs") == 1
    assert_online_is_the_table(project)


def test_a_published_log_stays_for_rollback_unless_keep_says_otherwise(project, monkeypatch):
    write_events(project, random_events(0, items=100), model="popular", k=3)
    now = alsolike.clock.now
    for days_ago, night in [(20, FIRST), (12, SECOND), (4, THIRD)]:
        monkeypatch.setattr("alsolike.clock.now", lambda days=days_ago: now() - days * DAY)
        project.run("run", *night)
    monkeypatch.setattr("alsolike.clock.now", now)
    project.run("clean")
    assert count(project, "logs") == count(project, "list_snapshots") == 2
    shutil.copytree(project.output, project.folder / "copy")
    project.run("rollback")
    assert assert_online_is_the_table(project).as_of.day == 25

    project.run("clean", "--set", "output=copy", "keep.logs=2d")
    assert len(list(project.folder.glob("copy/_alsolike/logs/*"))) == 1
    assert "cannot follow" in project.run("rollback", "--set", "output=copy")
    with pytest.raises(InputError, match="older than `keep`"):
        online.load(project.folder / "copy")


def test_an_erased_user_is_gone_and_the_others_stay(project):
    gone, seller = "user-7-end", ["user-7-end", "user-8-end"] * 50
    pq.write_table(pa.table({"item_id": range(100), "seller": seller}), "items.parquet")
    pq.write_table(pa.table({"user_id": [gone, "user-9-end"], "item_id": [0, 0]}), "never.parquet")
    keys = {"items": {"path": "items.parquet"}, "rules": {"exclude": {"path": "never.parquet"}}, "related": "similar"}
    write_named_events(project, model={"type": "hybrid", "rank": 4, "epochs": 2}, explain=True, **keys)
    project.run("run", *FIRST)
    project.run("prepare")
    (project.folder / "some.csv").write_text(f"user_id\n{gone}\n")
    project.run("recommend", "--set", "refresh.users.path=some.csv")
    before = assert_online_is_the_table(project)
    assert before.recommend(gone).known_user and len(before.layers) == 2

    project.run("erase", "--user", gone)
    assert holding(project.output, gone) == []
    for model in (before.latest(), before.without_erased()):
        assert_online_is_the_table(project, model)
        assert model.recommend(gone) == model.recommend()
    assert len(model.recommend(where={"seller": "user-8-end"})) == 3
    assert "has no list of their own" in project.run("show", "--user", gone)

    for path in project.output.glob("_alsolike/list_snapshots/*/rules.bin"):
        path.write_bytes(b"damaged")
    forgetful = before.without_erased()
    assert forgetful.recommend(gone) == forgetful.recommend("user-8-end") == before.recommend()


def test_a_number_is_taken_for_an_erased_user_only_in_a_column_of_people():
    names = ["seller", "Vendor ID", "created_by", "user_rating", "num_users", "size"]
    users = Ids.encode(pa.array(["5"]))[0]
    left = catalogue_without(users, Catalogue(users, attributes=pa.table({name: [5] for name in names})))
    assert list(left.attributes.to_pylist()[0].values()) == [None, None, None, 5, 5, 5]


def test_a_user_who_left_the_log_loses_their_list_in_a_limited_refresh(project):
    table = random_events(0, items=100)
    write_events(project, table, k=3)
    project.run("run")
    write_events(project, table.filter(np.array(table["user_id"]) != 1), k=3)
    project.run("prepare")
    (project.folder / "some.csv").write_text("user_id\n1\n2\n")
    for _ in range(2):  # the second replaces all of the first
        project.run("recommend", "--set", "refresh.users.path=some.csv")
    model = assert_online_is_the_table(project)
    assert (1 in project.lists(), model.recommend(1).known_user, len(model.layers)) == (False, False, 2)


def test_a_cart_leads_to_what_goes_with_each_of_its_items(project):
    random, rows = np.random.default_rng(0), []
    meals = [
        ["spaghetti", "sauce", "parmesan"],
        ["cake mix", "frosting", "candles"],
        *([f"a{n}", f"b{n}"] for n in range(30)),
    ]
    for basket in range(3000):
        first, *rest = meals[random.integers(len(meals))]
        items = [first, *(item for n, item in enumerate(rest) if random.random() < 0.5 / (n + 1))]
        rows += [(basket % 300, item, basket / 100, basket) for item in items + ["milk"] * (random.random() < 0.4)]
    events = {"path": "events.parquet", "basket": "basket"}
    write_events(project, events_table(rows, "basket"), events=events, repeats=True, related="bought_together")
    project.run("prepare")
    project.run("related")
    model = online.load(project.output)
    answer = model.related(["spaghetti", "cake mix", "unheard of"], k=2)
    assert (set(ids(answer)), answer.unknown_items) == ({"sauce", "frosting"}, ["unheard of"])
    assert ids(model.related(["spaghetti", "sauce"], exclude="milk", k=1)) == ["parmesan"]
    assert model.related([]) == model.related("unheard of") == []
    with pytest.raises(InputError, match="only carousels"):
        model.recommend(1)
