"""The `items` and `users` tables: one row of attributes per id."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from alsolike.dataset.ids import Ids
from alsolike.engine.codec import packable

FINGERPRINT = "alsolike_fingerprint"


@packable("attributes")
@dataclass(frozen=True)
class Attributes:
    ids: Ids
    rows: pa.Table
    """One per id, with the id first and the fingerprint last."""

    @staticmethod
    def of(table: pa.Table) -> "Attributes":
        """From fingerprinted rows whose first column is the id. Rows without an id are dropped."""
        ids, numbers = Ids.encode(table.column(0))
        ids.check_intact("`items` or `users`")
        order = np.lexsort((table[FINGERPRINT].to_numpy(), numbers))
        return Attributes(ids, table.take(order[np.searchsorted(numbers[order], np.arange(len(ids)))]))

    @staticmethod
    def table_of(ids: Ids, attributes: pa.Table | None, fingerprint: int) -> pa.Table:
        """The reverse of `aligned`. If an id has several rows, `of` keeps the one with the lowest fingerprint."""
        name = "alsolike_id"
        table = pa.table({name: ids.text}) if attributes is None else attributes.add_column(0, name, ids.text)
        return table.append_column(FINGERPRINT, pa.array(np.full(len(ids), fingerprint)))

    def aligned(self, ids: Ids) -> pa.Table | None:
        """The attributes of these ids, null where there is no row. None if the table has no attributes."""
        attributes = self.rows.select(range(1, self.rows.num_columns - 1))
        rows = self.ids.find(ids)
        return attributes.take(pa.array(rows, mask=rows < 0)) if attributes.num_columns else None
