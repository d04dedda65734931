"""Every job on tables that others maintain, and erasures of several kinds."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import alsolike
from alsolike.io.delta.tables import Table
from alsolike.jobs import erase
from maintenance import (
    ALL_FEATURES,
    FIRST,
    SECOND,
    THIRD,
    detail,
    expire_log,
    holding,
    rows_of,
    set_properties,
    sql,
    write_named_events,
)


def all_features(spark, folder):
    set_properties(spark, folder, ALL_FEATURES | {"delta.checkpointPolicy": "v2", "delta.checkpointInterval": 3})


def clustered(spark, folder):
    set_properties(spark, folder, {"delta.dataSkippingNumIndexedCols": 32})
    sql(spark, folder, "ALTER TABLE TABLE_ CLUSTER BY (user_id)")
    sql(spark, folder, "OPTIMIZE TABLE_")


def partitioned(spark, folder):
    rows = spark.read.load(str(folder), "delta")
    rows.write.save(str(folder), "delta", "overwrite", ["rank"], overwriteSchema=True)


def expired(spark, folder):
    expire_log(spark, folder)


def set_up(spark, folder):
    found = detail(spark, folder)
    return found["properties"], found["partitionColumns"], found["clusteringColumns"]


@pytest.mark.parametrize("maintain", [all_features, clustered, partitioned, expired])
def test_every_job_on_a_maintained_table(project, spark, maintain):
    project.output = project.folder / "o u%20t`${x}"
    write_named_events(project)
    folder = project.output / "recommendations"
    project.run("run", *FIRST)
    first = rows_of(spark, folder)
    maintain(spark, folder)
    theirs = set_up(spark, folder)
    project.run("run", *SECOND)
    sql(spark, folder, "DELETE FROM TABLE_ WHERE user_id = 'user-9-end'")
    project.run("rollback")
    assert rows_of(spark, folder) == first
    project.run("clean", "--now")
    live = {path.rpartition("/")[2] for path in spark.read.load(str(folder), "delta").inputFiles()}
    assert {path.name for path in folder.rglob("part-*.parquet")} == live
    assert "1970-01-20" in project.run("evaluate")

    project.run("erase", "--user", "user-0-end", "user-9-end")
    assert holding(project.output, "user-0-end") == holding(project.output, "user-9-end") == []
    assert rows_of(spark, folder) == [row for row in first if row[0] not in ("user-0-end", "user-9-end")]
    project.run("run", *THIRD, "--set", "explain=true")
    assert set_up(spark, folder)[1:] == theirs[1:]
    changed = dict(theirs[0].items() - set_up(spark, folder)[0].items())
    assert changed.keys() <= {"delta.columnMapping.maxColumnId"}


def test_rollback_keeps_later_properties_and_erase_needs_no_commit_of_ours(project, spark):
    write_named_events(project, wide=True)
    folder = project.output / "recommendations"
    project.run("run", *FIRST)
    first = rows_of(spark, folder)
    project.run("run", *SECOND)
    set_properties(spark, folder, ALL_FEATURES)
    project.run("rollback")
    assert rows_of(spark, folder) == first
    assert ALL_FEATURES.items() <= detail(spark, folder)["properties"].items()

    for name in ("recommendations", "recommendations_wide"):
        expire_log(spark, project.output / name)
    assert "no earlier version" in project.refusal("rollback")
    project.run("erase", "--user", "user-7-end", "--set", "wide=false")
    assert holding(project.output, "user-7-end") == []


@pytest.mark.parametrize(("job", "commits"), [(["clean", "--now"], True), (["erase", "--user", "user-7-end"], False)])
def test_somebodys_write_that_is_under_way_commits_whole_or_fails(project, spark, job, commits):
    write_named_events(project)
    project.run("run", *FIRST)
    project.run("run", *SECOND)
    folder, go_on = project.output / "recommendations", project.folder / "go on"
    before, files = rows_of(spark, folder), set(folder.glob("*.parquet"))

    def held_up(batches):
        for batch in batches:
            while batch["rank"][0].as_py() == 102 and not go_on.exists():
                time.sleep(0.1)
            yield batch

    schema = spark.read.load(str(folder), "delta").schema
    rows = spark.createDataFrame([(before[0][0], rank, *before[0][2:]) for rank in (101, 102)], schema)
    with ThreadPoolExecutor() as pool:
        append = pool.submit(rows.mapInArrow(held_up, rows.schema).write.save, str(folder), "delta", "append")
        try:
            while set(folder.glob("*.parquet")) == files and not append.done():
                time.sleep(0.1)
            project.run(*job)
        finally:
            go_on.touch()
        assert (append.exception() is None) == commits
    assert len(rows_of(spark, folder)) == len(before) + (2 if commits else -3)


def test_a_publishing_outlasts_somebodys_commit(project, spark, tmp_path):
    write_named_events(project)
    project.run("run", *FIRST)
    table, began, go_on = Table.under(spark, str(project.output), "recommendations"), tmp_path / "a", tmp_path / "b"

    def held_up(batches):
        began.touch()
        while not go_on.exists():
            time.sleep(0.1)
        yield from batches

    rows = spark.createDataFrame(table.read().limit(5).toArrow()).coalesce(1)
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(table.replace, rows.mapInArrow(held_up, rows.schema), 0, "next")
        while not began.exists() and not writer.done():
            time.sleep(0.1)
        set_properties(spark, table.path, {"team": "data"})
        go_on.touch()
        writer.result()
    assert (table.note()["run"], table.read().count()) == ("next", 5)


def test_erase_reaches_saved_models_and_names_what_it_may_not_change(project, spark, monkeypatch):
    write_named_events(project, evaluation={"fit_vectors": False}, report={"examples": 60})
    project.run("run", *FIRST)
    project.run("report", *FIRST)
    events = spark.read.parquet(str(project.folder / "events.parquet"))
    fitted = alsolike.read(events, repeats=False).fit({"type": "hybrid", "rank": 2, "epochs": 1})
    fitted.save(saved := project.output / "models/mine")
    others = sorted(row for row in fitted.recommend().collect() if row["user_id"] != "user-7-end")
    shutil.copy(project.folder / "events.parquet", export := project.output / "export.parquet")
    shutil.copy(project.output / "report.html", copy := project.output / "copy.html")
    (table := project.output / "USERS.CSV").write_text("Export\nage;User ID\n30;user-7-end\n")
    (array := project.output / "users.json").write_text('[\n {\n  "user_id": "user-7-end"\n }\n]')
    (latin := project.output / "latin.csv").write_text("user_id,town\nuser-7-end,Köln\n", "latin-1")
    (project.output / "notes.json").write_text('{"user_id": ')
    mapped = events.select("item_id", "user_id").coalesce(1).write.option("delta.columnMapping.mode", "name")
    mapped.save(str(lake := project.output / "mine/copy"), "delta")

    message = project.refusal("erase", "--user", "user-7-end", writes=True)
    assert str(lake) in message
    shutil.rmtree(lake)
    assert set(holding(project.output, "user-7-end")) == {export, copy, table, array, latin}
    for path in (export, copy, table, array, latin):
        assert str(path) in message
        path.unlink()
    project.run("erase", "--user", "user-7-end")  # although nothing has the user any more
    assert sorted(alsolike.load(saved).recommend().collect()) == others

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(erase, "_from_table", interrupted)
        assert alsolike.cli.main(["erase", "conf.yaml", "--user", "user-8-end"]) == 130
    project.run("erase", "--user", "user-8-end")
    assert holding(project.output, "user-8-end") == []


def test_a_user_who_is_only_in_an_earlier_version_is_found(project, spark):
    write_named_events(project)
    project.run("run", *FIRST)
    set_properties(spark, project.output / "recommendations", {"delta.columnMapping.mode": "name"})
    project.run("run", *SECOND)
    project.run("run", *THIRD, "--set", "events.where=user_id != 'user-7-end'")
    shutil.rmtree(project.output / "_alsolike")
    project.run("erase", "--user", "user-7-end")
    assert holding(project.output, "user-7-end") == []


def test_the_next_jobs_repair_tables_that_have_lost_files(project, spark):
    write_named_events(project)
    names = "recommendations", "popular", "metrics"
    for job in ("run", "evaluate"):
        project.run(job, *FIRST)
    before = [rows_of(spark, project.output / name) for name in names]
    for name in names:
        next((project.output / name).glob("*.parquet")).unlink()
    for job in ("run", "evaluate"):
        project.run(job, *FIRST)
    assert [rows_of(spark, project.output / name) for name in names] == before


def test_an_id_that_only_an_unreadable_row_mentions_costs_no_history(project):
    rows = [f"u{number % 30},i{number % 7},2024-01-{1 + number % 28:02}" for number in range(99)]
    (project.folder / "log.csv").write_text("\n".join(["user_id,item_id,timestamp", *rows, "stranger,i1,never", ""]))
    project.configure(events={"path": "log.csv"}, model="popular", repeats=True)
    project.run("run")
    project.run("run", "--set", "k=2")
    assert "Only unreadable rows that mention" in project.refusal("erase", "--user", "stranger", "i1", writes=True)
    assert holding(project.output, "stranger") == []
    project.run("rollback")
