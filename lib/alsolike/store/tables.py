"""The public Delta tables. Each is changed in one commit, which names the run."""

import json
from collections.abc import Collection
from dataclasses import dataclass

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
            if not self.spark._jvm.io.delta.tables.DeltaTable.isDeltaTable(self.spark._jsparkSession, self.path):  # type: ignore[union-attr]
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

    def replace(self, rows: DataFrame, as_of: int, run: str) -> int:
        """The whole table. Returns its new version."""
        return self._commit(self._writer(_stamped(rows, as_of, last=True), as_of, run).option("overwriteSchema", True))

    def replace_models(self, rows: DataFrame, as_of: int, models: Collection[str], run: str) -> int:
        """Only the rows of these models at this time. Returns the table's new version."""
        names = ", ".join(f"CAST(X'{model.encode().hex()}' AS STRING)" for model in models)  # never as SQL text
        old_rows = f"{AS_OF} = TIMESTAMP '{clock.show(as_of)}' AND model IN ({names})"
        return self._commit(
            self._writer(_stamped(rows, as_of, last=False), as_of, run).option("replaceWhere", old_rows)
        )

    def _writer(self, rows: DataFrame, as_of: int, run: str) -> DataFrameWriter:
        self.read()
        note = json.dumps({"run": run, AS_OF: clock.show(as_of)})
        return rows.write.format("delta").mode("overwrite").option("userMetadata", note)

    def _commit(self, writer: DataFrameWriter) -> int:
        writer.save(self.path)
        return int(str(self.spark.conf.get("spark.databricks.delta.lastCommitVersionInSession")))


def _stamped(rows: DataFrame, as_of: int, last: bool) -> DataFrame:
    stamp = F.timestamp_micros(F.lit(as_of)).alias(AS_OF, metadata={_MARK: FORMAT})
    return rows.select("*", stamp) if last else rows.select(stamp, "*")
