"""What a source's `path` stands for: one explicit set of files, or of Delta tables."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import compress
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from alsolike.errors import InputError
from alsolike.io.files import Files, escape_glob, in_parallel

logger = logging.getLogger(__name__)

_FORMAT_OF_SUFFIX = {
    **dict.fromkeys(["csv", "tsv", "txt", "dat"], "csv"),
    **dict.fromkeys(["parquet", "pq"], "parquet"),
    **dict.fromkeys(["json", "jsonl", "ndjson"], "json"),
    **dict.fromkeys(["xlsx", "xlsm", "xlsb", "xls", "ods"], "workbook"),
    "zip": "zip",
}

_UNFINISHED = re.compile(r"(\.(bak|old|orig|te?mp|part|partial|crdownload|inprogress|_COPYING_)|~)$", re.IGNORECASE)
_UNSUPPORTED = re.compile(r"\.(xz|zst|7z|rar|tgz|tar(\.\w+)?)$", re.IGNORECASE)


@dataclass(frozen=True)
class DataFile:
    path: str
    size: int
    format: str | None
    root: str
    """Folders named key=value between this and the file are columns."""
    original: str | None = None
    """What it was unpacked from, for messages."""
    converted: bool = False
    """Whether we wrote it, so that the user's options do not describe it."""

    @property
    def name(self) -> str:
        return self.original or self.path.removeprefix("file:")

    @property
    def remedy(self) -> str:
        """For a file that does not belong to the source."""
        is_member = self.original and (self.format != "json" or not self.converted)
        return "Choose what to read with `member`" if is_member else "Move it or narrow `path` with a glob"


def format_of(path: str) -> str | None:
    suffixes = reversed(_name(path).lower().split(".")[1:])
    return next((_FORMAT_OF_SUFFIX[suffix] for suffix in suffixes if suffix in _FORMAT_OF_SUFFIX), None)


def is_hidden(name: str) -> bool:
    """As for Spark, and the lock that Excel keeps beside an open workbook."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


@dataclass(frozen=True)
class Listing:
    spark: SparkSession
    files: Files
    path: str
    """Absolute."""
    names: str = "*"
    """A glob that the files' names must match."""

    def found(self) -> list[DataFile]:
        """Raises, naming the file, if one that may hold rows would be skipped or read twice."""
        found = {file.path: file for file in sorted(self._matches(), key=lambda file: file.path)}
        data = [file for file in found.values() if file.format == "delta" or not is_hidden(_name(file.path))]
        formats = {file.format for file in data or found.values()} - {None}
        for path, file in found.items():
            if is_hidden(name := _name(path)) and file.format != "delta":
                if path == self.path or (name.startswith("_") and file.format in formats):
                    raise InputError(f"Spark skips {file.name} for the {name[0]!r} at its start. Rename or move it.")
            elif _UNSUPPORTED.search(name):
                raise InputError(f"{file.name} is packed in a way that is not read. Unpack it, or use zip or gzip.")
            elif _UNFINISHED.search(name) and path != self.path:
                raise InputError(f"{file.name} is named like a backup or an unfinished copy. {file.remedy}.")
            elif name.lower().endswith((".gz", ".bz2", ".zip")) and path.rpartition(".")[0] in found:
                raise InputError(f"{file.name} lies beside its unpacked copy, and would count twice. {file.remedy}.")
        if not data:
            raise InputError(f"There is no file at {self.path}. Check `path` in the config.")
        self._check_outside_tables([file.path for file in data if file.format == "parquet"])
        return data

    def would_read(self, path: str) -> bool:
        """Whether a file at this path, if it existed, would be part of the source."""
        root, globs = self._root_and_globs()
        below = path.removeprefix(root).split("/")[1:]
        if not path.startswith(f"{root}/") or any(map(is_hidden, below)) or not fnmatchcase(below[-1], self.names):
            return False
        return any(len(below) >= len(glob) and all(map(self.files.matches, below, glob)) for glob in globs)

    def _root_and_globs(self) -> tuple[str, list[list[str]]]:
        """The path's longest literal prefix, and the segments of each glob that the rest expands to."""
        root = self.path
        while re.search(r"[*?\[{\\]", root) and not self.files.exists(root):
            root = root.rpartition("/")[0]
        return root, [glob.split("/")[1:] for glob in self.files.expanded(self.path.removeprefix(root))]

    def _matches(self) -> Iterator[DataFile]:
        """Hadoop's own globbing fails at any name with a colon, such as one with a time of day."""
        root, globs = self._root_and_globs()
        if self.files.is_file(root):
            yield DataFile(root, self.files.size(root), format_of(root), root.rpartition("/")[0])
            return
        level = [(root, glob) for glob in globs if self.files.exists(root)]
        while level:
            listed = zip(level, in_parallel(self.files.entries, [folder for folder, _ in level]), strict=True)
            level = []
            for (folder, glob), entries in listed:
                if "_delta_log" in entries and not glob:
                    yield DataFile(folder, 0, "delta", root)
                    continue
                if "_spark_metadata" in entries and not glob:  # a streaming job leaves its failed tasks' files there
                    committed = self.spark.read.load(escape_glob(folder), "binaryFile").inputFiles()
                    paths = [self.files.absolute(unquote(uri)) for uri in committed]
                    yield from (DataFile(path, self.files.size(path), format_of(path), root) for path in paths)
                    continue
                for name in _broken_links(folder):
                    if not is_hidden(name) and (not glob or self.files.matches(name, glob[0])):
                        raise InputError(
                            f"{folder[5:]}/{name} is a link to something that is not there. Mend or remove it."
                        )
                for name, size in entries.items():
                    if glob and not self.files.matches(name, glob[0]):
                        continue
                    if size is None and (not is_hidden(name) or glob[:1] == [name]):
                        level.append((f"{folder}/{name}", glob[1:]))
                    elif size is not None and len(glob) <= 1 and fnmatchcase(name, self.names):
                        yield DataFile(f"{folder}/{name}", size, format_of(name), root)
                    elif size is None and name.startswith("_"):
                        logger.info("Skipping the folder %s/%s, as Spark does for a name with _ first", folder, name)

    def _check_outside_tables(self, paths: list[str]) -> None:
        """A table's files include the rows that it has deleted or replaced."""
        folders = set()
        for path in paths:
            path = f"file:{os.path.realpath(path[5:])}" if path.startswith("file:") else path
            folders |= {path[: slash.start()] for slash in re.finditer(r"(?<![:/])/", path)}

        def is_table(folder: str) -> bool:
            with suppress(Py4JJavaError):  # folders above the source may be closed to us
                return self.files.exists(f"{folder}/_delta_log")
            return False

        if tables := list(compress(ordered := sorted(folders), in_parallel(is_table, ordered))):
            raise InputError(
                f"{self.path} reaches into the Delta table {tables[-1]}, whose files include deleted rows. "
                "Give the table itself as `path`, and choose its rows with `where`."
            )


def _broken_links(folder: str) -> list[str]:
    """Hadoop leaves them out of a listing."""
    entries = os.scandir(folder[5:]) if folder.startswith("file:") else ()
    return [entry.name for entry in entries if entry.is_symlink() and not os.path.exists(entry)]


def _name(path: str) -> str:
    return path.rpartition("/")[2]
