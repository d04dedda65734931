"""Packed lists and scores as DataFrames, with the ids in their own types."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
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

from alsolike.dataset.block import Block
from alsolike.dataset.columns import CAROUSEL, ITEM, RANK, RELATED, SCORE, SEGMENT, SOURCE, USER
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.engine.on_spark import OnSpark, on_spark
from alsolike.engine.shards import Shards
from alsolike.io.sources.id_columns import as_id_text
from alsolike.kernels.heaps import NO_ITEM
from alsolike.scoring.given_pairs import scored_pairs
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer_chain import ScorerChain
from alsolike.scoring.segments import UserSegments
from alsolike.scoring.user_lists import BECAUSE, REASON, UserLists

EVERYONE = "all"

_SCORE_COLUMNS = {USER: "string", ITEM: "string", SCORE: "float", RANK: "int"}
_ROWS_PER_BATCH = 1_000_000


@dataclass(frozen=True)
class IdTypes:
    user: DataType
    item: DataType

    @staticmethod
    def named(names: dict[str, str]) -> "IdTypes":
        return IdTypes(DataType.fromDDL(names["user"]), DataType.fromDDL(names["item"]))

    def widened_for(self, other: "IdTypes") -> "IdTypes":
        """Types that can hold the ids of both."""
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
    columns |= {REASON: StringType(), BECAUSE: ArrayType(types.item)} if explained else {}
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


def with_scores(
    frame: DataFrame,
    ids: tuple[Column, Column],
    names: Sequence[str],
    recommender: ScorerChain,
    log: Log,
    rules: Rules,
    k: int,
) -> DataFrame:
    """All of the frame's rows, with the score and, given a second name, the rank."""
    frame = frame.localCheckpoint()  # it is read twice, and may not be the same the second time
    user, item = (as_id_text(frame, column) for column in ids)
    tables = scored_pairs(
        OnSpark.of_tables(frame.select(user.alias(USER), item.alias(ITEM))), recommender, log, rules, k
    )
    batches = on_spark(tables.flat_map(lambda table: table.to_batches(_ROWS_PER_BATCH)))
    found = batches.to_frame(
        lambda batch: batch, ", ".join(f"alsolike_{name} {kind}" for name, kind in _SCORE_COLUMNS.items())
    )
    joined = frame.join(found, (user == F.col(f"alsolike_{USER}")) & (item == F.col(f"alsolike_{ITEM}")), "left")
    added = {name: F.col(f"alsolike_{own}") for name, own in zip(names, (SCORE, RANK), strict=False)}
    return joined.withColumns(added).drop(*found.columns)


def popular_rows(spark: SparkSession, popular: ScorerChain, rules: Rules, types: IdTypes, k: int) -> DataFrame:
    """The lists for cold users: one for each segment that has its own, and one for everyone else."""
    names, sources = [EVERYONE], dict(popular.scorers)
    for label, scorer in sources.items():
        if isinstance(scorer, UserSegments):
            names += scorer.names.text.to_pylist()
            sources[label] = replace(scorer, columns=None)
    nobody, item_ids = Block.of_cold_users(names, len(popular.items)), popular.items.typed(to_arrow_type(types.item))
    parts = replace(popular, scorers=sources).in_parts(nobody, rules, k)
    frame = spark.createDataFrame(pa.Table.from_batches([part.rows(item_ids, pa.string()) for part in parts]))
    return frame.select(F.col(USER).alias(SEGMENT), RANK, ITEM, SCORE).coalesce(1)


def carousel_rows(name: str, lists: Shards[UserLists], log: Log, types: IdTypes) -> DataFrame:
    rows = long_form(lists, log.catalogue.ids, IdTypes(types.item, types.item))
    ids = F.col(USER).alias(ITEM), RANK, F.col(ITEM).alias(RELATED)
    return rows.select(F.lit(name).alias(CAROUSEL), *ids, SCORE, SOURCE)
