"""`mf` beside pyspark.ml's ALS on a public log's random split: ratings_quality.py FOLDER LOG [--centred].

LOG is ml-latest-small or movietweetings. `mf` has its defaults. The peer gets the best of a grid on the test ratings
themselves, and the mean for a new user or item. With --centred it is fitted to the ratings less their mean.
"""

import itertools
import os
import sys

import numpy as np
import pyarrow as pa
from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from alsolike.dataset.log import Log
from alsolike.dataset.matrix import RowBlock
from alsolike.dataset.packing import EVENTS_PER_BLOCK
from alsolike.dataset.ratings import rating_range
from alsolike.engine.shards import InMemory
from alsolike.io.sources.inputs import InputSettings, read_log
from alsolike.kernels.sparse import row_numbers
from alsolike.ratings.factorised import MfPredictor
from alsolike.ratings.splits import RatingSplit
from alsolike.spark.session import start_spark

COLUMNS = ["user_id", "item_id", "value", "timestamp"]
SOURCES = {
    "ml-latest-small": {"path": "ratings.csv", "user": "userId", "item": "movieId", "value": "rating"},
    "movietweetings": {"path": "ratings.dat", "columns": COLUMNS, "options": {"sep": "::"}},
}
RANKS = [1, 10, 50]
REGULARISATIONS = {"ml-latest-small": [0.05, 0.1, 0.15, 0.25, 0.5], "movietweetings": [0.25, 0.35, 0.5, 0.75, 1]}


def frame(row_block: RowBlock) -> DataFrame:
    columns = [
        row_numbers(row_block.rows.offsets),
        row_block.rows.columns,
        row_block.rows.values,
        np.arange(len(row_block.rows.values)),
    ]
    return spark.createDataFrame(pa.table(columns, ["user", "item", "rating", "entry"])).cache()


def errors(guesses: np.ndarray) -> tuple[float, float]:
    """The MSE over all test ratings, and over those whose user and item are known."""
    squares = np.square(np.clip(np.nan_to_num(guesses, nan=exam.known.mean), *scale) - test.rows.values)
    return round(float(squares.mean()), 3), round(float(squares[both_known].mean()), 3)


def theirs(rank: int, regularisation: float, centre: float) -> tuple[float, float]:
    als = ALS(rank=rank, regParam=regularisation, maxIter=10, seed=0, numUserBlocks=2, numItemBlocks=2)
    found = als.fit(train_rows.withColumn("rating", F.col("rating") - centre)).transform(test_rows).toArrow()
    return errors(centre + found.sort_by("entry")["prediction"].to_numpy())


os.environ["OPENBLAS_NUM_THREADS"] = "1"
spark, source = start_spark({}), SOURCES[sys.argv[2]]
log = read_log(
    InputSettings(events=source | {"path": f"{sys.argv[1]}/{sys.argv[2]}/{source['path']}"}),
    spark,
    None,
    EVENTS_PER_BLOCK,
).log
log = Log(InMemory(log.blocks.collect()), log.catalogue, log.summary)
exam, scale = RatingSplit(split="random").fold(log, ["event"]), rating_range(log, ["event"])
(train,), (test,) = exam.known.users.row_blocks.collect(), exam.held_out.collect()
both_known = exam.known.users.counts[row_numbers(test.rows.offsets)] * exam.known.item_counts[test.rows.columns] > 0
print("MSE over all test ratings, and over those of a known user and item")
print("mf:", errors(MfPredictor().predict(exam.known, exam.held_out).collect()[0].rows.values), flush=True)
train_rows, test_rows = frame(train), frame(test)
grid = itertools.product(RANKS, REGULARISATIONS[sys.argv[2]])
results = {settings: theirs(*settings, exam.known.mean * ("--centred" in sys.argv)) for settings in grid}
best = min(results, key=results.__getitem__)
print(f"pyspark.ml: {results[best]} at rank {best[0]} and regParam {best[1]}")
