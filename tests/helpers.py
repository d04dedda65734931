"""Logs built in memory, on which everything below `store` runs without Spark."""

from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import alsolike.carousels.presets  # noqa: F401  (registers the carousels' models)
from alsolike.dataset.attributes import Attributes
from alsolike.dataset.cleaned import Events
from alsolike.dataset.packing import Users, build_log
from alsolike.dataset.signals import Signals
from alsolike.engine.shards import InMemory
from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.sparse import CsrMatrix
from alsolike.models.base import MODELS
from alsolike.ranking.fallback_chain import ModelSettings, fit_models
from alsolike.scoring.goal import Goal
from alsolike.scoring.rules import Rules

DAY = 86_400_000_000
# These need attributes, ratings, text vectors or PyTorch, and are tested apart.
NEEDING_MORE = {"similar_price", "similar_attributes", "new_items", "mf", "meta_prod2vec", "two_tower"}
NEEDING_MORE |= {"similar_text"}
MODELS_FOR_ANY_LOG = [name for name in MODELS if name not in NEEDING_MORE]


def events_table(rows, *extra_columns):
    """From (user, item, day, *extras)."""
    names = ["user_id", "item_id", "timestamp", *extra_columns]
    columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    columns["timestamp"] = [None if day is None else round(day * DAY) for day in columns["timestamp"]]
    return pa.table(columns)


def attributes_table(**columns):
    """The first column is the id."""
    table = pa.table(columns)
    return table.append_column("alsolike_fingerprint", pa.array(range(len(table)), pa.int64()))


def log_of(table, chunks=1, catalogue=None, people=None, **options):
    """`catalogue` and `people` are the columns of `items` and `users`."""
    if catalogue:
        options["items"] = Attributes.of(attributes_table(**catalogue))
    if people:
        options["users"] = Users(InMemory([attributes_table(**people)]), attributes_table(**people).schema)
    size = -(-len(table) // chunks)
    tables = [table.slice(start, size) for start in range(0, len(table), size)]
    return build_log([Events(InMemory(tables))], **options)[0]


def random_events(seed, users=60, items=40, events=900, days=30):
    """Two tastes, skewed popularity, repeats and tied times."""
    random = np.random.default_rng(seed)
    user = random.integers(users, size=events)
    item = (random.random(events) ** 2 * (items // 2)).astype(int) * 2 + (user + (random.random(events) < 0.1)) % 2
    return pa.table({"user_id": user, "item_id": item, "timestamp": random.integers(days, size=events) * DAY})


def tasteful_catalogue():
    """Even items are bags and odd ones wallets. Items 40 and 41 have no events."""
    things = ["bag", "wallet"] * 21
    titles = [f"{['Red', 'Blue', 'Green'][item % 3]} {thing} {item}" for item, thing in enumerate(things)]
    return {"item_id": list(range(42)), "title": titles, "category": things}


def tasteful_log(more=(), **options):
    """Even users like even items, and odd users odd ones."""
    table, users = random_events(0, users=200, events=3000), [*range(200), *(user for user, _, _ in more)]
    table = pa.concat_tables([table, events_table(more)]) if more else table
    people = {"user_id": users, "side": [["left", "right"][user % 2] for user in users]}
    return log_of(table, catalogue=tasteful_catalogue(), people=people, **options)


def goal_of(log, repeats=False, targets=None, **options):
    targets = targets or list(log.summary.kind_events)
    return Goal(targets, repeats, timedelta(days=7), **{"signals": Signals(targets), **options})


def fit(log, model, goal=None):
    return fit_models(ModelSettings(model=model), log, goal or goal_of(log))


def unpacked(lists, log):
    """{user: [(item, score, source), ...]}, with ids as text."""
    ids, found = log.catalogue.ids.text.to_pylist(), {}
    for part in lists.collect():
        for user, *row in zip(part.users.text.to_pylist(), part.items, part.scores, part.sources, strict=True):
            found[user] = [
                (ids[item], float(score), part.source_names[source])
                for item, score, source in zip(*row, strict=True)
                if item != NO_ITEM
            ]
    return found


def lists_of(recommender, log, k, goal=None):
    return unpacked(recommender.recommend(log, Rules.of(log, goal or goal_of(log)), k), log)


def recommend(log, model, k, goal=None):
    return lists_of(fit(log, model, goal), log, k, goal)


def items_only(lists):
    return {user: [item for item, _, _ in rows] for user, rows in lists.items()}


def histories(log):
    """{user: [item, ...]} in time order."""
    ids = np.array(log.catalogue.ids.text.to_pylist())
    return {
        user: ids[block.item[start:stop]].tolist()
        for block in log.blocks.collect()
        for user, start, stop in zip(block.users.text.to_pylist(), block.offsets, block.offsets[1:], strict=False)
    }


def sparse(dense):
    rows, columns = np.nonzero(dense)
    offsets = np.searchsorted(rows, np.arange(len(dense) + 1))
    return CsrMatrix(offsets, columns.astype(np.int32), dense[rows, columns].astype(np.float32))


def dense(rows, width):
    matrix = np.zeros((rows.height, width))
    matrix[np.repeat(np.arange(rows.height), np.diff(rows.offsets)), rows.columns] = rows.values
    return matrix


def write_events(project, table, **config):
    times = table["timestamp"].cast(pa.timestamp("us", "UTC"))
    pq.write_table(table.set_column(2, "timestamp", times), project.folder / "events.parquet")
    project.configure(**{"events": {"path": str(project.folder / "events.parquet")}, "repeats": False, **config})


def as_text(lists):
    return {str(user): [str(item) for item in items] for user, items in lists.items()}


def mlflow_run(printed):
    from mlflow import MlflowClient

    return MlflowClient().get_run(printed.partition("MLflow run ")[2].split()[0])
