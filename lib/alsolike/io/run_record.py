"""A run's metrics, tags and stage timings. A job sends them to MLflow."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import SparkSession

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_REPORTS = 15


@dataclass
class RunRecord:
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, Any] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    """Files, by their names."""

    @contextmanager
    def stage(self, name: str, doing: str) -> Iterator[None]:
        """Logs a stage's start and progress, and records its duration."""
        start, done = time.perf_counter(), threading.Event()

        def report() -> None:
            while not done.wait(_SECONDS_BETWEEN_REPORTS):
                status = SparkSession.active().sparkContext.statusTracker()
                stages = filter(None, map(status.getStageInfo, status.getActiveStageIds()))
                tasks = "".join(f", {stage.numCompletedTasks} of {stage.numTasks} tasks done" for stage in stages)
                logger.info("  %s: %.0f s%s", name, time.perf_counter() - start, tasks)

        logger.info("%s", doing)
        threading.Thread(target=report, daemon=True).start()
        try:
            yield
        finally:
            done.set()
        self.metrics[f"seconds.{name}"] = seconds = time.perf_counter() - start
        logger.info("  %s took %.1f s", name, seconds)
