"""Sending published tables to a store, from the executors."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial, reduce

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from alsolike.dataset.columns import CAROUSEL, ITEM, RANK, RELATED, SCORE, SEGMENT, SOURCE, USER
from alsolike.io.stores.encoding import ID, Scattered, encoded
from alsolike.io.stores.store import Lists, Store
from alsolike.scoring.user_lists import BECAUSE, REASON
from alsolike.spark.session import spark_conf_overrides

TABLES = {"recommendations": (USER, ITEM), "popular": (SEGMENT, ITEM), "related": (ITEM, RELATED)}
"""For each table, the column that says whose list it is, and the column of the listed items."""

_ONE_TASK_A_FILE = {f"spark.sql.files.{key}": str(1 << 40) for key in ("maxPartitionBytes", "openCostInBytes")}
_REPORT = pa.schema({"name": pa.string(), "lists": pa.int64(), "scattered": pa.bool_()})


def load(store: Store, tables: Mapping[str, DataFrame], to_sort: Collection[str]) -> tuple[Counter[str], set[str]]:
    """Returns the number of lists under each name, and the tables that were not loaded, as they need sorting.

    Our files hold whole lists in the order of their ranks, so they need no shuffle. Another program's may not.
    """
    reports = [
        _selected(rows, table, table in to_sort).mapInArrow(
            partial(_write, store, table, table in to_sort), "name string, lists long, scattered boolean"
        )
        for table, rows in tables.items()
    ]
    with spark_conf_overrides(reports[0].sparkSession, _ONE_TASK_A_FILE):
        found = reduce(lambda first, second: first.union(second), reports).collect()
    counts = Counter[str]()
    for name, lists, _ in found:
        counts[name] += lists
    return counts, {name for name, _, scattered in found if scattered}


def _selected(rows: DataFrame, table: str, sort: bool) -> DataFrame:
    whose, item = TABLES[table]
    carousel = [CAROUSEL] * (CAROUSEL in rows.columns)
    details = [name for name in (SCORE, SOURCE, REASON, BECAUSE) if name in rows.columns]
    rows = rows.select(*carousel, F.col(whose).alias(ID), RANK, F.col(item).alias(ITEM), *details)
    return rows.repartition(*carousel, ID).sortWithinPartitions(*carousel, ID, RANK) if sort else rows


def _write(store: Store, table: str, is_sorted: bool, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Spark takes the report of only one attempt at each task, so the counts are right despite retries."""
    counts, task = Counter[str](), TaskContext.get()
    assert task is not None

    def counted() -> Iterator[Lists]:
        for lists in encoded(table, batches, is_sorted, store.nul):
            counts[lists.name] += len(lists.ids)
            yield lists

    try:
        store.write(f"{table} {task.partitionId()}", counted())
        report = [{"name": name, "lists": count, "scattered": False} for name, count in counts.items()]
    except Scattered:
        report = [{"name": table, "lists": 0, "scattered": True}]
    yield pa.RecordBatch.from_pylist(report, _REPORT)
