"""Fits several models on one fold's training data, and makes each model's lists for the test users."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from alsolike.dataset.log import Log
from alsolike.engine.shards import Shards
from alsolike.evaluation.folds import Fold, Split
from alsolike.metrics.ground_truth import HeldOutUsers, with_recommender
from alsolike.models.base import AnyModel
from alsolike.scoring.goal import Goal
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer_chain import ScorerChain
from alsolike.settings import Duration, OneOrMore

logger = logging.getLogger(__name__)

Fit = Callable[[Log, Goal], ScorerChain]


@dataclass(frozen=True)
class Comparison:
    held_out: Shards[HeldOutUsers]
    seconds: dict[str, float]
    """For each model that finished: the time to fit it and to make the test users' lists."""


def compare_models(
    fold: Fold, fits: Mapping[str, Fit], depth: int, budgets: Mapping[str, float] = {}, rules: Rules | None = None
) -> Comparison:
    """A model that takes longer than its budget of seconds is stopped and left out."""
    held_out, rules, seconds = fold.held_out.keep(), rules or Rules.of(fold.past, fold.goal), {}
    for_fitting = fold.goal.for_fitting(fold.past)
    for name, fit in fits.items():
        start = time.perf_counter()
        try:
            with held_out.within(budgets.get(name)):
                extended = with_recommender(held_out, fold.past, name, fit(for_fitting, fold.goal), rules, depth).keep()
        except TimeoutError:
            logger.warning("%s was stopped at its budget of %.0f s, and is left out", name, budgets[name])
        else:
            held_out, seconds[name] = extended, time.perf_counter() - start
    return Comparison(held_out, seconds)


class Backtest(Split):
    models: Annotated[list[AnyModel], OneOrMore] = Field([], max_length=50)
    """The models to compare. Defaults to the top-level `model`. The baselines are always added."""
    budget: Duration | None = None
    """A model that takes longer than this over all folds is stopped and left out. The baselines are exempt."""
