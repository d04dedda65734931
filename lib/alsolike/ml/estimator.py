"""The Estimator that fits any model, and the Model that it gives."""

import json
import posixpath
import re
from abc import abstractmethod
from dataclasses import replace
from typing import Any

from pyspark.ml import Estimator, Model
from pyspark.ml.param.shared import HasPredictionCol
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsReader, DefaultParamsWritable, DefaultParamsWriter
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from alsolike.api.dataset import read
from alsolike.api.fitted import Fitted, load
from alsolike.config.config import Config
from alsolike.dataset.columns import DEFAULT_KIND, ITEM, KIND, RANK, SCORE, USER, VALUE, kind_name
from alsolike.engine import codec
from alsolike.errors import InputError
from alsolike.io.sources.columns import quoted
from alsolike.io.sources.events import EventSource
from alsolike.ml.params import KeywordParams, declare, docs_of, docs_of_all, param
from alsolike.models.base import MODELS
from alsolike.settings import as_list, field_docs

LIST_RANK = "list_rank"

_COLUMNS = {f"{key}Col": key for key in ("user", "item", "time", "event", "price", "basket")} | {"ratingCol": "value"}
_LOG_KEYS = [
    "items",
    "users",
    "target",
    "signals",
    "value_type",
    "repeats",
    "horizon",
    "confidence",
    "rules",
    "damp_floods",
    "limits",
]
_MODEL_DOCS = {name: doc for name, doc in docs_of_all(MODELS).items() if name not in ("type", "confidence")}


class Columns(KeywordParams, HasPredictionCol):
    """The Params that the Estimator hands on to its Model."""

    userCol = param("userCol", "The column of user ids.")
    itemCol = param("itemCol", "The column of item ids.")
    rankCol = param("rankCol", "The column for the item's place in the user's top k, or null. With '' there is none.")
    k = param("k", "The length of the lists behind rankCol.")
    coldStartStrategy = param("coldStartStrategy", "For a user or an item that the log lacked: `nan` or `drop`.")

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._setDefault(userCol=USER, itemCol=ITEM, rankCol=LIST_RANK, k=10, coldStartStrategy="nan")

    def drops_cold(self) -> bool:
        if (strategy := str(self.getColdStartStrategy()).lower()) not in ("nan", "drop"):
            raise InputError(f"coldStartStrategy must be 'nan' or 'drop', not {strategy!r}.")
        return strategy == "drop"


class RecommenderModel(Columns, Model, DefaultParamsReadable["RecommenderModel"], DefaultParamsWritable):
    fitted: Fitted
    """The same model in alsolike's own API."""

    def _transform(self, dataset: DataFrame) -> DataFrame:
        score, rank, k = self.getPredictionCol(), self.getRankCol(), self.getK() if self.getRankCol() else 0
        scored = self.fitted.score(dataset, self.getUserCol(), self.getItemCol(), score, rank, k)
        if rank:
            scored = scored.withColumn(rank, quoted(rank).alias(rank, metadata=self._evaluator_metadata()))
        if self.drops_cold():
            return scored.where(quoted(score).isNotNull())
        return scored.withColumn(score, F.coalesce(quoted(score), F.lit(float("nan")).cast("float")))

    def _evaluator_metadata(self) -> dict[str, Any]:
        """What TopKEvaluator needs to tell which held-out rows are hits."""
        signals, named = self.fitted.signals, {"eventCol": KIND, "ratingCol": VALUE}
        targets = [kind_name(kind) for kind in as_list(self.given(["target"]).get("target")) or signals.targets]
        event, value = (
            (self.getOrDefault(key) or "") if self.isDefined(key) else usual for key, usual in named.items()
        )
        event = event if targets else ""  # a model that was saved without its signals takes every kind
        packed = b"".join(codec.encode(replace(signals, targets=targets or [DEFAULT_KIND])))
        return {"k": int(self.getK()), "event": event, "value": value, "signals": packed.hex()}

    def recommendForAllUsers(self, numItems: int) -> DataFrame:
        """One row a user, with `recommendations`: an array of (item, rating), best first."""
        return self._nested(self.fitted.recommend(numItems))

    def recommendForUserSubset(self, dataset: DataFrame, numItems: int) -> DataFrame:
        """The same for those of the dataset's users that the log has."""
        return self._nested(self.fitted.recommend_known(numItems, self.fitted.user_ids(dataset, self.getUserCol())))

    def _nested(self, lists: DataFrame) -> DataFrame:
        entry = F.struct(F.col(ITEM).alias(self.getItemCol()), F.col(SCORE).cast("float").alias("rating"))
        ranked = lists.groupBy(USER).agg(F.array_sort(F.collect_list(F.struct(RANK, entry.alias("entry")))).alias(RANK))
        return ranked.select(F.col(USER).alias(self.getUserCol()), F.col(f"{RANK}.entry").alias("recommendations"))

    def write(self) -> DefaultParamsWriter:
        return _ModelWriter(self)

    @classmethod
    def read(cls) -> DefaultParamsReader[Any]:
        return _ModelReader(cls)


