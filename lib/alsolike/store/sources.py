"""Opening a file, a folder or a catalog table as a DataFrame."""

import re
from contextlib import suppress
from typing import Any, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, model_validator
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from alsolike.data.columns import FAULT, ROW
from alsolike.data.faults import NO_NUMBER
from alsolike.data.findings import MOST_UNREADABLE
from alsolike.data.numbers import Mark, decimal_mark, is_blank, is_unsettled, plain_number, written_number
from alsolike.errors import InputError
from alsolike.settings import Settings
from alsolike.store.delimited import read_delimited
from alsolike.store.files import Files, literal
from alsolike.store.folders import Folder
from alsolike.store.names import find_column, quoted, require_column
from alsolike.store.structured import read_json, read_parquet, with_nested_fields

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
    """Only needed when the files' names do not tell."""
    columns: list[str] | None = None
    """The names of the columns, for CSV files without a header."""
    decimal: Mark | None = None
    """The decimal mark of numbers in text, `.` or `,`. Only needed when the numbers do not tell, as with `1,250`."""
    options: dict[str, str | bool] = {}
    """Options for Spark's reader, which override ours."""
    where: str | None = None
    """A SQL condition on the source's own columns. Rows that fail it are left out."""

    _frame: DataFrame | None = None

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
        return super().__getstate__() | {"__pydantic_private__": {"_frame": None}}

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if (self.path is None) == (self.table is None):
            raise ValueError("give either `path` or `table`.")
        return self

    @property
    def place(self) -> str:
        return self.path or self.table or ""

    @property
    def key_columns(self) -> list[str]:
        """The columns that the config names, by which a header is told from a title."""
        keys = ("user", "item", "time", "event", "value", "price", "basket")
        return [name for key in keys if (name := getattr(self, key, None))]

    def id_column(self, frame: DataFrame, key: str, in_events: str) -> str:
        """The one that the key, such as `items.item`, names. If it is not set, the name in the events will do too."""
        name = getattr(self, field := key.rpartition(".")[2])
        if field not in self.model_fields_set and not find_column(frame, name) and find_column(frame, in_events):
            name = in_events
        return require_column(frame, name, key, self.place)

    def open(self, spark: SparkSession) -> DataFrame:
        """A row that cannot be read stops whatever reads it."""
        frame = self.scan(spark)
        if FAULT not in frame.columns:
            return frame
        message = F.format_string("A row has %s. Mend it: %.400s", FAULT, with_file(row_text(frame, {})))
        return frame.where(F.when(F.col(FAULT).isNull(), True).otherwise(F.raise_error(message))).drop(FAULT, ROW)

    def scan(self, spark: SparkSession, may_split: bool = False) -> DataFrame:
        """With FAULT and ROW if rows may be unreadable. If large files may be split, the fault can be TORN."""
        if self._frame is not None:
            return with_nested_fields(self._frame)
        if self.path is not None:
            return with_nested_fields(self._scan_files(spark, self.path, may_split))
        check_table(spark, self.place)
        return with_nested_fields(spark.read.options(**self.options).table(self.place))

    def _scan_files(self, spark: SparkSession, path: str, may_split: bool) -> DataFrame:
        files = Files(spark, self.options)
        pattern = literal(path) if files.exists(path) else path
        if not (first := files.first_data_file(pattern)):
            raise InputError(f"There is no file at {files.absolute(path)}. Check `path` in the config.")
        if self.format in (None, "delta") and not files.is_file(path) and files.exists(f"{path}/_delta_log"):
            return spark.read.options(**self.options).load(files.absolute(path), "delta")
        # Left alone, Spark enters only folders named key=value, and silently skips the others.
        options = {"recursivefilelookup": "=" not in first.split("/")[-2]}
        given = {key.lower(): value for key, value in self.options.items()}
        folder = Folder(spark, files, path, pattern, options | given, self.key_columns)
        match self.format or _format_of(first):
            case "csv":
                return read_delimited(folder, self.columns, may_split)
            case "parquet":
                return read_parquet(folder)
            case "json":
                return read_json(folder)
        raise InputError(f"{path} is no Delta table: it has no _delta_log. Check `path` and `format`.")

    def select(self, frame: DataFrame, columns: dict[str, Column]) -> tuple[DataFrame, int | None]:
        """These columns of the rows that pass `where`; and, if there is a `where`, the number of rows before it.

        If FAULT is among the columns, rows that have one pass, and a row gets one if `where` cannot read it.
        """
        if self.where is None:
            return frame.select([column.alias(name) for name, column in columns.items()]), None
        rows, numbers = _numbers_in_text(frame, self.where, self.decimal)
        passes = F.expr(self.where)
        if FAULT in columns:
            unread = (F.when(number.isNull() & ~is_blank(quoted(name)), NO_NUMBER) for name, number in numbers.items())
            columns = columns | {FAULT: F.coalesce(columns[FAULT], *unread)}
            passes = F.col(f"alsolike_{FAULT}").isNotNull() | passes
        # The columns are set aside first, so that reading text as numbers for the condition changes no id.
        hidden = {f"alsolike_{name}": column for name, column in columns.items()}
        try:
            passed = frame.withColumns(hidden | numbers).where(passes)
            return passed.select([F.col(f"alsolike_{name}").alias(name) for name in columns]), rows
        except AnalysisException as error:
            cause = error.getMessage().strip().splitlines()[0]
            raise InputError(f"`where: {self.where}` does not work on {self.place}: {cause}") from None


