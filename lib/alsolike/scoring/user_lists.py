"""The finished lists of a block of users, as arrays."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa

from alsolike.dataset.columns import ITEM, RANK, SCORE, SOURCE, USER
from alsolike.dataset.ids import Ids
from alsolike.engine.codec import stored
from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array

BECAUSE, REASON = "because", "reason"


class Reason(IntEnum):
    """The numbers are stored. The column `reason` has the names, in lower case."""

    FEATURED = 0
    REGULAR = 1
    AGAIN = 2
    SEEN = 3
    GOES_WITH = 4
    SIMILAR_TO = 5
    POPULAR = 6
    FOR_YOU = 7


@stored("user_lists", "users items scores sources source_names reasons reason_kinds")
@dataclass(frozen=True)
class UserLists:
    users: Ids
    items: Array
    """int32[users, k], best first, padded with NO_ITEM."""
    scores: Array
    sources: Array
    """uint8[users, k]: positions in `source_names`."""
    source_names: list[str]
    because: Array | None = None
    """int32[users, k, n]: the history items that each row's reason names, padded with NO_ITEM."""
    reason: Array | None = None
    """uint8[users, k]: each row's `Reason`."""

    def rows(self, item_ids: pa.Array, user_type: pa.DataType) -> pa.RecordBatch:
        listed = self.items != NO_ITEM
        user, place = np.nonzero(listed)
        explanation = {}
        if self.because is not None and self.reason is not None:
            offsets, items, _ = Ranked(self.because[listed], self.because[listed]).rows()
            explanation[REASON] = pa.array([kind.name.lower() for kind in Reason]).take(self.reason[listed])
            explanation[BECAUSE] = pa.ListArray.from_arrays(offsets.astype(np.int32), item_ids.take(items))
        return pa.record_batch(
            {
                USER: self.users.typed(user_type).take(user),
                RANK: (place + 1).astype(np.int32),
                ITEM: item_ids.take(self.items[listed]),
                SCORE: self.scores[listed].astype(np.float64),
                SOURCE: pa.array(self.source_names, pa.string()).take(self.sources[listed]),
                **explanation,
            }
        )
