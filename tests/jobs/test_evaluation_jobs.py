"""evaluate on other people's lists, backtest, tune and report, as the command runs them."""

import importlib
import re
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

from alsolike.api import tuning
from alsolike.config.loading import load_config
from helpers import DAY, events_table, mlflow_run, random_events, write_events

CUT = "1970-01-21"
POPULAR = {"popular", "latest_popular", "all_time_popular"}


def test_long_wide_and_scored_copies_of_our_lists_score_the_same(project):
    write_events(project, random_events(0), wide=True)
    project.run("run", "--as-of", CUT)
    rows = project.table("recommendations").to_pandas()
    later = rows.assign(item_id=0, as_of=rows.as_of + pd.Timedelta("1D"))
    pd.concat([later, rows]).eval("points = -rank / 7").drop(columns=["rank"]).to_csv("scored.csv", index=False)
    pq.write_table(pa.table({"item_id": range(40), "vector": [[1.0, item % 2] for item in range(40)]}), "v.parquet")
    lists = {"wide": {"path": "out/recommendations_wide"}, "it's": {"path": "scored.csv", "score": "points"}}
    write_events(project, random_events(0), evaluation={"k": [3, 10], "lists": lists, "vectors": {"path": "v.parquet"}})
    assert "no clear winner" in project.run("evaluate", "--as-of", CUT)
    metrics = (
        project.table("metrics").to_pandas().pivot(index=["slice", "metric", "k"], columns="model", values="value")
    )
    assert metrics["cooccurrence"].tolist() == metrics["wide"].tolist() == metrics["it's"].tolist()
    assert metrics["wide"]["all", "less_wrong", 3] > 0.7
    comparisons = project.table("comparisons").to_pandas().set_index(["model", "versus", "slice", "metric", "k"])
    gap = metrics["cooccurrence"]["all", "ndcg", 3] - metrics["popular"]["all", "ndcg", 3]
    assert comparisons["value"]["cooccurrence", "popular", "all", "ndcg", 3] == pytest.approx(gap)
    assert "Give --as-of" in project.refusal("evaluate")
    assert "has no lists whose as_of" in project.refusal("evaluate", "--as-of", "1970-01-10")


def test_ndcg_is_the_referees(project, public_logs, monkeypatch):
    monkeypatch.syspath_prepend(public_logs.parent / "quality")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    referee = importlib.import_module("referee")
    events = random_events(1, users=200)
    lists = {user: [(user + 3 * rank) % 21 for rank in range(12)] for user in range(150)}
    pd.Series(lists).apply(pd.Series).rename_axis("user_id").to_csv("theirs.csv")
    write_events(project, events, evaluation={"lists": {"theirs": {"path": "theirs.csv"}}})
    project.run("evaluate", "--as-of", CUT)
    log = pq.read_table("events.parquet").to_pandas().assign(event="buy")
    _, truth = referee.split(log, referee.Task(dict, CUT, "7d", "buy", repeats=False))
    assert project.metrics()["theirs", "warm", "ndcg"]["value"] == pytest.approx(referee.ndcg(lists, truth), abs=1e-9)


def test_backtest_scores_what_run_and_evaluate_would(project):
    settings = {
        "repeats": True,
        "backtest": {"models": ["als", "buy_again"], "folds": 2},
        "model": "als",
        "fallback": "buy_again",
    }
    write_events(project, random_events(2, users=150), **settings)
    printed = project.run("backtest", "--as-of", "1970-01-28")
    rows = project.table("metrics").to_pandas()
    assert rows.as_of.dt.day.value_counts().keys().sort_values().tolist() == [14, 21]
    assert set(rows[rows.metric == "seconds"].model) == {"als", *POPULAR, "popular_new", "buy_again", "most_frequent"}
    assert {"evalrs_score", "gini", "novelty", "diversity", "mred"} <= set(rows.metric)
    assert "over 2 folds" in printed
    assert all(
        f"\n{opening}, " in printed for opening in ("Against the strongest baseline", "On repeat items", "On new items")
    )
    pairs = set(project.table("comparisons").to_pandas()[["model", "versus"]].itertuples(index=False))
    project.run("backtest", "--as-of", "1970-01-28", "--set", "backtest.models=cooccurrence")
    both = project.table("comparisons").to_pandas()
    assert {frozenset(pair) for pair in pairs} < set(map(frozenset, both[["model", "versus"]].to_numpy()))
    assert (
        not both.assign(pair=[*map(frozenset, both[["model", "versus"]].to_numpy())])
        .duplicated(["as_of", "pair", "metric", "slice"])
        .any()
    )
    project.run("run", "--as-of", CUT)
    project.run("evaluate", "--as-of", CUT)
    rows = project.table("metrics").to_pandas().query("as_of.dt.day == 21 and model == 'als' and metric == 'ndcg'")
    by_method = rows.pivot(index="slice", columns="method", values="value")
    assert by_method["rolling"].tolist() == by_method["evaluate"].tolist()


def test_evalrs_folds_make_one_set_of_rows(project):
    write_events(project, random_events(3, users=100, events=2000), backtest={"split": "evalrs", "folds": 2, "core": 3})
    project.run("backtest")
    assert len(project.metrics()) == len(project.table("metrics"))
    assert (
        project.metrics()["cooccurrence", "all", "hit_rate"]["value"]
        > project.metrics()["popular", "all", "hit_rate"]["value"]
    )


