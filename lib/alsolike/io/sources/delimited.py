"""CSV and other delimited text. Spark reads every column as text, so that no id is changed."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from alsolike.dataset.columns import FAULT, ROW
from alsolike.dataset.faults import BAD_ENCODING, MULTILINE_FIELD, OPEN_QUOTE, TOO_FEW_FIELDS, TOO_MANY_FIELDS
from alsolike.dataset.findings import MOST_UNREADABLE
from alsolike.dataset.names import folded, is_among
from alsolike.io.sources.columns import quoted
from alsolike.io.sources.folders import Folder, Frames
from alsolike.io.sources.listing import DataFile
from alsolike.io.sources.times import LIKE_A_TIME

LONGEST_FIELD = 1_000_000
SMALLEST_SPLIT_BYTES = 32 << 20

_SEPARATORS = ["::", "\t", "|", ";", ","]  # the later ones are likelier to stand inside a field
_MOST_TITLES = 100
_ROWS_TO_COMPARE = 30
_FEWEST_RAGGED_ROWS = 3
_TRIMMED = {"ignoreLeadingWhiteSpace": "true", "ignoreTrailingWhiteSpace": "true"}


@dataclass(frozen=True)
class _Start:
    """The first lines of a file that are not blank."""

    titles: list[str]
    header: str | None
    rows: list[str]
    separator: str
    line_end: str
    is_cut: bool
    large: bool


def read_delimited(
    folder: Folder, members: Sequence[DataFile], names: list[str] | None, handled_faults: Collection[str]
) -> Frames:
    """`names` stand in for a header. Unless TORN or GARBLED is in `minding`, affected rows get it as their fault."""
    if "encoding" in folder.options:
        folder.spark.conf.set("spark.sql.legacy.javaCharsets", "true")  # or Spark knows only Latin-1 and Unicode

    def look(file: DataFile) -> tuple[Hashable, _Start] | None:
        start = _start_of(folder, file, names)
        return ((start.header, start.separator, start.line_end, bool(start.titles)), start) if start else None

    return [
        (next(iter(starts)), _read(folder, starts, names, handled_faults)) for starts in folder.by_layout(members, look)
    ]


def _start_of(folder: Folder, file: DataFile, names: list[str] | None) -> _Start | None:
    """The header is the first line with the most of the names that are looked for."""
    (text, is_cut), given = folder.sample(file), folder.options_for(file)
    if not (lines := [line for line in re.split(r"[\r\n]+", text) if line.strip()]):
        return None
    lines = lines[: -1 if is_cut and len(lines) > 1 else None]
    wanted = set(map(folded, names or folder.needed))
    named = [len(wanted.intersection(map(folded, re.split(r"[,;|:\t]", line)))) for line in lines[:_MOST_TITLES]]
    above = None if names and 2 * max(named) <= len(names) else named.index(max(named))
    header, rows = (None, lines) if above is None else (lines[above], lines[above + 1 :])

    def fit(separator: str) -> tuple[int, ...]:
        """Scores a separator: the wanted names that it splits out, then the rows with the header's width."""
        cells = names if header is None and names else _cells(header or "", separator)
        agreeing = sum(len(_cells(row, separator)) == len(cells) > 1 for row in rows[:_ROWS_TO_COMPARE])
        occurs = separator in (header or rows[0])
        return len(wanted.intersection(map(folded, cells))), agreeing, occurs, not occurs and separator == ","

    chosen = "," if file.converted else given.get("delimiter", given.get("sep")) or max(_SEPARATORS, key=fit)
    # Spark would take one kind of line end for the whole file, and join rows at the other. A \r left over is trimmed.
    line_end = "\r" if "\r" in text and "\n" not in text else "\n"
    large, separator = is_cut and file.size >= SMALLEST_SPLIT_BYTES, str(chosen).replace("\\t", "\t")
    if last := folder.unended_line(file, text, is_cut):
        _check_last_row(
            last, rows if is_cut else rows[:-1], separator, names or _cells(header or "", separator), folder
        )
    return _Start(lines[: above or 0], header, rows, separator, line_end, is_cut, large)


