"""The public logs and the measures that embeddings.py uses."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from alsolike.dataset.log import Log
from alsolike.embeddings.nearest import Index
from alsolike.evaluation.comparison import compare_models
from alsolike.evaluation.folds import Fold, rolling
from alsolike.kernels.dot_products import unit
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import row_numbers
from alsolike.metrics.measures import measure
from alsolike.metrics.sums import MetricSettings
from alsolike.scoring.goal import Goal
from alsolike.scoring.scorer import Scorer
from alsolike.scoring.scorer_chain import ScorerChain
from ideas import log_of

K = 20
T = TypeVar("T")

_NAMES = ["user_id", "item_id", "timestamp"]


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


@dataclass(frozen=True)
class Task:
    """Models are fitted before the log's last horizon, and judged on it."""

    log: Log
    goal: Goal

    @staticmethod
    def grocery(folder: Path) -> "Task":
        events = pd.read_parquet(folder / "completejourney/transactions.parquet").query("quantity > 0")
        events = events[["household_id", "product_id", "transaction_timestamp"]].set_axis(_NAMES, axis=1)
        products = pd.read_parquet(folder / "completejourney/products.parquet")
        return Task(log_of(events, "2017-12-11", products), Goal(["event"], False, timedelta(days=7)))

    @staticmethod
    def retail(folder: Path) -> "Task":
        """Defaults were chosen on this one."""
        days = sorted((folder / "online-retail/by-day").glob("*.csv"))
        rows = pd.concat(pd.read_csv(day, dtype={"StockCode": str}) for day in days).query("Quantity > 0")
        rows = rows[rows.InvoiceDate < "2011-11-25"]
        titles = rows[["StockCode", "Description"]].dropna().drop_duplicates("StockCode")
        events = rows[["CustomerID", "StockCode", "InvoiceDate"]].set_axis(_NAMES, axis=1)
        return Task(log_of(events, "2011-11-25", titles), Goal(["event"], False, timedelta(days=14)))

    @cached_property
    def fold(self) -> Fold:
        return next(iter(rolling(self.log, self.goal, 1)))

    @property
    def past(self) -> Log:
        return self.fold.past

    def sentences(self) -> list[list[str]]:
        blocks = self.past.blocks.collect()
        return [part.astype(str).tolist() for block in blocks for part in np.split(block.item, block.offsets[1:-1])]

    def next_item_recall(self, vectors: Array) -> float:
        """How often an event's item is among the K nearest, by cosine, of the same user's item before it."""
        (block,) = self.log.blocks.collect()
        block = block.where(block.time >= self.past.summary.as_of)
        follows = (np.diff(row_numbers(block.offsets)) == 0) & (np.diff(block.item) != 0)
        triggers, row = np.unique(block.item[:-1][follows], return_inverse=True)
        nearest = Index(unit(vectors), np.flatnonzero(vectors.any(axis=1)).astype(np.int32)).top(triggers, K)
        return float((nearest.items[row] == block.item[1:][follows, None]).any(axis=1).mean())

    def recall(self, scorer: Scorer) -> float:
        """Recall@K of users with a history, for items that are new to them."""
        fits: dict[str, Any] = {"model": lambda log, _: ScorerChain(log.catalogue.ids, {"model": scorer})}
        rows = measure(compare_models(self.fold, fits, K).held_out, MetricSettings([K]), self.past.known_items).metrics
        return next(row.value for row in rows if (row.metric, row.slice) == ("recall", "warm"))
