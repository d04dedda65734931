"""The public Delta tables. Each is changed in one commit, which names the run."""

import logging
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

import pyarrow as pa
from delta import DeltaTable
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from alsolike import clock
from alsolike.dataset.columns import AS_OF, USER
from alsolike.dataset.ids import Ids
from alsolike.errors import InputError
from alsolike.io.artifact_layout import FORMAT, check_format
from alsolike.io.delta import catalog, history, vacuum
from alsolike.io.delta.commits import Committer
from alsolike.io.delta.notes import Commit, Note, note_at
from alsolike.io.files import Files, escape_glob
from alsolike.io.sources.id_columns import as_id_text
from alsolike.spark.session import spark_conf_overrides

logger = logging.getLogger(__name__)

_MARK = "alsolike.format"
_LOST_FILE = re.compile(r"FILE_NOT_EXIST|FileNotFoundException|is not a Parquet file|ChecksumException|EOFException")


@dataclass(frozen=True)
class Table:
    spark: SparkSession
    path: str
    in_catalog: str | None = None

    @staticmethod
    def under(spark: SparkSession, output: str, name: str, database: str | None = None) -> "Table":
        return Table(spark, f"{Files(spark).absolute(output)}/{name}", database and f"{database}.{name}")

    def read(self) -> DataFrame | None:
        """None if there is no table yet. Refuses anything else that is there, so that it is never overwritten."""
        if self.in_catalog:
            catalog.is_registered(self.spark, self.in_catalog, self.path)
        if self._files.exists(f"{self.path}/_delta_log"):
            if not DeltaTable.isDeltaTable(self.spark, self.path):
                return None  # a first write that never committed
            frame = self.spark.read.load(self.path, "delta")
            if AS_OF in frame.columns and _MARK in frame.schema[AS_OF].metadata:
                check_format(frame.schema[AS_OF].metadata[_MARK], self.path)
                return frame
        elif not self._holds_files():
            return None
        raise InputError(
            f"{self.path} holds something that alsolike did not write. Move it, or choose another `output`."
        )

    def _holds_files(self) -> bool:
        found = self._files.walk(self.path) if self._files.exists(self.path) else ()
        return any(not re.search("/[_.]", file.path.removeprefix(self.path)) for file in found)

    def query(self, select: Callable[[DataFrame], DataFrame]) -> list[Row]:
        """Collects `select` of the current rows. It is empty if there is no table, or if some of its files are lost."""
        if (rows := self.read()) is None:
            return []
        if (result := _collect_unless_lost(select(rows))) is None:
            logger.warning("Files of %s are missing or damaged. The next publishing replaces them.", self.path)
        return result or []

    def as_of(self) -> int | None:
        """When it was last replaced as a whole. Some users' rows may have been refreshed since."""
        return span[0] if (span := self.span()) else None

    def span(self) -> tuple[int, int] | None:
        """The oldest and the newest `as_of`. None if it has no rows that can be read."""
        return next(((oldest, newest) for oldest, newest in self.query(_span) if oldest is not None), None)

    def commits(self) -> list[Commit]:
        return history.commits(self.spark, self._files, self.path)

    def note(self) -> Note:
        """The note of our commit that wrote the current rows. Empty if there is none, or if it has expired."""
        return note_at(self.commits())

    def is_copy(self) -> bool:
        """Whether somebody else made it from rows of ours."""
        commits = self.commits()
        return bool(commits) and commits[-1].version == 0 and not any(commit.note for commit in commits)

    def as_written_by(self, run: str, as_of: int) -> DataFrame | None:
        """The current version, pinned, if it holds that run's rows. Commits by other programs do not count."""
        newest = history.newest_version(self._files, self.path)
        if newest is None or self.span() != (as_of, as_of) or self.note().get("run") != run:
            return None
        return self.version(newest)

    def version(self, number: int) -> DataFrame:
        with spark_conf_overrides(self.spark, vacuum.OLD_VERSIONS):
            return self.spark.read.load(self.path, "delta", versionAsOf=number)

    def note_of(self, version: int) -> Note | None:
        """That version's note, or None if it can no longer be read. If our commit has expired, the run is unknown."""
        try:
            span = _collect_unless_lost(_span(self.version(version)))
        except AnalysisException:
            return None
        if not span or span[0][0] is None:
            return None
        return note_at(self.commits(), version) or {"run": "", "as_of": span[0][0], "before": None}

    def replace(self, rows: DataFrame, as_of: int, run: str) -> int:
        """Replaces the whole table. Rows that have no `as_of` get this one. Returns the new version."""
        return self.rewrite(rows if AS_OF in rows.columns else with_as_of(rows, as_of), {"run": run, "as_of": as_of})

    def rewrite(self, rows: DataFrame, note: Note) -> int:
        """Replaces the whole table by rows that have an `as_of`. Others' partitioning and properties are kept."""
        rows, old = rows.withMetadata(AS_OF, {_MARK: FORMAT}), self.read()
        if old is None:
            return self._registered(self._committer.write(rows, note, {}, []))
        if (old.dtypes, old.schema[AS_OF].metadata[_MARK]) == (rows.dtypes, FORMAT):
            # A plain overwrite would end the table's clustering.
            return self._registered(self._committer.write(rows, note, {"replaceWhere": "true"}, []))
        detail = DeltaTable.forPath(self.spark, self.path).detail().collect()[0]
        partitions, clusters = (
            [column for column in detail[key] if column in rows.columns]
            for key in ("partitionColumns", "clusteringColumns")
        )
        before = history.newest_version(self._files, self.path)
        version = self._committer.write(rows, note, {"overwriteSchema": "true"}, partitions)
        if clusters:
            self._committer.cluster_by(clusters, {"before": before} | note)
        return self._registered(version)

    def replace_where(self, rows: DataFrame, among: Mapping[str, Collection[Any]], run: str) -> int:
        """Replaces the rows whose columns have these values. `as_of` is in microseconds. Returns the new version."""
        old_rows = " AND ".join(
            f"{column} IN ({', '.join(_sql_literal(column, value) for value in values)})"
            for column, values in among.items()
        )
        rows = rows.select(_stamp(F.col(AS_OF)), *(column for column in rows.columns if column != AS_OF))
        self.read()
        try:
            return self._registered(self._committer.write(rows, {"run": run}, {"replaceWhere": old_rows}, []))
        except Exception as error:
            if not _LOST_FILE.search(str(error)):
                raise
        logger.warning("Files of %s are missing or damaged, and their rows are lost.", self.path)
        with spark_conf_overrides(
            self.spark, {f"spark.sql.files.ignore{what}Files": "true" for what in ("Missing", "Corrupt")}
        ):
            left = self.spark.read.load(self.path, "delta").where(f"({old_rows}) IS NOT TRUE").localCheckpoint()
        return self.rewrite(left.unionByName(rows), {"run": run})

    def restore(self, version: int, note: Note) -> int:
        """RESTORE would also take back the properties that others have set since. Then the rows are copied instead."""
        if all(commit.keeps_properties for commit in self.commits() if commit.version > version):
            return self._registered(self._committer.restore(version, note))
        with spark_conf_overrides(self.spark, vacuum.OLD_VERSIONS):
            return self.rewrite(self.version(version), note)

    def purge(self, rows: DataFrame, note: Note) -> None:
        """Leaves nothing of the table on disk but these rows.

        Delta's DELETE would write its predicate into the log and the rows into the change feed, and would miss rows
        that a deletion vector hides.
        """
        self.rewrite(rows, note := {"run": "", **note, "before": None})
        self._committer.purge(note)

    def delete_versions(self, after: timedelta) -> bool:
        """Deletes versions replaced more than `after` ago, and failed writes' files. Returns whether any file went."""
        if not (found := vacuum.expired_files(self.spark, self._files, self.path, after)) or self.is_copy():
            return False
        vacuum.vacuum(self.spark, self._files, self.path, found, after)
        return not all(self._files.exists(file.path) for file in found)

    def _registered(self, version: int) -> int:
        if self.in_catalog:
            catalog.register(self.spark, self.in_catalog, self.path)
        return version

    @cached_property
    def _files(self) -> Files:
        return Files(self.spark)

    @property
    def _committer(self) -> Committer:
        return Committer(self.spark, self._files, self.path)


