"""The public Delta tables. Each is changed in one commit, which names the run."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
from delta import DeltaTable
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from alsolike import clock
from alsolike.data.columns import AS_OF, USER
from alsolike.data.id_columns import as_id_text
from alsolike.data.ids import Ids
from alsolike.errors import InputError
from alsolike.store import catalog, versions
from alsolike.store.files import Files, literal
from alsolike.store.locks import writing
from alsolike.store.workspace import FORMAT, check_format

_MARK = "alsolike.format"
# Statistics would copy user ids into Delta's log, where nothing erases them. Rows lie in hash order, so none helps.
_WHOLE_TABLE = {"overwriteSchema": "true", "delta.dataSkippingNumIndexedCols": "0"}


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
        elif not self._files.first_data_file(literal(self.path)):
            return None
        raise InputError(
            f"{self.path} holds something that alsolike did not write. Move it, or choose another `output`."
        )

    def as_of(self) -> int | None:
        """When it was last replaced as a whole. Some users' rows may have been refreshed since."""
        return span[0] if (span := self.span()) else None

    def span(self) -> tuple[int, int] | None:
        """The oldest and the newest `as_of`."""
        if (frame := self.read()) is None:
            return None
        # One partition, so that it takes one stage.
        oldest, newest = frame.coalesce(1).select(F.unix_micros(F.min(AS_OF)), F.unix_micros(F.max(AS_OF))).collect()[0]
        return None if oldest is None else (oldest, newest)

    def last_commit(self, up_to: float = float("inf")) -> versions.Commit | None:
        """Of ours."""
        return next((c for c in versions.commits(self._files, self.path) if c.note and c.version <= up_to), None)

    def note(self) -> dict[str, Any]:
        """Of our last commit, or empty."""
        return commit.note if (commit := self.last_commit()) else {}

    def as_written_by(self, run: str, as_of: int) -> DataFrame | None:
        """The current version, fixed, if it holds that run's rows. Commits by other programs do not count."""
        newest = next(versions.commits(self._files, self.path), None)
        if not newest or self.span() != (as_of, as_of) or self.note().get("run") != run:
            return None
        return self.version(newest.version)

    def version(self, number: int) -> DataFrame:
        return self.spark.read.load(self.path, "delta", versionAsOf=number)

    def replace(self, rows: DataFrame, as_of: int, run: str) -> int:
        """The whole table. Rows that have no `as_of` get this one. Returns the new version."""
        return self.rewrite(rows if AS_OF in rows.columns else stamped(rows, as_of), {"run": run, "as_of": as_of})

    def rewrite(self, rows: DataFrame, note: Mapping[str, Any]) -> int:
        """The whole table, from rows that have their `as_of`."""
        return self._commit(rows.withMetadata(AS_OF, {_MARK: FORMAT}), note, _WHOLE_TABLE)

    def replace_where(self, rows: DataFrame, among: Mapping[str, Collection[Any]], run: str) -> int:
        """Only the rows whose columns have these values. `as_of` is in microseconds. Returns the new version."""
        old_rows = " AND ".join(
            f"{column} IN ({', '.join(_sql_literal(column, value) for value in values)})"
            for column, values in among.items()
        )
        rows = rows.select(_stamp(F.col(AS_OF)), *(column for column in rows.columns if column != AS_OF))
        return self._commit(rows, {"run": run}, {"replaceWhere": old_rows})

    def delete_versions(self, before: int) -> int:
        """Those that were replaced before that time. Returns how many files went."""

        def current() -> list[str]:
            return [] if (frame := self.read()) is None else frame.inputFiles()

        return versions.delete_replaced(self._files, self.path, before, current)

    def _commit(self, rows: DataFrame, note: Mapping[str, Any], options: Mapping[str, str]) -> int:
        with writing(self._files, self.path.rpartition("/")[0]):
            self.read()
            newest = next(versions.commits(self._files, self.path), None)
            text = json.dumps({"before": newest and newest.version, **note})
            rows.write.format("delta").mode("overwrite").options(userMetadata=text, **options).save(self.path)
            version = int(str(self.spark.conf.get("spark.databricks.delta.lastCommitVersionInSession")))
            if self.in_catalog:
                catalog.register(self.spark, self.in_catalog, self.path)
            return version

    @cached_property
    def _files(self) -> Files:
        return Files(self.spark)


def our_tables(spark: SparkSession, output: str) -> list[str]:
    """The names of all under `output` that alsolike has committed to, whatever the config says today."""
    files, names = Files(spark), []
    for log in files.glob(f"{literal(files.absolute(output))}/*/_delta_log"):
        table = Table(spark, log.rpartition("/")[0])
        try:
            if table.note() and table.read() is not None:
                names.append(log.split("/")[-2])
        except InputError:
            continue  # somebody else's, or a newer alsolike's
    return sorted(names)


def stamped(rows: DataFrame, as_of: int) -> DataFrame:
    return rows.select("*", _stamp(F.lit(as_of)))


def of_users(rows: DataFrame, users: Ids | DataFrame, wanted: bool = True) -> DataFrame:
    """The rows of these users, or else those of all others. Ids are compared as text, so 007 is not 7."""
    if isinstance(users, Ids):
        users = rows.sparkSession.createDataFrame(pa.table({USER: users.text.cast(pa.string())}))
    named = users.select(as_id_text(users, F.col(USER)).alias("named"))
    return rows.join(named, as_id_text(rows, F.col(USER)) == F.col("named"), "left_semi" if wanted else "left_anti")


def _sql_literal(column: str, value: Any) -> str:
    """Text goes as hexadecimal, so that it is never read as SQL."""
    if column == AS_OF:
        return f"TIMESTAMP '{clock.show(value)}'"
    return str(value) if isinstance(value, int) else f"CAST(X'{value.encode().hex()}' AS STRING)"


def _stamp(micros: Column) -> Column:
    return F.timestamp_micros(micros).alias(AS_OF, metadata={_MARK: FORMAT})
