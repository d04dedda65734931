"""Item vectors, and the tables derived from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type
from pyspark.sql.types import DataType, DoubleType, StructField, StructType

from alsolike.dataset.columns import ITEM, RANK, RELATED, SCORE, USER
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges
from alsolike.dataset.titles import titles_of
from alsolike.embeddings.pipeline import EmbeddingResults
from alsolike.embeddings.space import EmbeddingSpace
from alsolike.engine.on_spark import OnSpark, on_spark
from alsolike.errors import InputError
from alsolike.io.delta.tables import Table
from alsolike.io.frames import IdTypes, long_form
from alsolike.io.metric_frames import metrics_frame
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import moved
from alsolike.scoring.user_lists import UserLists
from alsolike.settings import as_list

if TYPE_CHECKING:
    from alsolike.api.dataset import Dataset


VECTORS, TOKEN_VECTORS = "vectors", "token_vectors"
VECTOR, TOKEN, TITLE = "vector", "token", "title"
VECTOR_LABELS = {"method": "vectors", "k": None, "horizon": None}
_BYTES_PER_PART = 64 << 20


@dataclass(frozen=True)
class Vectors:
    tables: dict[str, DataFrame]
    """The tables that the job `vectors` writes, by name."""
    space: EmbeddingSpace = field(repr=False)

    @staticmethod
    def of(data: "Dataset") -> "Vectors":
        pairs = data.config.vectors.pairs
        outcome, tables = make_vectors(data, data.prepared.id_types.item, pairs.read(data.spark) if pairs else None)
        if outcome.metrics:
            tables["metrics"] = metrics_frame(data.spark, VECTOR_LABELS, {data.log.summary.as_of: outcome.metrics})
        return Vectors(tables, outcome.space)

    def search(
        self, items: Sequence[object] = (), plus: Sequence[str] = (), minus: Sequence[str] = (), k: int = 10
    ) -> list[tuple[str, float]]:
        """The other items nearest to the sum of these items and tokens: their ids as text, and their cosines."""
        return self.space.search(list(map(str, as_list(items))), as_list(plus), as_list(minus), k)


def published_space(spark: SparkSession, output: str) -> EmbeddingSpace:
    """Loads the vectors that the job `vectors` published under `output`."""
    items, tokens = (published_rows(Table.under(spark, output, name)) for name in (VECTORS, TOKEN_VECTORS))
    rows, token_rows = items.select(ITEM, VECTOR).toArrow(), tokens.select(TOKEN, VECTOR).toArrow()
    length = len(rows[VECTOR][0])
    return EmbeddingSpace(*_ids_and_vectors(rows, length), *_ids_and_vectors(token_rows, length))


def published_rows(table: Table) -> DataFrame:
    if (frame := table.read()) is None:
        raise InputError(f"Nothing is published at {table.path}. Run `alsolike vectors` first.")
    return frame


def make_vectors(
    data: "Dataset", item_type: DataType, pairs: DataFrame | None
) -> tuple[EmbeddingResults, dict[str, DataFrame]]:
    log, goal = data.log, data.goal
    settings, ids = data.config.vectors, log.catalogue.ids.typed(to_arrow_type(item_type))
    with data.record.stage("learn", "Making the vectors"):
        own = [(source.read(data.spark, log.catalogue.ids), source.weight) for source in settings.own]
        outcome = settings.run(log, goal, own)
    tables = {name: _to_frame(log, table) for name, table in _tables(data, log, outcome, ids).items()}
    if settings.similar:
        with data.record.stage("similar", f"Finding the {settings.similar} nearest of each item"):
            tables["similar_items"] = _similar_items(log, outcome, settings.similar, item_type)
    if pairs is not None:
        with data.record.stage("pairs", "Comparing the pairs"):
            tables["similarities"] = _similarities(pairs, outcome.space)
    return outcome, tables


def _tables(data: "Dataset", log: Log, outcome: EmbeddingResults, ids: pa.Array) -> dict[str, pa.Table]:
    space, items = outcome.space, outcome.index.among
    titles = titles_of(log.catalogue, data.config.report.title)
    titles = pa.nulls(len(items), pa.string()) if titles is None else titles.take(items).cast(pa.string())
    tables = {
        VECTORS: {ITEM: ids.take(items), VECTOR: _as_list_array(space.vectors[items]), TITLE: titles},
        TOKEN_VECTORS: {TOKEN: space.tokens.text.cast(pa.string()), VECTOR: _as_list_array(space.token_vectors)},
    }
    if (groups := outcome.groups) is not None:
        first = groups[items]
        tables["item_groups"] = {ITEM: ids.take(items), "group_id": ids.take(first), "size": np.bincount(groups)[first]}
    if imputed := outcome.imputed:
        imputed_items, values = zip(*imputed.values(), strict=True)
        names = pa.array(list(imputed)).take(np.repeat(np.arange(len(imputed)), list(map(len, imputed_items))))
        tables["imputed"] = {
            ITEM: ids.take(np.concatenate(imputed_items)),
            "attribute": names,
            "value": pa.concat_arrays(values),
        }
    return {name: pa.table(columns) for name, columns in tables.items()}


def _as_list_array(rows: Array) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1]).cast(pa.large_list(pa.float32()))


def _to_frame(log: Log, table: pa.Table) -> DataFrame:
    """Builds the DataFrame on the executors, as a large table would not fit in the driver's JVM."""
    shared, parts = log.blocks.share(table), table.nbytes // _BYTES_PER_PART + 1
    ranges = Ranges(np.arange(parts + 1) * len(table) // parts)
    plain = pa.schema(
        field.with_type(pa.list_(pa.float32())) if field.name == VECTOR else field for field in table.schema
    )

    def batches(number: int) -> list[pa.RecordBatch]:
        return shared.value.take(np.arange(*ranges.bounds(number))).cast(plain).to_batches()

    return on_spark(ranges.each(log).flat_map(batches)).to_frame(lambda batch: batch, from_arrow_schema(plain))


def _similar_items(log: Log, outcome: EmbeddingResults, k: int, item_type: DataType) -> DataFrame:
    ids = log.blocks.share(log.catalogue.ids)

    def as_lists(found: tuple[Array, Array, Array]) -> UserLists:
        triggers, items, scores = found
        return UserLists(ids.value[triggers], items, scores.clip(-1, 1), np.zeros(items.shape, np.uint8), [VECTORS])

    lists = outcome.index.on_executors(log, outcome.index.among, k).map(as_lists).keep()
    rows = long_form(lists, log.catalogue.ids, IdTypes(item_type, item_type))
    return rows.select(F.col(USER).alias(ITEM), RANK, F.col(ITEM).alias(RELATED), SCORE)


def _similarities(pairs: DataFrame, space: EmbeddingSpace) -> DataFrame:
    tables = OnSpark.of_tables(pairs)
    shared = tables.share(space)

    def with_similarity(table: pa.Table) -> pa.Table:
        cosines = shared.value.similarity(table[ITEM], table[RELATED])
        return table.append_column("similarity", pa.array(cosines, from_pandas=True))

    batches = on_spark(tables.map(with_similarity).keep().flat_map(lambda table: table.to_batches()))
    return batches.to_frame(lambda batch: batch, StructType([*pairs.schema, StructField("similarity", DoubleType())]))


def _ids_and_vectors(rows: pa.Table, length: int) -> tuple[Ids, Array]:
    ids, numbers = Ids.encode(rows.column(0))
    flat = np.asarray(pc.list_flatten(rows[VECTOR]), np.float32)
    if len(flat) != len(rows) * length:
        raise InputError("The tables of vectors are from different runs. Run `alsolike vectors` again.")
    return ids, moved(flat.reshape(len(rows), length), numbers, len(ids))
