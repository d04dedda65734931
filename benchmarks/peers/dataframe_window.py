"""Window 5, LLR, 100 neighbours and the last 25 items in DataFrame code: dataframe_window.py EVENTS K TIES.

TIES gives each item the place by which alsolike breaks tied scores, so that the two results can be compared.
"""

import sys

from pyspark.sql import Column, Window
from pyspark.sql import functions as F

from stock_spark import best_unseen, pair_weight, session

WINDOW, NEIGHBOURS, HISTORY = 5, 100, 25

spark, k = session(), int(sys.argv[2])
ties = F.broadcast(spark.read.parquet(sys.argv[3]))
events = spark.read.parquet(sys.argv[1]).join(ties, "item_id").select("user_id", "timestamp", item := F.col("place"))
events = events.repartition("user_id").cache()

in_time = Window.partitionBy("user_id").orderBy("timestamp")
later = F.array(*(F.lead(item, distance).over(in_time) for distance in range(1, WINDOW + 1)))
pairs = events.select(item, later.alias("later")).select(item, F.explode("later").alias("other"))
# Each pair is shuffled once, and mirrored after it is counted.
half = pairs.where(item != F.col("other")).groupBy(
    F.least(item, "other").alias("a"), F.greatest(item, "other").alias("b")
)
both_ways = F.array(F.struct("a", "b"), F.struct(F.col("b").alias("a"), F.col("a").alias("b")))
counts = half.count().cache().select(F.inline(both_ways), F.col("count").cast("double").alias("both"))
margins = counts.groupBy("a").agg(F.sum("both").alias("first")).cache()
total = F.lit(margins.agg(F.sum("first")).first()[0])
both, first, second = F.col("both"), F.col("first"), F.col("second")


def cell(observed: Column, row: Column, column: Column) -> Column:
    return F.when(observed > 0, observed * F.log(observed * total / (row * column))).otherwise(0.0)


llr = 2 * (
    cell(both, first, second)
    + cell(first - both, first, total - second)
    + cell(second - both, total - first, second)
    + cell(total - first - second + both, total - first, total - second)
)
neighbours = (
    counts.join(F.broadcast(margins), "a")
    .join(F.broadcast(margins.toDF("b", "second")), "b")
    .where(both * total > first * second)
    .select("a", "b", llr.cast("float").alias("weight"))
    .withColumn("position", F.row_number().over(Window.partitionBy("a").orderBy(F.desc("weight"), "b")))
    .where(F.col("position") <= NEIGHBOURS)
)

seen = events.groupBy("user_id", item.alias("a")).agg(pair_weight().alias("strength"), F.max("timestamp").alias("last"))
newest_first = F.row_number().over(Window.partitionBy("user_id").orderBy(F.desc("last")))
scores = (
    seen.withColumn("age", newest_first)
    .where(F.col("age") <= HISTORY)
    .join(neighbours, "a")
    .groupBy("user_id", F.col("b").alias("item_id"))
    .agg(F.sum(F.col("strength") * F.col("weight")).alias("score"))
)
lists = best_unseen(scores, seen.select("user_id", F.col("a").alias("item_id")), k)
lists.withColumnRenamed("item_id", "place").join(ties, "place").drop("place").write.parquet("lists", mode="overwrite")
