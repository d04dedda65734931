"""The tables `items` and `users`."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import (
    StructType,
)

from alsolike.data.attributes import fingerprinted
from alsolike.data.columns import FAULT, ITEM, ROW, USER
from alsolike.data.findings import MOST_SET_ASIDE, Finding, log_finding, shown, unreadable_among
from alsolike.store.events import EventSource
from alsolike.store.names import own_columns, quoted
from alsolike.store.sources import Source, row_text, with_file


class ItemSource(Source):
    item: str = ITEM
    """The column of item ids. Its name in `events` will do too. Every other column is an attribute."""


class UserSource(Source):
    user: str = USER
    """The column of user ids. Its name in `events` will do too. Every other column is an attribute."""


def read_attributes(
    spark: SparkSession, source: Source, key: str, events: EventSource
) -> tuple[DataFrame, list[tuple[str, Finding]]]:
    """The table with its id first, and its unreadable rows."""
    frame = source.scan(spark)
    id_column = source.id_column(frame, f"{key}s.{key}", getattr(events, key))
    flat = (name for name in own_columns(frame) if not isinstance(frame.schema[name].dataType, StructType))
    names = list(dict.fromkeys([id_column, *flat]))
    columns = {f"c{number}": quoted(name) for number, name in enumerate(names)}
    if FAULT not in frame.columns:
        return fingerprinted(source.select(frame, columns)[0].toDF(*names)), []
    marks = {FAULT: F.col(FAULT), ROW: row_text(frame, {id_column: quoted(id_column)})}
    table, _ = source.select(frame, columns | marks)
    broken, findings = table.where(F.col(FAULT).isNotNull()), []
    if examples := broken.select(FAULT, with_file(F.col(ROW))).take(MOST_SET_ASIDE):
        for reason, count in broken.groupBy(FAULT).count().collect():
            findings.append(Finding(reason, count, [shown(text) for fault, text in examples if fault == reason]))
            log_finding(f"from {source.place}, dropped", findings[-1])
    unreadable = unreadable_among(source.place, findings, table.count()) if findings else []
    return fingerprinted(table.where(F.col(FAULT).isNull()).drop(FAULT, ROW).toDF(*names)), unreadable
