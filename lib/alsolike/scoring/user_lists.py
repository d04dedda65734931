"""The finished lists of a block of users, as arrays."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from alsolike.dataset.columns import ITEM, RANK, SCORE, SOURCE, USER
from alsolike.dataset.ids import Ids
from alsolike.engine.codec import stored
from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array

BECAUSE = "because"


@stored("user_lists", "users items scores sources source_names reasons")
@dataclass(frozen=True)
class UserLists:
    users: Ids
    items: Array
    """int32[users, k], best first, padded with NO_ITEM."""
    scores: Array
    sources: Array
    """uint8[users, k]: positions in `source_names`."""
    source_names: list[str]
    reasons: Array | None = None
    """int32[users, k, n]: the history items behind each row, padded with NO_ITEM."""

    def rows(self, item_ids: pa.Array, user_type: pa.DataType) -> pa.RecordBatch:
        listed = self.items != NO_ITEM
        user, place = np.nonzero(listed)
        because = {}
        if self.reasons is not None:
            offsets, items, _ = Ranked(self.reasons[listed], self.reasons[listed]).rows()
            because[BECAUSE] = pa.ListArray.from_arrays(offsets.astype(np.int32), item_ids.take(items))
        return pa.record_batch(
            {
                USER: self.users.typed(user_type).take(user),
                RANK: (place + 1).astype(np.int32),
                ITEM: item_ids.take(self.items[listed]),
                SCORE: self.scores[listed].astype(np.float64),
                SOURCE: pa.array(self.source_names, pa.string()).take(self.sources[listed]),
                **because,
            }
        )
