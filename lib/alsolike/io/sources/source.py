"""Opening a file, a folder or a catalog table as a DataFrame."""

import codecs
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, field_validator, model_validator
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from alsolike.dataset.columns import FAULT, ROW
from alsolike.dataset.faults import SLOW_FAULTS
from alsolike.errors import InputError, suggest
from alsolike.io.files import WITHOUT_CHECKSUMS, Files
from alsolike.io.sources.columns import own_columns, quoted, require_id_column
from alsolike.io.sources.conditions import ColumnTyping
from alsolike.io.sources.delimited import read_delimited
from alsolike.io.sources.folders import Folder, name_of
from alsolike.io.sources.id_columns import checked_ids
from alsolike.io.sources.listing import DataFile, Listing, format_of
from alsolike.io.sources.numbers import Mark
from alsolike.io.sources.structured import read_json, read_parquet, with_nested_fields
from alsolike.io.sources.times import event_time
from alsolike.io.sources.unpacking import plain_files
from alsolike.settings import Settings

_FORMATS = ("csv", "parquet", "json", "delta")


@dataclass(frozen=True)
class Conventions:
    """The events' id column names and time zone, which are the defaults for every other table."""

    names: dict[str, list[str]] = field(default_factory=dict)
    """The events' columns for `user` and `item`."""
    zone: str = "UTC"


