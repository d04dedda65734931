"""Anyone's lists, and anyone's item vectors, read from a table."""

import numpy as np
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, TimestampType

from alsolike import clock
from alsolike.data.attributes import Attributes, fingerprinted
from alsolike.data.columns import AS_OF, ITEM, RANK, SCORE, USER
from alsolike.data.ids import Ids
from alsolike.errors import InputError
from alsolike.kernels.jit import Array
from alsolike.store.sources import Source, find_column, quoted, require_column


class ListSource(Source):
    user: str = USER
    """The column of user ids."""
    item: str = ITEM
    """The column of item ids. A table without it is wide: one row per user, and columns named 0, 1, 2 and so on."""
    rank: str = RANK
    """The column that rises down a list."""
    score: str = SCORE
    """The column that falls down a list, for a table without ranks."""

    def read(self, spark: SparkSession, name: str, as_of: int) -> DataFrame:
        """Rows of user, item and rank. Of a table with an `as_of` column, only those for this time."""
        frame, key = self.open(spark), f"evaluation.lists.{name}"
        if AS_OF in frame.columns and isinstance(frame.schema[AS_OF].dataType, TimestampType):
            frame = frame.where(F.unix_micros(AS_OF) == as_of)
            if frame.isEmpty():
                raise InputError(f"{self.place} has no lists whose as_of is {clock.show(as_of)}.")
        user = quoted(require_column(frame, self.user, f"{key}.user", self.place))
        places = sorted(filter(str.isdecimal, frame.columns), key=int)
        if places and not find_column(frame, self.item):
            same_type = len({frame.schema[place].dataType for place in places}) == 1
            items = F.array(*(quoted(place) if same_type else quoted(place).cast("string") for place in places))
            wide, _ = self.select(frame, {USER: user, ITEM: items})
            return wide.select(USER, F.posexplode(ITEM).alias(RANK, ITEM))
        item = quoted(require_column(frame, self.item, f"{key}.item", self.place))
        by_score = "score" in self.model_fields_set or not find_column(frame, self.rank)
        if by_score and (score := find_column(frame, self.score)):
            rank = -quoted(score).cast("double")
        else:
            rank = quoted(require_column(frame, self.rank, f"{key}.rank", self.place)).cast("double")
        return self.select(frame, {USER: user, ITEM: item, RANK: rank})[0]


class VectorSource(Source):
    item: str = ITEM
    """The column of item ids."""
    vector: str = "vector"
    """The column of arrays of numbers, all of one length."""

    def read(self, spark: SparkSession, items: Ids) -> Array:
        """float32[items, length], zero for an item that has no vector."""
        frame = self.open(spark)
        item, vector = (
            require_column(frame, getattr(self, key), f"evaluation.vectors.{key}", self.place)
            for key in ("item", "vector")
        )
        if not isinstance(frame.schema[vector].dataType, ArrayType):
            raise InputError(f"The column {vector!r} of {self.place} must hold arrays of numbers.")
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
