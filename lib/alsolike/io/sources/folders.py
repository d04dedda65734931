"""The files of one source, which need not share a layout. Each layout is read separately, then unioned by name."""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import dropwhile
from typing import Any, TypeVar
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, FractionalType, NullType, NumericType, StringType, StructType, TimestampType

from alsolike.dataset.names import folded, is_among, mentions
from alsolike.errors import ENCODING_REMEDY, InputError, root_cause, unreadable_file
from alsolike.io.files import WITHOUT_CHECKSUMS, Files, escape_glob, in_parallel
from alsolike.io.sources.columns import quoted
from alsolike.io.sources.listing import DataFile

T = TypeVar("T")
Frames = list[tuple[DataFile, DataFrame]]
"""Each layout's rows, with one of its files."""

SAMPLE_BYTES = 64 << 10
_END_BYTES = 16 << 10


@contextmanager
def reading(file: DataFile) -> Iterator[None]:
    """Whatever a library raises on a file becomes one message with its name."""
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{file.name} is not {error.encoding.upper()} text. {ENCODING_REMEDY}") from None
    except Exception as error:
        raise InputError(unreadable_file(file.name, root_cause(error))) from error


@dataclass(frozen=True)
class Folder:
    spark: SparkSession
    files: Files
    options: dict[str, Any]
    """For Spark's reader, with keys in lower case."""
    needed: Sequence[str]
    """Columns that every file must have if one does."""
    ids: Sequence[str]
    """The `needed` columns that hold ids."""
    optional: Sequence[str]
    """The `needed` columns that an event may lack, so that a JSON file need not have the key."""
    time: str | None
    where: str | None

    def options_for(self, file: DataFile) -> dict[str, Any]:
        if file.converted:
            return {key: value for key, value in self.options.items() if key.startswith("fs.")}
        # With `multiLine`, Spark would read only the first line of JSON Lines.
        return {key: value for key, value in self.options.items() if (key, file.format) != ("multiline", "json")}

    def sample(self, file: DataFile) -> tuple[str, bool]:
        """The text at its start, and whether there is more."""
        start, encoding = self.files.head(file.path, SAMPLE_BYTES), self.options_for(file).get("encoding", "UTF-8")
        text = codecs.getincrementaldecoder(encoding)().decode(start, final=len(start) < SAMPLE_BYTES)
        if 4 * text.count("\0") > len(text):  # UTF-16 without a byte-order mark passes for UTF-8
            raise InputError(f"{file.name} is not {encoding} text. {ENCODING_REMEDY}")
        return text.removeprefix("\ufeff"), len(start) == SAMPLE_BYTES

    def unended_line(self, file: DataFile, sample: str, is_cut: bool) -> str:
        """The last line, if no line end follows it. A compressed file that is cut short is noticed otherwise."""
        if file.converted or not self.is_utf8(file) or self.files.is_compressed(file.path):
            return ""
        if is_cut:
            sample = self.files.part(file.path, max(0, file.size - _END_BYTES), _END_BYTES).decode(errors="ignore")
        *earlier, last = re.split(r"[\r\n]", sample)
        return last.strip() if earlier else ""

    def is_utf8(self, file: DataFile) -> bool:
        return codecs.lookup(self.options_for(file).get("encoding", "UTF-8")).name == "utf-8"

    def by_layout(
        self, members: Sequence[DataFile], look: Callable[[DataFile], tuple[Hashable, T] | None]
    ) -> list[dict[DataFile, T]]:
        """`look` gives a file's layout and what else it found, or None for an empty file."""

        def named(file: DataFile) -> tuple[Hashable, T] | None:
            with reading(file):
                return look(file)

        layouts: dict[Hashable, dict[DataFile, T]] = defaultdict(dict)
        for file, seen in zip(members, in_parallel(named, members), strict=True):
            if seen:
                layouts[seen[0], file.root, file.converted, _partitions(file)][file] = seen[1]
        return list(layouts.values())

    def load(self, layout: Sequence[DataFile], form: str, schema: StructType | None = None, **ours: Any) -> DataFrame:
        """With a column for each folder named key=value. The user's options override ours."""
        keys, constants = _partitions(first := layout[0])
        ours |= {"basePath": first.root, "ignoreInvalidPartitionPaths": True} if keys else {"recursiveFileLookup": True}
        ours |= WITHOUT_CHECKSUMS if any(re.match("file:.*:[^/]*$", file.path) for file in layout) else {}
        reader = self.spark.read.options(**ours).options(**self.options_for(first))
        rows = reader.load([escape_glob(file.path) for file in layout], form, schema)
        return rows.withColumns({key: F.lit(value) for key, value in constants if not is_among(key, rows.columns)})

    def check_lines(self, layout: Sequence[DataFile], faults: dict[str, Column] | None = None) -> None:
        """Reads the files once more, as plain lines. `faults` maps error messages to conditions on `value`."""
        faults = {f"is not UTF-8 text. {ENCODING_REMEDY}": ~F.is_valid_utf8("value"), **(faults or {})}
        fault = F.coalesce(*(F.when(holds, words) for words, holds in faults.items()))
        lines = self.load(layout, "text", StructType().add("value", StringType())).where(fault.isNotNull())
        for file, words, line in lines.select(F.input_file_name(), fault, F.make_valid_utf8("value")).take(1):
            raise InputError(
                f"{name_of(file, {one.path: one for one in layout})} {words} The line starts with {line[:200]!r}."
            )

    def union(self, frames: Frames) -> DataFrame:
        if len(frames) == 1:
            return frames[0][1]
        spelling = {folded(name): name for _, frame in reversed(frames) for name in frame.columns}
        types: dict[str, set[DataType]] = defaultdict(set)
        # All rows of a file would fail a condition on a column that it lacks, unless that provides for nulls.
        where = "" if re.search("null|coalesce|nvl|<=>|distinct", self.where or "", re.I) else self.where or ""
        needed, renamed = [*self.needed, *(name for name in spelling.values() if mentions(where, name))], []
        for file, frame in frames:
            present = set(map(folded, columns := frame.columns))
            lacking = [name for name in needed if folded(name) in spelling.keys() - present]
            if file.format == "json":
                must_pass = "" if re.search(r"\bor\b", where, re.I) else where
                essential = [name for name in self.needed if name not in self.optional]
                lacking = [name for name in lacking if name in essential or mentions(must_pass, name)]
            if lacking:
                raise InputError(
                    f"{file.name} has no column {lacking[0]!r}, which the source's other files have. {file.remedy}, "
                    "or list it as a source of its own."
                )
            names = [name if spelling[folded(name)] in columns else spelling[folded(name)] for name in columns]
            renamed.append(frame.toDF(*names))
            for field in renamed[-1].schema:
                types[field.name] |= {field.dataType} - {NullType()}
        mixed = {name for name, found in types.items() if len(found) > 1 and not _are_numbers(found)}
        for name in mixed:
            if StringType() not in types[name] and is_among(name, self.needed):
                raise InputError(
                    f"The column {name!r} holds {' and '.join(sorted(t.simpleString() for t in types[name]))} in "
                    f"different files, such as {frames[0][0].name}. List those of each type as a source of their own."
                )
        # Spark would unite text and numbers as numbers, and take a time without a zone to be in UTC.
        alike = (
            frame.withColumns({f.name: as_text(quoted(f.name), f.dataType) for f in frame.schema if f.name in mixed})
            for frame in renamed
        )
        return reduce(lambda first, second: first.unionByName(second, allowMissingColumns=True), alike)


