"""Finding user ids anywhere under `output`. `erase` searches before it begins, and again to verify."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from html import unescape

import numpy as np
import pyarrow as pa
from delta import DeltaTable
from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from alsolike.dataset.columns import USER
from alsolike.dataset.ids import Ids
from alsolike.dataset.names import folded, is_among
from alsolike.errors import input_error_in
from alsolike.evaluation.report import REPORT_MARK
from alsolike.io.artifact_layout import ArtifactKind
from alsolike.io.artifacts import Artifact, Workspace
from alsolike.io.delta.tables import Table, of_users, our_tables
from alsolike.io.files import File, Files, escape_glob
from alsolike.io.model_artifact import read_recommender
from alsolike.io.sources.attributes import UserSource
from alsolike.io.sources.columns import quoted
from alsolike.io.sources.id_columns import as_id_text
from alsolike.io.sources.listing import format_of, is_hidden
from alsolike.io.sources.structured import parquet_footer
from alsolike.jobs.job import Job
from alsolike.ranking.user_vectors import known_users

logger = logging.getLogger(__name__)

Traces = Iterator[tuple[str, Iterable[str]]]
"""Places, each with ids that it holds."""

_IN_STATISTICS = re.compile(r'm(?:in|ax)Values\\":\{\\"[^"]+\\":(?:\\")?(.*?)(?:\\"|[,}])')
_IN_REPORT = re.compile(r"<summary><b>(.*?)</b>", re.DOTALL)
_HEAD_BYTES = 10_000
_MOST_RAW_BYTES = 100 << 20


def workspaces(job: Job) -> list[Workspace]:
    """The job's own, and those that `Fitted.save` or another config has made below it."""
    files = Files(job.spark)
    output = files.absolute(job.config.output)
    paths = (file.path.removeprefix(output) for file in files.walk(output))
    folders = {path.rpartition("/_alsolike/")[0] for path in paths if "/_alsolike/" in path}
    return [Workspace(job.spark, output + folder) for folder in sorted(folders | {""})]


