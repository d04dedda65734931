"""Refreshes, chosen models, clean-up and catalog tables, over several jobs each."""

import time
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from mlflow import MlflowClient

from alsolike.dataset.ids import Ids
from helpers import events_table, mlflow_run, random_events, write_events
from online_helpers import assert_online_is_the_table

CUT = "1970-01-21"


def test_a_refresh_folds_in_new_users_drops_what_was_bought_and_can_be_limited(project):
    table = random_events(1, items=200)
    write_events(project, table, model={"type": "als", "rank": 4}, k=3, wide=True)
    project.run("run")
    before, bought = project.lists(), {user: project.lists()[user][0] for user in (1, 2)}
    newer = events_table([(1, bought[1], 30), (2, bought[2], 30), (99, 0, 30), (99, 2, 30)])
    write_events(project, pa.concat_tables([table, newer]), model={"type": "als", "rank": 4}, k=3, wide=True)
    project.run("prepare")

    (project.folder / "some.csv").write_text("user_id\n1\n99\n12345\n")
    only = "--set", "refresh.users.path=some.csv"
    project.run("recommend", *only)
    limited, rows = project.lists(), project.table("recommendations").to_pylist()
    assert {user for user in limited if limited[user] != before.get(user)} == {1, 99}
    assert {row["user_id"] for row in rows if row["as_of"] > datetime(1970, 1, 31, tzinfo=UTC)} == {1, 99}
    assert {row["source"] for row in rows if row["user_id"] == 99} == {"als"}
    assert {row["user_id"]: row["0"] for row in project.table("recommendations_wide").to_pylist()} == {
        user: items[0] for user, items in limited.items()
    }
    assert_online_is_the_table(project)
    assert "Run once without" in project.refusal("recommend", *only, "explain=true")
    (project.folder / "some.csv").write_text("user_id\n01\n")
    assert "None of the 1 users" in project.refusal("recommend", *only)

    # A night that ends after a refresh is published, and leaves the refreshed users their newer lists.
    project.run("run", "--as-of", "1970-01-30T12:00:00")
    assert project.lists() == limited
    assert len(project.table("recommendations")["as_of"].unique()) == 2
    assert_online_is_the_table(project)
    project.run("prepare")
    project.run("recommend")
    assert all(item not in project.lists()[user] for user, item in bought.items())
    assert len(project.table("recommendations")["as_of"].unique()) == 1
    assert_online_is_the_table(project)


def test_a_model_is_chosen_by_run_or_alias_even_while_mlflow_is_away(project, monkeypatch):
    write_events(project, random_events(2), model="cooccurrence", mlflow={"register_as": "shop"})
    run = mlflow_run(project.run("run")).info.run_id
    first = project.lists()
    project.run("train", "--set", "model=popular")
    MlflowClient().set_registered_model_alias("shop", "champion", "1")
    for reference in (f"runs:/{run}", "models:/shop@champion"):
        project.run("recommend", "--set", f"refresh.model={reference}")
        assert project.lists() == first
    assert_online_is_the_table(project)
    project.run("recommend", "--set", "refresh.model=models:/shop/2")
    assert project.lists() != first
    assert "does not know" in project.refusal("recommend", "--set", "refresh.model=models:/shop@other")

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.folder}")  # a folder, which SQLite cannot open
    monkeypatch.setattr("mlflow.store.db.utils.MAX_RETRY_COUNT", 1)
    assert "last time" in project.run("recommend", "--set", "refresh.model=models:/shop@champion")
    assert project.lists() == first
    assert "cannot be asked" in project.refusal("recommend", "--set", "refresh.model=models:/shop@new")


def test_a_warm_start_is_the_same_when_run_twice(project):
    model = {"type": "als", "rank": 4, "iterations": 2, "warm_start": True}
    write_events(project, random_events(3), model=model, limits={"events_per_block": 400})
    assert "starts afresh" in project.run("run", "--as-of", CUT)
    assert "starts from the stored vectors" in project.run("run")
    once = project.table("recommendations").sort_by([("user_id", "ascending"), ("rank", "ascending")])
    project.run("run")
    assert project.table("recommendations").sort_by([("user_id", "ascending"), ("rank", "ascending")]) == once


def test_a_half_loaded_day_is_refused_until_forced(project):
    table = random_events(4, users=300, items=300, events=9000)
    write_events(project, table, model="popular")
    project.run("run", "--as-of", "1970-01-30")
    half = "--as-of", "1970-01-31", "--set", "events.where=timestamp < '1970-01-30' OR user_id < 100"
    assert "looks half loaded" in project.refusal("run", *half)
    assert "looks half loaded" in project.refusal("check", *half)
    project.run("check", *half, "guards.closed=1970-01-30")
    assert "looks stalled" in project.refusal("run", "--set", "events.where=timestamp < '1970-01-25'")
    project.run("run", *half, "--force")
    project.run("run", *half)


def test_a_refresh_passes_over_the_model_of_a_superseded_as_of(project):
    table = random_events(11)
    write_events(project, pa.concat_tables([table, events_table([(1, 1, 32)])]), model="popular")
    project.run("run")
    write_events(project, table, model="cooccurrence")
    project.run("run")
    write_events(project, pa.concat_tables([table, events_table([(1, 1, 33)])]), model="cooccurrence")
    project.run("prepare")
    assert "Loading the cooccurrence model as of 1970-01-30" in project.run("recommend")


