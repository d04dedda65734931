"""Tunes the half-lives of `popular` and `buy_again` on the last horizons of a sample of users."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.confidence import Confidence
from alsolike.dataset.log import Log
from alsolike.engine.shards import InMemory
from alsolike.kernels.accuracy import ACCURACY_METRICS, accuracy
from alsolike.kernels.jit import Array
from alsolike.metrics.ground_truth import HeldOutUsers, held_out_at
from alsolike.models.base import MODELS
from alsolike.ranking.learning import FEWEST_HITS
from alsolike.ranking.training_set import VALIDATION_DEPTH
from alsolike.ranking.windows import rules_for_learning, windows_of
from alsolike.scoring.goal import Goal
from alsolike.settings import format_duration

_IN_HORIZONS = {"popular": (1, 1 / 16, 1 / 4, 4), "buy_again": (8, 2, 32)}
"""The half-lives to try. The first is the model's default."""
_WINDOWS = 4
_BLOCKS = 2


def best_half_lives(log: Log, goal: Goal) -> dict[str, dict[str, Any]]:
    """The best `confidence` settings by model type. A type with too few hits to decide is left out."""
    tried = [
        (name, max(share * goal.horizon, timedelta(seconds=1)))
        for name, shares in _IN_HORIZONS.items()
        for share in shares
    ]
    shared, as_of = log.blocks.share(replace(log.catalogue, text=None)), log.summary.as_of
    sampled = np.flatnonzero(log.summary.block_users)[:_BLOCKS].tolist()

    def trials(block: Block) -> Iterator[Array]:
        if block.number in sampled and len(block.item):
            sample = Log.survey(InMemory([block]), block.number + 1, shared.value, as_of)
            for window in windows_of(sample, goal, _WINDOWS):
                past, (held_out,) = sample.before(window.start), held_out_at(sample, window.start, goal).collect()
                yield np.array([_ndcg_and_hits(name, half_life, past, held_out, goal) for name, half_life in tried])

    totals, best = sum(log.blocks.flat_map(trials).collect(), np.zeros((len(tried), 2))), {}
    for name in _IN_HORIZONS:
        own = [number for number, (model, _) in enumerate(tried) if model == name]
        winner = max(own, key=lambda number: totals[number, 0])
        if totals[winner, 1] >= FEWEST_HITS:
            best[name] = {"confidence": {"half_life": format_duration(tried[winner][1])}}
    return best


def _ndcg_and_hits(name: str, half_life: timedelta, past: Log, held_out: HeldOutUsers, goal: Goal) -> Array:
    """The sum of NDCG over users, and the number of users with a hit."""
    model = MODELS[name].model_validate({"confidence": Confidence(half_life=half_life)})
    block = replace(held_out.past, newest=past.summary.newest)
    lists = model.fit(past, goal).top(block, VALIDATION_DEPTH, rules_for_learning(past, goal).allowed(block))
    found = accuracy(lists.items, np.arange(len(block)), held_out.truth, VALIDATION_DEPTH).sum(axis=0)
    return found[[ACCURACY_METRICS.index("ndcg"), ACCURACY_METRICS.index("hit_rate")]]
