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
from alsolike.store.files import Files, literal

_FORMAT_OF_SUFFIX = {
    "csv": "csv",
    "tsv": "csv",
    "txt": "csv",
    "parquet": "parquet",
    "pq": "parquet",
    "json": "json",
    "jsonl": "json",
    "ndjson": "json",
}
_DEFAULT_OPTIONS = {
    "csv": {"header": "true", "escape": '"', "multiLine": "true", "enforceSchema": "false"},
    "json": {"mode": "FAILFAST"},
}


class Source(Settings):
    path: str | None = Field(None, min_length=1)
    """A file, a folder or a glob, on any file system that Spark reads."""
    table: str | None = Field(None, min_length=1)
    """A catalog table, instead of a path."""
    format: Literal["csv", "parquet", "json", "delta"] | None = None
    """Only needed when the files' names do not tell. `json` is JSON Lines."""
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

    def open(self, spark: SparkSession) -> DataFrame:
        if self.path is None:
            if not spark.catalog.tableExists(self.place):
                raise InputError(f"The catalog has no table {self.table!r}. Check its name and Spark's metastore.")
            return spark.read.options(**self.options).table(self.place)
        files = Files(spark)
        pattern = literal(self.path) if files.exists(self.path) else self.path
        if not (first := files.first_data_file(pattern)):
            raise InputError(f"There is no file at {files.absolute(self.path)}. Check `path` in the config.")
        if files.exists(f"{self.path}/_delta_log") and self.format in (None, "delta"):
            return spark.read.options(**self.options).load(files.absolute(self.path), "delta")
        file_format = self.format or _format_of(first)
        return spark.read.options(**_DEFAULT_OPTIONS.get(file_format, {}) | self.options).load(pattern, file_format)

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


def _numbers_in_text(frame: DataFrame, condition: str) -> tuple[int, dict[str, Column]]:
    """The number of rows, and the text columns in the condition that hold only numbers, as numbers.

    Spark would cast such text to the type of the other operand, and so fail on `price > 0` at the first 2.55.
    """
    named = [
        field.name
        for field in frame.schema
        if isinstance(field.dataType, StringType)
        and re.search(rf"(?<!\w){re.escape(field.name)}(?!\w)", condition, re.IGNORECASE)
    ]
    casts = [(name, number) for name in named for number in ("double", "long")]
    fits = [
        F.every(quoted(name).isNull() | (quoted(name).try_cast(number).isNotNull() & ~quoted(name).rlike("^0[0-9]")))
        for name, number in casts
    ]
    rows, *verdicts = frame.agg(F.count("*"), *fits).collect()[0]
    return rows, {name: quoted(name).cast(number) for (name, number), fit in zip(casts, verdicts, strict=True) if fit}
