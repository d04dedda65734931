"""Bytes that are shuffled, held, broadcast and collected, counted while the real code runs in one process."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq

from alsolike.dataset.cleaned import Events
from alsolike.dataset.packing import build_log
from alsolike.engine import codec
from alsolike.engine.shards import InMemory
from alsolike.ranking.fallback_chain import ModelSettings, fit_models
from alsolike.scoring.goal import Goal
from bench import ALS, WHOLE, WINDOW, Bench, main

SCALE = 0.1


def size_of(value: Any) -> int:
    return sum(map(len, codec.encode(value)))


@contextmanager
def counted(step: str, events: int) -> Iterator[None]:
    totals: Counter[str] = Counter()

    def counting(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(shards: InMemory[Any], *arguments: Any) -> Any:
            totals[name] += size_of(arguments[0] if name == "broadcast" else shards.collect())
            return method(shards, *arguments)

        return call

    with ExitStack() as stack:
        for name, method in {"shuffled": "_gather", "held": "keep", "broadcast": "share"}.items():
            stack.enter_context(patch.object(InMemory, method, counting(name, getattr(InMemory, method))))
        yield
    print(f"  {step}: " + ", ".join(f"{name} {size / events:.1f}" for name, size in totals.items()), "bytes an event")


def music(bench: Bench) -> None:
    """At a tenth of the size in blocks a tenth as large, so that there are as many blocks as at full size."""
    files = sorted((bench.log("music", SCALE) / "events").iterdir())
    tables = [table.cast(pa.schema(dict.fromkeys(table.column_names, "int64"))) for table in map(pq.read_table, files)]
    events = sum(map(len, tables))
    with counted("prepare", events):
        log, _ = build_log([Events(InMemory(tables))], events_per_block=200_000)
    print(f"  blocks: {size_of(log.blocks.collect()) / events:.1f} bytes an event")
    print(f"  item index: {size_of((log.catalogue, log.summary)) / log.item_count:.1f} bytes an item")
    for name, model in {"als": ALS, "window": WINDOW, "whole": WHOLE}.items():
        with counted(name, events):
            recommender = fit_models(ModelSettings(model=model), log, Goal(["event"], False, timedelta(days=7)))
        print(f"    model: {size_of(recommender) / log.item_count:.0f} bytes an item")


if __name__ == "__main__":
    main(__doc__, {"music": music}, warm_up=False)
