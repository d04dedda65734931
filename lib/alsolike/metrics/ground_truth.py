"""Test users, their ground truth, and the lists that each model gave them."""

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
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer_chain import ScorerChain

PARTS = ("repeat", "new")


@packable("held_out_users")
@dataclass(frozen=True)
class HeldOutUsers:
    """One block's test users: the users whose ground truth is not empty."""

    past: Block
    """Their earlier events, filtered by `Signals.positives`. A cold user had no earlier event of any signal."""
    truth: CsrMatrix
    lists: dict[str, Array]
    """By model: int32[users, depth], without duplicates and padded with NO_ITEM. Numbers past the log's index stand
    for items that it lacks."""
    new: CsrMatrix | None = None
    """With `repeats`, the ground-truth items that are new to each user."""

    @staticmethod
    def of(past: Block, truth: CsrMatrix, new: CsrMatrix | None = None) -> "HeldOutUsers":
        """Takes all of a block's users, and keeps those with ground truth."""
        users = np.flatnonzero(np.diff(truth.offsets))
        return HeldOutUsers(
            past.take(users), truth._replace(offsets=np.unique(truth.offsets)), {}, new and new.take(users)
        )

    @property
    def warm(self) -> Array:
        return np.diff(self.past.all_events.offsets) > 0

    @property
    def parts(self) -> dict[str, CsrMatrix]:
        """The ground truth split into repeats and new items, because a model can be good at only one of them."""
        return {} if self.new is None else dict(zip(PARTS, [difference(self.truth, self.new), self.new], strict=True))

    def with_lists(self, model: str, lists: Array) -> "HeldOutUsers":
        return replace(self, lists=self.lists | {model: lists})


def in_horizon(block: Block, goal: Goal, as_of: int) -> Block:
    """The positive events from `as_of` on that nothing had cancelled by the end of the horizon."""
    logged = block.all_events
    known = goal.signals.positives(logged.where(logged.time < as_of + clock.micros(goal.horizon)))
    return known.where(known.time >= as_of)


def held_out_at(log: Log, as_of: int, goal: Goal) -> Shards[HeldOutUsers]:
    """The ground truth is a user's target items `in_horizon`. Without `repeats`, only those new to the user."""

    def held_out(block: Block) -> HeldOutUsers:
        ahead, past = in_horizon(block, goal, as_of), goal.signals.positives(block.before(as_of))
        truth = ahead.item_sets(ahead.is_kind(goal.targets))
        new = difference(truth, past.seen(goal.targets))
        if (earlier := past.earlier) is not None:  # a cold user gets the `popular` table, which excludes nothing
            is_warm = np.diff(past.all_events.offsets) > 0
            past = replace(past, earlier=earlier.where(is_warm[row_numbers(earlier.offsets)]))
        return HeldOutUsers.of(past, truth, new) if goal.repeats else HeldOutUsers.of(past, new)

    return log.blocks.map(held_out)


def with_recommender(
    held_out: Shards[HeldOutUsers], past: Log, model: str, recommender: ScorerChain, rules: Rules, depth: int
) -> Shards[HeldOutUsers]:
    """Adds the recommender's lists, made from each user's past. Only test users are scored."""
    shared, newest = held_out.share((recommender.on(past.catalogue.ids), rules)), past.summary.newest

    def add(part: HeldOutUsers) -> HeldOutUsers:
        lists = np.full((len(part.past), depth), NO_ITEM, np.int32)
        if len(part.past):
            found = shared.value[0].lists(replace(part.past, newest=newest), shared.value[1], depth).items
            lists[:, : found.shape[1]] = found
        return part.with_lists(model, lists)

    return held_out.map(add)
