"""CSV and its kin: DuckDB sniffs a sample, and Spark reads every column as text, so that no id is changed."""

import codecs
import csv
import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from alsolike.data.columns import FAULT, ROW
from alsolike.data.faults import OPEN_QUOTE, TOO_MANY_FIELDS, TORN
from alsolike.data.names import folded
from alsolike.errors import ENCODING_REMEDY, InputError
from alsolike.store.folders import Folder
from alsolike.store.names import quoted

LONGEST_FIELD = 1_000_000
SMALLEST_SPLIT_BYTES = 32 << 20

_SAMPLE_BYTES = 64 << 10
_MOST_TITLES = 100
_TRIMMED = {"ignoreLeadingWhiteSpace": "true", "ignoreTrailingWhiteSpace": "true"}


@dataclass(frozen=True)
class _Start:
    """The first lines of a file that are not blank."""

    titles: list[str]
    header: str | None
    rows: list[str]
    line_end: str
    large: bool


def read_delimited(folder: Folder, names: list[str] | None, may_split: bool) -> DataFrame:
    """`names` stand in for a header. If large files may be split, rows that this tears have the fault TORN."""
    if "encoding" in folder.options:
        folder.spark.conf.set("spark.sql.legacy.javaCharsets", "true")  # or Spark knows only Latin-1 and Unicode

    def look(file: str) -> tuple[Any, _Start] | None:
        start = _start_of(folder, file, names)
        return ((start.header, start.line_end, bool(start.titles)), start) if start else None

    return folder.united({min(files): _read(folder, files, names, may_split) for files in folder.by_layout(look)})


def _start_of(folder: Folder, file: str, names: list[str] | None) -> _Start | None:
    """The header is the first line with the most of the names that are looked for."""
    sample = folder.files.head(file, _SAMPLE_BYTES)
    text = _decoded(sample, folder.options.get("encoding", "UTF-8"), file)
    if not (lines := [line for line in re.split(r"[\r\n]+", text) if line.strip()]):
        return None
    is_cut = len(sample) == _SAMPLE_BYTES
    lines = lines[: -1 if is_cut and len(lines) > 1 else None]
    large = is_cut and folder.files.size(file) >= SMALLEST_SPLIT_BYTES
    wanted = set(map(folded, names or folder.needed))
    named = [len(wanted.intersection(map(folded, re.split(r"[,;|:\t]", line)))) for line in lines[:_MOST_TITLES]]
    # Spark would take one kind of line end for the whole file, and join rows at the other. A \r left over is trimmed.
    line_end = "\r" if "\r" in text and "\n" not in text else "\n"
    if names and 2 * max(named) <= len(names):
        return _Start([], None, lines, line_end, large)
    above = named.index(max(named))
    return _Start(lines[:above], lines[above], lines[above + 1 :], line_end, large)


def _read(folder: Folder, starts: dict[str, _Start], names: list[str] | None, may_split: bool) -> DataFrame:
    first, given = next(iter(starts.values())), folder.options
    sniffed = _sniffed([first.header, *first.rows] if first.header else first.rows, len(names or []))
    dialect = sniffed | {key: str(given[key]) for key in ("sep", "quote", "escape") if key in given} | _TRIMMED
    separator = dialect["sep"] = str(given.get("delimiter", dialect["sep"])).replace("\\t", "\t")
    names = _distinct(names or _cells(first.header or "", separator))
    split = may_split and "multiline" not in given and "encoding" not in given and _worth_splitting(starts)
    by_line = split or str(given.get("multiline")).lower() == "false"
    options = {"multiLine": False} if by_line else {"multiLine": True, "lineSep": first.line_end}
    # Pruning columns would hide rows with too many.
    options |= {"columnPruning": False, "columnNameOfCorruptRecord": ROW, "maxCharsPerColumn": LONGEST_FIELD}
    has_header = first.header is not None and not first.titles
    rows = folder.load(list(starts), "csv", _as_text([*names, ROW]), header=has_header, **dialect, **options)

    fields = [quoted(name) for name in names]
    extra = F.from_csv(ROW, ", ".join(f"c{number} string" for number in range(len(names) + 1)), dialect)
    fault = F.when(F.col(ROW).isNotNull() & extra[f"c{len(names)}"].isNotNull(), TOO_MANY_FIELDS)
    if dialect["quote"] == '"':
        fault = F.coalesce(_fault_of_quotes(fields, separator, split, by_line), fault)
    above = {line for start in starts.values() for line in [*start.titles, start.header] if line}
    is_data = _is_data(fields, [_cells(line, separator)[: len(names)] for line in above])
    return rows.where(is_data).withColumn(FAULT, fault)


