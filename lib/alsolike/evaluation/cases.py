"""Users with something to find, and the lists that they were given."""

from dataclasses import dataclass, replace

import numpy as np

from alsolike import clock
from alsolike.data.block import Block
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.engine.codec import packable
from alsolike.engine.shards import Shards
from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import Rows, look_up
from alsolike.scoring.recommender import Recommender
from alsolike.scoring.rules import Rules


@packable("cases")
@dataclass(frozen=True)
class Cases:
    """One block's users who have something to find."""

    past: Block
    """Their earlier events. A cold user has none."""
    truth: Rows
    lists: dict[str, Array]
    """By model: int32[users, depth], without duplicates and padded with NO_ITEM. Numbers past the log's index stand
    for items that it lacks."""

    @staticmethod
    def of(past: Block, truth: Rows) -> "Cases":
        """From all of a block's users."""
        users = np.flatnonzero(np.diff(truth.offsets))
        return Cases(past.take(users), truth._replace(offsets=np.unique(truth.offsets)), {})

    @property
    def warm(self) -> Array:
        return np.diff(self.past.offsets) > 0

    def with_lists(self, model: str, lists: Array) -> "Cases":
        return replace(self, lists=self.lists | {model: lists})


def cases_at(log: Log, as_of: int, goal: Goal) -> Shards[Cases]:
    """A user's truth is their target items in [as_of, as_of + horizon), less those they had unless `repeats`."""
    end = as_of + clock.micros(goal.horizon)

    def cases(block: Block) -> Cases:
        target, past = block.is_kind(goal.targets), block.time < as_of
        truth = block.item_sets(target & ~past & (block.time < end))
        if not goal.repeats:
            truth = truth.where(look_up(block.item_sets(target & past), truth, block.item_count) == 0)
        return Cases.of(block.where(past), truth)

    return log.blocks.map(cases)


def with_recommender(
    cases: Shards[Cases], past: Log, model: str, recommender: Recommender, rules: Rules, depth: int
) -> Shards[Cases]:
    """Adds the lists that the recommender makes from each user's past. Only users with a case are scored."""
    shared, newest = cases.share((recommender.on(past.catalogue.ids), rules)), past.summary.newest

    def add(part: Cases) -> Cases:
        lists = np.full((len(part.past), depth), NO_ITEM, np.int32)
        if len(part.past):
            found = shared.value[0].lists(replace(part.past, newest=newest), shared.value[1], depth).items
            lists[:, : found.shape[1]] = found
        return part.with_lists(model, lists)

    return cases.map(add)
