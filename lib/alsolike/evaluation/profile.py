"""Summary statistics of a log, and a sample of test users, for the report."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.signals import Signals
from alsolike.engine.shards import Shards
from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.jit import Array
from alsolike.metrics.ground_truth import HeldOutUsers
from alsolike.scoring.goal import share_of_repeats

_PERIODS = 90
_HOUR = 3_600_000_000
SHOWN_ITEMS = 12


@dataclass(frozen=True)
class Profile:
    period_starts: Array
    period_events: Array
    """[kinds, periods]."""
    kinds: list[str]
    hour_events: Array
    """By hour of the day, UTC."""
    user_tail: tuple[Array, Array]
    """Numbers of events, and how many users have each."""
    item_tail: tuple[Array, Array]
    repeats: float


def profile(log: Log, signals: Signals) -> Profile:
    oldest, span = log.summary.oldest, log.summary.newest - log.summary.oldest + 1
    # Whole days or hours, so that a period's count does not depend on where in the day it starts.
    unit = 24 * _HOUR if span > 10 * 24 * _HOUR else _HOUR
    length = -(-span // (_PERIODS * unit)) * unit
    periods = -(-span // length)

    def counts(block: Block) -> tuple[Any, ...]:
        cells = block.kind.astype(np.int64) * periods + (block.time - oldest).clip(0, span - 1) // length
        by_period = np.bincount(cells, minlength=len(block.kinds) * periods).reshape(-1, periods)
        by_hour = np.bincount(block.time // _HOUR % 24, minlength=24)
        return block.kinds, by_period, by_hour, *np.unique(np.diff(block.offsets), return_counts=True)

    kinds, by_period, by_hour, sizes, users = zip(*log.blocks.map(counts).collect(), strict=True)
    distinct, which = np.unique(np.concatenate(sizes), return_inverse=True)
    item_events = log.summary.item_events
    return Profile(
        period_starts=oldest + length * np.arange(periods),
        period_events=np.sum(by_period, axis=0),
        kinds=kinds[0],
        hour_events=np.sum(by_hour, axis=0),
        user_tail=(distinct, np.bincount(which, np.concatenate(users))),
        item_tail=np.unique(item_events[item_events > 0], return_counts=True),
        repeats=share_of_repeats(log, signals),
    )


def examples(held_out: Shards[HeldOutUsers], count: int, k: int) -> list[dict[str, Any]]:
    """The users with the lowest hashes, which is a random sample. Items are numbers in the log's index."""
    samples = held_out.map(lambda part: [_example(part, user, k) for user in range(min(count, len(part.past)))])
    return [example for sample in samples.collect() for example in sample][:count]


def _example(held_out: HeldOutUsers, user: int, k: int) -> dict[str, Any]:
    past, truth = held_out.past, held_out.truth
    history = past.item[past.offsets[user] : past.offsets[user + 1]]
    relevant = truth.columns[truth.offsets[user] : truth.offsets[user + 1]]
    lists = {model: lists[user, :k][lists[user, :k] != NO_ITEM] for model, lists in held_out.lists.items()}
    return {
        "user": past.users.text[user].as_py(),
        "events": len(history),
        "history": list(dict.fromkeys(history[::-1].tolist()))[:SHOWN_ITEMS],
        "truth": relevant.tolist(),
        "lists": {model: items[:SHOWN_ITEMS].tolist() for model, items in lists.items()},
        "hits": {model: np.isin(items, relevant).sum() for model, items in lists.items()},
    }
