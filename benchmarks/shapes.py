"""Generated logs of awkward shapes, with ratings and a catalogue so that every model and job can run on them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from logs import FILES, Shape, World

AS_OF = "2023-12-19"
"""A week before the logs end."""

_SHAPES: dict[str, Callable[[int], Shape]] = {
    "plain": lambda events: Shape(events, events // 25, events // 100, 10, 4),
    "many users": lambda events: Shape(events, events * 2 // 5, events // 100, 10, 1.5),
    "few items": lambda events: Shape(events, events // 25, 40, 10, 4),
}
NAMES = [*_SHAPES, "one huge user", "string ids", "many files"]
_EVENTS_PER_SMALL_FILE = 2500


def tables(name: str, size: int) -> tuple[pa.Table, pa.Table]:
    """The events and the items."""
    world = World(_SHAPES.get(name, _SHAPES["plain"])(size), seed=11)
    events, random, ids = (
        pa.concat_tables(world.period(n, size // FILES) for n in range(FILES)),
        world.random,
        world.item_ids,
    )
    events = events.append_column("value", pa.array(random.integers(1, 6, len(events), np.int32)))
    words = np.array([f"word{number}" for number in range(2000)])[
        (random.random((3, len(ids))) ** 2 * 2000).astype(int)
    ]
    items = {"item_id": ids, "title": pc.binary_join_element_wise(*words, " ")}
    items |= {
        "category": [f"c{n * 40 // len(ids)}" for n in range(len(ids))],
        "price": random.lognormal(3, 1, len(ids)),
    }
    items = pa.table(items)
    if name == "one huge user":
        users = np.where(random.random(len(events)) < 0.3, -1, events["user_id"].to_numpy())
        events = events.set_column(0, "user_id", pa.array(users))
    if name == "string ids":
        events, items = _as_text(_as_text(events, "user_id"), "item_id"), _as_text(items, "item_id")
    return events, items


def write(name: str, size: int, folder: Path) -> Path:
    """`folder/events` and `folder/items.parquet`, unless they are there."""
    if not (folder / "items.parquet").exists():
        events, items = tables(name, size)
        (folder / "events").mkdir(parents=True, exist_ok=True)
        rows = _EVENTS_PER_SMALL_FILE if name == "many files" else size // 4
        for start in range(0, len(events), rows):
            pq.write_table(events.slice(start, rows), folder / f"events/{start:09}.parquet")
        pq.write_table(items, folder / "items.parquet")
    return folder


def _as_text(table: pa.Table, column: str) -> pa.Table:
    """As long as a UUID, and alike at the start."""
    text = pc.utf8_lpad(table[column].cast(pa.string()), 36, "f")
    return table.set_column(table.column_names.index(column), column, text)
