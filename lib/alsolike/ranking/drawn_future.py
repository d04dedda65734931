"""A log without times has no future to learn from, so events that are drawn at random stand for one."""

from dataclasses import replace

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.columns import UNDATED
from alsolike.dataset.log import Log
from alsolike.kernels.hashing import draws
from alsolike.kernels.histories import order_in_time
from alsolike.kernels.sparse import row_numbers
from alsolike.scoring.goal import Goal

FUTURE = UNDATED + 1
_HELD_OUT = 0.2
_FEWEST_EVENTS = 30  # of fewer, a draw might take them all


def can_draw_future(log: Log, goal: Goal) -> bool:
    """Not with `repeats`: a drawn item often shares a basket with the rest, so new items would seem far too likely."""
    return not log.summary.dated and not goal.repeats and log.summary.events >= _FEWEST_EVENTS


def with_drawn_future(log: Log, goal: Goal, seed: int) -> Log:
    """The log with a share of its positive target events moved to `FUTURE`. The summary stays as it was."""

    def moved(block: Block) -> Block:
        block = block.all_events
        user, events = row_numbers(block.offsets), np.arange(len(block.item))
        places = (events - block.offsets[user] + 1).astype(np.uint64)
        is_drawn = draws(block.users.hashes[user] + places, seed) < _HELD_OUT
        time = np.where(is_drawn & goal.signals.is_positive(block) & block.is_kind(goal.targets), FUTURE, block.time)
        return goal.signals.positives(replace(block, time=time).reordered(order_in_time(block.offsets, time, events)))

    return replace(log, blocks=log.blocks.map(moved))
