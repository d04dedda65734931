"""The files of one source, which need not share a layout. Each layout is read apart, and all are united by name."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, TypeVar
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, FractionalType, NullType, NumericType, StringType, StructType, TimestampType

from alsolike.data.names import folded
from alsolike.errors import InputError
from alsolike.store.files import Files, literal
from alsolike.store.names import quoted

T = TypeVar("T")

_FILES_AT_ONCE = 16


@dataclass(frozen=True)
class Folder:
    """What a path matches, be that one file."""

    spark: SparkSession
    files: Files
    path: str
    pattern: str
    options: dict[str, Any]
    """For Spark's reader, with keys in lower case."""
    needed: Sequence[str]
    """Columns that every file must have if one does."""

    @cached_property
    def members(self) -> list[str]:
        if self.files.is_file(self.path):
            return [self.path]
        listed = self.spark.read.options(**self.options).load(self.pattern, "binaryFile").inputFiles()
        return sorted(unquote(uri) for uri in listed if not uri.rpartition("/")[2].startswith("_"))

    def by_layout(self, look: Callable[[str], tuple[Hashable, T] | None]) -> list[dict[str, T]]:
        """`look` gives a file's layout and what else it found, or None for an empty file."""
        layouts: dict[Hashable, dict[str, T]] = defaultdict(dict)
        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            for file, seen in zip(self.members, pool.map(look, self.members), strict=True):
                if seen:
                    layouts[seen[0]][file] = seen[1]
        if not layouts:
            raise InputError(f"{self.path} is empty. Export it again.")
        return list(layouts.values())

    def load(self, files: Sequence[str], form: str, schema: StructType | None = None, **ours: Any) -> DataFrame:
        """Some of the members. The user's options override ours."""
        reader = self.spark.read.options(**ours).options(**self.options)
        if len(files) == len(self.members):
            return reader.load(self.pattern, form, schema)
        if self.files.exists(self.path):  # so that folders named key=value are still columns
            reader = reader.option("basePath", self.files.absolute(self.path))
        return reader.load([literal(file) for file in files], form, schema)

    def united(self, frames: dict[str, DataFrame]) -> DataFrame:
        """Each layout's frame, by one of its files."""
        if len(frames) == 1:
            return next(iter(frames.values()))
        spelling = {folded(name): name for frame in reversed(frames.values()) for name in frame.columns}
        types: dict[str, set[DataType]] = defaultdict(set)
        renamed = []
        for file, frame in frames.items():
            present = set(map(folded, columns := frame.columns))
            if lacking := [name for name in self.needed if folded(name) in spelling.keys() - present]:
                raise InputError(
                    f"{file} has no column {lacking[0]!r}, which other files at {self.path} have. "
                    "List it as a source of its own, or leave it out with a glob in `path`."
                )
            names = [name if spelling[folded(name)] in columns else spelling[folded(name)] for name in columns]
            renamed.append(frame.toDF(*names))
            for field in renamed[-1].schema:
                types[field.name] |= {field.dataType} - {NullType()}
        mixed = {name: found for name, found in types.items() if len(found) > 1}
        alike = (frame.withColumns(self._of_one_type(frame, mixed)) for frame in renamed)
        return reduce(lambda first, second: first.unionByName(second, allowMissingColumns=True), alike)

    def _of_one_type(self, frame: DataFrame, mixed: dict[str, set[DataType]]) -> dict[str, Column]:
        """Spark would unite text and numbers as numbers, and take a time without a zone to be in UTC."""
        casts = {}
        for field in frame.schema:
            types = mixed.get(field.name, set())
            if StringType() in types:
                casts[field.name] = _as_text(quoted(field.name), field.dataType)
            elif folded(field.name) in map(folded, self.needed) and not all(isinstance(t, NumericType) for t in types):
                raise InputError(
                    f"The column {field.name!r} holds {' and '.join(sorted(t.simpleString() for t in types))} in "
                    f"different files at {self.path}. List the files of each type as a source of their own."
                )
        return casts


def _as_text(column: Column, column_type: DataType) -> Column:
    """A whole float as its digits, not as 1.2345678E7, and a moment with its zone."""
    if isinstance(column_type, FractionalType):
        whole = column.try_cast("long")
        return F.when(whole == column, whole.cast("string")).when(~F.isnan(column), column.cast("string"))
    return F.concat(column.cast("string"), F.lit("Z" if isinstance(column_type, TimestampType) else ""))
