"""The sources of events after the cleaning pass, with the counts that it collected."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from alsolike import clock
from alsolike.dataset.cleaning import Chunk, clean
from alsolike.dataset.findings import Finding, merge_findings
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import ValueColumns
from alsolike.dataset.timeline import DAY, Timeline
from alsolike.engine.shards import Shards

KEPT = "kept"
"""The outcome of usable rows. `lookback` may still leave some of them out."""

_NEAR_AS_OF = 7 * DAY


@dataclass(frozen=True)
class Events:
    """One source, as tables with the standard columns."""

    tables: Shards[pa.Table]
    lookback: int | None = None
    value_column: str | None = None
    """The name of the source's `value` column."""
    place: str = "the events"


@dataclass(frozen=True)
class Cleaned:
    """The cleaned chunks of all sources, and each chunk's statistics."""

    sources: Sequence[Events]
    chunks: Shards[Any]
    facts: list[dict[str, Any]]
    as_of: int | None
    now: int

    @staticmethod
    def of(sources: Sequence[Events], as_of: int | None, ignored: Collection[str] = ()) -> "Cleaned":
        now = clock.now()
        before = now if as_of is None else as_of
        clock.check_past(before)
        cleaned = [
            source.tables.map(
                partial(clean, source=number, before=before, now=now, ignored=ignored, place=source.place)
            )
            for number, source in enumerate(sources)
        ]
        chunks = reduce(lambda first, second: first.union(second), cleaned).keep()
        return Cleaned(sources, chunks, chunks.map(Chunk.facts).collect(), as_of, now)._without_mistyped()

    def _without_mistyped(self) -> "Cleaned":
        """Drops mistyped late times, which would become `as_of`. They stay if they come just before an explicit one."""
        if not self.events or (start := self.timeline.first_mistyped) is None:
            return self
        if self.as_of is not None and self.timeline.last[-1] >= self.as_of - _NEAR_AS_OF:
            return self
        chunks = self.chunks.map(lambda chunk: chunk.without_mistyped(start)).keep()
        return replace(self, chunks=chunks, facts=chunks.map(Chunk.facts).collect())

    @property
    def events(self) -> int:
        return sum(chunk["events"] for chunk in self.facts)

    @property
    def timeline(self) -> Timeline:
        return Timeline.merged(chunk["timeline"] for chunk in self.facts)

    @property
    def outcomes(self) -> list[Counter[str]]:
        """Each source's row counts by outcome: KEPT, or the reason for dropping them."""
        outcomes: list[Counter[str]] = [Counter() for _ in self.sources]
        for chunk in self.facts:
            outcomes[chunk["source"]] += Counter({KEPT: chunk["events"], **chunk["dropped"]})
        return outcomes

    @property
    def value_columns(self) -> ValueColumns:
        highest: dict[str, dict[int, float]] = {}
        for chunk in self.facts:
            for kind, value in chunk["highest"].items() if self.sources[chunk["source"]].value_column else ():
                by_source = highest.setdefault(kind, {})
                by_source[chunk["source"]] = max(float(value), by_source.get(chunk["source"], -np.inf))
        return {
            kind: [(str(self.sources[source].value_column), value) for source, value in by_source.items()]
            for kind, by_source in highest.items()
        }

    def having_events(self, items: list[str]) -> list[str]:
        ids, _ = Ids.encode(pa.array(items, pa.string()))
        found = self.chunks.map(lambda chunk: chunk.items.find(ids) >= 0).collect()
        return ids.text.filter(np.any(found, axis=0)).to_pylist() if found else []

    def dropped_from(self, source: int) -> list[Finding]:
        return merge_findings(
            Finding(reason, count, chunk["examples"][reason])
            for chunk in self.facts
            if chunk["source"] == source
            for reason, count in chunk["dropped"].items()
        )
