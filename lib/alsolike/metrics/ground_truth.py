"""Users with something to find, and the lists that they were given."""

from dataclasses import dataclass, replace

import numpy as np

from alsolike import clock
from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.engine.codec import packable
from alsolike.engine.shards import Shards
from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, difference, row_numbers
from alsolike.scoring.goal import Goal
from alsolike.scoring.recommender import ScorerChain
from alsolike.scoring.rules import Rules

PARTS = ("repeat", "new")


@packable("held_out_users")
@dataclass(frozen=True)
class HeldOutUsers:
    """One block's users who have something to find."""

    past: Block
    """Their earlier events, as `Signals.positives` leaves them. A cold user had none of any signal."""
    truth: CsrMatrix
    lists: dict[str, Array]
    """By model: int32[users, depth], without duplicates and padded with NO_ITEM. Numbers past the log's index stand
    for items that it lacks."""
    new: CsrMatrix | None = None
    """With `repeats`, the part of the truth that each user had not had."""

    @staticmethod
    def of(past: Block, truth: CsrMatrix, new: CsrMatrix | None = None) -> "HeldOutUsers":
        """From all of a block's users."""
        users = np.flatnonzero(np.diff(truth.offsets))
        return HeldOutUsers(
            past.take(users), truth._replace(offsets=np.unique(truth.offsets)), {}, new and new.take(users)
        )

    @property
    def warm(self) -> Array:
        return np.diff(self.past.all_events.offsets) > 0

    @property
    def parts(self) -> dict[str, CsrMatrix]:
        """Of the truth. Lists that find repeats and lists that find new items are good at different things."""
        return {} if self.new is None else dict(zip(PARTS, [difference(self.truth, self.new), self.new], strict=True))

    def with_lists(self, model: str, lists: Array) -> "HeldOutUsers":
        return replace(self, lists=self.lists | {model: lists})


def in_horizon(block: Block, goal: Goal, as_of: int) -> Block:
    """The positive events from `as_of` on that nothing had cancelled by the end of the horizon."""
    logged = block.all_events
    known = goal.signals.positives(logged.where(logged.time < as_of + clock.micros(goal.horizon)))
    return known.where(known.time >= as_of)


def held_out_at(log: Log, as_of: int, goal: Goal) -> Shards[HeldOutUsers]:
    """A user's truth is their target items `in_horizon`, less those that they had unless `repeats`."""

    def held_out(block: Block) -> HeldOutUsers:
        ahead, past = in_horizon(block, goal, as_of), goal.signals.positives(block.before(as_of))
        truth = ahead.item_sets(ahead.is_kind(goal.targets))
        new = difference(truth, past.seen(goal.targets))
        if (earlier := past.earlier) is not None:  # a cold user gets the `popular` table, which bars nothing
            is_warm = np.diff(past.all_events.offsets) > 0
            past = replace(past, earlier=earlier.where(is_warm[row_numbers(earlier.offsets)]))
        return HeldOutUsers.of(past, truth, new) if goal.repeats else HeldOutUsers.of(past, new)

    return log.blocks.map(held_out)


def with_recommender(
    held_out: Shards[HeldOutUsers], past: Log, model: str, recommender: ScorerChain, rules: Rules, depth: int
) -> Shards[HeldOutUsers]:
    """Adds the lists that the recommender makes from each user's past. Only users with a case are scored."""
    shared, newest = held_out.share((recommender.on(past.catalogue.ids), rules)), past.summary.newest

    def add(part: HeldOutUsers) -> HeldOutUsers:
        lists = np.full((len(part.past), depth), NO_ITEM, np.int32)
        if len(part.past):
            found = shared.value[0].lists(replace(part.past, newest=newest), shared.value[1], depth).items
            lists[:, : found.shape[1]] = found
        return part.with_lists(model, lists)

    return held_out.map(add)
