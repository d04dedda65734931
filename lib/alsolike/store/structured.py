"""Parquet and JSON, whose files say what their columns are."""

import re
from collections.abc import Iterator

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from alsolike.data.columns import FAULT, ROW
from alsolike.data.faults import NO_OBJECT
from alsolike.errors import InputError
from alsolike.store.folders import Folder
from alsolike.store.names import own_columns, quoted

_NANOS = re.compile(r"^  \w+ int64 (.+) \(TIMESTAMP\(NANOS,(\w+)\)\)", re.MULTILINE)


def read_parquet(folder: Folder) -> DataFrame:
    frames = {}
    for layout in folder.by_layout(lambda file: (schema := folder.files.parquet_schema(file), schema)):
        file, schema = next(iter(layout.items()))
        times = {name: _from_nanos(quoted(name), in_utc == "true") for name, in_utc in _NANOS.findall(schema)}
        frames[file] = folder.load(list(layout), "parquet").withColumns(times)
    return folder.united(frames)


def read_json(folder: Folder) -> DataFrame:
    """One object a line, or one array of them a file."""
    is_array = folder.files.head(folder.members[0], 256).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    rows = folder.load(folder.members, "json", multiLine=is_array, columnNameOfCorruptRecord=ROW)
    if not (names := own_columns(rows)):
        raise InputError(f"{folder.path} holds no JSON objects. It needs one on each line, or one array of them.")
    if ROW not in rows.columns:
        return rows
    # The test of a field is there because Spark refuses a query that reads nothing but the broken line.
    broken = F.when(quoted(names[0]).isNull() | F.col(ROW).isNotNull(), F.col(ROW)).isNotNull()
    return rows.withColumn(FAULT, F.when(broken, NO_OBJECT))


def with_nested_fields(frame: DataFrame) -> DataFrame:
    """Each field of a struct as a column too, named like `context.user.id`."""

    def leaves(name: str, column: Column, struct: StructType) -> Iterator[tuple[str, Column]]:
        for field in struct:
            if isinstance(field.dataType, StructType):
                yield from leaves(f"{name}.{field.name}", column[field.name], field.dataType)
            else:
                yield f"{name}.{field.name}", column[field.name]

    taken = {name.lower() for name in frame.columns}
    nested = [
        column.alias(name)
        for field in frame.schema
        if isinstance(field.dataType, StructType)
        for name, column in leaves(field.name, quoted(field.name), field.dataType)
        if name.lower() not in taken
    ]
    return frame.select("*", *nested) if nested else frame


def _from_nanos(nanos: Column, in_utc: bool) -> Column:
    """Spark reads nanoseconds, which pandas writes, only as plain numbers."""
    moment = F.timestamp_micros(F.call_function("div", nanos - F.pmod(nanos, F.lit(1000)), F.lit(1000)))
    return moment if in_utc else moment.cast("timestamp_ntz")
