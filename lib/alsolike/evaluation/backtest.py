"""Fit several recommenders on one fold's past, and give each case their lists."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.engine.shards import Shards
from alsolike.evaluation.cases import Cases, with_recommender
from alsolike.evaluation.folds import Fold
from alsolike.scoring.recommender import Recommender
from alsolike.scoring.rules import Rules

logger = logging.getLogger(__name__)

Fit = Callable[[Log, Goal], Recommender]


@dataclass(frozen=True)
class Contest:
    cases: Shards[Cases]
    seconds: dict[str, float]
    """For each model that finished: its time to fit and to make the cases' lists."""


def contest(
    fold: Fold, fits: Mapping[str, Fit], depth: int, budgets: Mapping[str, float] = {}, rules: Rules | None = None
) -> Contest:
    """A model that takes longer than its budget of seconds is stopped and left out."""
    cases, rules, seconds = fold.cases.keep(), rules or Rules.of(fold.past, fold.goal), {}
    for_fitting = fold.goal.for_fitting(fold.past)
    for name, fit in fits.items():
        start = time.perf_counter()
        try:
            with cases.within(budgets.get(name)):
                extended = with_recommender(cases, fold.past, name, fit(for_fitting, fold.goal), rules, depth).keep()
        except TimeoutError:
            logger.warning("%s was stopped at its budget of %.0f s, and is left out", name, budgets[name])
        else:
            cases, seconds[name] = extended, time.perf_counter() - start
    return Contest(cases, seconds)
