"""The tables `items` and `users`."""

from collections.abc import Callable
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import (
    ArrayType,
    BooleanType,
    DataType,
    DateType,
    NumericType,
    StringType,
    TimestampNTZType,
    TimestampType,
)

from alsolike.dataset.attributes import FINGERPRINT
from alsolike.dataset.column_roles import RoleSettings
from alsolike.dataset.columns import FAULT, ITEM, ROW, USER
from alsolike.dataset.findings import MOST_UNREADABLE_EXAMPLES, Finding, format_row, log_finding, unreadable_among
from alsolike.dataset.text_embedding import EmbedSettings
from alsolike.io.sources.columns import own_columns, quoted
from alsolike.io.sources.source import Source, row_text, with_file

_TOTAL = r"(?i)^\W*((grand|sub)[ -]?)?(totals?|totaal|totale|sum|summe|gesamt(summe|ergebnis)?)([\s:(][^\pL]*)?$"
_NOTE = r"\S\s+\S+\s+\S|^[^\pL\pN]+$"
_MOST_NOTES = 5
_PLAIN = StringType | NumericType | BooleanType | DateType | TimestampType | TimestampNTZType


class ItemSource(RoleSettings, Source):
    item: str = ITEM
    """The column of item ids. Its name in `events` will do too. Every other column is an attribute."""
    embed: EmbedSettings | None = None
    """Embeds the items' texts with a pretrained model. A name alone is short for `{model: NAME}`. It needs
    `alsolike[text]`."""


class UserSource(Source):
    user: str = USER
    """The column of user ids. Its name in `events` will do too. Every other column is an attribute."""


def read_attributes(spark: SparkSession, source: Source, key: str) -> tuple[DataFrame, list[tuple[str, Finding]]]:
    """The table with its id first, and its unreadable rows."""
    frame = source.scan(spark)
    id_column = source.id_column(frame, f"{key}s.{key}")
    flat = (name for name in own_columns(frame) if _is_attribute(frame.schema[name].dataType))
    names = list(dict.fromkeys([id_column, *flat]))
    columns = {f"c{number}": quoted(name) for number, name in enumerate(names)}
    columns["c0"] = source.ids(frame, f"{key}s.{key}")
    if FAULT not in frame.columns:
        return fingerprinted(source.select(frame, columns)[0].toDF(*names)), []
    marks = {FAULT: F.col(FAULT), ROW: row_text(frame, {id_column: quoted(id_column)})}
    table, _ = source.select(frame, columns | marks)
    broken, findings = table.where(F.col(FAULT).isNotNull()), []
    if examples := broken.select(FAULT, with_file(F.col(ROW))).take(MOST_UNREADABLE_EXAMPLES):
        for reason, count in broken.groupBy(FAULT).count().collect():
            findings.append(Finding(reason, count, [format_row(text) for fault, text in examples if fault == reason]))
            log_finding(f"from {source.place}, dropped", findings[-1])
    unreadable = unreadable_among(source.place, findings, table.count()) if findings else []
    return fingerprinted(table.where(F.col(FAULT).isNull()).drop(FAULT, ROW).toDF(*names)), unreadable


def without_footers(items: pa.Table, place: str, having_events: Callable[[list[str]], list[str]]) -> pa.Table:
    """Removes the totals and notes that reports put under a table. `items` comes from `read_attributes`."""
    if not pa.types.is_string((ids := items.column(0)).type) and not pa.types.is_large_string(ids.type):
        return items
    is_footer, is_phrase = pc.match_substring_regex(ids, _TOTAL), pc.match_substring_regex(ids, _NOTE)
    if (attributes := items.columns[1:-1]) and pc.sum(pc.match_substring(ids, " "), min_count=0).as_py() <= _MOST_NOTES:
        is_footer = pc.or_(is_footer, reduce(pc.and_, map(pc.is_null, attributes), is_phrase))
    footers = ids.filter(is_footer).to_pylist()
    if footers := sorted(set(footers).difference(having_events(footers) if footers else ())):
        log_finding(f"from {place}, dropped", Finding("a total or a note, and no item", len(footers), footers))
    return items.filter(pc.invert(pc.is_in(ids, pa.array(footers, ids.type))))


def _is_attribute(kind: DataType) -> bool:
    """A struct's fields are columns of their own, and no model reads the other types."""
    return isinstance(kind.elementType if isinstance(kind, ArrayType) else kind, _PLAIN)


def fingerprinted(table: DataFrame) -> DataFrame:
    """Adds a hash of each row, by which one of an id's rows is chosen whatever their order."""
    return table.withColumn(FINGERPRINT, F.xxhash64(F.to_json(F.struct("*"))))
