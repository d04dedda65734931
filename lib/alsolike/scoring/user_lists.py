"""Finished lists, packed, and their long form."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import (
    ArrayType,
    DataType,
    DoubleType,
    IntegerType,
    IntegralType,
    LongType,
    StringType,
    StructField,
    StructType,
)

from alsolike.data.columns import ITEM, RANK, SCORE, SOURCE, USER
from alsolike.data.ids import Ids
from alsolike.engine.codec import packable
from alsolike.engine.on_spark import on_spark
from alsolike.engine.shards import Shards
from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array

BECAUSE = "because"


@packable("user_lists")
@dataclass(frozen=True)
class UserLists:
    users: Ids
    items: Array
    """int32[users, k], best first, padded with NO_ITEM."""
    scores: Array
    sources: Array
    """uint8[users, k]: positions in `source_names`."""
    source_names: list[str]
    reasons: Array | None = None
    """int32[users, k, n]: the history items behind each row, padded with NO_ITEM."""

    def rows(self, item_ids: pa.Array, user_type: pa.DataType) -> pa.RecordBatch:
        listed = self.items != NO_ITEM
        user, place = np.nonzero(listed)
        because = {}
        if self.reasons is not None:
            offsets, items, _ = Ranked(self.reasons[listed], self.reasons[listed]).rows()
            because[BECAUSE] = pa.ListArray.from_arrays(offsets.astype(np.int32), item_ids.take(items))
        return pa.record_batch(
            {
                USER: self.users.typed(user_type).take(user),
                RANK: (place + 1).astype(np.int32),
                ITEM: item_ids.take(self.items[listed]),
                SCORE: self.scores[listed].astype(np.float64),
                SOURCE: pa.array(self.source_names, pa.string()).take(self.sources[listed]),
                **because,
            }
        )


@dataclass(frozen=True)
class IdTypes:
    user: DataType
    item: DataType

    @staticmethod
    def named(names: dict[str, str]) -> "IdTypes":
        return IdTypes(DataType.fromDDL(names["user"]), DataType.fromDDL(names["item"]))

    def holding(self, other: "IdTypes") -> "IdTypes":
        """Types for the ids of both."""
        return IdTypes(common_type({self.user, other.user}), common_type({self.item, other.item}))

    def names(self) -> dict[str, str]:
        return {"user": self.user.simpleString(), "item": self.item.simpleString()}


def common_type(types: set[DataType]) -> DataType:
    if len(types) == 1:
        return next(iter(types))
    return LongType() if all(isinstance(found, IntegralType) for found in types) else StringType()


def long_form(lists: Shards[UserLists], items: Ids, types: IdTypes, explained: bool = False) -> DataFrame:
    """One row per user and rank, with external ids."""
    item_ids, user_type = lists.share(items.typed(to_arrow_type(types.item))), to_arrow_type(types.user)
    columns = {USER: types.user, RANK: IntegerType(), ITEM: types.item, SCORE: DoubleType(), SOURCE: StringType()}
    columns |= {BECAUSE: ArrayType(types.item)} if explained else {}
    schema = StructType([StructField(name, column_type) for name, column_type in columns.items()])
    names = schema.names
    return on_spark(lists).to_frame(lambda packed: packed.rows(item_ids.value, user_type).select(names), schema)


def wide_form(lists: Shards[UserLists], items: Ids, types: IdTypes, k: int) -> DataFrame:
    """One row per user, with the items in columns named 0 to k - 1. A short list ends in nulls."""
    item_ids, user_type = lists.share(items.typed(to_arrow_type(types.item))), to_arrow_type(types.user)
    schema = StructType([StructField(USER, types.user), *(StructField(str(place), types.item) for place in range(k))])

    def rows(packed: UserLists) -> pa.RecordBatch:
        places = np.pad(packed.items.T, ((0, k - packed.items.shape[1]), (0, 0)), constant_values=NO_ITEM)
        columns = [item_ids.value.take(pa.array(place, mask=place == NO_ITEM)) for place in places]
        return pa.record_batch([packed.users.typed(user_type), *columns], schema.names)

    return on_spark(lists).to_frame(rows, schema)
