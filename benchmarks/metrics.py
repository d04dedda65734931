"""Accuracy metrics at three values of k, beside pyspark.ml's RankingEvaluator: metrics.py LOG LISTS.

LOG is a generated log's folder, and LISTS the Delta table that a run on it wrote. Both sides share one warm Spark
session, and start from the same two Parquet inputs: lists in long form, and the events that followed.
"""

import sys
import time
from collections.abc import Callable
from datetime import timedelta

from pyspark.ml.evaluation import RankingEvaluator
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from alsolike import clock
from alsolike.dataset.cleaned import Events
from alsolike.dataset.packing import build_log
from alsolike.engine.on_spark import OnSpark
from alsolike.metrics.ground_truth import held_out_at
from alsolike.metrics.list_tables import with_table
from alsolike.metrics.measures import measure
from alsolike.metrics.sums import MetricSettings
from alsolike.scoring.goal import Goal
from alsolike.spark.session import start_spark

KS = [10, 20, 100]
NAMES = {"ndcg": "ndcgAtK", "map": "meanAveragePrecisionAtK", "recall": "recallAtK", "precision": "precisionAtK"}
Means = dict[tuple[str, int], float]


def ours(lists: DataFrame, events: DataFrame) -> Means:
    """All six metrics, with intervals, for all, warm and cold users."""
    log, _ = build_log([Events(OnSpark.of_tables(events.withColumn("timestamp", F.unix_micros("timestamp"))))])
    goal = Goal(["event"], True, timedelta(microseconds=clock.now()))
    held_out = with_table(held_out_at(log, 0, goal), log, "lists", OnSpark.of_tables(lists), max(KS))
    metrics = measure(held_out, MetricSettings(KS), log.known_items).metrics
    return {(row.metric, row.k): row.value for row in metrics if row.slice == "all"}


def theirs(lists: DataFrame, events: DataFrame) -> Means:
    """The four means that it has, from one cached frame."""
    in_order = F.array_sort(F.collect_list(F.struct("rank", F.col("item_id").cast("double").alias("item"))))
    predictions = lists.groupBy("user_id").agg(in_order["item"].alias("prediction"))
    labels = events.groupBy("user_id").agg(F.collect_set(F.col("item_id").cast("double")).alias("label"))
    both = (
        labels.join(predictions, "user_id", "left")
        .withColumn("prediction", F.coalesce("prediction", F.array()))
        .cache()
    )
    means = {(name, k): RankingEvaluator(metricName=NAMES[name], k=k).evaluate(both) for name in NAMES for k in KS}
    both.unpersist()
    return means


def timed(side: Callable[[DataFrame, DataFrame], Means]) -> tuple[float, Means]:
    start = time.perf_counter()
    means = side(all_lists, later_events)
    return time.perf_counter() - start, means


spark = start_spark({"spark.driver.memory": "8g"})
all_lists = spark.read.load(sys.argv[2], "delta").select("user_id", "item_id", "rank")
later_events = spark.read.parquet(f"{sys.argv[1]}/held_out.parquet")
for round_name in ("warm-up", "round 1", "round 2", "round 3"):
    (my_seconds, mine), (their_seconds, expected) = timed(ours), timed(theirs)
    gap = max(abs(mine[key] - value) for key, value in expected.items())
    print(f"{round_name}: {my_seconds:.1f} s against {their_seconds:.1f} s, {their_seconds / my_seconds:.1f}x as fast")
    print(f"  largest difference in a mean: {gap:.0e}")
