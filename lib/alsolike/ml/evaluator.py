"""Top-k metrics from held-out rows alone, which is all that a CrossValidator passes to an Evaluator."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.evaluation import Evaluator, RankingEvaluator
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from alsolike.dataset.block import Block
from alsolike.dataset.cleaned import Events
from alsolike.dataset.columns import ITEM, KIND, TIME, UNDATED, USER, VALUE
from alsolike.dataset.packing import build_log
from alsolike.engine import codec
from alsolike.engine.on_spark import OnSpark, on_spark
from alsolike.errors import InputError, suggest
from alsolike.io.sources.columns import find_column, quoted, require_column
from alsolike.io.sources.id_columns import as_id_text
from alsolike.ml.estimator import LIST_RANK
from alsolike.ml.params import KeywordParams, param

_METRICS: dict[str, Any] = {
    "ndcg": "ndcgAtK",
    "map": "meanAveragePrecisionAtK",
    "recall": "recallAtK",
    "precision": "precisionAtK",
}


class TopKEvaluator(KeywordParams, Evaluator, DefaultParamsReadable["TopKEvaluator"], DefaultParamsWritable):
    """The mean over users of how well their top k finds their held-out hits. k and the signals are the model's."""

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
        ids = {name: as_id_text(dataset, quoted(column)) for name, column in {USER: user, ITEM: item}.items()}
        pairs = dataset.select(*(column.alias(name) for name, column in ids.items()), quoted(rank).alias("place"))
        users = pairs.distinct().join(_hits(dataset, ids, about), [USER, ITEM], "left_semi").groupBy(USER)
        # An item is named by its place in the list, and one that the list lacks by a number below 0.
        found = users.agg(F.collect_list("place").alias("places"), F.count("*").cast("int").alias("wanted"))
        label = F.concat(
            "places", F.slice(F.sequence(F.lit(-1), -F.col("wanted")), 1, F.col("wanted") - F.size("places"))
        )
        columns = {"label": label, "prediction": F.sequence(F.lit(1), F.lit(k))}
        lists = found.select([column.cast("array<double>").alias(name) for name, column in columns.items()])
        return RankingEvaluator(metricName=_METRICS[metric], k=k).evaluate(lists)


def _hits(dataset: DataFrame, ids: dict[str, Column], about: dict[str, Any]) -> DataFrame:
    """The pairs with a positive target event that no held-out row cancels."""
    signals = codec.decode(np.frombuffer(bytearray.fromhex(about["signals"]), np.uint8))
    event, value = (about[key] and find_column(dataset, about[key]) for key in ("event", "value"))
    columns = ids | {TIME: F.lit(UNDATED).cast("long")}
    columns[KIND] = quoted(event).cast("string") if event else F.lit(signals.targets[0])
    columns |= {VALUE: quoted(value).try_cast("double")} if value else {}
    log, _ = build_log(
        [Events(OnSpark.of_tables(dataset.select([each.alias(name) for name, each in columns.items()])))]
    )
    items = log.blocks.share(log.catalogue.ids)

    def pairs(block: Block) -> pa.RecordBatch:
        block = signals.positives(block)
        texts = block.pair_ids(block.item_sets(block.is_kind(signals.targets)), items.value)
        return pa.record_batch([text.cast(pa.string()) for text in texts], [USER, ITEM])

    return on_spark(log.blocks).to_frame(pairs, f"{USER} string, {ITEM} string")
