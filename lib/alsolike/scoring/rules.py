"""Which items a user may be shown. Rules act before the cut to k, so lists stay full."""

from dataclasses import dataclass

import numpy as np

from alsolike.data.block import Block
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.engine.codec import packable
from alsolike.kernels.jit import Array
from alsolike.scoring.scorer import Allowed


@packable("rules")
@dataclass(frozen=True)
class Rules:
    boost: Array
    """float32[items]: a factor on the item's score. 0 bars it."""
    barring_kinds: list[str]
    """A user's event of one of these kinds bars its item for them."""

    @staticmethod
    def of(log: Log, goal: Goal) -> "Rules":
        return Rules(log.known_items.astype(np.float32), [] if goal.repeats else goal.targets)

    def allowed(self, block: Block) -> Allowed:
        return Allowed(self.boost, block.item_sets(block.is_kind(self.barring_kinds)))
