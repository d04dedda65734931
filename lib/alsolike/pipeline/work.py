"""What a job and a call from Python both have. Whatever takes only this needs no output folder and no MLflow."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import Field
from pyspark.sql import SparkSession

from alsolike.data.goal import GoalSettings
from alsolike.models.mf import Mf
from alsolike.pipeline.rating_settings import Ratings
from alsolike.pipeline.sections import Backtest, Evaluation, Reporting, RuleSettings, Tuning
from alsolike.pipeline.vector_settings import Vectors
from alsolike.ranking.carousels import Carousels
from alsolike.ranking.recipe import Recipe
from alsolike.store.inputs import Inputs
from alsolike.store.sources import Source

logger = logging.getLogger(__name__)

LONGEST_LIST = 10_000

_SECONDS_BETWEEN_REPORTS = 15


class Task(Recipe, GoalSettings, Inputs):
    k: int = Field(10, ge=1, le=LONGEST_LIST)
    """The length of each list."""
    rules: RuleSettings = RuleSettings()
    """Business rules, for users' lists and for carousels."""
    related: Carousels = {}
    """Carousels by name, such as `{bought_together: {}}`."""
    evaluation: Evaluation = Evaluation()
    """How lists are judged, by every job that does."""
    vectors: Vectors = Vectors()
    """The model of `vectors` and `search`, and what is made of its vectors."""
    backtest: Backtest = Backtest()
    """The models and folds of `backtest` and `report`."""
    tune: Tuning = Tuning()
    """The search of `tune`."""
    report: Reporting = Reporting()
    """What the report shows."""
    ratings: Ratings = Ratings()
    """The predictors, split and pairs of `ratings`."""

    @property
    def predicts_ratings(self) -> bool:
        return isinstance(self.model, Mf) or "ratings" in self.model_fields_set

    @property
    def ks(self) -> list[int]:
        return list(dict.fromkeys(self.evaluation.k)) or [self.k]

    @property
    def sources(self) -> list[Source | None]:
        return [
            *super().sources,
            *self.evaluation.lists.values(),
            *self.vectors.sources,
            self.evaluation.vectors,
            self.rules.exclude,
            self.ratings.pairs,
        ]


class Record(Protocol):
    """What is noted about the work."""

    metrics: dict[str, float]
    tags: dict[str, Any]
    texts: dict[str, str]

    def nested(self, name: str, parameters: Mapping[str, Any], metrics: Mapping[str, float]) -> None: ...


@dataclass(frozen=True)
class Work:
    config: Task
    spark: SparkSession
    as_of: int | None
    tracker: Record

    @contextmanager
    def stage(self, name: str, doing: str) -> Iterator[None]:
        """Announces a stage, reports on it while it lasts, and records its time."""
        start, done = time.perf_counter(), threading.Event()

        def report() -> None:
            status = self.spark.sparkContext.statusTracker()
            while not done.wait(_SECONDS_BETWEEN_REPORTS):
                stages = filter(None, map(status.getStageInfo, status.getActiveStageIds()))
                tasks = "".join(f", {stage.numCompletedTasks} of {stage.numTasks} tasks done" for stage in stages)
                logger.info("  %s: %.0f s%s", name, time.perf_counter() - start, tasks)

        logger.info("%s", doing)
        threading.Thread(target=report, daemon=True).start()
        try:
            yield
        finally:
            done.set()
        self.tracker.metrics[f"seconds.{name}"] = seconds = time.perf_counter() - start
        logger.info("  %s took %.1f s", name, seconds)
