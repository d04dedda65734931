"""Ways to split a log into training data and ground truth."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from alsolike import clock
from alsolike.dataset.block import Block
from alsolike.dataset.kind_evidence import with_evidence
from alsolike.dataset.leaks import leaking_columns
from alsolike.dataset.log import Log
from alsolike.engine.shards import Shards, Shared
from alsolike.errors import InputError
from alsolike.kernels.hashing import draws
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import difference, offsets_of, row_numbers
from alsolike.metrics.ground_truth import HeldOutUsers, held_out_at
from alsolike.scoring.goal import Goal
from alsolike.settings import Settings, format_duration

logger = logging.getLogger(__name__)

_EVALRS_PASSES = 10


@dataclass(frozen=True)
class Fold:
    past: Log
    held_out: Shards[HeldOutUsers]
    goal: Goal

    @staticmethod
    def at(log: Log, as_of: int, goal: Goal) -> "Fold":
        """The data that a run at `as_of` would have had, except that the catalogue is today's."""
        past = log.as_at(as_of)
        if leaks := leaking_columns(log.history, [as_of], _horizon(goal), goal.targets):
            logger.info("The fold leaves out these columns, which leak later events: %s", ", ".join(leaks))
        goal = replace(goal, signals=with_evidence(goal.signals, past), leaks=leaks)
        return Fold(past, held_out_at(log.history, as_of, goal), goal)


class Split(Settings):
    split: Literal["rolling", "last_share", "evalrs"] = "rolling"
    """How the log is split. `rolling`: one fold for each of the last horizons. `last_share`: a single cut-off.
    `evalrs`: samples of users with one random target event each held out, regardless of time."""
    folds: int | None = Field(None, ge=1, le=100)
    """The number of folds. Defaults to 3 for `rolling` and 4 for `evalrs`."""
    share: float | None = Field(None, gt=0, le=1)
    """For `last_share`, the share of the time span to hold out (default a third). For `evalrs`, the share of the users
    to sample (default a quarter)."""
    core: int = Field(10, ge=1)
    """For `evalrs`, the k of the k-core filter: users need this many distinct items, and items this many users."""

    def folds_of(self, log: Log, goal: Goal) -> Iterator[Fold]:
        """Oldest first. The last one ends where the log does."""
        if self.split == "evalrs":
            for seed in range(self.folds or 4):
                yield _evalrs_fold(log, goal, self.share or 0.25, self.core, seed)
        elif self.split == "last_share":
            end = _end(log, goal)
            length = round((end - log.summary.oldest) * (self.share or 1 / 3))
            yield Fold.at(log, end - length, replace(goal, horizon=timedelta(microseconds=length)))
        else:
            yield from rolling(log, goal, self.folds or 3)


def rolling(log: Log, goal: Goal, folds: int) -> Iterator[Fold]:
    end = _end(log, goal)
    if end - folds * _horizon(goal) <= log.history.summary.oldest:
        raise InputError(
            f"The log starts at {clock.show(log.history.summary.oldest)}, too late for {folds} windows of "
            f"{format_duration(goal.horizon)} and something to learn from. Shorten `horizon`, or lower `folds`."
        )
    return (Fold.at(log, end - back * _horizon(goal), goal) for back in range(folds, 0, -1))


def _end(log: Log, goal: Goal) -> int:
    """`as_of`, or the log's end if that is over a horizon earlier or is followed only by outlier timestamps."""
    summary = log.summary
    stops_early = summary.last > summary.newest or summary.as_of - summary.newest > _horizon(goal)
    return summary.newest + 1 if stops_early else summary.as_of


def _horizon(goal: Goal) -> int:
    return clock.micros(goal.horizon)


def _evalrs_fold(log: Log, goal: Goal, share: float, core: int, seed: int) -> Fold:
    """A sample of users, filtered to its k-core, with one random target event of each user held out."""
    sample = log.blocks.map(lambda block: block.take(np.flatnonzero(draws(block.users.hashes, 2 * seed) < share)))
    blocks = sample.keep()
    for _ in range(_EVALRS_PASSES):
        users_with = replace(log, blocks=blocks).sum_by_item(lambda block: (block.item_sets().columns, None))
        trimmed = blocks.map(partial(_trimmed, common=blocks.share(users_with >= core), core=core)).keep()
        before, after = (sum(each.map(lambda block: len(block.item)).collect()) for each in (blocks, trimmed))
        blocks = trimmed
        if not after:
            raise InputError(f"Nothing is left of a sample's {core}-core. Lower `backtest.core`, or raise `share`.")
        if after == before:
            break

    def held_out(block: Block) -> tuple[Block, HeldOutUsers]:
        is_target = block.is_kind(goal.targets)
        targets = np.flatnonzero(is_hit := is_target & goal.signals.is_positive(block))
        starts = offsets_of(is_hit)[block.offsets]
        counts = np.diff(starts)
        chosen = (starts[:-1] + (draws(block.users.hashes, 2 * seed + 1) * counts).astype(np.int64))[counts > 0]
        hidden = np.zeros(len(block.item), bool)
        hidden[targets[chosen]] = True
        if not goal.repeats:  # the user's other target events on the item would exclude it from their list
            item_of_user, user = np.full(len(block), -1), row_numbers(block.offsets)
            item_of_user[user[hidden]] = block.item[hidden]
            hidden = is_target & (block.item == item_of_user[user])
        past = block.where(~hidden)
        truth = block.item_sets(hidden)
        new = difference(truth, past.seen(goal.targets)) if goal.repeats else None
        return past.without_idle_users(), HeldOutUsers.of(goal.signals.positives(past), truth, new)

    split = blocks.map(held_out).keep()
    return Fold(log.with_blocks(split.map(lambda pair: pair[0])), split.map(lambda pair: pair[1]), goal)


def _trimmed(block: Block, common: Shared[Array], core: int) -> Block:
    block = block.where(common.value[block.item])
    return block.take(np.flatnonzero(np.diff(block.item_sets().offsets) >= core))
