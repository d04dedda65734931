"""Logs of ratings, and predictions on them, without Spark."""

import numpy as np
import pyarrow as pa

from alsolike.dataset.ratings import rating_range
from alsolike.engine.shards import InMemory
from alsolike.ratings.comparison import RatingComparison
from alsolike.ratings.pairs import predict_pairs, rating_queries
from helpers import DAY, goal_of


def random_ratings(seed, users=80, items=40, ratings=2000):
    """Distinct pairs in half stars, from offsets and two tastes. Users and items of equal parity suit each other."""
    random = np.random.default_rng(seed)
    user, item = np.divmod(random.choice(users * items, ratings, replace=False), items)
    offsets = random.normal(0, 0.4, users)[user] + random.normal(0, 0.4, items)[item]
    liking = 3.8 + offsets - 1.6 * ((user + item) % 2) + random.normal(0, 0.3, ratings)
    stars, time = np.clip(np.round(2 * liking) / 2, 0.5, 5), random.integers(30, size=ratings) * DAY
    return pa.table({"user_id": user, "item_id": item, "timestamp": time, "value": stars})


def compare(log, **settings):
    goal = goal_of(log)
    return RatingComparison(**settings).run(log, goal, rating_range(log, goal.targets))


def values_of(outcome):
    return {(row.model, row.slice, row.metric): row.value for row in outcome.errors.metrics()}


def predict(log, predictor, pairs, goal=None):
    """{(user, item): rating}, with ids as text."""
    goal, (predictor,) = goal or goal_of(log), RatingComparison(predictors=[predictor]).predictors
    table = pa.table(list(map(list, zip(*pairs, strict=True))), ["user_id", "item_id"])
    asked = rating_queries(log, goal, InMemory([table[: len(table) // 2], table[len(table) // 2 :]]))
    parts = predict_pairs(log, goal, asked, predictor, rating_range(log, goal.targets)).collect()
    rows = [row for part in parts for batch in part.batches(pa.string(), pa.string()) for row in batch.to_pylist()]
    found = {(row["user_id"], row["item_id"]): row["rating"] for row in rows}
    assert len(found) == len(rows)
    return found
