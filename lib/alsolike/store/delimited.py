"""CSV and its kin: DuckDB sniffs the header, and Spark reads every column as text, so that no id is changed."""

import codecs
import csv
import re
import tempfile
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from alsolike.errors import InputError

SAMPLE_BYTES = 256 << 10

_OPTIONS: dict[str, Any] = {"escape": '"', "multiLine": True, "enforceSchema": False}
_OPTIONS |= {"ignoreLeadingWhiteSpace": True, "ignoreTrailingWhiteSpace": True}


def read_delimited(
    spark: SparkSession,
    pattern: str,
    sample: bytes,
    id_column: str,
    names: list[str] | None,
    options: dict[str, str | bool],
) -> DataFrame:
    """`sample` is the start of one file. Its header is the first line with `id_column`, unless `names` stand in."""
    text = _decoded(sample, str(options.get("encoding", "utf-8-sig")), pattern)
    if not (lines := [line for line in re.split(r"[\r\n]+", text) if line]):
        raise InputError(f"The first file at {pattern} is empty. Remove it, or export it again.")
    has_id = re.compile(rf"(^|[,;|:\t])[ \"]*{re.escape(id_column)}[ \"]*($|[,;|:\t])", re.IGNORECASE)
    above = 0 if names else next((number for number, line in enumerate(lines) if has_id.search(line)), 0)
    separator = str(options.get("sep") or options.get("delimiter") or _sniff_separator(lines[above]))
    *titles, header = (_cells(line, separator) for line in lines[: above + 1])
    # Spark would take one kind of line end for the whole file, and join rows at the other. A \r left over is trimmed.
    found = {"sep": separator, "lineSep": "\n" if "\n" in text else "\r", "header": not (names or titles)}
    names = names or [name.strip() for name in header]
    if len(set(names)) < len(names):  # Spark cannot check a header with repeats, such as a spreadsheet's empty columns
        names = [f"_c{number}" if name in names[:number] else name for number, name in enumerate(names)]
        found["enforceSchema"] = True
    reader = spark.read.options(**_OPTIONS | found | options)
    rows = reader.schema(StructType([StructField(name, StringType()) for name in names])).csv(pattern)
    rows = rows.toDF(*(name or f"_c{number}" for number, name in enumerate(rows.columns)))
    if (titles or "enforceSchema" in found) and len(rows.inputFiles()) > 1:
        raise InputError(
            f"The files at {pattern} have lines above their header, or columns of one name. "
            "Remove those, or list each file as a source."
        )
    if titles:  # Spark cannot skip lines, so they and the header are read as rows and then dropped
        rows = rows.where(~F.concat_ws("", "*").isin(["".join(map(str.strip, cells)) for cells in [*titles, header]]))
    return rows


def _cells(line: str, separator: str) -> list[str]:
    separator = separator.replace("\\t", "\t")
    return next(csv.reader([line], delimiter=separator)) if len(separator) == 1 else line.split(separator)


def _decoded(sample: bytes, encoding: str, place: str) -> str:
    try:
        return codecs.getincrementaldecoder(encoding)().decode(sample)
    except (UnicodeError, LookupError):
        remedy = "Name its encoding, as in `options: {encoding: ISO-8859-1}`, or save it as UTF-8."
        raise InputError(f"{place} is not {encoding.removesuffix('-sig')} text. {remedy}") from None


def _sniff_separator(line: str) -> str:
    """From one line, because a title or a ragged row misleads the sniffer."""
    import duckdb  # only CSV needs it

    with tempfile.TemporaryDirectory() as scratch, duckdb.connect() as database:
        (path := Path(scratch) / "header.csv").write_text(f"{line}\n", encoding="utf-8")
        ((separator,),) = database.execute("SELECT Delimiter FROM sniff_csv($1)", [str(path)]).fetchall()
    return separator
