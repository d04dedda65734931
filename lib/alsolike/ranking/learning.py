"""Trains and validates a second stage, for users' lists and for carousels."""

import logging
from dataclasses import dataclass, field, replace
from typing import Annotated, Self, TypeGuard

import numpy as np
from pydantic import Field, StringConstraints

from alsolike import clock
from alsolike.dataset.column_roles import CURRENT_STATE
from alsolike.dataset.columns import ITEM_MEMBERSHIP
from alsolike.dataset.leaks import leaking_columns
from alsolike.dataset.log import Log
from alsolike.dataset.names import is_among, mentions, require_name
from alsolike.kernels.jit import Array
from alsolike.ranking.blend import blend_importance, fit_blend
from alsolike.ranking.drawn_future import FUTURE, can_draw_future, with_drawn_future
from alsolike.ranking.rankers import RANDOM_RATIO, Ranker
from alsolike.ranking.reranking import TrainingReport
from alsolike.ranking.second_stage import FOLDS, SecondStage, split
from alsolike.ranking.training_set import TrainingSet
from alsolike.ranking.validation import Totals, compare_with_baselines, totals_of
from alsolike.ranking.windows import windows_of
from alsolike.scoring.goal import Goal
from alsolike.settings import OneOrMore, Settings

logger = logging.getLogger(__name__)

FEWEST_HITS = 30
_CLEAR_LEAD = 2.0
_MOST_RANDOM_ITEMS = 200

Feature = Annotated[
    str, StringConstraints(pattern=r"^(score|share|rank|item|user|pair|above_usual|off_usual|affinity|had)\.")
]


class LabelSettings(Settings):
    windows: int = Field(8, ge=1, le=100)
    """The maximum number of past horizons that supply training labels, counted back from the log's end. The candidate
    models are fitted on the events before each. For users' lists from a log without times, the number of random
    draws."""
    sample: int = Field(10_000, ge=10, le=30_000)
    """The approximate number of users to train on, summed over all windows. For a carousel, the number of triggers."""
    leave_out: Annotated[list[str], OneOrMore] = []
    """Columns of `items` or `users` that are not used as features, because they hold today's values and would leak into
    past windows. A column is always left out if it is found to leak later events, if a rule names it, or if its name is
    like stock, available or inventory."""

    def without_leaks(self, log: Log, goal: Goal) -> Self:
        """A copy whose `leave_out` also has the columns that leak what happened in the windows."""
        if not (log.catalogue.names or log.summary.user_columns):
            return self
        starts = [window.start for window in windows_of(log, goal, self.windows)]
        if can_draw_future(log, goal):  # a total such as units sold gives the drawn events away
            log, starts = with_drawn_future(log, goal, 1), [FUTURE]
        found = leaking_columns(log, sorted({*starts[:1], *starts[-1:]}), clock.micros(goal.horizon), goal.targets)
        if not (new := [name for name in found if not is_among(name, [ITEM_MEMBERSHIP, *self.left_out(log, goal)])]):
            return self
        logger.info("Training leaves out these columns, which leak later events: %s", ", ".join(new))
        return self.model_copy(update={"leave_out": [*self.leave_out, *new]})

    def left_out(self, log: Log, goal: Goal) -> list[str]:
        conditions = " ".join(goal.rule_settings.conditions)
        current = (name for name in log.catalogue.names if CURRENT_STATE.search(name) or mentions(conditions, name))
        return [*self.leave_out, *goal.leaks, *current]

    def check_columns(self, log: Log, key: str) -> None:
        for name in self.leave_out:
            if not is_among(name, names := [*log.catalogue.names, *log.summary.user_columns]):
                require_name(names, name, "items` or `users", f"{key}.leave_out")


@dataclass(frozen=True)
class TrainedSecondStage:
    second: SecondStage
    findings: TrainingReport


@dataclass(frozen=True)
class Validation:
    ndcg: dict[str, Array]
    """Each held-out query's NDCG, for each candidate model's own order, the blend and the rankers."""
    trees: list[int]
    totals: list[Totals] = field(default_factory=list)

    def added_to(self, learnt: TrainedSecondStage) -> TrainedSecondStage:
        ndcg = {name: float(values.mean()) for name, values in self.ndcg.items() if len(values)}
        leads = compare_with_baselines(self.totals, "rankers" if learnt.second.rankers else "blend")
        return replace(learnt, findings=replace(learnt.findings, ndcg=ndcg, leads=leads))

    @property
    def lead(self) -> float:
        """How far the rankers are ahead of the blend, in standard errors."""
        gains = self.ndcg["rankers"] - self.ndcg["blend"] if "rankers" in self.ndcg else np.empty(0)
        return float(gains.mean() / gains.std() * np.sqrt(len(gains) - 1)) if len(gains) and gains.std() else 0.0


