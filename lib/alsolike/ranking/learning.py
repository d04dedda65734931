"""How a second stage is learnt, for users' lists and for carousels."""

import logging
import re
from dataclasses import dataclass
from typing import Annotated, TypeGuard

import numpy as np
from pydantic import Field, StringConstraints

from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.data.names import is_among, require_name
from alsolike.kernels.jit import Array
from alsolike.ranking.blend import fit_blend, spreads
from alsolike.ranking.lessons import Lesson
from alsolike.ranking.rankers import RANDOM_RATIO, Ranker
from alsolike.ranking.reranking import Findings
from alsolike.ranking.second_stage import FOLDS, SecondStage, split
from alsolike.settings import OneOrMore, Settings

logger = logging.getLogger(__name__)

FEWEST_HITS = 30
_CLEAR_LEAD = 2.0
_OF_TODAY = re.compile(r"stock|availab|inventory", re.IGNORECASE)
_MOST_RANDOM_ITEMS = 200

Feature = Annotated[
    str, StringConstraints(pattern=r"^(score|share|rank|item|user|pair|above_usual|off_usual|affinity|had)\.")
]


class Labelling(Settings):
    windows: int = Field(8, ge=1, le=100)
    """The most horizons to take labels from, counted back from the log's end. The sources are fitted before each."""
    sample: int = Field(10_000, ge=10, le=30_000)
    """About how many users to learn from, over all windows; for a carousel, triggers."""
    leave_out: Annotated[list[str], OneOrMore] = []
    """Columns of `items` or `users` that describe today and would leak into past windows. Those that a rule names, or
    that are called stock, available or the like, are always left out."""

    def left_out(self, log: Log, goal: Goal) -> list[str]:
        conditions = " ".join(goal.policy.conditions)

        def leaks(name: str) -> bool:
            return bool(
                _OF_TODAY.search(name) or re.search(rf"(?<!\w){re.escape(name)}(?!\w)", conditions, re.IGNORECASE)
            )

        return [*self.leave_out, *filter(leaks, log.catalogue.names)]

    def check_columns(self, log: Log, key: str) -> None:
        for name in self.leave_out:
            if not is_among(name, names := [*log.catalogue.names, *log.summary.user_columns]):
                require_name(names, name, "items` or `users", f"{key}.leave_out")


@dataclass(frozen=True)
class Learnt:
    second: SecondStage
    findings: Findings


@dataclass(frozen=True)
class Trial:
    quality: dict[str, Array]
    """Of each held-out query: under each source's own order, the blend and the rankers."""
    trees: list[int]

    def means(self) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.quality.items() if len(values)}

    @property
    def lead(self) -> float:
        """Of the rankers over the blend, in standard errors."""
        gains = self.quality.get("rankers", self.quality["blend"]) - self.quality["blend"]
        return float(gains.mean() / gains.std() * np.sqrt(len(gains) - 1)) if len(gains) and gains.std() else 0.0


class Learning(Labelling):
    weights: dict[Feature, float] | None = None
    """The blend's weight for each feature. By default they are learnt."""
    rankers: Annotated[list[Ranker], OneOrMore] = Field([Ranker()], max_length=20)
    """Boosted trees that correct the blend; several are averaged. With `[]`, the blend alone decides."""
    rerank: int = Field(50, ge=2, le=10_000)
    """How many of the blend's best candidates the rankers reorder."""

    @property
    def needs_labels(self) -> bool:
        return self.weights is None or bool(self.rankers)

    @property
    def random_items(self) -> int:
        """For each user, enough for a few positives."""
        ratios = [ranker.ratio or RANDOM_RATIO for ranker in self.rankers if ranker.negatives == "random"]
        return min(round(4 * max(ratios, default=0) + 0.49), _MOST_RANDOM_ITEMS)

    def learn(self, lesson: Lesson | None) -> Learnt:
        if not can_teach(lesson):
            if self.needs_labels:
                logger.info("The log is too short or too small to backtest, so a fixed blend orders the candidates")
            return Learnt(SecondStage(self.weights, [], [], 0), Findings())
        trial = Trial({}, [ranker.trees for ranker in self.rankers])
        if self.weights is None or any(ranker.stop_early for ranker in self.rankers):
            trial = self.trial(lesson)
        second = self._blend(lesson)
        if "rankers" in trial.quality or not trial.quality:  # else there were too few users to validate them
            second = second.with_rankers(lesson, self.rankers, trial.trees)
        importance = second.importance() if second.rankers else spreads(second.weights or {}, lesson)
        second = second if second.rankers else SecondStage(second.weights, [], [], 0)
        return Learnt(second, Findings(lesson.recall(), trial.means(), importance))

    def trial(self, lesson: Lesson, until_clear: bool = False) -> Trial:
        """Learns from some users and is judged on others. `until_clear` goes on to further thirds of the users."""
        trial = Trial({}, [ranker.trees for ranker in self.rankers])
        for fold in range(FOLDS if until_clear and self.rankers else 1):
            training, held_out = split(lesson, fold)
            blend = self._blend(training)
            ranked = blend.with_rankers(training, self.rankers, trial.trees, held_out)
            quality = {name: held_out.quality_of(name) for name in lesson.listed} | {"blend": blend.on(held_out)}
            if ranked.rankers:
                quality["rankers"] = ranked.on(held_out)
            elif fold:
                break
            # All users and windows are twice the examples, which bear more trees.
            trees = [min(most, 2 * fitted.count) for most, fitted in zip(trial.trees, ranked.rankers, strict=False)]
            trial = Trial(
                {name: np.r_[trial.quality.get(name, []), new] for name, new in quality.items()}, trees or trial.trees
            )
            if not ranked.rankers or abs(trial.lead) > _CLEAR_LEAD:
                break
        return trial

    def _blend(self, lesson: Lesson) -> SecondStage:
        weights = fit_blend(lesson.where(lesson.proposed)) if self.weights is None else self.weights
        return SecondStage(weights, [], [], self.rerank).among(lesson.names)


def can_teach(lesson: Lesson | None) -> TypeGuard[Lesson]:
    return lesson is not None and int(np.count_nonzero(lesson.gain * lesson.proposed)) >= FEWEST_HITS
