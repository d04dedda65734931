"""The simple lists that every result is compared with."""

from datetime import timedelta
from typing import Any

from alsolike.data.confidence import Confidence
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.models.base import Model
from alsolike.models.buy_again import BuyAgain
from alsolike.models.popular import Popular
from alsolike.scoring.recommender import Recommender
from alsolike.scoring.scorer import Scorer


def baselines(log: Log, goal: Goal) -> list[Model]:
    """Those that can have something to say on this log. Their labels are in `evaluation.verdicts.BASELINES`."""
    others = goal.other_kinds(log)

    def counting(horizons: float | None, other_kinds: float) -> Confidence:
        """Plain counts, whatever the config's `confidence` says."""
        settings: dict[str, Any] = {"value": "ignore", "release": None}
        settings["half_life"] = horizons and max(min(horizons * goal.horizon, timedelta(300_000)), timedelta(seconds=1))
        return Confidence(weights=dict.fromkeys(others, other_kinds) | dict.fromkeys(goal.targets, 1), **settings)

    models: list[Model] = [Popular()]
    if log.summary.dated:
        models.append(Popular(name="latest_popular", confidence=counting(1 / 8, 0)))
        models.append(Popular(name="all_time_popular", confidence=counting(None, 0)))
    if goal.repeats:  # so long a half-life only breaks ties
        models += [BuyAgain(), BuyAgain(name="most_frequent", intervals=False, confidence=counting(1000, 0))]
    if others:
        models.append(BuyAgain(name="recently_viewed", intervals=False, confidence=counting(1 / 4, 1)))
    return models


def fit_baselines(models: list[Model], log: Log, goal: Goal) -> dict[str, dict[str, Scorer]]:
    """By label, the sources of each. Popularity fills what the user's own items leave short."""
    chains = {model.label: [model] if model.lists_everything else [model, Popular()] for model in models}
    needed = {model.label: model for chain in chains.values() for model in chain}
    scorers = goal.for_fitting(log).apply(lambda log: {label: model.fit(log, goal) for label, model in needed.items()})
    return {label: {model.label: scorers[model.label] for model in chain} for label, chain in chains.items()}


def fit_baseline(model: Model, log: Log, goal: Goal) -> Recommender:
    return Recommender(log.catalogue.ids, fit_baselines([model], log, goal)[model.label])
