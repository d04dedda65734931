"""Parquet and JSON, whose files say what their columns are."""

import io
import json
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructType

from alsolike.dataset.columns import FAULT, ROW
from alsolike.dataset.faults import NO_OBJECT
from alsolike.dataset.names import folded
from alsolike.errors import InputError
from alsolike.io.files import Files
from alsolike.io.sources.columns import own_columns, quoted
from alsolike.io.sources.folders import Folder, Frames, as_text, reading
from alsolike.io.sources.listing import DataFile, format_of

logger = logging.getLogger(__name__)

_UNKNOWN_TO_SPARK = re.compile(r"time(32|64)|halffloat|decimal256|extension")


def parquet_footer(files: Files, path: str, size: int) -> pq.ParquetFile:
    """Reads only the footer, which has the schema."""
    end = files.part(path, max(0, size - 8), 8)
    length = min(size, 8 + int.from_bytes(end[:4], "little")) if end.endswith(b"PAR1") else len(end)
    return pq.ParquetFile(io.BytesIO(files.part(path, size - length, length)))


def read_parquet(folder: Folder, members: Sequence[DataFile]) -> Frames:
    def look(file: DataFile) -> tuple[str, pq.ParquetFile] | None:
        if not file.size and not format_of(file.path):  # Hive's empty buckets
            return None
        footer = parquet_footer(folder.files, file.path, file.size)
        return str(footer.schema).split("\n", 2)[2], footer

    frames, layouts = [], folder.by_layout(members, look)
    # Writers guess the types of a file without rows.
    for layout in [one for one in layouts if any(footer.metadata.num_rows for footer in one.values())] or layouts[:1]:
        file, footer = next(iter(layout.items()))
        physical = {column.path: column.physical_type for column in footer.schema}
        with reading(file):
            try:
                rows = folder.load(list(layout), "parquet")
            except PySparkException:  # one column of a type that it lacks stops Spark from naming any
                rows = folder.load(list(layout), "parquet", _known_columns(footer.schema_arrow, physical, file))
        nanos = (f for f in footer.schema_arrow if _is_nanos(f.type) and physical[f.name] == "INT64")
        rows = rows.withColumns({f.name: _from_nanos(quoted(f.name), bool(f.type.tz)) for f in nanos})
        frames.append((file, with_nested_fields(rows)))
    return frames


def is_json_lines(folder: Folder, file: DataFile) -> bool:
    """Of any other JSON, Spark may read only the first value."""
    with reading(file):
        text, _ = folder.sample(file)
    for line in [] if text.lstrip().startswith("[") else text.split("\n"):
        with suppress(ValueError):
            if line.startswith("{") and json.loads(line):
                return True
    return not text.strip()


def read_json(folder: Folder, members: Sequence[DataFile]) -> Frames:
    """One object a line. Files are told apart by how they spell the keys that are needed."""
    needed = set(map(folded, folder.needed))

    def look(file: DataFile) -> tuple[frozenset[str], None] | None:
        text, is_cut = folder.sample(file)
        if (last := folder.unended_line(file, text, is_cut)).startswith("{"):
            json.JSONDecoder(strict=False).raw_decode(last)  # it raises if the file is cut short
        keys = set(re.findall(r'"([^"]+)"\s*:', text))
        return (frozenset(key for key in keys if folded(key) in needed), None) if text.strip() else None

    bare = F.regexp_replace("value", r'"(?:[^"\\]++|\\.)*+"', "")
    joined = F.col("value").rlike(r"\}\s*\{") & bare.rlike(r"\}\s*\{")
    frames = []
    for layout in map(list, folder.by_layout(members, look)):
        if not (file := layout[0]).converted and folder.is_utf8(file):
            folder.check_lines(layout, {"has several objects on one line. Write one on each.": joined})
        with reading(file):
            rows = with_nested_fields(folder.load(layout, "json", multiLine=False, columnNameOfCorruptRecord=ROW))
        if not (names := own_columns(rows)):
            raise InputError(f"{file.name} holds no JSON objects. It needs one on each line, or an array of them.")
        for key in needed:
            if len(spellings := [name for name in names if folded(name) == key]) > 1:
                rows = _merge_spellings(rows, spellings)
        if ROW in rows.columns:
            # The test of a field is there because Spark refuses a query that reads nothing but the broken line.
            broken = F.when(quoted(own_columns(rows)[0]).isNull() | F.col(ROW).isNotNull(), F.col(ROW)).isNotNull()
            rows = rows.withColumn(FAULT, F.when(broken, NO_OBJECT))
        frames.append((file, rows))
    return frames


def _merge_spellings(rows: DataFrame, spellings: list[str]) -> DataFrame:
    """A logger may change the spelling of a key between two lines. Where a line has both, each keeps its own."""
    values = [as_text(quoted(name), rows.schema[name].dataType) for name in spellings]
    return rows.withColumns({name: F.coalesce(own, *values) for name, own in zip(spellings, values, strict=True)})


def _is_nanos(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) and kind.unit == "ns"


def _known_columns(columns: pa.Schema, physical: dict[str, str], file: DataFile) -> StructType:
    known, counts = StructType(), Counter(name.lower() for name in columns.names)
    for column in columns:
        name, kind = column.name, column.type
        if _is_nanos(kind):
            kind = pa.int64() if physical[name] == "INT64" else pa.timestamp("us", "UTC")
        elif pa.types.is_unsigned_integer(kind):
            kind = pa.int64() if kind.bit_width < 64 else pa.decimal128(20, 0)
        if counts[name.lower()] == 1 and not _UNKNOWN_TO_SPARK.search(str(kind)):
            with suppress(PySparkException):
                known.add(name, from_arrow_type(kind, prefer_timestamp_ntz=True))
        if name not in known.names:
            logger.info("Left out the column %r of %s: Spark cannot read it (%s)", name, file.name, kind)
    return known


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