def our_tables(spark: SparkSession, output: str) -> dict[str, DataFrame]:
    """Every table under `output` that has alsolike's mark, by name, whatever the config says today."""
    files, found = Files(spark), {}
    for log in sorted(files.glob(f"{escape_glob(files.absolute(output))}/*/_delta_log")):
        try:
            if (rows := Table(spark, log.rpartition("/")[0]).read()) is not None:
                found[log.split("/")[-2]] = rows
        except InputError:
            continue  # somebody else's, or a newer alsolike's
    return found


def with_as_of(rows: DataFrame, as_of: int) -> DataFrame:
    return rows.select("*", _stamp(F.lit(as_of)))


def of_users(rows: DataFrame, users: Ids | DataFrame, wanted: bool = True) -> DataFrame:
    """The rows of these users, or else those of all others. Ids are compared as text, so 007 is not 7."""
    if isinstance(users, Ids):
        users = rows.sparkSession.createDataFrame(pa.table({USER: users.text.cast(pa.string())}))
    named = users.select(as_id_text(users, F.col(USER)).alias("named"))
    return rows.join(named, as_id_text(rows, F.col(USER)) == F.col("named"), "left_semi" if wanted else "left_anti")


def _span(rows: DataFrame) -> DataFrame:
    """One partition, so that it takes one stage. Statistics cannot answer it, so every file is opened."""
    return rows.coalesce(1).select(F.min(F.unix_micros(AS_OF)), F.max(F.unix_micros(AS_OF)))


def _collect_unless_lost(rows: DataFrame) -> list[Row] | None:
    try:
        return rows.collect()
    except Exception as error:
        if _LOST_FILE.search(str(error)):
            return None
        raise


def _sql_literal(column: str, value: Any) -> str:
    """Text goes as hexadecimal, so that it is never read as SQL."""
    if column == AS_OF:
        return f"TIMESTAMP '{clock.show(value)}'"
    return str(value) if isinstance(value, int) else f"CAST(X'{value.encode().hex()}' AS STRING)"


def _stamp(micros: Column) -> Column:
    return F.timestamp_micros(micros).alias(AS_OF, metadata={_MARK: FORMAT})
