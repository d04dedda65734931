"""Seeded synthetic logs with heavy-tailed users and items, tastes and sessions. They measure speed, never quality."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

START = np.datetime64("2023-01-01", "s").astype(np.int64)
SPAN_SECONDS = 360 * 86_400
FILES = 16
TASTES_PER_USER = 4
OFF_TASTE_SHARE = 0.2


@dataclass(frozen=True)
class Shape:
    events: int
    users: int
    items: int
    k: int
    session_length: float

    def scaled(self, scale: float) -> "Shape":
        events, users, items = (round(size * scale) for size in (self.events, self.users, self.items))
        return replace(self, events=events, users=users, items=items)


SHAPES = {
    "music": Shape(events=37_900_000, users=119_555, items=820_998, k=100, session_length=10),
    "shop": Shape(events=31_800_000, users=1_370_000, items=105_500, k=12, session_length=3),
}


class World:
    """Who likes what. Items lie in one row, taste by taste, so one uniform draw picks an item of a taste."""

    def __init__(self, shape: Shape, seed: int) -> None:
        self.shape, self.random = shape, np.random.default_rng(seed)
        self.user_ids, self.item_ids = (self.random.choice(2**31, n, replace=False) for n in (shape.users, shape.items))
        activity = self.random.lognormal(sigma=1.1, size=shape.users)
        self.user_edges = np.cumsum(activity) / activity.sum()
        popularity = self.random.permutation(1 / (np.arange(shape.items) + 30.0))
        self.item_edges = np.cumsum(popularity) / popularity.sum()
        tastes = max(4, round(shape.items**0.5 / 2))
        self.taste_edges = np.r_[0, self.item_edges[np.linspace(0, shape.items - 1, tastes + 1).astype(int)[1:]]]
        self.user_tastes = self.random.integers(tastes, size=(shape.users, TASTES_PER_USER))

    def catalogue(self) -> pa.Table:
        """A taste is a category, with six types. Titles have a word of the type, and three of a skewed vocabulary."""
        random, count = np.random.default_rng(1), self.shape.items
        kind = np.arange(count) * 6 * (len(self.taste_edges) - 1) // count
        words = (random.random((count, 3)) ** 3 * 20_000).astype(int)
        titles = [f"Word{a} word{b} word{c} thing{thing}" for (a, b, c), thing in zip(words, kind, strict=True)]
        columns = {"item_id": self.item_ids, "title": titles, "category": kind // 6, "type": kind}
        return pa.table(columns | {"brand": random.zipf(1.3, count) % 5000, "price": random.lognormal(2, 1, count)})

    def period(self, number: int, events: int) -> pa.Table:
        """One file's events in time order, no two at one time. The first FILES periods have every user and item."""
        random, shape = self.random, self.shape
        session = np.cumsum(random.random(events) < 1 / shape.session_length)
        sessions = session[-1] + 1
        user = np.searchsorted(self.user_edges[:-1], random.random(sessions))
        due_users = np.arange(number, shape.users, FILES)[:sessions]
        user[sessions - len(due_users) :] = due_users
        taste = self.user_tastes[user, random.integers(TASTES_PER_USER, size=sessions)][session]
        draw = random.random(events)
        in_taste = self.taste_edges[taste] + draw * np.diff(self.taste_edges)[taste]
        item = np.searchsorted(self.item_edges[:-1], np.where(random.random(events) < OFF_TASTE_SHARE, draw, in_taste))
        if number < FILES:
            due_items = np.arange(number, shape.items, FILES)
            item[random.choice(events, len(due_items), replace=False)] = due_items
        length = SPAN_SECONDS // FILES
        position = np.arange(events) - np.searchsorted(session, np.arange(sessions))[session]
        second = START + number * length + (random.integers(length, size=sessions)[session] + 180 * position) % length
        order = np.argsort(second, kind="stable")
        return pa.table(
            {
                "user_id": self.user_ids[user[session[order]]],
                "item_id": self.item_ids[item[order]],
                "timestamp": pa.array(second[order] * 10**6 + np.arange(events) % 10**6, pa.timestamp("us", "UTC")),
            }
        )


def generate(shape: Shape, folder: Path, seed: int = 0) -> None:
    """Write `events`, `items.parquet` and the next period, `held_out.parquet`, unless the folder has them."""
    if all((folder / name).exists() for name in ("items.parquet", "held_out.parquet")):
        return
    world = World(shape, seed)
    (folder / "events").mkdir(parents=True, exist_ok=True)
    for number in range(FILES):
        pq.write_table(world.period(number, shape.events // FILES), folder / f"events/{number:02}.parquet")
    pq.write_table(world.catalogue(), folder / "items.parquet")
    pq.write_table(world.period(FILES, shape.events // FILES), folder / "held_out.parquet")
