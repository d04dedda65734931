"""Judging top-k lists from held-out rows, which is all that a CrossValidator shows an Evaluator."""

from typing import Any

from pyspark.ml.evaluation import Evaluator, RankingEvaluator
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from alsolike.data.columns import ITEM, USER
from alsolike.errors import InputError, suggest
from alsolike.ml.estimator import LIST_RANK
from alsolike.ml.params import Keyed, param
from alsolike.store.names import find_column, quoted, require_column

_METRICS: dict[str, Any] = {
    "ndcg": "ndcgAtK",
    "map": "meanAveragePrecisionAtK",
    "recall": "recallAtK",
    "precision": "precisionAtK",
}


class TopKEvaluator(Keyed, Evaluator, DefaultParamsReadable["TopKEvaluator"], DefaultParamsWritable):
    """The mean over users of how well their top k finds their held-out items. k and the target are the model's."""

    metricName = param("metricName", f"One of {', '.join(_METRICS)}.")
    userCol = param("userCol", "The column of user ids.")
    itemCol = param("itemCol", "The column of item ids.")
    rankCol = param("rankCol", "The model's rankCol.")

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._setDefault(metricName="ndcg", userCol=USER, itemCol=ITEM, rankCol=LIST_RANK)

    def _evaluate(self, dataset: DataFrame) -> float:
        if (metric := self.getMetricName()) not in _METRICS:
            raise InputError(f"There is no metric {metric!r}. {suggest(metric, _METRICS)}")
        user, item = (
            require_column(dataset, self.getOrDefault(key), key, "The dataset") for key in ("userCol", "itemCol")
        )
        rank = find_column(dataset, self.getRankCol()) or ""
        about = dataset.schema[rank].metadata if rank else {}
        if not (k := about.get("k")):
            raise InputError(
                f"The dataset has no ranks from a model. Give the Estimator rankCol={self.getRankCol()!r}."
            )
        if "targets" in about and (event := find_column(dataset, about["event"])):
            dataset = dataset.where(F.lower(F.trim(quoted(event).cast("string"))).isin(about["targets"]))
        pairs = dataset.select(quoted(user).alias(USER), quoted(item).alias(ITEM), quoted(rank).alias("place"))
        users = pairs.dropna(subset=[USER, ITEM]).distinct().groupBy(USER)
        # An item is named by its place in the list, and one that the list lacks by a number below 0.
        found = users.agg(F.collect_list("place").alias("places"), F.count("*").cast("int").alias("wanted"))
        label = F.concat(
            "places", F.slice(F.sequence(F.lit(-1), -F.col("wanted")), 1, F.col("wanted") - F.size("places"))
        )
        columns = {"label": label, "prediction": F.sequence(F.lit(1), F.lit(k))}
        lists = found.select([column.cast("array<double>").alias(name) for name, column in columns.items()])
        return RankingEvaluator(metricName=_METRICS[metric], k=k).evaluate(lists)
