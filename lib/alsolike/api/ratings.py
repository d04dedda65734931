"""Comparing predictors of explicit ratings, and predicting the ratings of given pairs."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import DoubleType, StructField, StructType

from alsolike.config.config import Config
from alsolike.dataset.columns import ITEM, USER
from alsolike.engine.on_spark import OnSpark, on_spark
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.io.frames import IdTypes
from alsolike.io.metric_frames import Labels
from alsolike.io.sources.inputs import id_type
from alsolike.ratings.comparison import RatingResults
from alsolike.ratings.pairs import RATING, Pairs, RatingQueries, predict_pairs, rating_queries

if TYPE_CHECKING:
    from alsolike.api.dataset import Dataset


logger = logging.getLogger(__name__)

IMPLIED_CHOICES = {"repeats": False, "value_type": "rating"}
"""Rating prediction implies both, so the user need not set them."""
PREDICTED = "predicted_ratings"


@dataclass(frozen=True)
class RatingOutput:
    outcome: RatingResults
    predicted: DataFrame | None


def compare_predictors(
    data: "Dataset", scale: tuple[float, float], pairs: tuple[DataFrame, IdTypes] | None
) -> RatingOutput:
    settings, log, goal = data.config.ratings, data.log, data.goal
    if pairs:
        with data.record.stage("read_pairs", "Reading the pairs"):
            asked = rating_queries(log, goal, OnSpark.of_tables(pairs[0]))
            _check_pairs(data, asked, pairs[1])
    with data.record.stage("compare", f"Comparing predictors of ratings from {scale[0]:g} to {scale[1]:g}"):
        outcome = settings.run(log, goal, scale)
    if not pairs:
        return RatingOutput(outcome, None)
    label = settings.leaderboard(outcome.errors)[0].model if settings.predictor == "best" else settings.predictor
    data.record.tags["alsolike.predictor"] = label
    with data.record.stage("predict", f"Fitting {label} on all ratings"):
        predictor = next(predictor for predictor in settings.predictors if predictor.label == label)
        rows = _predictions_frame(predict_pairs(log, goal, asked, predictor, scale), pairs[1])
    return RatingOutput(outcome, rows.withColumn("model", F.lit(label)))


def rating_labels(config: Config) -> Labels:
    """Ratings have neither a k nor a horizon."""
    return {"method": f"ratings_{config.ratings.split}", "k": None, "horizon": None}


def open_pairs(config: Config, spark: SparkSession) -> tuple[DataFrame, IdTypes] | None:
    """The pairs, and the types of their ids."""
    if not (source := config.ratings.pairs):
        return None
    pairs = source.read(spark)
    return pairs, IdTypes(id_type((pairs,), USER), id_type((pairs,), ITEM))


def _check_pairs(data: "Dataset", asked: Shards[RatingQueries], types: IdTypes) -> None:
    user_type, item_type = to_arrow_type(types.user), to_arrow_type(types.item)

    def counts(part: RatingQueries) -> list[int]:
        part.pairs.users.typed(user_type)
        part.pairs.items.typed(item_type)
        return [len(part.pairs.user), *part.unknown, part.incomplete]

    pairs, users, items, incomplete = np.sum(asked.map(counts).collect(), axis=0).tolist()
    if not pairs:
        raise InputError("`ratings.pairs` has no row with both a user and an item. Check it, and its `where`.")
    logger.info("%s", f"{pairs:,} distinct pairs: {users:,} of a user and {items:,} of an item that the log lacks")
    if incomplete:
        logger.info("  dropped %s: no user id or no item id", f"{incomplete:,}")
    if pairs in (users, items):
        logger.warning("The log has none of the pairs' %s. Are the ids alike?", "users" if users == pairs else "items")
    data.record.metrics |= {"pairs.all": pairs, "pairs.unknown_user": users, "pairs.unknown_item": items}


def _predictions_frame(answered: Shards[Pairs], types: IdTypes) -> DataFrame:
    user_type, item_type = to_arrow_type(types.user), to_arrow_type(types.item)
    columns = {USER: types.user, ITEM: types.item, RATING: DoubleType()}
    batches = on_spark(answered).flat_map(lambda pairs: pairs.batches(user_type, item_type))
    return batches.to_frame(lambda batch: batch, StructType([StructField(*column) for column in columns.items()]))
