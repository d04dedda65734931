"""Reading logs with Spark."""

import csv
from datetime import UTC, datetime
from decimal import Decimal
from random import Random
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chispa import assert_df_equality
from pyspark.sql import functions as F

from alsolike.errors import InputError
from alsolike.io.sources.events import EventSource
from alsolike.io.sources.inputs import InputSettings, read_log
from helpers import histories, log_of

NOON = 1_706_702_400  # 2024-01-31T12:00:00Z
ROWS = [("007", 'a,"b"', datetime(2024, 1, 31, 12, tzinfo=UTC)), ("NA", "ü", datetime(1969, 12, 31, tzinfo=UTC))]
SCHEMA = "user_id string, item_id string, timestamp timestamp"


def assert_same(found, expected):
    assert_df_equality(found, expected, ignore_nullable=True, ignore_row_order=True, ignore_metadata=True)


@pytest.mark.parametrize("kind", ["csv", "json", "parquet", "delta", "table"])
def test_every_format_gives_the_same_events(spark, tmp_path, kind):
    events, path = spark.createDataFrame(ROWS, SCHEMA), str(tmp_path / "my [log]")
    if kind == "table":
        events.write.saveAsTable("clicks", mode="overwrite")
    else:
        events.write.options(header=True, escape='"').save(path, kind)
    found, _ = EventSource(**{"table": "clicks"} if kind == "table" else {"path": path}).read(spark, "UTC")
    assert_same(found.select(events.columns), events.withColumn("timestamp", F.unix_micros("timestamp")))


def test_where_reads_text_as_numbers_without_changing_ids(spark, tmp_path):
    lines = ["Customer ID,item.id,TIMESTAMP,cost", "17850.0,007,1,0.85", "17851.0,008,2,0", "0,009,3,2"]
    (tmp_path / "log.csv").write_text("\n".join(lines))
    where = "cost > 0 AND `Customer ID` > 0 AND `item.id` LIKE '00%'"
    source = EventSource(path=str(tmp_path / "log.csv"), user="customer id", item="item.id", where=where)
    found, rows = source.read(spark, "UTC")
    assert rows == 3
    assert [row[:3] for row in found.collect()] == [("17850.0", "007", 10**6)]


def test_several_sources_with_attributes(spark, tmp_path):
    times = pa.array([10**18, 10**18 + 10**9], pa.timestamp("ns"))
    pq.write_table(pa.table({"user_id": [1.0, None], "item_id": [5, 6], "timestamp": times}), tmp_path / "a.parquet")
    (tmp_path / "b.csv").write_text("user_id,item_id,timestamp\n1,6.0,2020-01-01\n2,5,2020-01-01\n")
    (tmp_path / "items.csv").write_text("item_id,title\n5,five\n5,five\n7,seven\n")
    (tmp_path / "users.csv").write_text("user_id,country\n2,FR\n2,FR\n3,DE\n")
    events = [{"path": str(tmp_path / "a.parquet"), "kind": "view"}, {"path": str(tmp_path / "b.csv"), "kind": "buy"}]
    tables = {name: {"path": str(tmp_path / f"{name}.csv")} for name in ("items", "users")}
    prepared = read_log(InputSettings(events=events, **tables), spark, None, 1000)
    (block,), catalogue = prepared.log.blocks.collect(), prepared.log.catalogue
    assert histories(prepared.log) == {"1": ["5", "6"], "2": ["5"]}
    assert (prepared.dropped, prepared.id_types.names()) == ({"no user id": 1}, {"user": "string", "item": "string"})
    titles = dict(zip(catalogue.ids.text.to_pylist(), catalogue.attributes["title"].to_pylist(), strict=True))
    countries = dict(zip(block.users.text.to_pylist(), block.attributes["country"].to_pylist(), strict=True))
    assert (titles, countries) == ({"5": "five", "6": None, "7": "seven"}, {"1": None, "2": "FR"})


def test_nanoseconds_without_a_zone_are_in_the_configs_zone(spark, tmp_path):
    times = pa.array([(NOON + 9 * 3600) * 10**9 + 999, 0], pa.timestamp("ns"))
    pq.write_table(pa.table({"user_id": [1, 2], "item_id": [1, 2], "my time": times}), tmp_path / "log.parquet")
    source = EventSource(path=str(tmp_path), time="my time", where="`my time` > '2024-01-01'")
    assert [row.timestamp for row in source.read(spark, "Asia/Tokyo")[0].collect()] == [NOON * 10**6]