def name_of(uri: str, members: Mapping[str, DataFile]) -> str:
    """The display name of the file, or table, at a URI from `input_file_name`. `members` are keyed by path."""
    path = re.sub("^file:/+", "file:/", unquote(uri))
    places = (path.rsplit("/", up)[0] for up in range(path.count("/")))
    return next((members[place].name for place in places if place in members), path)


def _partitions(file: DataFile) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
    """Spark finds the last run of folders named key=value, and can prune by it: its keys, and the earlier pairs."""
    folders = [re.fullmatch("([^=]+)=(.+)", part) for part in file.path.removeprefix(file.root).split("/")[-2::-1]]
    upwards = [*dropwhile(lambda pair: pair is None, folders), None]
    last = upwards.index(None)
    keys = tuple(pair[1] for pair in upwards[:last] if pair)
    return keys, tuple((unquote(pair[1]), unquote(pair[2])) for pair in upwards[last:] if pair)


def _are_numbers(types: set[DataType]) -> bool:
    return all(isinstance(found, NumericType) for found in types)


def as_text(column: Column, column_type: DataType) -> Column:
    """A whole float as its digits, not as 1.2345678E7, and a timestamp with its zone."""
    if isinstance(column_type, FractionalType):
        whole = column.try_cast("long")
        return F.when(whole == column, whole.cast("string")).when(~F.isnan(column), column.cast("string"))
    return F.concat(column.cast("string"), F.lit("Z" if isinstance(column_type, TimestampType) else ""))