def test_rollback_takes_back_one_night_of_separate_jobs(project):
    write_events(project, random_events(5), model="popular", related={"bought_together": {}})
    names = "recommendations", "popular", "related"
    project.run("run", "--as-of", CUT)
    before = [sorted(map(str, project.table(name).to_pylist())) for name in names]
    for job in ("prepare", "recommend", "related", "related"):
        project.run(job)
    project.run("rollback")
    assert [sorted(map(str, project.table(name).to_pylist())) for name in names] == before
    assert "nothing to score" in project.run("evaluate", "--due", "--as-of", "1970-01-27")
    project.run("evaluate", "--due", "--as-of", "1970-01-29")
    assert project.table("metrics")["as_of"].unique().to_pylist() == [datetime(1970, 1, 21, tzinfo=UTC)]


def test_a_user_who_left_the_source_is_gone_once_keep_has_passed(project):
    rows = [(f"user-{user}-end", (user * n) % 23, n, 1.0 + n % 5) for user in range(1, 9) for n in range(1, 12)]
    (project.folder / "pairs.csv").write_text("user_id,item_id\nuser-1-end,1\nuser-2-end,1\n")
    keep = dict.fromkeys(["logs", "models", "lists", "versions", "report"], "1s")
    settings = {"model": "popular", "horizon": "1s", "keep": keep, "ratings": {"pairs": {"path": "pairs.csv"}}}
    write_events(project, events_table(rows, "value"), **settings, wide=True)
    project.run("run")
    project.run("ratings")
    theirs = [project.output / name for name in ("recommendations/notes.txt", "report.html", "_alsolike/lists/x")]
    for path in theirs:
        path.write_text("mine")
    write_events(project, events_table([row for row in rows if row[0] != "user-1-end"], "value"), **settings)
    project.run("run")
    time.sleep(2)
    project.run("clean")
    stored = b"".join(path.read_bytes() for path in project.output.rglob("*") if path.is_file())
    assert (b"user-1-end" in stored, b"user-2-end" in stored) == (False, True)
    assert all(path.read_text() == "mine" for path in theirs)
    live = DeltaTable(project.output / "recommendations").file_uris()
    assert len(list(project.output.glob("recommendations/*.parquet"))) == len(live)
    assert len(project.lists()) == len(project.table("recommendations_wide")) == 7
    assert project.table("predicted_ratings")["user_id"].to_pylist() == ["user-2-end"]
    assert "no earlier version" in project.refusal("rollback")


def test_erase_reaches_predicted_ratings_and_the_report_and_spares_evaluate(project):
    table = random_events(6)
    table = table.append_column("value", pa.array([1.0 + number % 5 for number in range(len(table))]))
    (project.folder / "pairs.csv").write_text("user_id,item_id\n7,1\n8,1\n")
    write_events(project, table, model="popular", explain=True, ratings={"pairs": {"path": "pairs.csv"}})
    for job in ("run", "report", "ratings"):
        project.run(job, "--as-of", CUT)
    assert "the user '008'. The others are erased" in project.refusal("erase", "--user", "7", "008", writes=True)
    assert [str(user) for user in project.table("predicted_ratings")["user_id"].to_pylist()] == ["8"]
    assert (7 in project.lists(), 8 in project.lists()) == (False, True)
    assert not (project.output / "report.html").exists()
    assert "ndcg" in project.run("evaluate", "--as-of", CUT)


def test_erase_reaches_a_models_user_vectors_and_it_can_still_be_chosen(project):
    """No item has these users' ids, and so none has their hashes."""
    write_events(project, random_events(9), model={"type": "hybrid", "rank": 2, "epochs": 1})
    run = mlflow_run(project.run("run")).info.run_id
    others = {user: items for user, items in project.lists().items() if user != 57}
    project.run("erase", "--user", "57")
    (model,) = project.output.glob("_alsolike/models/*/model*")
    hashes = (Ids.encode(pa.array([user]))[0].hashes.tobytes() for user in ("57", "58"))
    assert [user in model.read_bytes() for user in hashes] == [False, True]
    without = "--set", "events.where=user_id != 57", f"refresh.model=runs:/{run}"
    project.run("prepare", *without)
    project.run("recommend", *without)
    assert project.lists() == others


def test_a_refresh_of_auto_shows_an_item_that_has_just_become_popular(project):
    write_events(project, table := random_events(10, items=200), model="auto")
    project.run("run")
    newer = events_table([(user, 777, 30) for user in range(50)])
    write_events(project, pa.concat_tables([table, newer]), model="auto")
    project.run("prepare")
    project.run("recommend")
    assert [row["item_id"] for row in project.table("popular").to_pylist() if row["rank"] == 1] == [777]
    assert {user for user, items in project.lists().items() if 777 in items} == set(range(50, 60))


def test_tables_are_registered_in_a_catalog_but_never_over_another(project, spark):
    write_events(project, random_events(7), model="popular", catalog="shop")
    assert "no database 'shop'" in project.refusal("run")
    spark.sql("CREATE DATABASE shop")
    spark.range(1).write.saveAsTable("shop.popular")
    assert "is another table" in project.refusal("run")
    spark.sql("DROP TABLE shop.popular")
    for k in (2, 3):
        project.run("run", "--set", f"k={k}", f"explain={k == 3}")
        assert spark.table("shop.recommendations").count() == 60 * k
    assert "because" in spark.table("shop.recommendations").columns


@pytest.mark.parametrize("verbose", [[], ["--verbose"]])
def test_credentials_reach_neither_the_log_nor_mlflow(project, verbose):
    events = {"path": str(project.folder / "events.parquet"), "options": {"fs.azure.account.key": "hunter2-a"}}
    secrets = {"spark.hadoop.fs.s3a.secret.key": "hunter2-b"}
    write_events(project, random_events(8), model="popular", events=events, spark=secrets)
    printed = project.run("check", *verbose)
    assert "hunter2" not in printed + str(mlflow_run(printed).data)