class Source(Settings):
    path: str | None = Field(None, min_length=1)
    """A file, a folder or a glob, on any file system that Spark reads."""
    table: str | None = Field(None, min_length=1)
    """A catalog table, instead of a path."""
    format: Literal["csv", "parquet", "json", "delta"] | None = None
    """The file format. Only needed if the file names do not show it."""
    member: str | None = Field(None, min_length=1)
    """The file in a zip archive, or the sheet of a workbook, or a glob for some. Defaults to all."""
    columns: list[str] | None = None
    """The names of the columns, for CSV files without a header."""
    decimal: Mark | None = None
    """The decimal mark of numbers in text, `.` or `,`. Only needed when the numbers do not tell, as with `1,250`."""
    options: dict[str, str | bool] = {}
    """Options for Spark's reader, which override ours."""
    where: str | None = None
    """A SQL condition on the source's own columns. Rows that fail it are left out."""

    _frame: DataFrame | None = None
    _conventions: Conventions = Conventions()
    _members: list[DataFile] | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _takes_a_frame(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """From Python, a DataFrame may stand for the source or for its `table`."""
        frame = given.get("table") if isinstance(given, dict) else given
        if not isinstance(frame, DataFrame):
            if hasattr(frame, "__arrow_c_stream__"):
                raise ValueError("a Spark DataFrame is needed. Pass this one through spark.createDataFrame.")
            return validate(given)
        source = validate((given if isinstance(given, dict) else {}) | {"table": "the DataFrame"})
        source._frame = frame
        return source

    def __getstate__(self) -> dict[Any, Any]:
        """Settings go to the executors with a task, where a DataFrame cannot."""
        private = {"_frame": None, "_conventions": self._conventions, "_members": None}
        return super().__getstate__() | {"__pydantic_private__": private}

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if (self.path is None) == (self.table is None):
            raise ValueError("give either `path` or `table`.")
        return self

    @field_validator("options")
    @classmethod
    def _names_a_known_encoding(cls, options: dict[str, str | bool]) -> dict[str, str | bool]:
        for name in (str(value) for key, value in options.items() if key.lower() == "encoding"):
            try:
                codecs.lookup(name)
            except LookupError:
                raise ValueError(f"unknown encoding {name!r}. Common ones are windows-1252 and UTF-16.") from None
        return options

    @property
    def place(self) -> str:
        return self.path or self.table or ""

    def follow(self, conventions: Conventions) -> None:
        self._conventions = conventions

    @property
    def id_columns(self) -> list[str]:
        """The names that its columns of ids may have."""
        keys = [key for key in ("user", "item", "related") if key in type(self).model_fields]
        return [name for key in keys for name in self._names_of(key)]

    @property
    def key_columns(self) -> list[str]:
        """The columns that tell a header from a title line, and that all files must have if one does."""
        return self.id_columns

    def _names_of(self, key: str) -> list[str]:
        usual = () if key in self.model_fields_set else self._conventions.names.get(key, ())
        return list(dict.fromkeys([getattr(self, key), *usual]))

    def id_column(self, frame: DataFrame, key: str) -> str:
        """The column that a key such as `items.item` names. If it is not set, the events' name will do too."""
        return require_id_column(frame, self._names_of(key.rpartition(".")[2]), key, self.place)

    def ids(self, frame: DataFrame, key: str) -> Column:
        return checked_ids(frame, quoted(self.id_column(frame, key)), self.place)

    def read_ids(self, spark: SparkSession, keys: Mapping[str, str]) -> DataFrame:
        """The columns that these keys of the config name, under these names."""
        frame = self.open(spark)
        return self.select(frame, {name: self.ids(frame, key) for name, key in keys.items()})[0]

    def open(self, spark: SparkSession) -> DataFrame:
        """Like `scan`, but an unreadable row raises an error when it is read."""
        frame = self.scan(spark)
        if FAULT not in frame.columns:
            return frame
        message = F.format_string("A row has %s. Mend it: %.400s", FAULT, with_file(row_text(frame, {})))
        return frame.where(F.when(F.col(FAULT).isNull(), True).otherwise(F.raise_error(message))).drop(FAULT, ROW)

    def scan(self, spark: SparkSession, handled_faults: Collection[str] = SLOW_FAULTS) -> DataFrame:
        """Adds FAULT and ROW if rows may be unreadable. Slow cases that are not in `minding` are flagged as faults."""
        if self._frame is not None:
            return with_nested_fields(self._frame)
        if self.path is None:
            check_table(spark, self.place)
            return with_nested_fields(spark.read.options(**self.options).table(self.place))
        folder, members = self._folder(spark), self.members(spark)
        csv, parquet, json, delta = ([file for file in members if file.format == form] for form in _FORMATS)
        frames = [
            *read_delimited(folder, csv, self.columns, handled_faults),
            *read_parquet(folder, parquet),
            *read_json(folder, json),
            *((t, with_nested_fields(spark.read.options(**self.options).load(t.path, "delta"))) for t in delta),
        ]
        if not frames:
            raise InputError(f"{self.path} is empty. Export it again.")
        return folder.union(frames)

    def members(self, spark: SparkSession) -> list[DataFile]:
        """The files that `path` stands for. They are listed once, so every pass of a job reads the same."""
        if self._members is None and self.path:
            folder, found = self._folder(spark), self._listing(spark).found()
            if self.format == "delta" and any(file.format != "delta" for file in found):
                raise InputError(f"{self.path} is no Delta table: it has no _delta_log. Check `path` and `format`.")
            if base := folder.options.get("basepath"):
                found = [replace(file, root=Files(spark).absolute(base)) for file in found]
            self._members = plain_files(folder, found, self.format, self.member)
        return self._members or []

    def rows_by_file(self, spark: SparkSession, frame: DataFrame, *counts: Column) -> dict[str, list[int]]:
        """For each file or table, how many of the frame's rows come from it, and these further counts."""
        members = {file.path: file for file in self.members(spark)}
        found = {name: [0] * (1 + len(counts)) for name in [file.name for file in members.values()] or [self.place]}
        files = frame.select("*", (F.input_file_name() if len(found) > 1 else F.lit("")).alias("alsolike_file"))
        for uri, *numbers in files.groupBy("alsolike_file").agg(F.count("*"), *counts).collect():
            name = name_of(uri, members) if uri else next(iter(found))
            found[name] = [sum(pair) for pair in zip(found.get(name, [0] * len(numbers)), numbers, strict=True)]
        return found

    def check_apart_from(self, spark: SparkSession, output: str) -> None:
        if self.path and self._listing(spark).would_read(f"{Files(spark).absolute(output)}/lists/part-0.parquet"):
            raise InputError(
                f"`output` lies inside the source {self.path}, so the next run would read this one's tables. "
                "Choose a folder outside it, or narrow `path` with a glob such as *.csv."
            )

    def _listing(self, spark: SparkSession) -> Listing:
        folder = self._folder(spark)
        path = Files(spark, self.options).absolute(self.place)  # only these follow Python's working folder
        return Listing(spark, folder.files, path, str(folder.options.get("pathglobfilter", "*")))

    def _folder(self, spark: SparkSession) -> Folder:
        options = {key.lower(): value for key, value in self.options.items()}
        if (files := Files(spark, self.options)).absolute(self.place).startswith("file:"):
            files = Files(spark, WITHOUT_CHECKSUMS | self.options)
        optional = [name for key in ("value", "price", "basket") if (name := getattr(self, key, None))]
        time = getattr(self, "time", None)
        return Folder(spark, files, options, self.key_columns, self.id_columns, optional, time, self.where)

    def select(
        self, frame: DataFrame, columns: dict[str, Column], rule: str | None = None
    ) -> tuple[DataFrame, int | None]:
        """These columns of the rows that pass `where` and the rule; and, if there is either, the row count before.

        If FAULT is among the columns, faulty rows pass, and a row that a condition cannot read gets a fault.
        """
        if self.where is None and rule is None:
            return frame.select([column.alias(name) for name, column in columns.items()]), None
        time, zone, passed = self._time_column(frame), self._conventions.zone, frame
        typing = ColumnTyping(frame, self.decimal, time, zone, partial(self._times, frame))
        for label, sql in {f"`where: {self.where}`": self.where, f"The rule `{rule}`": rule}.items():
            if sql is None:
                continue
            try:
                condition = typing.condition(sql)
                passed, passes = passed.withColumns(condition.columns), condition.passes
                if FAULT in columns:
                    columns = columns | {FAULT: F.coalesce(columns[FAULT], *condition.faults)}
                    passes = columns[FAULT].isNotNull() | passes
                passed = passed.where(passes)
            except (AnalysisException, InputError) as error:
                raise InputError(f"{label} does not work on {self.place}: {_cause(error, frame)}") from None
        return passed.select([column.alias(name) for name, column in columns.items()]), condition.rows

    def _time_column(self, frame: DataFrame) -> str | None:
        return None

    def _times(self, frame: DataFrame, name: str) -> Column:
        remedy = f"Say how {name!r} is written, as in to_date({name}, 'dd/MM/yyyy')."
        return event_time(frame, quoted(name), self._conventions.zone, remedy=remedy)


def _cause(error: AnalysisException | InputError, frame: DataFrame) -> str:
    if isinstance(error, InputError):
        return str(error)
    if name := (error.getMessageParameters() or {}).get("objectName", "").strip("`"):
        return f"it has no column {name!r}. {suggest(name, own_columns(frame))} Text needs single quotes."
    return re.sub(r"^\[[\w.]+\] | ?SQLSTATE.*", "", error.getMessage().strip().splitlines()[0])


def check_table(spark: SparkSession, name: str) -> None:
    with suppress(AnalysisException):  # it may be no name at all
        if spark.catalog.tableExists(name):
            return
    remedy = "Check its name and Spark's metastore"
    if "/" in name or format_of(name):
        remedy = "Give a file as `path` in a config, or open it with spark.read in Python"
    raise InputError(f"The catalog has no table {name!r}. {remedy}.")


def row_text(frame: DataFrame, fields: dict[str, Column]) -> Column:
    """A scanned row for people to read: its line if that was broken, or else these fields."""
    text = F.concat_ws(", ", *(F.concat(F.lit(f"{name}="), field.cast("string")) for name, field in fields.items()))
    return F.coalesce(F.btrim(ROW, F.lit("\r\n")), text) if ROW in frame.columns else text


def with_file(text: Column) -> Column:
    """Spark computes this for every row that it sees, so it belongs under a condition."""
    return F.concat_ws(": ", F.input_file_name(), text)
