"""RePlay's ItemKNN, cosine over whole histories: replay_knn.py EVENTS K. It needs an environment of its own."""

import sys

from pyspark.sql import functions as F
from replay.data import Dataset, FeatureHint, FeatureInfo, FeatureSchema, FeatureType
from replay.models import ItemKNN
from replay.utils.session_handler import State

from stock_spark import session

spark, k = State(session()).session, int(sys.argv[2])
pairs = spark.read.parquet(sys.argv[1]).select(F.col("user_id").cast("int"), F.col("item_id").cast("int")).distinct()
schema = FeatureSchema(
    [
        FeatureInfo("user_id", FeatureType.CATEGORICAL, FeatureHint.QUERY_ID),
        FeatureInfo("item_id", FeatureType.CATEGORICAL, FeatureHint.ITEM_ID),
        FeatureInfo("rating", FeatureType.NUMERICAL, FeatureHint.RATING),
    ]
)
log = Dataset(schema, pairs.withColumn("rating", F.lit(1.0)).cache(), check_consistency=False)
ItemKNN(num_neighbours=100).fit_predict(log, k, filter_seen_items=True).write.parquet("lists", mode="overwrite")