def test_plain_subfolders_and_partitions_are_read(spark, tmp_path):
    for name in ("plain/today.csv", "plain/2023/old.csv", "parts/item_id=007/a.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("user_id,timestamp\na,1\n")
    assert EventSource(path=str(tmp_path / "plain")).open(spark).count() == 2
    assert EventSource(path=str(tmp_path / "parts")).open(spark).first().item_id == "007"


def test_blanks_mixed_units_and_text_comparisons(spark, tmp_path):
    rows = [f"1,5,{NOON},NA,2.5", f"2,5,{NOON}000,3,1", f"3,5,{NOON},3,NA"]
    (tmp_path / "log.csv").write_text("\n".join(["user_id,item_id,timestamp,value,cost", *rows]))
    source = EventSource(path=str(tmp_path), where="cost > 0 AND item_id != 'POST'")
    found = source.read(spark, "UTC")[0].collect()
    assert [(row.timestamp, row.value) for row in found] == [(NOON * 10**6, None), (NOON * 10**6, 3)]


def test_a_small_unreadable_source_is_not_hidden_by_a_large_one(spark, tmp_path):
    (tmp_path / "views.csv").write_text("user_id,item_id,timestamp\n" + "a,b,2020-01-01\n" * 99)
    (tmp_path / "orders.csv").write_text("user_id,item_id,timestamp\na,b,2020-01-01\na,b,0001-01-01\n")
    inputs = InputSettings(events=[{"path": str(tmp_path / name)} for name in ("views.csv", "orders.csv")])
    with pytest.raises(InputError, match=r"1 of 2 rows of .*orders.csv have no readable time"):
        read_log(inputs, spark, None, 1000)


def test_ids_from_a_plan_that_spark_recomputes_are_read_once(spark):
    unstable = F.udf(lambda: __import__("uuid").uuid4().hex).asNondeterministic()
    events = spark.range(50).select(
        unstable().alias("user_id"), unstable().alias("item_id"), F.col("id").alias("timestamp")
    )
    events.createOrReplaceTempView("unstable")
    log = read_log(InputSettings(events={"table": "unstable"}), spark, None, 1000).log
    assert histories(log) == histories(log)
    assert sorted(item for (item,) in histories(log).values()) == sorted(log.catalogue.ids.text.to_pylist())


def test_ids_that_are_neither_text_nor_numbers_are_refused(spark):
    spark.createDataFrame(
        [([1], Decimal(1), 1)], "user_id array<int>, item_id decimal, timestamp long"
    ).createOrReplaceTempView("odd")
    with pytest.raises(InputError, match="user_id column holds array"):
        read_log(InputSettings(events={"table": "odd"}), spark, None, 1000)


def test_random_ids_come_back_from_a_csv_file(spark, tmp_path):
    random = Random(0)
    letters = "0123456789abcXYZ-_.,;|:\"'#\\éжд商品🙂 \t\n"
    items = ["x" + "".join(random.choices(letters, k=random.randrange(12))) + "x" for _ in range(900)]
    users = [
        str(random.choice([-(2**63) + number, 2**53 + number, f"00{number}", UUID(int=number)]))
        for number in range(900)
    ]
    with (tmp_path / "log.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("user_id", "item_id"), *zip(users, items, strict=True)])
    found, _ = EventSource(path=str(tmp_path)).read(spark, "UTC")
    assert histories(log_of(found.toArrow())) == {user: [item] for user, item in zip(users, items, strict=True)}


def test_deltas_files_are_never_read_as_plain_parquet(spark, tmp_path):
    rows = spark.range(10).select(
        F.col("id").alias("user_id"), F.lit(1).alias("item_id"), F.lit("2024-01").alias("month")
    )
    for _ in range(2):
        rows.write.save(str(table := tmp_path / "lake/src"), "delta", "overwrite", "month")
    (tmp_path / "link").symlink_to(table / "month=2024-01")
    for path in (table, tmp_path / "lake", tmp_path / "lake/s*"):
        assert EventSource(path=str(path), format="parquet").open(spark).count() == 10
    for path in (table / "month=2024-*", table / "*", next(table.glob("month*/*.parquet")), tmp_path / "link"):
        with pytest.raises(InputError, match=r"reaches into the Delta table .*lake/src, "):
            EventSource(path=str(path)).open(spark)


def test_only_the_files_that_a_streaming_job_committed_are_read(spark, tmp_path):
    spark.createDataFrame(ROWS, SCHEMA).coalesce(1).write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema(SCHEMA).parquet(str(tmp_path / "in")).writeStream.trigger(availableNow=True)
    stream.start(str(sink := tmp_path / "sink"), checkpointLocation=str(tmp_path / "state")).awaitTermination()
    (sink / "part-of-a-failed-task.parquet").write_bytes(next(sink.glob("*.parquet")).read_bytes())
    assert EventSource(path=str(sink)).open(spark).count() == len(ROWS)


@pytest.mark.parametrize(
    ("path", "output", "is_inside"),
    [("", "out", True), ("", "", True), ("*", "a/out", True), ("*.csv", "out", False), ("", "_out", False)],
)
def test_an_output_inside_the_source_is_refused_on_the_first_night(project, path, output, is_inside):
    (folder := project.folder / "log").mkdir()
    (folder / "a.csv").write_text("user_id,item_id\na,x\n")
    project.configure(events={"path": str(folder / path)}, output=str(folder / output), repeats=True)
    printed = project.refusal("check") if is_inside else project.run("check")
    assert ("`output` lies inside the source" in printed) == is_inside


def test_side_tables_take_the_events_names_and_check_shows_their_files(project):
    files = {
        "log/a.csv": "who,sku\n" + "".join(f"u{user},i{item}\n" for user in range(4) for item in range(user + 1)),
        "log/empty.csv": "who,sku\n",
        "items.csv": "Our range\nSKU,stock\ni0,1\ni1,1\ni2,NaN\ni3,1\n",
        "never.csv": "Who,sku\nu0,i1\n",
        "some.csv": "who\nu0\n",
    }
    (project.folder / "log").mkdir()
    for name, text in files.items():
        (project.folder / name).write_text(text)
    project.configure(
        events={"path": "log", "user": "who", "item": "sku"},
        items={"path": "items.csv"},
        rules={"exclude": {"path": "never.csv"}, "eligible": "stock > 0"},
        refresh={"users": {"path": "some.csv"}},
        model="popular",
        repeats=False,
    )
    printed = " ".join(project.run("check").replace(str(project.folder), "").split())
    assert "events 10 /log/a.csv events 0 /log/empty.csv events 10 all 2 files items 4 /items.csv exclude 1" in printed
    project.run("run")
    project.run("recommend")
    assert project.lists()["u0"] == ["i3"]
