"""pyspark.ml's ALS and recommendForAllUsers: mllib_als.py EVENTS K.

It cannot skip seen items, so it fetches 2k and filters. Lists that end up short are not held against it.
"""

import os
import sys
import time

from pyspark.ml.recommendation import ALS
from pyspark.sql import functions as F

from stock_spark import best_unseen, pair_weight, session

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Spark runs a task on each core already
spark, k = session(), int(sys.argv[2])
print("BLAS:", spark._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getName(), flush=True)
pairs = spark.read.parquet(sys.argv[1]).groupBy("user_id", "item_id").agg(pair_weight().alias("rating")).cache()
start = time.perf_counter()
als = ALS(rank=64, maxIter=10, implicitPrefs=True, alpha=10, userCol="user_id", itemCol="item_id", seed=0)
model = als.fit(pairs)
print(f"fit took {time.perf_counter() - start:.1f} s", flush=True)
scores = model.recommendForAllUsers(2 * k).select("user_id", F.inline("recommendations"))
best_unseen(scores.withColumnRenamed("rating", "score"), pairs, k).write.parquet("lists", mode="overwrite")
