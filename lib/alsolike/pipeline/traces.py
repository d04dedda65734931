"""Where some users are to be found under `output`. `erase` looks before it begins, and again when it is done."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from html import unescape

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from alsolike.data.columns import USER
from alsolike.data.id_columns import as_id_text
from alsolike.data.ids import Ids
from alsolike.errors import input_error_in
from alsolike.evaluation.report import REPORT_MARK
from alsolike.kernels.jit import Array
from alsolike.pipeline.job import Job
from alsolike.ranking.reranking import Reranking
from alsolike.scoring.pooled import PooledFactors
from alsolike.scoring.scorer import Scorer
from alsolike.store.files import File, Files, literal
from alsolike.store.names import quoted
from alsolike.store.structured import parquet_footer
from alsolike.store.tables import Table, of_users, our_tables
from alsolike.store.workspace import Kind, Step, Workspace

Traces = Iterator[tuple[str, Iterable[str]]]
"""Places, each with ids that it holds."""

_IN_STATISTICS = re.compile(r'm(?:in|ax)Values\\":\{\\"[^"]+\\":(?:\\")?(.*?)(?:\\"|[,}])')
_IN_REPORT = re.compile(r"<summary><b>(.*?)</b>", re.DOTALL)
_TEXT_TABLE = re.compile(r".*\.(csv|json)l?(\.gz)?")
_HEAD_BYTES = 10_000


def workspaces(job: Job) -> list[Workspace]:
    """The job's own, and those that `Fitted.save` or another config has made below it."""
    files = Files(job.spark)
    output = files.absolute(job.config.output)
    paths = (file.path.removeprefix(output) for file in files.walk(output))
    folders = {path.rpartition("/_alsolike/")[0] for path in paths if "/_alsolike/" in path}
    return [Workspace(job.spark, output + folder) for folder in sorted(folders | {""})]


def known_users(sources: dict[str, Scorer]) -> list[Array]:
    """For each source that holds a vector for each user, the hashes of their ids."""
    found = []
    for scorer in sources.values():
        if isinstance(scorer, PooledFactors) and scorer.users:
            found.append(scorer.users.hashes)
        elif isinstance(scorer, Reranking):
            found += known_users(scorer.first.sources)
    return found


class Search:
    def __init__(self, job: Job, users: Ids) -> None:
        self._job, self._spark, self._files, self._users = job, job.spark, Files(job.spark), users
        self._output, self._names = self._files.absolute(job.config.output), set(users.text.to_pylist())

    def missing(self, names: set[str]) -> set[str]:
        """Those that are nowhere. It looks no further than it must."""
        traces = self._traces()
        while names and (trace := next(traces, None)):
            names = names - set(trace[1])
        return names

    def places(self) -> list[str]:
        return list(dict.fromkeys(place for place, found in self._traces() if self._names & set(found)))

    def _traces(self) -> Traces:
        for table in self._tables_with_users:
            yield table.path, [row[0] for row in table.query(lambda rows: self._among(rows, USER))]
        for workspace in workspaces(self._job):
            kinds: list[Kind] = ["logs", "lists", "saved", "models"]
            for step in (step for kind in kinds for step in reversed(workspace.begun(kind))):
                yield step.folder, self._in_step(step)
        yield from self._in_files()
        for table in self._tables_with_users:
            yield from self._in_log(table)

    @cached_property
    def _tables(self) -> dict[str, bool]:
        """Whether each has users, by its path."""
        found = our_tables(self._spark, self._output)
        return {f"{self._output}/{name}": USER in rows.columns for name, rows in found.items()}

    @property
    def _tables_with_users(self) -> list[Table]:
        return [Table(self._spark, path) for path, has_users in self._tables.items() if has_users]

    def _among(self, rows: DataFrame, column: str, *more: str) -> DataFrame:
        rows = rows.select(as_id_text(rows, quoted(column)).alias(USER), *more)
        return of_users(rows, self._users).distinct()

    def _in_step(self, step: Step) -> set[str]:
        users, found = self._users, set[str]()

        def among(others: Ids) -> list[str]:
            return users.text.filter(others.find(users) >= 0).to_pylist()

        names = {file.path.removeprefix(f"{step.folder}/").partition(".")[0] for file in self._files.walk(step.folder)}
        try:
            if any("/" in name for name in names):
                found = found.union(*step.readable_shards().map(lambda part: among(part.users)).collect())
            if "unreadable" in names and self._files.exists(path := f"{step.folder}/unreadable.csv"):
                found |= self._in_text(self._files.read_text(path))
            for name in {"recommender", "model"} & names:
                value = step.read_value(name)
                for hashes in known_users((value[0] if name == "model" else value).sources):
                    found |= set(users.text.filter(np.isin(users.hashes, hashes)).to_pylist())
        except Exception as error:
            if not input_error_in(error):  # else it is damaged, and `erase` deletes it
                raise
        return found

    def _in_files(self) -> Traces:
        """Whoever wrote them. Among them are earlier versions, change data, and rows that a deletion vector hides."""
        alike = defaultdict(list)
        for file in self._files.walk(self._output):
            relative = file.path.removeprefix(self._output)
            has_users = self._tables.get(f"{self._output}/{relative.split('/')[1]}")
            if re.search("/(_alsolike|_delta_log)/", relative) or not file.size:
                continue
            if relative.endswith(".parquet"):
                if column := self._user_column(file, is_first=bool(has_users)):
                    alike[column].append(literal(file.path))
            elif relative.endswith((".html", ".html.partial")):
                if REPORT_MARK in self._files.head(file.path, _HEAD_BYTES):
                    yield file.path, map(unescape, _IN_REPORT.findall(self._files.read_text(file.path)))
            elif (kind := _TEXT_TABLE.fullmatch(relative)) and USER.encode() in self._files.head(
                file.path, _HEAD_BYTES
            ):
                rows = self._spark.read.load(literal(file.path), kind[1], header=True)
                if USER in rows.columns:
                    yield file.path, [row[0] for row in self._among(rows, USER).collect()]
        for (name, _), paths in alike.items():
            reader = self._spark.read.options(ignoreMissingFiles=True, ignoreCorruptFiles=True)
            rows = reader.parquet(*paths).withColumn("file", F.col("_metadata.file_path"))
            yield from ((path, [user]) for user, path in self._among(rows, name, "file").collect())

    def _user_column(self, file: File, is_first: bool) -> tuple[str, str] | None:
        """Its name and type. Column mapping gives it a random name."""
        with suppress(Py4JJavaError, pa.ArrowInvalid, OSError):  # cut short, or gone
            fields = parquet_footer(self._files, file.path, file.size).schema_arrow
            mapped = [field for field in list(fields)[:1] if is_first and field.name.startswith("col-")]
            for field in [field for field in fields if field.name == USER] or mapped:
                return field.name, str(field.type)
        return None

    def _in_log(self, table: Table) -> Traces:
        for commit in table.commits():
            if USER in (predicate := commit.parameters.get("predicate") or ""):
                yield f"{table.path}/_delta_log", self._in_text(re.sub(r"#\d+", "", predicate))
        for path in self._files.glob(f"{literal(table.path)}/_delta_log/0*.{{json,crc}}"):
            yield path, _IN_STATISTICS.findall(self._files.read_text(path))

    def _in_text(self, text: str) -> set[str]:
        return {name for name in self._names if re.search(rf"(?<![\w.:-]){re.escape(name)}(?![\w.:-])", text)}
