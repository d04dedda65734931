"""What `Dataset.tune` and `Dataset.vectors` give."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql.types import DataType

from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.pipeline import judging, vectors
from alsolike.pipeline.tune import Searched
from alsolike.pipeline.work import Work
from alsolike.settings import as_list
from alsolike.vectors.space import Space


@dataclass(frozen=True)
class Tuned:
    model: dict[str, Any]
    """The best settings of the model, for `Dataset.fit` or a config."""
    changes: dict[str, Any]
    """What the best trial changed, also outside the model."""
    trials: list[dict[str, Any]] = field(repr=False)
    """Each with its `changes`, `seconds` and `value`, which is None if the settings were refused."""
    metrics: DataFrame = field(repr=False)
    """Of the tuned model, the model as it was and the baselines, on a horizon that the search never saw."""

    @staticmethod
    def of(work: Work, found: Searched) -> "Tuned":
        rows = {found.judged.past.summary.as_of: found.judged.measured.metrics}
        trials = [{key: trial[key] for key in ("changes", "seconds", "value")} for trial in found.trials]
        metrics = judging.metrics_frame(work, judging.labels_of("tune", found.judged.goal), rows)
        return Tuned(found.tuned.described_models()[0], found.best, trials, metrics)


@dataclass(frozen=True)
class Vectors:
    tables: dict[str, DataFrame]
    """Those that the job `vectors` writes, by name."""
    _space: Space = field(repr=False)

    @staticmethod
    def of(work: Work, log: Log, goal: Goal, item_type: DataType) -> "Vectors":
        pairs = work.config.vectors.pairs
        outcome, tables = vectors.made(work, log, goal, item_type, pairs.read(work.spark) if pairs else None)
        if outcome.metrics:
            tables["metrics"] = judging.metrics_frame(work, vectors.LABELS, {log.summary.as_of: outcome.metrics})
        return Vectors(tables, outcome.space)

    def search(
        self, items: Sequence[object] = (), plus: Sequence[str] = (), minus: Sequence[str] = (), k: int = 10
    ) -> list[tuple[str, float]]:
        """The other items nearest to the sum of these items and tokens: their ids as text, and their cosines."""
        return self._space.search(list(map(str, as_list(items))), as_list(plus), as_list(minus), k)