def test_tune_resumes_hides_the_last_window_and_writes_a_config(project, monkeypatch):
    write_events(project, random_events(4, users=150), model="als", tune={"trials": 4, "folds": 1})
    score, seen = tuning._score, []

    def interrupted(config, folds):
        seen.append([fold.past.summary.as_of / DAY for fold in folds])
        if len(seen) == 3:
            raise RuntimeError("power cut")
        return score(config, folds)

    monkeypatch.setattr(tuning, "_score", interrupted)
    assert "power cut" in project.refusal("tune", "--as-of", "1970-01-28", writes=True)
    printed = project.run("tune", "--as-of", "1970-01-28")
    assert (seen, "Resuming after 2 trials" in printed) == ([[13]] * 5, True)
    assert {row.day for row in project.table("metrics")["as_of"].to_pylist()} == {21}
    assert {model for model, _, _ in project.metrics()} == {"als tuned", "als", *POPULAR}
    parent = mlflow_run(printed).info
    trials = MlflowClient().search_runs([parent.experiment_id], f"tags.mlflow.parentRunId = '{parent.run_id}'")
    assert [{"model.alpha", "model.confidence.half_life"} <= set(trial.data.params) for trial in trials] == [True] * 2
    assert load_config(project.folder / "tuned.yaml").model.type == "als"
    assert "only keys under" in project.refusal("tune", "--set", "tune.space={k: [1, 2]}")
    assert "Did you mean 'rank'" in project.refusal("tune", "--set", "tune.space={model.rnak: [1, 2]}")
    assert "not from `tune`" in project.refusal("tune", "--set", "tune.write_to=conf.yaml")
    printed = project.run(
        "tune",
        "--set",
        "tune.space={model.rank: [1024]}",
        "tune.trials=2",
        "limits.model_size=99KiB",
        "spark.spark.my.password=abc",
    )
    assert load_config(project.folder / "tuned.yaml").spark == {"spark.my.password": "***"}
    assert ("cannot be used" in printed, "the config as it was" in printed) == (True, True)
    shutil.copy("tuned.yaml", "conf.yaml")
    project.run("run")
    assert len(project.lists()) > 140


def test_the_report_in_a_browser(project):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    title = "<img src=x onerror=\"document.title='run'\"> $a_$ {{7*7}}"
    pq.write_table(pa.table({"item_id": range(40), "Title": [title] + ["plain"] * 39}), "items.parquet")
    settings = {
        "items": {"path": "items.parquet"},
        "model": {"type": "als", "name": "<b>$_$"},
        "report": {"examples": 25},
    }
    write_events(project, random_events(5, users=150), evaluation={"slices": "item.Title"}, **settings)
    logged = MlflowClient().download_artifacts(mlflow_run(project.run("report")).info.run_id, "report.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"]).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((project.output / "report.html").as_uri())
        assert page.title().startswith("alsolike report")
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
        assert title in page.locator("details").first.text_content()
        assert "<b>$_$" in page.locator(".verdict").text_content()
        assert page.locator("details:visible").count() == 25
        page.fill("#search", "no such thing")
        assert page.locator("details:visible").count() == 0
        page.goto(f"file://{logged}")
        assert (page.locator("details").count(), page.locator("table").count()) == (0, 2)


def test_the_verdict_is_against_the_strongest_baseline_and_carousels_have_theirs(project):
    """Each household buys its own staple every week, and something else now and then."""
    staples = [(user, 100 + user, day) for user in range(60) for day in range(1, 28, 3)]
    table = pa.concat_tables([random_events(0, events=300), events_table(staples)])
    write_events(project, table, repeats=True, k=1, related=["bought_together"], model="trending")
    project.run("run", "--as-of", CUT)
    printed, metrics = project.run("evaluate", "--as-of", CUT), project.metrics()
    assert metrics["most_frequent", "repeat", "hit_rate"]["value"] == 1
    assert (
        metrics["most_frequent", "new", "hit_rate"]["value"]
        == metrics["popular_new", "repeat", "hit_rate"]["value"]
        == 0
    )
    assert re.search(r"Against the strongest baseline, (most_frequent|buy_again) wins: \w+ leads trending", printed)
    assert re.search(r"On new items, .*popular", printed)
    labels = ["", " popular baseline", " most_often_together baseline"]
    recalls = [metrics[f"related.bought_together{label}", "all", "recall"] for label in labels]
    assert len({row["users"] for row in recalls}) == 1
    assert f"{recalls[0]['value']:.4f} against {max(row['value'] for row in recalls[1:]):.4f}" in printed


def test_a_fold_with_a_lookback_scores_what_that_nights_run_would(project):
    write_events(project, random_events(2, users=150, events=2500, days=40), backtest={"folds": 2})
    options = ["--set", "events.lookback=9d"]
    project.run("backtest", "--as-of", "1970-02-04", *options)
    project.run("run", "--as-of", CUT, *options)
    project.run("evaluate", "--as-of", CUT, *options)
    rows = project.table("metrics").to_pandas().query("as_of.dt.day == 21 and metric == 'ndcg'")
    by_method = rows.pivot(index=["model", "slice"], columns="method", values="value")
    assert by_method["rolling"].tolist() == by_method["evaluate"].tolist()
