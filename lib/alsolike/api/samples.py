"""The demo's made-up logs, as DataFrames."""

from pyspark.sql import DataFrame, SparkSession

from alsolike.pipeline.demo_log import demo_cinema, demo_shop


def demo_frames(spark: SparkSession) -> dict[str, DataFrame]:
    """A shop's `events`, `items` and `users`, and a cinema's `watches`, `ratings`, `bookmarks` and `films`."""
    return {name: spark.createDataFrame(table) for name, table in (demo_shop() | demo_cinema()).items()}
