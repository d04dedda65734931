"""The jobs as the command runs them, on real Delta tables and a real MLflow store."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyspark.ml.evaluation import RankingEvaluator

import helpers
from helpers import (
    DAY,
    as_text,
    events_table,
    histories,
    items_only,
    log_of,
    mlflow_run,
    random_events,
    recommend,
)

CUT = "1970-01-21"


def write_events(project, table, model="cooccurrence", **config):
    """With a model that is quicker than the default."""
    helpers.write_events(project, table, model=model, **config)


@pytest.mark.parametrize("model", ["cooccurrence", "als"])
def test_separate_jobs_on_many_blocks_give_the_lists_made_in_memory(project, model):
    table = random_events(0, users=900, events=20_000)
    write_events(project, table, model=model, limits={"events_per_block": 4000})
    project.run("prepare", "--as-of", CUT)
    project.run("train")
    project.run("recommend")
    expected = recommend(log_of(table, as_of=20 * DAY, events_per_block=4000), model, 10)
    assert as_text(project.lists()) == items_only(expected)


def test_run_publishes_tables_and_tracks_itself(project):
    write_events(project, random_events(1), k=3)
    printed = project.run("run", "--as-of", CUT)
    rows, popular = project.table("recommendations"), project.table("popular").sort_by("rank")
    assert rows.column_names == ["user_id", "rank", "item_id", "score", "source", "as_of"]
    assert popular.column_names == ["segment", "rank", "item_id", "score", "as_of"]
    assert set(rows["as_of"].to_pylist()) == {datetime(1970, 1, 21, tzinfo=UTC)}
    assert (len(rows), popular["rank"].to_pylist()) == (180, [1, 2, 3])
    assert "Read 900 rows" in printed
    run = mlflow_run(printed)
    assert (run.info.status, run.data.params["model.type"], run.data.params["k"]) == ("FINISHED", "cooccurrence", "3")
    assert (run.data.metrics["input.rows"], run.data.metrics["delta_version.recommendations"]) == (900, 0)
    assert run.data.metrics["seconds.fit"] > 0
    (commit,) = DeltaTable(project.output / "recommendations").history()
    assert json.loads(commit["userMetadata"])["run"] == run.data.tags["alsolike.run"]


def test_evaluate_agrees_with_spark_and_a_backfill_displaces_nothing(project, spark):
    table = pa.concat_tables([random_events(2), events_table([(99, 0, 22), (99, 39, 22)])])
    write_events(project, table, k=5, evaluation={"slices": []}, limits={"events_per_block": 300})
    project.run("run", "--as-of", CUT)
    lists, popular = as_text(project.lists()), project.table("popular").sort_by("rank")["item_id"].to_pylist()
    printed = project.run("evaluate", "--as-of", CUT)
    metrics = project.metrics()

    past, both = (histories(log_of(table, as_of=day * DAY)) for day in (20, 27))
    truth = {user: new for user, items in both.items() if (new := set(items) - set(past.get(user, [])))}
    pairs = [([*map(float, lists.get(user, popular))], [*map(float, wanted)]) for user, wanted in truth.items()]
    frame = spark.createDataFrame(pairs, "prediction array<double>, label array<double>")
    for ours, theirs in {
        "ndcg": "ndcg",
        "map": "meanAveragePrecision",
        "recall": "recall",
        "precision": "precision",
    }.items():
        expected = RankingEvaluator(metricName=f"{theirs}AtK", k=5).evaluate(frame)
        assert metrics["cooccurrence", "all", ours]["value"] == pytest.approx(expected, abs=1e-9)
    assert [metrics["popular", name, "mrr"]["users"] for name in ("all", "cold")] == [len(truth), 1]
    ndcg = metrics["cooccurrence", "warm", "ndcg"]["value"]
    assert f"{ndcg:.4f}" in printed
    assert mlflow_run(printed).data.metrics["cooccurrence.warm.ndcg_at_5"] == ndcg

    project.run("run")
    newest = project.lists()
    project.run("run", "--as-of", "1970-01-15")
    assert project.lists() == newest != {}
    project.run("evaluate", "--as-of", CUT)
    assert project.metrics() == metrics
    project.run("evaluate", "--as-of", "1970-01-15")
    assert len(project.table("metrics")) == 2 * len(metrics) - 4 * 10  # no cold users then
    project.run("evaluate", "--as-of", CUT, "--set", "k=2")
    assert set(project.table("metrics")["k"].to_pylist()) == {2, 5}
    assert len(project.table("metrics")) == 3 * len(metrics) - 4 * 10
    assert "No lists are stored for 1970-01-02" in project.refusal("evaluate", "--as-of", "1970-01-02")
    assert "no events in the horizon" in project.refusal("evaluate")
    assert "has not passed in the log" in project.refusal("evaluate", "--as-of", CUT, "--set", "horizon=20d")
    assert "has not passed" in project.refusal("evaluate", "--as-of", CUT, "--set", "horizon=99999d")


def test_ids_keep_their_values_and_the_published_type(project):
    big, wide = [2**62 + 1, 2**62 + 2], [Decimal(10**25), Decimal(10**25 + 1)]
    write_events(project, events_table([(big[0], wide[0], 1), (big[1], wide[1], 1)]))
    project.run("run")
    assert project.lists() == {big[0]: [wide[1]], big[1]: [wide[0]]}
    write_events(project, events_table([("1", wide[0], 2), ("2", wide[1], 2)]))
    project.run("run")
    assert project.lists() == {1: [wide[1]], 2: [wide[0]]}
    write_events(project, events_table([("007", wide[0], 3), ("7", wide[1], 3)]))
    assert "id_types" in project.refusal("run")
    project.run("run", "--set", "id_types.user=string")
    assert project.lists() == {"007": [wide[1]], "7": [wide[0]]}


def test_a_run_without_rows_displaces_nothing(project):
    write_events(project, events_table([("a", "x", 1), ("b", "y", 1)]))
    project.run("run")
    write_events(project, events_table([("a", "x", 2)]))
    project.run("prepare")
    assert "No user has an item left" in project.refusal("recommend")
    assert project.lists() == {"a": ["y"], "b": ["x"]}


def test_a_model_from_after_as_of_or_half_written_is_never_used(project):
    write_events(project, random_events(3))
    project.run("prepare")
    project.run("train")
    project.run("prepare", "--as-of", CUT)
    assert "Run `alsolike train` first" in project.refusal("recommend")
    project.run("train")
    max((project.output / "_alsolike/models").glob("*/manifest.json")).unlink()
    assert "Run `alsolike train` first" in project.refusal("recommend")
    assert "sources have changed" in project.refusal("train", "--set", "events.lookback=3d")


def test_old_steps_are_cleaned_up_and_nothing_else(project):
    write_events(project, random_events(3), keep={"logs": "1s"})
    project.run("prepare", "--as-of", "1970-01-10")
    project.run("prepare")
    (logs := project.output / "_alsolike/logs").joinpath("notes.txt").touch()
    project.run("prepare", "--as-of", CUT)
    assert sorted(path.name.rpartition("_")[2] for path in logs.iterdir()) == [
        str(20 * DAY),
        str(29 * DAY + 1),
        "notes.txt",
    ]


def test_mllib_finds_what_our_solver_finds_without_overflowing_its_stack(project):
    table = random_events(4)
    model = {"type": "als", "rank": 2, "iterations": 30, "confidence": {"half_life": "none"}}
    write_events(project, table, model=model | {"solver": "mllib"}, k=3)
    project.run("run")
    expected = {
        (user, item): score for user, rows in recommend(log_of(table), model, 40).items() for item, score, _ in rows
    }
    rows = project.table("recommendations").to_pylist()
    assert np.abs([row["score"] - expected[str(row["user_id"]), str(row["item_id"])] for row in rows]).max() < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "events.path=nowhere.csv"], "There is no file at"),
        (
            ["--set", "events.user=usrid"],
            "no column 'usrid'. Set `events.user` to the right one. Did you mean 'user_id'?",
        ),
        (["--set", "events.where=cost > 0"], "`where: cost > 0` does not work"),
        (["--set", "events.where=user_id < 0"], "The log has no rows"),
        (["--set", "target=purchase"], "`target` names 'purchase', but no event"),
        (["--set", "repeats=null"], "Set `repeats: true`"),
        (["--set", "limits.model_size=1KiB"], "Lower `model.neighbours`"),
        (["--set", "hroizon=1d"], "Did you mean 'horizon'?"),
        (["--as-of", "1980-01-01", "--set", "events.lookback=1d"], "older than `lookback`"),
        (["--as-of", "1969-01-01"], "no events before 1969-01-01"),
        (["--as-of", "2999-01-01"], "is in the future"),
        (["--as-of", "yesterday"], "is not a time"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(project, options, message):
    write_events(project, random_events(5))
    assert message in project.refusal("run", *options)


def test_an_error_on_an_executor_is_one_message_too(project):
    write_events(project, events_table([(1.5, "x", 1)]))
    assert project.refusal("run").startswith("alsolike: An id column holds floating-point numbers such as 1.5")


@pytest.mark.parametrize("delta", [False, True])
def test_foreign_data_is_never_overwritten(project, delta):
    write_events(project, random_events(5))
    (theirs := project.output / "recommendations").mkdir(parents=True)
    if delta:
        write_deltalake(theirs, pa.table({"a": [1]}))
    else:
        (theirs / "notes.txt").write_text("mine")
    assert "alsolike did not write" in project.refusal("run")


@pytest.mark.parametrize(("model", "least"), [("als", 0.24), ("cooccurrence", 0.131)])
def test_the_retail_log(project, public_logs, model, least):
    columns = {"user": "CustomerID", "item": "StockCode", "time": "InvoiceDate", "where": "Quantity > 0"}
    events = {"path": str(public_logs / "online-retail/by-day"), **columns}
    project.configure(events=events, horizon="14d", repeats=True, model={"type": model})
    printed = project.run("run", "--as-of", "2011-11-25")
    assert "Read 541,909 rows" in printed
    assert "dropped 10,624: failed `where`" in printed
    project.run("evaluate", "--as-of", "2011-11-25")
    assert project.metrics()[model, "warm", "ndcg"]["value"] >= least
    assert len(project.lists()["17850"]) == 10
