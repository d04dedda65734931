"""vectors: learn item vectors, and write them with what the config asks to be made of them."""

import logging

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type
from pyspark.sql.types import DataType, DoubleType, StructField, StructType

from alsolike.data.columns import ITEM, RANK, SCORE, USER
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.data.matrix import Ranges
from alsolike.engine.on_spark import OnSpark, on_spark
from alsolike.evaluation.report import titles_of
from alsolike.kernels.jit import Array
from alsolike.pipeline import guards, prepare
from alsolike.pipeline.job import Job
from alsolike.pipeline.judging import write_rows
from alsolike.pipeline.publishing import Output, id_types, publish
from alsolike.pipeline.terminal import print_table
from alsolike.pipeline.vector_settings import RELATED
from alsolike.pipeline.work import Work
from alsolike.scoring.user_lists import IdTypes, UserLists, long_form
from alsolike.vectors.space import Space
from alsolike.vectors.study import Outcome

logger = logging.getLogger(__name__)

VECTORS, TOKEN_VECTORS = "vectors", "token_vectors"
VECTOR, TOKEN, TITLE = "vector", "token", "title"
LABELS = {"method": "vectors", "k": None, "horizon": None}

_BYTES_PER_PART = 64 << 20


def vectors(job: Job) -> None:
    """Nothing is written until all has been computed."""
    settings, published = job.config.vectors, job.table(VECTORS).read()
    asked = {"similar_items": settings.similar, "similarities": settings.pairs}
    asked |= {"item_groups": settings.groups, "imputed": settings.impute}  # type: ignore[dict-item]
    for name in [TOKEN_VECTORS, "metrics", *filter(asked.get, asked)]:
        job.table(name).read()
    pairs = settings.pairs.read(job.spark) if settings.pairs else None
    prepared, goal = prepare.read(job)
    guards.check_source(job, prepared, goal, VECTORS)
    log, as_of, item_type = prepared.log, prepared.log.summary.as_of, id_types(job, prepared).item
    if published is not None and not job.config.id_types.item:
        item_type = published.schema[ITEM].dataType
    outcome, tables = made(job, log, goal, item_type, pairs)
    _report(job, log, outcome)
    publish(job, prepared, Output(tables))
    if outcome.metrics:
        write_rows(job, "metrics", LABELS, {as_of: outcome.metrics})


def made(
    job: Work, log: Log, goal: Goal, item_type: DataType, pairs: DataFrame | None
) -> tuple[Outcome, dict[str, DataFrame]]:
    settings, ids = job.config.vectors, log.catalogue.ids.typed(to_arrow_type(item_type))
    with job.stage("learn", "Making the vectors"):
        own = [(source.read(job.spark, log.catalogue.ids), source.weight) for source in settings.own]
        outcome = settings.run(log, goal, own)
    tables = {name: _frame(log, table) for name, table in _tables(job, log, outcome, ids).items()}
    if settings.similar:
        with job.stage("similar", f"Finding the {settings.similar} nearest of each item"):
            tables["similar_items"] = _similar_items(log, outcome, settings.similar, item_type)
    if pairs is not None:
        with job.stage("pairs", "Comparing the pairs"):
            tables["similarities"] = _similarities(pairs, outcome.space)
    return outcome, tables


def _tables(job: Work, log: Log, outcome: Outcome, ids: pa.Array) -> dict[str, pa.Table]:
    space, items = outcome.space, outcome.index.among
    titles = titles_of(log.catalogue, job.config.report.title)
    titles = pa.nulls(len(items), pa.string()) if titles is None else titles.take(items).cast(pa.string())
    tables = {
        VECTORS: {ITEM: ids.take(items), VECTOR: _lists(space.vectors[items]), TITLE: titles},
        TOKEN_VECTORS: {TOKEN: space.tokens.text.cast(pa.string()), VECTOR: _lists(space.token_vectors)},
    }
    if (groups := outcome.groups) is not None:
        first = groups[items]
        tables["item_groups"] = {ITEM: ids.take(items), "group_id": ids.take(first), "size": np.bincount(groups)[first]}
    if imputed := outcome.imputed:
        lacking, values = zip(*imputed.values(), strict=True)
        names = pa.array(list(imputed)).take(np.repeat(np.arange(len(imputed)), list(map(len, lacking))))
        tables["imputed"] = {
            ITEM: ids.take(np.concatenate(lacking)),
            "attribute": names,
            "value": pa.concat_arrays(values),
        }
    return {name: pa.table(columns) for name, columns in tables.items()}


def _lists(rows: Array) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1]).cast(pa.large_list(pa.float32()))


def _frame(log: Log, table: pa.Table) -> DataFrame:
    """Through the executors, as the driver's JVM could not take a large table."""
    shared, parts = log.blocks.share(table), table.nbytes // _BYTES_PER_PART + 1
    ranges = Ranges(np.arange(parts + 1) * len(table) // parts)
    plain = pa.schema(
        field.with_type(pa.list_(pa.float32())) if field.name == VECTOR else field for field in table.schema
    )

    def batches(number: int) -> list[pa.RecordBatch]:
        return shared.value.take(np.arange(*ranges.bounds(number))).cast(plain).to_batches()

    return on_spark(ranges.each(log).flat_map(batches)).to_frame(lambda batch: batch, from_arrow_schema(plain))


def _similar_items(log: Log, outcome: Outcome, k: int, item_type: DataType) -> DataFrame:
    ids = log.blocks.share(log.catalogue.ids)

    def as_lists(found: tuple[Array, Array, Array]) -> UserLists:
        triggers, items, scores = found
        return UserLists(ids.value[triggers], items, scores.clip(-1, 1), np.zeros(items.shape, np.uint8), [VECTORS])

    lists = outcome.index.on_executors(log, outcome.index.among, k).map(as_lists).keep()
    rows = long_form(lists, log.catalogue.ids, IdTypes(item_type, item_type))
    return rows.select(F.col(USER).alias(ITEM), RANK, F.col(ITEM).alias(RELATED), SCORE)


def _similarities(pairs: DataFrame, space: Space) -> DataFrame:
    tables = OnSpark.of_tables(pairs)
    shared = tables.share(space)

    def compared(table: pa.Table) -> pa.Table:
        cosines = shared.value.similarity(table[ITEM], table[RELATED])
        return table.append_column("similarity", pa.array(cosines, from_pandas=True))

    batches = on_spark(tables.map(compared).keep().flat_map(lambda table: table.to_batches()))
    return batches.to_frame(lambda batch: batch, StructType([*pairs.schema, StructField("similarity", DoubleType())]))


def _report(job: Work, log: Log, outcome: Outcome) -> None:
    index, known = outcome.index, int(log.known_items.sum())
    search = "exact" if index.lists is None else f"through an index, with a recall of {index.recall:.3f}"
    logger.info("%s of %s items have a vector. Search is %s.", f"{len(index.among):,}", f"{known:,}", search)
    job.tracker.metrics |= {f"vectors.{row.slice.replace('=', '.')}.{row.metric}": row.value for row in outcome.metrics}
    if outcome.metrics:
        rows = [{"of": row.slice, "metric": row.metric, "value": row.value, "on": row.users} for row in outcome.metrics]
        print_table(outcome.label, rows)
