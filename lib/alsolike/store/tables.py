"""The public Delta tables. Each is changed in one commit, which names the run."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from delta import DeltaTable
from pyspark.sql import Column, DataFrame, DataFrameWriter, SparkSession
from pyspark.sql import functions as F

from alsolike import clock
from alsolike.data.columns import AS_OF
from alsolike.errors import InputError
from alsolike.store.files import Files, literal
from alsolike.store.workspace import FORMAT

_MARK = "alsolike.format"


@dataclass(frozen=True)
class Table:
    spark: SparkSession
    path: str

    @staticmethod
    def under(spark: SparkSession, output: str, name: str) -> "Table":
        return Table(spark, f"{Files(spark).absolute(output)}/{name}")

    def read(self) -> DataFrame | None:
        """None if there is no table yet. Refuses anything else that is there, so that it is never overwritten."""
        files = Files(self.spark)
        if files.exists(f"{self.path}/_delta_log"):
            if not DeltaTable.isDeltaTable(self.spark, self.path):
                return None  # a first write that never committed
            frame = self.spark.read.load(self.path, "delta")
            if AS_OF in frame.columns and _MARK in frame.schema[AS_OF].metadata:
                return frame
        elif not files.first_data_file(literal(self.path)):
            return None
        raise InputError(
            f"{self.path} holds something that alsolike did not write. Move it, or choose another `output`."
        )

    def as_of(self) -> int | None:
        """Of a table that holds one `as_of`."""
        frame = self.read()
        row = None if frame is None else frame.select(F.unix_micros(AS_OF)).first()
        return None if row is None else int(row[0])

    def as_written_by(self, run: str, as_of: int) -> DataFrame | None:
        """The current version, fixed, if it holds that run's rows. Commits by other programs do not count."""
        if self.as_of() != as_of:
            return None
        commit = DeltaTable.forPath(self.spark, self.path).history(1).collect()[0]
        if '"run"' in (note := commit["userMetadata"] or "") and run not in note:
            return None
        return self.spark.read.load(self.path, "delta", versionAsOf=commit["version"])

    def replace(self, rows: DataFrame, as_of: int, run: str) -> int:
        """The whole table. Returns its new version."""
        stamped = rows.select("*", _stamp(F.lit(as_of)))
        return self._commit(self._writer(stamped, run).option("overwriteSchema", True))

    def replace_where(self, rows: DataFrame, among: Mapping[str, Collection[Any]], run: str) -> int:
        """Only the rows whose columns have these values. `as_of` is in microseconds. Returns the new version."""
        old_rows = " AND ".join(
            f"{column} IN ({', '.join(_sql_literal(column, value) for value in values)})"
            for column, values in among.items()
        )
        stamped = rows.select(_stamp(F.col(AS_OF)), *(column for column in rows.columns if column != AS_OF))
        return self._commit(self._writer(stamped, run).option("replaceWhere", old_rows))

    def _writer(self, rows: DataFrame, run: str) -> DataFrameWriter:
        self.read()
        return rows.write.format("delta").mode("overwrite").option("userMetadata", json.dumps({"run": run}))

    def _commit(self, writer: DataFrameWriter) -> int:
        writer.save(self.path)
        return int(str(self.spark.conf.get("spark.databricks.delta.lastCommitVersionInSession")))


def _sql_literal(column: str, value: Any) -> str:
    """Text goes as hexadecimal, so that it is never read as SQL."""
    if column == AS_OF:
        return f"TIMESTAMP '{clock.show(value)}'"
    return str(value) if isinstance(value, int) else f"CAST(X'{value.encode().hex()}' AS STRING)"


def _stamp(micros: Column) -> Column:
    return F.timestamp_micros(micros).alias(AS_OF, metadata={_MARK: FORMAT})
