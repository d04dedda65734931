"""The public Delta tables. Each is changed in one commit, which names the run."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from delta import DeltaTable
from pyspark.sql import DataFrame, DataFrameWriter, SparkSession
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
        return self._commit(self._writer(_stamped(rows, as_of, last=True), as_of, run).option("overwriteSchema", True))

    def replace_where(self, rows: DataFrame, as_of: int, among: Mapping[str, Collection[str | int]], run: str) -> int:
        """Only the rows at this time whose columns have these values. Returns the table's new version."""
        conditions = [f"{column} IN ({', '.join(map(_sql_literal, values))})" for column, values in among.items()]
        old_rows = " AND ".join([f"{AS_OF} = TIMESTAMP '{clock.show(as_of)}'", *conditions])
        writer = self._writer(_stamped(rows, as_of, last=False), as_of, run)
        return self._commit(writer.option("replaceWhere", old_rows))

    def _writer(self, rows: DataFrame, as_of: int, run: str) -> DataFrameWriter:
        self.read()
        note = json.dumps({"run": run, AS_OF: clock.show(as_of)})
        return rows.write.format("delta").mode("overwrite").option("userMetadata", note)

    def _commit(self, writer: DataFrameWriter) -> int:
        writer.save(self.path)
        return int(str(self.spark.conf.get("spark.databricks.delta.lastCommitVersionInSession")))


def _sql_literal(value: str | int) -> str:
    """Text goes as hexadecimal, so that it is never read as SQL."""
    return str(value) if isinstance(value, int) else f"CAST(X'{value.encode().hex()}' AS STRING)"


def _stamped(rows: DataFrame, as_of: int, last: bool) -> DataFrame:
    stamp = F.timestamp_micros(F.lit(as_of)).alias(AS_OF, metadata={_MARK: FORMAT})
    return rows.select("*", stamp) if last else rows.select(stamp, "*")