def _check_last_row(last: str, rows: list[str], separator: str, names: list[str], folder: Folder) -> None:
    """Refuses a truncated file: its last line is unterminated and looks like the start of a row, not a total."""

    def is_whole(row: str) -> bool:
        cells = _cells(row, separator)
        ends_in_time = len(cells) == len(names) and is_among(names[-1], [folder.time or ""])
        is_time = re.match(LIKE_A_TIME, cells[-1]) if ends_in_time else True
        return len(cells) >= len(names) and bool(is_time)

    def shape(row: str) -> str:
        return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", row))

    if not is_whole(last) and all(map(is_whole, rows)) and any(shape(row).startswith(shape(last)) for row in rows):
        raise EOFError(f"it ends in the middle of the row {last[:200]!r}")


def _read(
    folder: Folder, starts: dict[DataFile, _Start], names: list[str] | None, handled_faults: Collection[str]
) -> DataFrame:
    file, first = next(iter(starts.items()))
    given, separator = folder.options_for(file), first.separator
    names = names or _cells(first.header or "", separator)
    dialect = {
        "sep": separator,
        "quote": '"',
        "escape": '"' if file.converted else _escape(starts.values(), len(names)),
    }
    dialect |= {key: str(given[key]) for key in ("quote", "escape") if key in given} | _TRIMMED
    named, names = max((number + 1 for number, name in enumerate(names) if name), default=0), _distinct(names)
    split = (
        MULTILINE_FIELD not in handled_faults
        and "multiline" not in given
        and "encoding" not in given
        and _worth_splitting(starts)
    )
    by_line = split or str(given.get("multiline")).lower() == "false"
    options = {"multiLine": False} if by_line else {"multiLine": True, "lineSep": first.line_end}
    # Pruning columns would hide rows with too many.
    options |= {"columnPruning": False, "columnNameOfCorruptRecord": ROW, "maxCharsPerColumn": LONGEST_FIELD}
    # By number, because Spark would not expect a field whose name is also that of a folder's key.
    numbered = [f"alsolike_{number}" for number in range(len(names))]
    schema = StructType([StructField(name, StringType()) for name in [*numbered, ROW]])
    has_header = first.header is not None and not first.titles
    rows = folder.load(list(starts), "csv", schema, header=has_header, **dialect, **options)
    keys = [quoted(key) for key in rows.columns if key not in numbered and not is_among(key, names)]
    rows = rows.select(*(F.col(old).alias(name) for old, name in zip(numbered, names, strict=True)), *keys)

    fields = [quoted(name) for name in names]
    extra = F.from_csv(ROW, ", ".join(f"c{number} string" for number in range(len(names) + 1)), dialect)
    fault = F.when(F.col(ROW).isNotNull() & extra[f"c{len(names)}"].isNotNull(), TOO_MANY_FIELDS)
    fault = fault.when(F.col(ROW).isNotNull() & _may_be_shifted(folder, names[:named], first), TOO_FEW_FIELDS)
    if dialect["quote"] == '"':
        fault = F.coalesce(_fault_of_quotes(fields, separator, split, by_line), fault)
    if unchecked := [file for file, start in starts.items() if start.is_cut and folder.is_utf8(file)]:
        if BAD_ENCODING in handled_faults:
            folder.check_lines(unchecked)
        else:  # Spark puts this character for bytes that are not UTF-8, but a file may also hold it
            fault = F.when(F.concat_ws("", *fields).contains("\ufffd"), BAD_ENCODING).otherwise(fault)
    above = {line for start in starts.values() for line in [*start.titles, start.header] if line}
    is_data = _is_data(fields, [_cells(line, separator)[: len(names)] for line in above])
    return rows.where(is_data).withColumn(FAULT, fault)


