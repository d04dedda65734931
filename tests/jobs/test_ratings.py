"""`alsolike ratings`, as the command runs it."""

import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from alsolike.ratings.comparison import PREDICTORS
from helpers import log_of, mlflow_run, write_events
from rated_logs import compare, predict, random_ratings, values_of

STARS = "who,film,stars,note,blank,timestamp\n" + "".join(
    f"00{row % 3},0{row % 4},{row / 2},good,,{1_600_000_000 + row}\n" for row in range(1, 11)
)


def on_stars(project, value="stars", **config):
    (project.folder / "stars.csv").write_text(STARS)
    events = {"path": "stars.csv", "user": "who", "item": "film"} | ({"value": value} if value else {})
    project.configure(events=events, **config)


def test_it_compares_and_predicts_with_the_best(project):
    table, pairs = random_ratings(0), [(1, 2), (1, 2), (2**40, 2), (3, 77), (None, 2)]
    pq.write_table(pa.table(list(zip(*pairs, strict=True)), ["user_id", "item_id"]), project.folder / "pairs.parquet")
    repeated = pa.concat_tables([table, table.set_column(2, "timestamp", pa.array([-1] * len(table)))])
    write_events(project, repeated, repeats=None, ratings={"split": "random", "pairs": {"path": "pairs.parquet"}})
    printed, metrics = project.run("ratings"), project.metrics()
    expected = values_of(compare(log_of(table), split="random"))
    assert {key: row["value"] for key, row in metrics.items()} == pytest.approx(expected)
    assert {(row["method"], row["k"]) for row in metrics.values()} == {("ratings_random", None)}
    for name in PREDICTORS:
        figures = " +".join(f"{expected[name, 'all', metric]:.3f}" for metric in ("mae", "mse", "rmse", "concordance"))
        assert re.search(rf"^{name} +{figures}$", printed, re.MULTILINE)
    assert "dropped 1: no user id or no item id" in printed
    assert mlflow_run(printed).data.metrics["mf.warm.mse"] == pytest.approx(expected["mf", "warm", "mse"])
    best = min(PREDICTORS, key=lambda name: expected[name, "all", "mse"])
    rows, ratings = project.table("predicted_ratings").to_pylist(), predict(log_of(table), best, pairs)
    assert sorted((row["user_id"], row["item_id"], row["model"]) for row in rows) == [
        (*pair, best) for pair in [(1, 2), (3, 77), (2**40, 2)]
    ]
    assert {(str(row["user_id"]), str(row["item_id"])): row["rating"] for row in rows} == pytest.approx(ratings)


def test_a_named_predictor_on_several_blocks_keeps_ids_as_text(project):
    table = random_ratings(1, ratings=300)
    table = table.set_column(0, "user_id", pa.array([f"{user:03}" for user in table["user_id"].to_pylist()]))
    (project.folder / "pairs.csv").write_text("item_id,user_id\n1,007\n2,7\n")
    predictors = ["constant", "user_median"]
    ratings = {"predictors": predictors, "predictor": "user_median", "pairs": {"path": "pairs.csv"}}
    write_events(project, table, ratings=ratings, limits={"events_per_block": 200})
    assert "1 of a user and 0 of an item that the log lacks" in project.run("ratings")
    expected = values_of(compare(log_of(table), predictors=predictors))
    assert {key: row["value"] for key, row in project.metrics().items()} == pytest.approx(expected)
    found = {(row["user_id"], row["item_id"]): row["rating"] for row in project.table("predicted_ratings").to_pylist()}
    assert found == predict(log_of(table), "user_median", [("007", 1), ("7", 2)])


@pytest.mark.parametrize(
    ("value", "message"),
    [("note", "column 'note' does not hold numeric"), ("blank", "column 'blank' does not hold"), (None, "'value'")],
)
def test_a_log_without_numeric_ratings_is_told_the_column(project, value, message):
    on_stars(project, value)
    assert message in project.refusal("ratings")


def test_pairs_without_their_columns_are_refused_before_any_work(project):
    (project.folder / "pairs.csv").write_text("who,movie\n001,01\n")
    on_stars(project, ratings={"pairs": {"path": "pairs.csv"}})
    assert "no column 'item_id'. Set `ratings.pairs.item`" in project.refusal("ratings")
