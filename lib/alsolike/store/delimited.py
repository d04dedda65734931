"""CSV and its kin: DuckDB sniffs a sample, and Spark reads every column as text, so that no id is changed."""

import codecs
import tempfile
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from alsolike.errors import InputError

SAMPLE_BYTES = 256 << 10

_OPTIONS = {"escape": '"', "multiLine": True, "enforceSchema": False}


def read_delimited(
    spark: SparkSession, pattern: str, sample: bytes, names: list[str] | None, options: dict[str, str | bool]
) -> DataFrame:
    """`sample` is the start of one file. `names` are the columns of files that have no header."""
    text = _decoded(sample, str(options.get("encoding", "utf-8-sig")), pattern)
    separator, lines_above = _sniff(text, options.get("sep") or options.get("delimiter"), pattern)
    reader = spark.read.options(**_OPTIONS | {"sep": separator, "header": not (names or lines_above)} | options)
    if names:
        return reader.schema(_as_text(names)).csv(pattern)
    if not lines_above:
        return reader.csv(pattern)
    # Spark cannot skip lines, so the header and the title above it are read as rows and then dropped.
    *titles, header = (
        [cell.strip('"') for cell in line.split(separator)] for line in text.splitlines()[: lines_above + 1]
    )
    rows = reader.schema(_as_text([f"c{number}" for number in range(len(header))])).csv(pattern)
    if len(rows.inputFiles()) > 1:
        raise InputError(f"The files at {pattern} have lines above their header. Remove those, or list each file.")
    for cells in [*titles, header]:
        rows = rows.where(~F.concat_ws("", *rows.columns).eqNullSafe("".join(cells)))
    return rows.toDF(*header)


def _as_text(names: list[str]) -> StructType:
    return StructType([StructField(name, StringType()) for name in names])


def _decoded(sample: bytes, encoding: str, place: str) -> str:
    """The sample's whole lines."""
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(sample)
    except (UnicodeError, LookupError):
        remedy = "Name its encoding, as in `options: {encoding: ISO-8859-1}`, or save it as UTF-8."
        raise InputError(f"{place} is not {encoding.removesuffix('-sig')} text. {remedy}") from None
    return text if len(sample) < SAMPLE_BYTES else text.rpartition("\n")[0]


def _sniff(text: str, separator: str | bool | None, place: str) -> tuple[str, int]:
    import duckdb  # only CSV needs it

    with tempfile.TemporaryDirectory() as scratch, duckdb.connect() as database:
        (path := Path(scratch) / "sample.csv").write_text(text, encoding="utf-8", newline="")
        given = ", delim = $2" if separator else ""
        query = f"SELECT Delimiter, SkipRows FROM sniff_csv($1, header = true, ignore_errors = true{given})"
        try:
            ((found, lines_above),) = database.execute(query, [str(path), *filter(None, [separator])]).fetchall()
        except duckdb.Error:
            remedy = "Check the file, or name its separator in `options: {sep: ...}`."
            raise InputError(f"{place} does not look like a table of text. {remedy}") from None
    return found, lines_above
