"""The `items` and `users` tables: one row of attributes per id."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from alsolike.data.ids import Ids
from alsolike.engine.codec import packable

_FINGERPRINT = "alsolike_fingerprint"


def fingerprinted(table: DataFrame) -> DataFrame:
    """Adds a hash of each row, by which one of an id's rows is chosen whatever their order."""
    return table.withColumn(_FINGERPRINT, F.xxhash64(F.to_json(F.struct("*"))))


@packable("attributes")
@dataclass(frozen=True)
class Attributes:
    ids: Ids
    rows: pa.Table
    """One per id, with the id first and the fingerprint last."""

    @staticmethod
    def of(table: pa.Table) -> "Attributes":
        """From fingerprinted rows whose first column is the id. Rows without one are dropped."""
        ids, numbers = Ids.encode(table.column(0))
        ids.check_intact("`items` or `users`")
        order = np.lexsort((table[_FINGERPRINT].to_numpy(), numbers))
        return Attributes(ids, table.take(order[np.searchsorted(numbers[order], np.arange(len(ids)))]))

    @staticmethod
    def table_of(ids: Ids, attributes: pa.Table | None, fingerprint: int) -> pa.Table:
        """The reverse of `aligned`. Of an id's rows, `of` chooses the one with the lowest fingerprint."""
        table = (
            pa.table({"alsolike_id": ids.text})
            if attributes is None
            else attributes.add_column(0, "alsolike_id", ids.text)
        )
        return table.append_column(_FINGERPRINT, pa.array(np.full(len(ids), fingerprint)))

    def aligned(self, ids: Ids) -> pa.Table | None:
        """The attributes of these ids, null where there is no row. None if the table has no attributes."""
        attributes = self.rows.select(range(1, self.rows.num_columns - 1))
        rows = self.ids.find(ids)
        return attributes.take(pa.array(rows, mask=rows < 0)) if attributes.num_columns else None
