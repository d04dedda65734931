"""What other programs do to our tables, and a search of the disk that does not go through alsolike."""

import os
import time

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from delta import DeltaTable

from alsolike.io.delta.vacuum import in_sql
from alsolike.spark.session import spark_conf_overrides
from helpers import random_events, write_events

FIRST, SECOND, THIRD = (("--as-of", f"1970-01-{day}") for day in (20, 25, 29))
ALL_FEATURES = {
    "delta.columnMapping.mode": "name",
    "delta.enableChangeDataFeed": "true",
    "delta.enableDeletionVectors": "true",
    "delta.dataSkippingNumIndexedCols": "32",
}


def write_named_events(project, **config):
    """Of the users user-0-end to user-59-end."""
    table = random_events(0, items=100, events=2000)
    names = pc.binary_join_element_wise("user", table["user_id"].cast(pa.string()), "end", "-")
    write_events(project, table.set_column(0, "user_id", names), **{"model": "popular", "k": 3, **config})


def sql(spark, folder, statement):
    """TABLE_ stands for the table."""
    with spark_conf_overrides(spark, {}):
        return spark.sql(statement.replace("TABLE_", in_sql(str(folder)))).collect()


def set_properties(spark, folder, properties):
    for key, value in properties.items():
        sql(spark, folder, f"ALTER TABLE TABLE_ SET TBLPROPERTIES ('{key}' = '{value}')")


def detail(spark, folder):
    return DeltaTable.forPath(spark, str(folder)).detail().collect()[0]


def rows_of(spark, folder):
    return sorted(map(tuple, spark.read.load(str(folder), "delta").collect()))


def expire_log(spark, folder):
    """As after a month of others' commits: only a checkpoint and its own commit are left."""
    set_properties(spark, folder, {"delta.checkpointInterval": 1})
    newest = max((folder / "_delta_log").glob("0*.json")).name[:20]
    for path in (folder / "_delta_log").glob("0*"):
        if path.name[:20] < newest:
            path.unlink()


def age(paths, days):
    for path in paths:
        os.utime(path, (time.time() - days * 86_400,) * 2)


def holding(folder, text):
    """The files that have the text, even if Parquet has compressed it."""

    def content(path):
        try:
            return path.read_bytes() + str(pq.ParquetFile(path).read().to_pydict()).encode()
        except pa.ArrowInvalid:
            return path.read_bytes()

    files = (path for path in folder.rglob("*") if text in path.name or path.is_file())
    return [path for path in files if text in path.name or text.encode() in content(path)]
