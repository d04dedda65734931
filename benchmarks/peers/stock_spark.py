"""What the peers on Spark share: a tuned local session, and the cut to k unseen items."""

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F


def session() -> SparkSession:
    return (
        SparkSession.builder.master("local[*]")
        .config("spark.driver.memory", "16g")
        .config("spark.driver.extraJavaOptions", "-XX:+UseParallelGC")
        .config("spark.sql.shuffle.partitions", "64")
        .config("spark.ui.enabled", "false")
        .getOrCreate()
    )


def pair_weight() -> Column:
    """An aggregate over one user's events on one item, as alsolike weighs them."""
    return F.log2(1 + F.count("*"))


def best_unseen(scores: DataFrame, seen: DataFrame, k: int) -> DataFrame:
    by_score = Window.partitionBy("user_id").orderBy(F.desc("score"))
    unseen = scores.join(seen, ["user_id", "item_id"], "left_anti")
    return unseen.withColumn("rank", F.row_number().over(by_score)).where(F.col("rank") <= k)
