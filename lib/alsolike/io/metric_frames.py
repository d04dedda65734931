"""The rows of `metrics` and `comparisons`."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from alsolike.dataset.columns import AS_OF
from alsolike.metrics.measures import Metric
from alsolike.scoring.goal import Goal
from alsolike.settings import format_duration

_COLUMNS = {
    "as_of": "long",
    "model": "string",
    "versus": "string",
    "metric": "string",
    "k": "int",
    "slice": "string",
    "value": "double",
    "low": "double",
    "high": "double",
    "users": "long",
    "method": "string",
    "horizon": "string",
}
Labels = Mapping[str, str | None]
"""Values for the columns that say how metrics were measured."""


def metrics_frame(spark: SparkSession, labels: Labels, by_time: Mapping[int, Iterable[Metric]]) -> DataFrame:
    """What `write_rows` would add to `metrics`."""
    return records_frame(spark, "metrics", metric_records(labels, by_time)).withColumn(AS_OF, F.timestamp_micros(AS_OF))


def labels_of(method: str, goal: Goal) -> Labels:
    return {"method": method, "horizon": format_duration(goal.horizon)}


def metric_records(labels: Labels, by_time: Mapping[int, Iterable[Metric]]) -> list[dict[str, Any]]:
    return [{"as_of": as_of, **asdict(row), **labels} for as_of, metrics in by_time.items() for row in metrics]


def records_frame(spark: SparkSession, table: str, rows: list[dict[str, Any]]) -> DataFrame:
    columns = {name: kind for name, kind in _COLUMNS.items() if name != "versus" or table == "comparisons"}
    schema = ", ".join(f"{name} {kind}" for name, kind in columns.items())
    return spark.createDataFrame(pa.table({name: [row[name] for row in rows] for name in columns}), schema).coalesce(1)
