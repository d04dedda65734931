"""Lists: one that everybody shares, or each user's own history."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from alsolike.data.block import Block
from alsolike.data.confidence import Weigher
from alsolike.engine.codec import packable
from alsolike.kernels.heaps import Ranked, drain, empty_heaps
from alsolike.kernels.jit import Array
from alsolike.kernels.lists import boosted_keys, top_from_common_list, top_from_own_lists
from alsolike.kernels.sparse import Rows, look_up
from alsolike.scoring.scorer import Allowed


@packable("common_list")
@dataclass(frozen=True)
class CommonList:
    scores: Array
    """float32[items]. An item that scores 0 is still listed, last; NaN leaves it out."""

    def top(self, block: Block, depth: int, allowed: Allowed) -> Ranked:
        heaps, keys = empty_heaps(len(block), depth), np.sort(boosted_keys(self.scores, allowed.boost))
        top_from_common_list(keys, np.arange(len(block)), allowed.barred, heaps)
        return drain(heaps)

    def score(self, block: Block, pairs: Rows) -> Array:
        return np.nan_to_num(self.scores[pairs.columns])

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        scores = np.zeros(item_count, np.float32)
        scores[new_numbers[new_numbers >= 0]] = self.scores[new_numbers >= 0]
        return type(self)(scores)


@packable("own_list")
@dataclass(frozen=True)
class OwnList:
    weigher: Weigher

    def top(self, block: Block, depth: int, allowed: Allowed) -> Ranked:
        heaps = empty_heaps(len(block), depth)
        top_from_own_lists(self.weigher.histories(block), allowed.boost, allowed.barred, heaps)
        return drain(heaps)

    def score(self, block: Block, pairs: Rows) -> Array:
        return look_up(self.weigher.histories(block), pairs, block.item_count)

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        return self