def check_table(spark: SparkSession, name: str) -> None:
    with suppress(AnalysisException):  # it may be no name at all
        if spark.catalog.tableExists(name):
            return
    remedy = "Check its name and Spark's metastore"
    if "/" in name or name.rpartition(".")[2].lower() in _FORMAT_OF_SUFFIX:
        remedy = "Give a file as `path` in a config, or open it with spark.read in Python"
    raise InputError(f"The catalog has no table {name!r}. {remedy}.")


def row_text(frame: DataFrame, fields: dict[str, Column]) -> Column:
    """A scanned row for people to read: its line if that was broken, or else these fields."""
    text = F.concat_ws(", ", *(F.concat(F.lit(f"{name}="), field.cast("string")) for name, field in fields.items()))
    return F.coalesce(F.btrim(ROW, F.lit("\r\n")), text) if ROW in frame.columns else text


def with_file(text: Column) -> Column:
    """Spark computes this for every row that it sees, so it belongs under a condition."""
    return F.concat_ws(": ", F.input_file_name(), text)


def _format_of(file: str) -> str:
    for suffix in reversed(file.rpartition("/")[2].lower().split(".")[1:]):
        if suffix in _FORMAT_OF_SUFFIX:
            return _FORMAT_OF_SUFFIX[suffix]
    raise InputError(f"The name of {file} does not tell its format. Set `format` to csv, parquet, json or delta.")


def _numbers_in_text(frame: DataFrame, condition: str, mark: Mark | None = None) -> tuple[int, dict[str, Column]]:
    """The number of rows, and as numbers the text columns that hold only such and are not compared with text.

    Spark would cast the text to the type of the other operand, and so fail on `price > 0` at the first 2.55.
    A column that is compared with a number may also hold a few other values, which become null.
    """

    def occurs(name: str, before: str) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(name)}{before}", condition, re.IGNORECASE))

    operator = r"`?\s*(?:[<>=!]+|(?:not\s+)?(?:in\s*\(|r?like|between))\s*"
    texts = [field.name for field in frame.schema if isinstance(field.dataType, StringType)]
    named = {name: quoted(name) for name in texts if occurs(name, rf"(?!\w|{operator}['\"])")}

    def misfits(text: Column, number: Column) -> Column:
        return F.count_if(~is_blank(text) & (number.isNull() | text.rlike("^0[0-9]")))

    def whole(text: Column) -> Column:
        return F.when(text.rlike(r"^\s*[+-]?[0-9]+\s*$"), text.try_cast("long"))

    surveys = (
        F.struct(misfits(text, whole(text)), misfits(text, plain_number(text)), F.count_if(is_unsettled(text)))
        for text in named.values()
    )
    rows, *found = frame.agg(F.count("*"), *surveys).collect()[0]
    numbers = {}
    for (name, text), (not_whole, unread, unsettled) in zip(named.items(), found, strict=True):
        number = plain_number(text) if not_whole else whole(text)
        if unsettled or (not_whole and mark == ","):
            number = written_number(text, mark or decimal_mark(frame, [text], f"the column {name!r}"))
            unread = frame.agg(misfits(text, number)).collect()[0][0]
        if unread <= (MOST_UNREADABLE * rows if occurs(name, rf"{operator}-?\.?\d") else 0):
            numbers[name] = number
    return rows, numbers
