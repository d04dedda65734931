"""A small made-up shop and cinema, for trying alsolike and for tests. Their metrics say nothing about real logs."""

from datetime import date

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from alsolike.kernels.jit import Array

FIRST_DAY = date(2024, 1, 1)
DAYS = 120

_CATEGORIES = {
    "tea": ["green tea", "teapot", "mug", "kettle", "strainer"],
    "garden": ["trowel", "seed tray", "watering can", "gloves", "planter"],
    "cycling": ["bell", "helmet", "pump", "saddle", "lamp"],
    "baking": ["whisk", "cake tin", "apron", "rolling pin", "sieve"],
    "drawing": ["sketchbook", "pencil set", "easel", "ink", "brush"],
    "camping": ["tent", "stove", "lantern", "flask", "hammock"],
    "knitting": ["yarn", "needles", "pattern book", "yarn bowl", "row counter"],
    "running": ["socks", "cap", "bottle", "jacket", "head torch"],
}
_GENRES = ["comedy", "crime", "documentary", "drama", "fantasy", "western"]
_STYLES = ["classic", "compact", "deluxe", "everyday", "folding", "large", "light", "small", "sturdy", "travel"]


def demo_shop(users: int = 2000, seed: int = 0) -> dict[str, pa.Table]:
    """`events` (views and purchases, in visits), `items` and `users`."""
    random = np.random.default_rng(seed)
    items = [(style, thing, name) for name, things in _CATEGORIES.items() for thing in things for style in _STYLES]
    per_category = len(items) // len(_CATEGORIES)
    appeal = random.lognormal(size=(len(_CATEGORIES), per_category))
    edges = np.cumsum(appeal / appeal.sum(axis=1, keepdims=True), axis=1)
    prices = np.round(random.lognormal(2.5, 0.6, len(items)), 2)

    hobbies = random.integers(len(_CATEGORIES), size=(users, 2))
    visitor = np.repeat(np.arange(users), 1 + random.poisson(random.lognormal(1, 0.7, users)))
    category = hobbies[visitor, (random.random(len(visitor)) < 0.3).astype(int)]
    start = np.datetime64(FIRST_DAY, "s") + random.integers(DAYS * 86_400 - 3_600, size=len(visitor))
    visit = np.repeat(np.arange(len(visitor)), random.geometric(0.25, len(visitor)).clip(max=30))
    place = (random.random((len(visit), 1)) > edges[category[visit], :-1]).sum(axis=1)
    item = category[visit] * per_category + place
    time = start[visit] + 60 * (np.arange(len(visit)) - np.searchsorted(visit, visit))
    bought = np.flatnonzero(random.random(len(visit)) < 0.25)
    rows = np.r_[np.arange(len(visit)), bought]
    is_purchase = np.arange(len(rows)) >= len(visit)

    user_ids = np.array([f"u{number:04}" for number in range(users)])
    item_ids = np.array([f"{number:05}" for number in range(len(items))])
    events = {
        "user_id": user_ids[visitor[visit[rows]]],
        "item_id": item_ids[item[rows]],
        "timestamp": time[rows] + 30 * is_purchase,
        "event": np.where(is_purchase, "purchase", "view"),
        "price": prices[item[rows]],
        "basket": visit[rows],
    }
    catalogue = {
        "item_id": item_ids,
        "title": [f"{style} {thing}".capitalize() for style, thing, _ in items],
        "category": [name for _, _, name in items],
        "seller": [f"seller {number}" for number in random.integers(1, 21, size=len(items))],
        "price": prices,
        "stock": random.poisson(3, len(items)),
    }
    people = {"user_id": user_ids, "country": random.choice(["DE", "FR", "GB"], users)}
    return {"events": pa.table(events).sort_by("timestamp"), "items": pa.table(catalogue), "users": pa.table(people)}


def demo_cinema(users: int = 800, films: int = 300, seed: int = 0) -> dict[str, pa.Table]:
    """A year of `watches`, `ratings` from 1 to 10 and `bookmarks`, and the `films`, which draw most when new."""
    random, year = np.random.default_rng(seed), 365 * 86_400
    genre, release = random.integers(len(_GENRES), size=films), random.integers(-year // 4, year, size=films)
    favourite = random.integers(len(_GENRES), size=users)
    appeal = random.lognormal(size=films) * np.where(favourite[:, None] == genre, 6, 1)
    user, film = np.nonzero(random.random(appeal.shape) < appeal / 60)
    second = release[film] + random.exponential(year / 8, len(film)).astype(int)
    rating = np.clip(np.round(random.normal(5.5 + 2.5 * (favourite[user] == genre[film]), 1.5)), 1, 10)

    def events(share: float, delay: int, **more: Array) -> pa.Table:
        rows = (random.random(len(film)) < share) & (second + delay >= 0) & (second + delay < year)
        columns = {
            "user_id": user,
            "item_id": film,
            "timestamp": np.datetime64(FIRST_DAY, "s") + (second + delay).astype("m8[s]"),
        }
        return pa.table(columns | more).filter(rows).sort_by("timestamp")

    catalogue = {
        "item_id": np.arange(films),
        "title": [f"{_GENRES[kind].capitalize()} no. {number}" for number, kind in enumerate(genre)],
        "genre": np.array(_GENRES)[genre],
        "released": np.datetime64(FIRST_DAY, "D") + release // 86_400,
    }
    logs = {"watches": events(0.9, 0), "ratings": events(0.3, 7200, rating=rating), "bookmarks": events(0.2, -864_000)}
    return logs | {"films": pa.table(catalogue)}


def demo_frames(spark: SparkSession) -> dict[str, DataFrame]:
    """A shop's `events`, `items` and `users`, and a cinema's `watches`, `ratings`, `bookmarks` and `films`."""
    return {name: spark.createDataFrame(table) for name, table in (demo_shop() | demo_cinema()).items()}