class UserSearch:
    def __init__(self, job: Job, users: Ids) -> None:
        self._job, self._spark, self._files, self._users = job, job.spark, Files(job.spark), users
        self._output, self._names = self._files.absolute(job.config.output), set(users.text.to_pylist())
        self._columns = [USER, *job.config.conventions.names["user"]]

    def missing(self, names: set[str]) -> set[str]:
        """The ids that are found nowhere. The search stops once all are found."""
        traces = self._traces()
        while names and (trace := next(traces, None)):
            names = names - set(trace[1])
        return names

    def places(self) -> list[str]:
        return list(dict.fromkeys(place for place, found in self._traces() if self._names & set(found)))

    def unreadable_rows(self, names: set[str]) -> list[str]:
        """The `unreadable.csv` files that mention any of these ids, in any column."""
        artifacts = (artifact for workspace in workspaces(self._job) for artifact in workspace.all_artifacts("logs"))
        paths = filter(self._files.exists, (f"{artifact.folder}/unreadable.csv" for artifact in artifacts))
        return [path for path in paths if names & self._in_text(self._files.read_text(path))]

    def _traces(self) -> Traces:
        for table in self._tables_with_users:
            yield table.path, [row[0] for row in table.query(lambda rows: self._among(rows, USER))]
        for workspace in workspaces(self._job):
            kinds: list[ArtifactKind] = ["logs", "lists", "list_snapshots", "saved", "models"]
            for artifact in (artifact for kind in kinds for artifact in reversed(workspace.all_artifacts(kind))):
                yield artifact.folder, self._in_artifact(artifact)
        yield from self._in_files()
        for table in self._tables_with_users:
            yield from self._in_log(table)

    @cached_property
    def _tables_with_users(self) -> list[Table]:
        found = our_tables(self._spark, self._output)
        return [Table(self._spark, f"{self._output}/{name}") for name, rows in found.items() if USER in rows.columns]

    def _among(self, rows: DataFrame, column: str, *more: str) -> DataFrame:
        rows = rows.select(as_id_text(rows, quoted(column)).alias(USER), *more)
        return of_users(rows, self._users).distinct()

    def _in_artifact(self, artifact: Artifact) -> set[str]:
        users, found = self._users, set[str]()

        def among(others: Ids) -> list[str]:
            return users.text.filter(others.find(users) >= 0).to_pylist()

        folder = artifact.folder
        names = {file.path.removeprefix(f"{folder}/").partition(".")[0] for file in self._files.walk(folder)}
        try:
            if any("/" in name for name in names):
                found = found.union(*artifact.readable_shards().map(lambda part: among(part.users)).collect())
            if {"recommender", "model"} & names:
                for hashes in known_users(read_recommender(artifact).scorers):
                    found |= set(users.text.filter(np.isin(users.hashes, hashes)).to_pylist())
        except Exception as error:
            if not input_error_in(error):  # else it is damaged, and `erase` deletes it
                raise
        return found

    def _in_files(self) -> Traces:
        """Searches anyone's files, including earlier versions, change data, and rows that a deletion vector hides."""
        found = [file for file in self._files.walk(self._output) if "/_alsolike/" not in self._relative(file)]
        tables = {file.path.rpartition("/_delta_log/")[0] for file in found if "/_delta_log/" in self._relative(file)}
        positions, alike = {table: self._position_of_users(table) for table in tables}, defaultdict(list)
        for file in (file for file in found if file.size and "/_delta_log/" not in self._relative(file)):
            if (form := format_of(file.path)) == "parquet":
                position = next((at for table, at in positions.items() if file.path.startswith(f"{table}/")), None)
                if column := self._user_column(file, position):
                    alike[column].append(escape_glob(file.path))
            elif re.search(r"\.html?(\.partial)?$", file.path, re.IGNORECASE):
                if REPORT_MARK in self._files.head(file.path, _HEAD_BYTES):
                    yield file.path, map(unescape, _IN_REPORT.findall(self._files.read_text(file.path)))
            elif form and not is_hidden(file.path.rpartition("/")[2]):
                yield file.path, self._in_export(file, is_text=form in ("csv", "json"))
        for (name, _), paths in alike.items():
            reader = self._spark.read.options(ignoreMissingFiles=True, ignoreCorruptFiles=True)
            rows = reader.parquet(*paths).withColumn("file", F.col("_metadata.file_path"))
            yield from ((path, [user]) for user, path in self._among(rows, name, "file").collect())

    def _relative(self, file: File) -> str:
        return file.path.removeprefix(self._output)

    def _in_export(self, file: File, is_text: bool) -> Iterable[str]:
        """Reads the file like a source. If that fails, any mention of an id in its text counts."""
        if is_text:
            head = folded(self._start(file, _HEAD_BYTES))
            if not any(folded(name) in head for name in self._columns):
                return []
        try:
            (source := UserSource(path=file.path)).follow(self._job.config.conventions)
            rows = source.scan(self._spark)
            columns = [name for name in rows.columns if is_among(name, self._columns)]
            return [row[0] for column in columns for row in self._among(rows, column).collect()]
        except Exception as error:
            if not (message := input_error_in(error)):
                raise
            logger.warning("Look for the users in %s yourself. %s", file.path, message)
            return self._in_text(self._start(file, _MOST_RAW_BYTES))

    def _start(self, file: File, size: int) -> str:
        """The ASCII text at the start of the file, whatever its encoding."""
        with suppress(Py4JJavaError):  # cut short, or gone
            return self._files.head(file.path, size).decode(errors="ignore").replace("\0", "")
        return ""

    def _position_of_users(self, table: str) -> int | None:
        """The user column's position in a Delta table's files, as column mapping gives columns random names."""
        with suppress(AnalysisException, Py4JJavaError):  # its first commit was never made
            details = DeltaTable.forPath(self._spark, table)
            partitions = details.detail().collect()[0]["partitionColumns"]
            stored = [name for name in details.toDF().columns if name not in partitions]
            return next((at for at, name in enumerate(stored) if is_among(name, self._columns)), None)
        return None

    def _user_column(self, file: File, position: int | None) -> tuple[str, str] | None:
        """The name and type of a Parquet file's user column."""
        with suppress(Py4JJavaError, pa.ArrowInvalid, OSError):  # cut short, or gone
            fields = list(parquet_footer(self._files, file.path, file.size).schema_arrow)
            mapped = [field for at, field in enumerate(fields) if at == position and field.name.startswith("col-")]
            for field in [field for field in fields if is_among(field.name, self._columns)] or mapped:
                return field.name, str(field.type)
        return None

    def _in_log(self, table: Table) -> Traces:
        for commit in table.commits():
            if USER in (predicate := commit.parameters.get("predicate") or ""):
                yield f"{table.path}/_delta_log", self._in_text(re.sub(r"#\d+", "", predicate))
        for path in self._files.glob(f"{escape_glob(table.path)}/_delta_log/0*.{{json,crc}}"):
            yield path, _IN_STATISTICS.findall(self._files.read_text(path))

    def _in_text(self, text: str) -> set[str]:
        return {name for name in self._names if re.search(rf"(?<![\w.:-]){re.escape(name)}(?![\w.:-])", text)}