class _ModelWriter(DefaultParamsWriter):
    instance: RecommenderModel

    def saveImpl(self, path: str) -> None:
        super().saveImpl(path)
        self.instance.fitted.save(posixpath.join(path, "data"))


class _ModelReader(DefaultParamsReader[Any]):
    def load(self, path: str) -> Any:
        model = super().load(path)
        model.fitted = load(posixpath.join(path, "data"), self.sparkSession)
        return model


class BaseEstimator(Columns, Estimator[RecommenderModel], DefaultParamsReadable[Any], DefaultParamsWritable):
    """What `Recommender` and `ALS` share."""

    model_class = RecommenderModel

    @abstractmethod
    def _fitted(self, events: DataFrame) -> Fitted: ...

    def _fit(self, dataset: DataFrame) -> RecommenderModel:
        self.drops_cold()
        model = self.model_class()
        model._resetUid(self.uid)  # so that a grid's Params are the model's too
        try:
            model.fitted = self._fitted(dataset)
        except InputError as error:
            raise InputError(_with_param_names(str(error))) from None
        return self._copyValues(model)


class Recommender(BaseEstimator):
    """`Recommender(model="als", rank=32, userCol="customer")`. Any model's keys are Params. The default is `auto`."""

    def _fitted(self, events: DataFrame) -> Fitted:
        columns = {_COLUMNS[name]: column or None for name, column in self.given(_COLUMNS).items()}
        data = read(events, **columns, **self.given(["lookback", "time_format", *_LOG_KEYS]))
        return data.fit(**self.given(["model", "fallback", *_MODEL_DOCS]))

    def write(self) -> DefaultParamsWriter:
        for name, value in self.given(each.name for each in self.params).items():
            try:
                json.dumps(value)
            except TypeError as error:  # raised now, before `overwrite` has deleted anything
                raise InputError(
                    f"`{name}` cannot be saved: {error}. Name a table, and write a duration as 14d."
                ) from None
        return DefaultParamsWriter(self)


def _with_param_names(message: str) -> str:
    names = {key: name for name, key in _COLUMNS.items()}
    return re.sub(r"`events\.(\w+)`", lambda key: f"`{names.get(key[1], key[1])}`", message)


declare(
    RecommenderModel,
    docs_of(Config, ["target"]) | {name: field_docs(EventSource)[_COLUMNS[name]] for name in ("eventCol", "ratingCol")},
)
_event_docs = docs_of(EventSource, [*_COLUMNS.values(), "lookback", "time_format"])
declare(Recommender, {name: _event_docs.pop(key) for name, key in _COLUMNS.items()} | _event_docs)
declare(Recommender, docs_of(Config, ["model", "fallback", *_LOG_KEYS]) | _MODEL_DOCS)