def _may_be_shifted(folder: Folder, names: list[str], start: _Start) -> Column:
    """Whether a row has too few fields, and nothing shows that the missing ones are the last and not an id."""
    ids = [number for number, name in enumerate(names) if is_among(name, folder.ids)]
    if not (last := max(ids, default=0)):
        return F.lit(False)
    rows = [cells for row in start.rows if len(cells := _cells(row, start.separator)) > last and cells[last]]
    short, full = ([cells for cells in rows if (len(cells) < len(names)) == is_short] for is_short in (True, False))
    numeric, usual = ({(at, cells[at].isdigit()) for cells in some for at in ids} for some in (short, full or short))
    if len(short) >= max(_FEWEST_RAGGED_ROWS, MOST_UNREADABLE * len(rows)) and numeric <= usual:
        return F.lit(False)  # its writer leaves out empty fields at the end
    separators = F.regexp_count(F.regexp_replace(ROW, '"[^"]*"', ""), F.lit(re.escape(start.separator)))
    shifted = quoted(names[last]).isNotNull() & (separators < len(names) - 1)
    for name in [name for name in names[last + 1 :] if is_among(name, [folder.time or ""])][:1]:
        shifted &= ~F.coalesce(quoted(name).rlike(f"^(?:{LIKE_A_TIME})"), F.lit(False))
    return shifted


def _worth_splitting(starts: dict[DataFile, _Start]) -> bool:
    """Only a reader that has the whole file can follow a quoted field across lines."""
    lines = (line for start in starts.values() for line in start.rows)
    return any(start.large for start in starts.values()) and not any(line.count('"') % 2 for line in lines)


def _fault_of_quotes(fields: list[Column], separator: str, split: bool, by_line: bool) -> Column:
    """Spark gives a row's text only if it has the wrong number of fields."""
    text, last = F.col(ROW), fields[-1]
    if split:  # of a field's lines, the first has too few fields or the last ends in the quote
        return F.when(text.contains('"') | last.endswith('"'), MULTILINE_FIELD)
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
    """False for empty rows, titles and headers. Spark cannot skip lines, and concatenated files repeat headers."""
    first = F.coalesce(*fields)
    firsts = [next(filter(None, cells), "") for cells in headings]
    joined = F.regexp_replace(F.concat_ws("", *fields), r"[\s\ufeff]", "")
    is_heading = F.trim(first).isin([*firsts, *(f"\ufeff{cell}" for cell in firsts)])
    is_heading &= joined.isin(["".join("".join(cells).split()) for cells in headings])
    return F.when(first.isNull(), F.col(ROW).contains('"')).otherwise(~is_heading)


def _distinct(names: list[str]) -> list[str]:
    """Duplicate column names are numbered, so that none of them is taken without being asked for."""
    names = [name or f"_c{number}" for number, name in enumerate(names)]
    lower = [name.lower() for name in names]
    counts = Counter(lower)
    return [
        name if counts[name.lower()] == 1 else f"{name}#{lower[: number + 1].count(name.lower())}"
        for number, name in enumerate(names)
    ]


def _cells(line: str, separator: str) -> list[str]:
    """Python's reader takes only one character as the separator."""
    cells = next(csv.reader([line.replace(separator, "\x1f")], delimiter="\x1f", skipinitialspace=True))
    return [cell.replace("\x1f", separator).strip() for cell in cells]


def _escape(starts: Collection[_Start], width: int) -> str:
    """A quote is doubled, unless a strict reader finds more rows of this width with a backslash before it."""
    lines = [f"{row}\n".replace(start.separator, "\x1f") for start in starts for row in start.rows if '"' in row]

    def rows_read(escape: str | None) -> int:
        rows = 0
        with suppress(csv.Error):
            for row in csv.reader(lines, delimiter="\x1f", escapechar=escape, skipinitialspace=True, strict=True):
                rows += len(row) == width
        return rows

    return "\\" if any('\\"' in line for line in lines) and rows_read("\\") > rows_read(None) else '"'
