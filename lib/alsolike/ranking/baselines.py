"""The simple lists that every result is compared with."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Self

from alsolike.dataset.block import Block
from alsolike.dataset.confidence import Confidence
from alsolike.dataset.log import Log
from alsolike.engine.codec import packable
from alsolike.kernels.heaps import Ranked
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, union
from alsolike.metrics.verdicts import ALL_TIME_POPULAR, LATEST_POPULAR, MOST_FREQUENT, POPULAR_NEW, RECENTLY_VIEWED
from alsolike.models.base import Model
from alsolike.models.buy_again import BuyAgain
from alsolike.models.popular import Popular
from alsolike.scoring.goal import Goal
from alsolike.scoring.scorer import ItemFilter, Scorer


@packable("unseen")
@dataclass(frozen=True)
class _Unseen:
    """A list without the items for which the user has an event of these kinds."""

    scorer: Scorer
    kinds: list[str]

    def top(self, block: Block, depth: int, allowed: ItemFilter) -> Ranked:
        return self.scorer.top(block, depth, ItemFilter(allowed.boost, union([allowed.barred, block.seen(self.kinds)])))

    def score(self, block: Block, pairs: CsrMatrix) -> Array:
        return self.scorer.score(block, pairs)

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        return replace(self, scorer=self.scorer.renumbered(new_numbers, item_count))


def baselines(log: Log, goal: Goal) -> list[Model]:
    """The baselines that apply to this log. Each label must be in `metrics.verdicts.BASELINES`."""
    others = goal.other_kinds(log)

    def counting(horizons: float | None, other_kinds: float) -> Confidence:
        """Plain counts, whatever the config's `confidence` says."""
        settings: dict[str, Any] = {"value": "ignore", "release": None}
        settings["half_life"] = horizons and max(min(horizons * goal.horizon, timedelta(300_000)), timedelta(seconds=1))
        return Confidence(weights=dict.fromkeys(others, other_kinds) | dict.fromkeys(goal.targets, 1), **settings)

    models: list[Model] = [Popular()]
    if log.summary.dated:
        models.append(Popular(name=LATEST_POPULAR, confidence=counting(1 / 8, 0)))
        models.append(Popular(name=ALL_TIME_POPULAR, confidence=counting(None, 0)))
    if goal.repeats:  # the half-life of 1000 horizons only breaks ties
        models += [BuyAgain(), BuyAgain(name=MOST_FREQUENT, intervals=False, confidence=counting(1000, 0))]
        models.append(Popular(name=POPULAR_NEW))
    if others:
        models.append(BuyAgain(name=RECENTLY_VIEWED, intervals=False, confidence=counting(1 / 4, 1)))
    return models


def fit_baselines(
    models: list[Model], log: Log, goal: Goal, known: Mapping[str, Scorer] = {}
) -> dict[str, dict[str, Scorer]]:
    """Each baseline's fallback chain of scorers, by label. `popular` fills lists that a history leaves short."""
    chains = {model.label: [model] if model.lists_everything else [model, Popular()] for model in models}
    needed = {model.label: model for chain in chains.values() for model in chain if model.label not in known}
    scorers = goal.for_fitting(log).apply(lambda log: {label: model.fit(log, goal) for label, model in needed.items()})
    scorers |= known
    if POPULAR_NEW in scorers:
        scorers[POPULAR_NEW] = _Unseen(scorers[POPULAR_NEW], goal.targets)
    return {label: {model.label: scorers[model.label] for model in chain} for label, chain in chains.items()}
