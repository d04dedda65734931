"""Counts of a run's lists, or of one carousel's, to compare with those that are published."""

import hashlib
import json
import logging
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from alsolike.config.config import Config
from alsolike.dataset.columns import RANK, SOURCE
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.jit import Array
from alsolike.scoring.goal import GoalSettings
from alsolike.scoring.rules import PINNED
from alsolike.scoring.user_lists import UserLists

logger = logging.getLogger(__name__)

_EXACT_ITEMS = 4096


@dataclass(frozen=True)
class ListStats:
    lists: int
    items: int
    """The number of distinct items. Above a few thousand it is an estimate."""
    rows: dict[str, int]
    """Row counts by `source`, the main model first."""
    k: int
    settings: str | None = None
    """A hash of what the config asked for; None for a table that was counted afterwards."""
    eligible: int | None = None
    """How many items the rules allow."""

    @staticmethod
    def of(
        lists: Shards[UserLists], item_count: int, k: int, settings: str, eligible: int | None = None
    ) -> "ListStats":
        """Logs the rows by source, and refuses scores that are not finite."""
        counts = lists.map(_count_rows).collect()
        rows: Counter[str] = Counter()
        for by_source, _, _ in counts:
            rows.update(by_source)
        by_name = ", ".join(f"{count:,} from {name}" for name, count in rows.items() if count)
        logger.info("%s rows: %s", f"{rows.total():,}", by_name)
        # Items are numbered by hash, so the lowest numbers are a sample.
        lowest = np.unique(np.concatenate([np.empty(0), *(part[2] for part in counts)]))[:_EXACT_ITEMS]
        items = len(lowest) if len(lowest) < _EXACT_ITEMS else round(_EXACT_ITEMS * item_count / (lowest[-1] + 1))
        return ListStats(sum(part[1] for part in counts), items, dict(rows), k, settings, eligible)

    @staticmethod
    def of_table(rows: DataFrame, name: Column, item: str) -> "dict[str, ListStats]":
        """Counts a published table, grouped by `name`. Which `source` is the main model is not known."""
        counts = F.count("*"), F.count_if(F.col(RANK) == 1), F.count_distinct(item), F.max(RANK)
        found = rows.select(name.alias("name"), SOURCE, RANK, item).rollup("name", SOURCE).agg(*counts).collect()
        return {
            key: ListStats(lists, items, {row[1]: row[2] for row in found if row[0] == key and row[1]}, k)
            for key, source, _, lists, items, k in found
            if key and not source
        }

    @property
    def total(self) -> int:
        return sum(self.rows.values())

    @property
    def model(self) -> str:
        return next(name for name in self.rows if name != PINNED)

    def fallback_share(self, model: str) -> float:
        return 1 - (self.rows.get(model, 0) + self.rows.get(PINNED, 0)) / self.total

    def is_comparable(self, before: "ListStats") -> bool:
        """Whether both were made with the same settings, as far as that can be told."""
        if before.settings is None:
            return before.k <= self.k and self.model in before.rows
        return before.settings == self.settings

    def metrics(self, name: str) -> dict[str, float]:
        return {name: self.total, **{f"{name}.{source}": rows for source, rows in self.rows.items() if rows}}


def settings_hash(config: Config, *own: Any) -> str:
    """A hash of the settings that shape all lists, and of `own`. The sources' paths are left out."""
    left_out = {"rules": {"exclude", "sensitive"}}
    shared = config.model_dump(mode="json", include={"k", *GoalSettings.model_fields}, exclude=left_out)
    tables: list[Any] = [source is not None for source in (config.items, config.users, config.rules.exclude)]
    tables += [config.items.where] if config.items and config.items.where else []
    return hashlib.sha256(json.dumps([shared, tables, own], sort_keys=True).encode()).hexdigest()


def _count_rows(packed: UserLists) -> tuple[dict[str, int], int, Array]:
    if not np.isfinite(packed.scores).all():
        raise InputError("The model gave scores that are not finite. Check `confidence` and the `value` column.")
    listed = packed.items != NO_ITEM
    counts = np.bincount(packed.sources[listed], minlength=len(packed.source_names)).tolist()
    items = np.flatnonzero(np.bincount(packed.items[listed]))[:_EXACT_ITEMS]
    return dict(zip(packed.source_names, counts, strict=True)), int(listed.any(axis=1).sum()), items
