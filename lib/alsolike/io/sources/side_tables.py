"""The tables beside the log: anyone's lists and item vectors, pairs to score, and exclusions."""

from typing import ClassVar

import numpy as np
import pyarrow.compute as pc
from pydantic import Field
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DoubleType, FloatType, NumericType

from alsolike import clock
from alsolike.dataset.attributes import Attributes
from alsolike.dataset.columns import AS_OF, ITEM, RANK, RELATED, SCORE, USER
from alsolike.dataset.ids import Ids
from alsolike.errors import InputError
from alsolike.io.sources.attributes import fingerprinted
from alsolike.io.sources.columns import find_column, quoted, require_column
from alsolike.io.sources.source import Source
from alsolike.io.sources.times import event_time
from alsolike.kernels.jit import Array


class ListSource(Source):
    user: str = USER
    """The column of user ids."""
    item: str = ITEM
    """The column of item ids. A table without it is wide: one row per user, and columns named 0, 1, 2 and so on."""
    rank: str = RANK
    """The column of ranks, where lower is better."""
    score: str = SCORE
    """The column of scores, where higher is better, for a table without ranks."""

    def read(self, spark: SparkSession, name: str, as_of: int, zone: str) -> DataFrame:
        """Rows of user, item and rank. Of a table with an `as_of` column, only those for this time."""
        frame = self.open(spark)
        if stamp := find_column(frame, AS_OF):
            frame = frame.where(event_time(frame, quoted(stamp), zone) == as_of)
            if frame.isEmpty():
                raise InputError(f"{self.place} has no lists whose as_of is {clock.show(as_of)}.")

        def ids(key: str) -> Column:
            return self.ids(frame, f"evaluation.lists.{name}.{key}")

        def column(key: str) -> Column:
            return quoted(require_column(frame, getattr(self, key), f"evaluation.lists.{name}.{key}", self.place))

        def has(key: str) -> bool:
            return key in self.model_fields_set or any(find_column(frame, one) for one in self._names_of(key))

        places = sorted(filter(str.isdecimal, frame.columns), key=int)
        if places and not has("item"):
            wide, _ = self.select(frame, {USER: ids("user"), ITEM: F.array(*_of_one_type(frame, places))})
            return wide.select(USER, F.posexplode(ITEM).alias(RANK, ITEM))
        by_score = "score" in self.model_fields_set or (has("score") and not has("rank"))
        columns, last = {USER: ids("user"), ITEM: ids("item")}, F.lit(float("inf"))
        rank = -column("score").cast("double") if by_score else column("rank").cast("double")
        return self.select(frame, columns | {RANK: F.nanvl(F.coalesce(rank, last), last)})[0]


def _of_one_type(frame: DataFrame, names: list[str]) -> list[Column]:
    """pandas makes floats of the places that some lists lack. As text, Spark would write those as 1.2345678E7."""
    if all(isinstance(frame.schema[name].dataType, NumericType) for name in names):
        floats = {name for name in names if isinstance(frame.schema[name].dataType, FloatType | DoubleType)}
        return [quoted(name).try_cast("long") if name in floats else quoted(name) for name in names]
    return [quoted(name).cast("string") for name in names]


class VectorSource(Source):
    item: str = ITEM
    """The column of item ids."""
    vector: str = "vector"
    """The column of arrays of numbers, all of one length."""

    key: ClassVar[str] = "evaluation.vectors"

    def columns_of(self, frame: DataFrame) -> tuple[str, str]:
        item = self.id_column(frame, f"{self.key}.item")
        vector = require_column(frame, self.vector, f"{self.key}.vector", self.place)
        if not isinstance(frame.schema[vector].dataType, ArrayType):
            raise InputError(f"The column {vector!r} of {self.place} must hold arrays of numbers.")
        return item, vector

    def read(self, spark: SparkSession, items: Ids) -> Array:
        """float32[items, length], zero for an item that has no vector."""
        frame = self.open(spark)
        item, vector = self.columns_of(frame)
        rows, _ = self.select(frame, {ITEM: quoted(item), "vector": quoted(vector).cast("array<float>")})
        given = Attributes.of(fingerprinted(rows.dropna()).toArrow())
        numbers, column = items.find(given.ids), given.rows["vector"]
        if numbers.max(initial=-1) < 0:
            raise InputError(f"No item of {self.place} is in the log, whose ids look like {items.text[0].as_py()!r}.")
        flat = pc.list_flatten(column).to_numpy()
        if len(pc.list_value_length(column).unique()) > 1 or not np.isfinite(flat).all():
            raise InputError(f"The vectors of {self.place} must all have one length, and only finite numbers.")
        vectors = np.zeros((len(items), len(flat) // len(numbers)), np.float32)
        vectors[numbers[numbers >= 0]] = flat.reshape(len(numbers), -1)[numbers >= 0]
        return vectors


class PairSource(Source):
    user: str = USER
    """The column of user ids. If this is not set, the name that it has in `events` will do too."""
    item: str = ITEM
    """The column of item ids. If this is not set, the name that it has in `events` will do too."""

    def read(self, spark: SparkSession) -> DataFrame:
        return self.read_ids(spark, {USER: "ratings.pairs.user", ITEM: "ratings.pairs.item"})


class OwnVectors(VectorSource):
    weight: float = Field(1, gt=0, le=1e6)
    """The weight of these vectors' cosine similarity in that of the merged vectors."""

    key: ClassVar[str] = "vectors.own"


class ItemPairs(Source):
    item: str = ITEM
    """The column of item ids."""
    related: str = RELATED
    """The column of the other item's ids."""

    def read(self, spark: SparkSession) -> DataFrame:
        return self.read_ids(spark, {ITEM: "vectors.pairs.item", RELATED: "vectors.pairs.related"})


class Exclusions(Source):
    user: str = USER
    """The column of user ids."""
    item: str = ITEM
    """The column of item ids."""
