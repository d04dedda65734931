"""The registry of rating predictors, and their comparison on one split."""

import logging
import time
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator

from alsolike.dataset.log import Log
from alsolike.engine.codec import packable
from alsolike.metrics.measures import Metric
from alsolike.models.base import of_type
from alsolike.ratings.accuracy import Errors
from alsolike.ratings.baselines import Constant, ItemMedian, UserAdjusted, UserMedian
from alsolike.ratings.factorised import Biases, MfPredictor
from alsolike.ratings.knn import ItemKnn, UserKnn
from alsolike.ratings.predictor import Predictor
from alsolike.ratings.splits import RatingSplit
from alsolike.scoring.goal import Goal
from alsolike.settings import OneOrMore

logger = logging.getLogger(__name__)

_ALL: list[type[Predictor]] = [Constant, UserMedian, ItemMedian, UserAdjusted, Biases, MfPredictor, UserKnn, ItemKnn]
PREDICTORS = {str(predictor.model_fields["type"].default): predictor for predictor in _ALL}


def _choose(given: Any) -> Predictor:
    return given if isinstance(given, Predictor) else of_type(given, PREDICTORS, "predictor")


AnyPredictor = Annotated[SerializeAsAny[Predictor], BeforeValidator(_choose)]


@packable("rating_outcome")
@dataclass(frozen=True)
class RatingResults:
    as_of: int
    trained_on: int
    errors: Errors
    seconds: dict[str, float]


class RatingComparison(RatingSplit):
    predictors: Annotated[list[AnyPredictor], OneOrMore] = Field(
        list(PREDICTORS), min_length=1, max_length=50, validate_default=True
    )
    """The predictors to compare. Give each as a type name, or as its settings."""
    metric: Literal["mae", "mse", "rmse", "concordance"] = "mse"
    """The metric, over all users, that decides which predictor is best."""

    @field_validator("predictors")
    @classmethod
    def _labels_differ(cls, predictors: list[Predictor]) -> list[Predictor]:
        """Several constants are told apart by their values."""
        if sum(predictor.label == "constant" for predictor in predictors) > 1:
            predictors = [
                each.model_copy(update={"name": f"constant {each.value:g}"})
                if isinstance(each, Constant) and each.name is None and each.value is not None
                else each
                for each in predictors
            ]
        label, times = Counter(predictor.label for predictor in predictors).most_common(1)[0]
        if times > 1:
            raise ValueError(f"{times} predictors have the label {label!r}. Give each a `name`.")
        return predictors

    def run(self, log: Log, goal: Goal, scale: tuple[float, float]) -> RatingResults:
        return log.apply(lambda log: self._run(log, goal, scale))

    def _run(self, log: Log, goal: Goal, scale: tuple[float, float]) -> RatingResults:
        fold, predictions, seconds = self.fold(log, goal.targets), {}, {}
        for predictor in self.predictors:
            predictor.check(fold.known, goal.limits)
        for predictor in self.predictors:
            start = time.perf_counter()
            predictions[predictor.label] = predictor.clipped(fold.known, fold.held_out, scale)
            seconds[predictor.label] = time.perf_counter() - start
            logger.info("  %s took %.1f s", predictor.label, seconds[predictor.label])
        return RatingResults(fold.as_of, int(fold.known.item_counts.sum()), Errors.of(fold, predictions), seconds)

    def leaderboard(self, errors: Errors) -> list[Metric]:
        """Best first, with ties in config order. Falls back to MSE if concordance is undefined for every user."""
        rows = [row for row in errors.metrics() if row.slice == "all"]
        metric = self.metric if any(row.metric == self.metric for row in rows) else "mse"
        rows = [row for row in rows if row.metric == metric]
        return sorted(rows, key=lambda row: row.value, reverse=metric == "concordance")

    def verdict(self, errors: Errors) -> str:
        """Compares the best predictor with the runner-up, by the interval of their per-user difference."""
        first, *others = self.leaderboard(errors)
        lead = f"{first.model} has the best {first.metric}, {first.value:.3f}"
        if not others:
            return f"{lead}."
        gap = next(row for row in errors.gaps(first.model, others[0].model) if first.metric.endswith(row.metric))
        conclusion = "is clearly behind" if gap.winner else "is within chance of it"
        return f"{lead}. The next, {others[0].model} with {others[0].value:.3f}, {conclusion}."
