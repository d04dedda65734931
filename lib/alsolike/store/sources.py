"""Opening a file, a folder or a catalog table as a DataFrame."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from alsolike.errors import InputError, suggest
from alsolike.settings import Settings
from alsolike.store.delimited import SAMPLE_BYTES, read_delimited
from alsolike.store.files import Files, literal

_FORMAT_OF_SUFFIX = {
    "csv": "csv",
    "tsv": "csv",
    "txt": "csv",
    "dat": "csv",
    "parquet": "parquet",
    "pq": "parquet",
    "json": "json",
    "jsonl": "json",
    "ndjson": "json",
}


class Source(Settings):
    path: str | None = Field(None, min_length=1)
    """A file, a folder or a glob, on any file system that Spark reads."""
    table: str | None = Field(None, min_length=1)
    """A catalog table, instead of a path."""
    format: Literal["csv", "parquet", "json", "delta"] | None = None
    """Only needed when the files' names do not tell. `json` is JSON Lines."""
    columns: list[str] | None = None
    """The names of the columns, for CSV files without a header."""
    options: dict[str, str | bool] = {}
    """Options for Spark's reader, which override ours."""
    where: str | None = None
    """A SQL condition on the source's own columns. Rows that fail it are left out."""

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if (self.path is None) == (self.table is None):
            raise ValueError("give either `path` or `table`.")
        return self

    @property
    def place(self) -> str:
        return self.path or self.table or ""

    @property
    def id_column(self) -> str:
        """A column that every header has."""
        return getattr(self, "user", None) or getattr(self, "item", "")

    def open(self, spark: SparkSession) -> DataFrame:
        if self.path is None:
            if not spark.catalog.tableExists(self.place):
                raise InputError(f"The catalog has no table {self.table!r}. Check its name and Spark's metastore.")
            return spark.read.options(**self.options).table(self.place)
        files = Files(spark, self.options)
        pattern = literal(self.path) if files.exists(self.path) else self.path
        if not (first := files.first_data_file(pattern)):
            raise InputError(f"There is no file at {files.absolute(self.path)}. Check `path` in the config.")
        if self.format in (None, "delta") and not files.is_file(self.path) and files.exists(f"{self.path}/_delta_log"):
            return spark.read.options(**self.options).load(files.absolute(self.path), "delta")
        # Left alone, Spark enters only folders named key=value, and silently skips the others.
        options = {"recursiveFileLookup": "=" not in first.split("/")[-2]} | self.options
        match self.format or _format_of(first):
            case "csv":
                sample = files.head(first, SAMPLE_BYTES)
                return read_delimited(spark, pattern, sample, self.id_column, self.columns, options)
            case "parquet":
                frame = spark.read.options(**options).parquet(pattern)
                return frame.withColumns({name: _from_nanos(name, utc) for name, utc in files.nanos_in(first).items()})
            case other:
                return spark.read.options(**{"mode": "FAILFAST"} | options).load(pattern, other)

    def select(self, frame: DataFrame, columns: dict[str, Column]) -> tuple[DataFrame, int | None]:
        """These columns of the rows that pass `where`; and, if there is a `where`, the number of rows before it."""
        if self.where is None:
            return frame.select([column.alias(name) for name, column in columns.items()]), None
        # The columns are set aside first, so that reading text as numbers for the condition changes no id.
        hidden = {f"alsolike_{name}": column for name, column in columns.items()}
        rows, numbers = _numbers_in_text(frame, self.where)
        try:
            passed = frame.withColumns(hidden | numbers).where(self.where)
            return passed.select([F.col(f"alsolike_{name}").alias(name) for name in columns]), rows
        except AnalysisException as error:
            cause = error.getMessage().splitlines()[0]
            raise InputError(f"`where: {self.where}` does not work on {self.place}: {cause}") from None


def quoted(name: str) -> Column:
    return F.col("`" + name.replace("`", "``") + "`")


def find_column(frame: DataFrame, name: str) -> str | None:
    """The column with this name, in any case."""
    return next((column for column in frame.columns if column.strip().lower() == name.lower()), None)


def require_column(frame: DataFrame, name: str, key: str, place: str) -> str:
    if column := find_column(frame, name):
        return column
    raise InputError(f"{place} has no column {name!r}. Set `{key}` to the right one. {suggest(name, frame.columns)}")


def _format_of(file: str) -> str:
    for suffix in reversed(file.rpartition("/")[2].lower().split(".")[1:]):
        if suffix in _FORMAT_OF_SUFFIX:
            return _FORMAT_OF_SUFFIX[suffix]
    raise InputError(f"The name of {file} does not tell its format. Set `format` to csv, parquet, json or delta.")


def _from_nanos(name: str, in_utc: bool) -> Column:
    """Spark reads nanoseconds, which pandas writes, only as plain numbers."""
    nanos = quoted(name)
    moment = F.timestamp_micros(F.call_function("div", nanos - F.pmod(nanos, F.lit(1000)), F.lit(1000)))
    return moment if in_utc else moment.cast("timestamp_ntz")


def is_blank(column: Column) -> Column:
    """Whether text stands for no number."""
    return column.isNull() | F.lower(F.trim(column)).isin("", "na", "n/a", "null", "none", "\\n")


def _numbers_in_text(frame: DataFrame, condition: str) -> tuple[int, dict[str, Column]]:
    """The number of rows, and as numbers the text columns that hold only such and are not compared with text.

    Spark would cast the text to the type of the other operand, and so fail on `price > 0` at the first 2.55.
    """
    with_text = r"`?\s*(?:[<>=!]+|(?:not\s+)?(?:in\s*\(|r?like))\s*['\"]"
    named = [
        field.name
        for field in frame.schema
        if isinstance(field.dataType, StringType)
        and re.search(rf"(?<!\w){re.escape(field.name)}(?!\w|{with_text})", condition, re.IGNORECASE)
    ]
    casts = [(name, quoted(name).try_cast(number)) for name in named for number in ("double", "long")]
    fits = [
        F.every(is_blank(quoted(name)) | (cast.isNotNull() & ~quoted(name).rlike("^0[0-9]"))) for name, cast in casts
    ]
    rows, *verdicts = frame.agg(F.count("*"), *fits).collect()[0]
    return rows, {name: cast for (name, cast), fit in zip(casts, verdicts, strict=True) if fit}