def _worth_splitting(starts: dict[str, _Start]) -> bool:
    """Only a reader that has the whole file can follow a quoted field across lines."""
    lines = (line for start in starts.values() for line in start.rows)
    return any(start.large for start in starts.values()) and not any(line.count('"') % 2 for line in lines)


def _fault_of_quotes(fields: list[Column], separator: str, split: bool, by_line: bool) -> Column:
    """Spark gives a row's text only if it has the wrong number of fields."""
    text, last = F.col(ROW), fields[-1]
    if split:  # of a field's lines, the first has too few fields or the last ends in the quote
        return F.when(text.contains('"') | last.endswith('"'), TORN)
    if by_line:
        return F.when(F.regexp_count(text, F.lit('"')) % 2 == 1, OPEN_QUOTE)
    # A quote that is never closed takes the rows after it for text. If a later quote ends that, it keeps its own.
    other = f"[^{re.escape(separator)}\n]*"
    row = f"\n(?:{other}{re.escape(separator)}){{{len(fields) - 1}}}{other}"
    suspect = F.greatest(text.isNotNull(), *(field.startswith('"') for field in fields))
    ran_on = suspect & F.concat_ws(separator, *fields).rlike(f"{row}\n")
    ran_to_end = last.contains("\n") & last.rlike(rf"{row}{row}\n?\z")
    message = F.format_string(
        "In %s, a quote in the row that starts with '%s' is never closed, and takes in the rows after it. "
        "Close it or, if no field holds a line break, set `options: {multiLine: false}`.",
        F.input_file_name(),
        F.substring(F.substring_index(F.concat_ws(separator, *fields), "\n", 1), 1, 80),
    )
    return F.when(ran_on | ran_to_end, F.raise_error(message)).cast("string")


def _is_data(fields: list[Column], headings: list[list[str]]) -> Column:
    """Not for empty rows, titles and headers. Spark cannot skip lines, and files that were joined repeat theirs."""
    first = F.coalesce(*fields)
    firsts = [next(filter(None, cells), "") for cells in headings]
    joined = F.regexp_replace(F.concat_ws("", *fields), r"[\s\ufeff]", "")
    is_heading = F.trim(first).isin([*firsts, *(f"\ufeff{cell}" for cell in firsts)])
    is_heading &= joined.isin(["".join("".join(cells).split()) for cells in headings])
    return F.when(first.isNull(), F.col(ROW).contains('"')).otherwise(~is_heading)


def _distinct(names: list[str]) -> list[str]:
    """Columns of one name are numbered, so that none of them is taken without being asked for."""
    names = [name or f"_c{number}" for number, name in enumerate(names)]
    lower = [name.lower() for name in names]
    counts = Counter(lower)
    return [
        name if counts[name.lower()] == 1 else f"{name}#{lower[: number + 1].count(name.lower())}"
        for number, name in enumerate(names)
    ]


def _as_text(names: list[str]) -> StructType:
    return StructType([StructField(name, StringType()) for name in names])


def _cells(line: str, separator: str) -> list[str]:
    """Python's reader takes only one character as the separator."""
    cells = next(csv.reader([line.replace(separator, "\x1f")], delimiter="\x1f", skipinitialspace=True))
    return [cell.replace("\x1f", separator).strip() for cell in cells]


def _decoded(sample: bytes, encoding: str, place: str) -> str:
    try:
        return codecs.getincrementaldecoder(encoding)().decode(sample).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise InputError(f"{place} is not {encoding} text. {ENCODING_REMEDY}") from None


def _sniffed(lines: list[str], columns: int) -> dict[str, str]:
    """From the header down, because a title misleads the sniffer. `columns` is their number, or 0."""
    import duckdb  # only CSV needs it

    with tempfile.TemporaryDirectory() as scratch, duckdb.connect() as database:
        (path := Path(scratch) / "sample.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        query = "SELECT Delimiter, Escape FROM sniff_csv($1, all_varchar = true, ignore_errors = true)"
        ((separator, escape),) = database.execute(query, [str(path)]).fetchall()
    if all("::" in line for line in lines[:2]) and columns in (0, len(lines[0].split("::"))):
        separator = "::"  # DuckDB tries single characters only
    return {"sep": separator, "quote": '"', "escape": "\\" if escape == "\\" else '"'}