class SecondStageSettings(LabelSettings):
    weights: dict[Feature, float] | None = None
    """The blend's weight for each feature. By default they are learnt."""
    rankers: Annotated[list[Ranker], OneOrMore] = Field([Ranker()], max_length=20)
    """Boosted-tree models that correct the blend's scores. Several are averaged. With `[]`, only the blend is used."""
    rerank: int = Field(50, ge=2, le=10_000)
    """How many of the blend's best candidates the rankers reorder."""

    @property
    def needs_labels(self) -> bool:
        return self.weights is None or bool(self.rankers)

    @property
    def needs_validation(self) -> bool:
        return self.weights is None or any(ranker.stop_early for ranker in self.rankers)

    @property
    def random_items(self) -> int:
        """How many random negatives to draw for each user: enough for about four positives."""
        ratios = [ranker.ratio or RANDOM_RATIO for ranker in self.rankers if ranker.negatives == "random"]
        return min(round(4 * max(ratios, default=0) + 0.49), _MOST_RANDOM_ITEMS)

    def learn(self, training_set: TrainingSet | None) -> TrainedSecondStage:
        if not has_enough_labels(training_set):
            if self.needs_labels:
                logger.info(
                    "A fixed blend orders the candidates: the log is too short or too small to backtest, "
                    "or has `repeats` and no times"
                )
            return TrainedSecondStage(SecondStage(self.weights, [], [], 0), TrainingReport())
        validation = Validation({}, [ranker.trees for ranker in self.rankers])
        if self.needs_validation:
            validation = self.run_validation(training_set)
        second = self._blend(training_set)
        if "rankers" in validation.ndcg or not validation.ndcg:  # else there were too few users to validate them
            second = second.with_rankers(training_set, self.rankers, validation.trees)
        importance = second.importance() if second.rankers else blend_importance(second.weights or {}, training_set)
        second = second if second.rankers else SecondStage(second.weights, [], [], 0)
        return validation.added_to(
            TrainedSecondStage(second, TrainingReport(training_set.recall(), importance=importance))
        )

    def run_validation(self, training_set: TrainingSet, until_clear: bool = False) -> Validation:
        """Trains on some users, and validates on the others in later windows.

        With `until_clear`, further thirds of the users are held out in turn, until the rankers clearly win or lose.
        """
        result = Validation({}, [ranker.trees for ranker in self.rankers])
        if not training_set.can_validate:
            return result
        for fold in range(FOLDS if until_clear and self.rankers else 1):
            training, held_out = split(training_set, fold)
            blend = self._blend(training)
            ranked = blend.with_rankers(training, self.rankers, result.trees, held_out)
            held_out = held_out.where(held_out.proposed)
            orders = {"blend": blend.on(held_out)}
            if ranked.rankers:
                orders["rankers"] = ranked.on(held_out)
            elif fold:
                break
            ndcg = {name: held_out.ndcg_of(name) for name in training_set.listed}
            ndcg |= {name: held_out.ndcg(scores) for name, scores in orders.items()}
            # The final fit, on all users and windows, has twice the examples and so supports more trees.
            trees = [min(most, 2 * fitted.count) for most, fitted in zip(result.trees, ranked.rankers, strict=False)]
            ndcg = {name: np.r_[result.ndcg.get(name, []), new] for name, new in ndcg.items()}
            result = Validation(ndcg, trees or result.trees, [*result.totals, totals_of(held_out, orders)])
            if not ranked.rankers or abs(result.lead) > _CLEAR_LEAD:
                break
        return result

    def _blend(self, training_set: TrainingSet) -> SecondStage:
        weights = fit_blend(training_set.where(training_set.proposed)) if self.weights is None else self.weights
        return SecondStage(weights, [], [], self.rerank).among(training_set.names)


def has_enough_labels(training_set: TrainingSet | None) -> TypeGuard[TrainingSet]:
    return training_set is not None and int(np.count_nonzero(training_set.gain * training_set.proposed)) >= FEWEST_HITS
