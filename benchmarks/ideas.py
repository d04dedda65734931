"""What single ideas gain or lose on public logs, in memory: ideas.py FOLDER

FOLDER has ifdb, movietweetings and online-retail as their publishers give them.
"""

import sys
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd
import pyarrow as pa
from tabulate import tabulate

from alsolike import clock
from alsolike.dataset.attributes import Attributes
from alsolike.dataset.cleaned import Events
from alsolike.dataset.log import Log
from alsolike.dataset.packing import build_log
from alsolike.engine.shards import InMemory
from alsolike.evaluation.comparison import compare_models
from alsolike.evaluation.folds import rolling
from alsolike.metrics.measures import measure
from alsolike.metrics.sums import MetricSettings
from alsolike.ranking.fallback_chain import ModelSettings, fit_models
from alsolike.scoring.goal import Goal

PLAIN = {"type": "cooccurrence", "window": "all", "similarity": "bm25", "history": 100_000}
PLAIN["confidence"] = {"half_life": "none"}
IDEAS = {
    "LLR mask": {"mask": {"threshold": 3}},
    "release-aware": {"confidence": {"release": {}}},
    "last 25": {"history": 25},
}


def log_of(events: pd.DataFrame, before: str, items: pd.DataFrame | None = None) -> Log:
    events = events.assign(timestamp=pd.to_datetime(events.timestamp, utc=True).dt.as_unit("us").astype("int64"))
    if items is not None:
        items = Attributes.of(pa.table(items.assign(alsolike_fingerprint=np.arange(len(items))).reset_index(drop=True)))
    return build_log([Events(InMemory([pa.table(events.reset_index(drop=True))]))], clock.parse(before), items)[0]


def logs(folder: Path) -> dict[str, tuple[Log, Goal]]:
    """Each ends before the horizon on which `auto` is reported."""
    names = ["user_id", "item_id", "timestamp"]
    tweets = pd.read_csv(
        folder / "movietweetings/ratings.dat", sep="::", engine="python", names=names, usecols=[0, 1, 3]
    )
    tweets["timestamp"] = pd.to_datetime(tweets.timestamp, unit="s")
    games = pd.concat(
        pd.read_parquet(folder / f"ifdb/{name}.parquet")[["userid", "gameid", "date_added"]]
        .set_axis(names, axis=1)
        .assign(event=kind)
        for kind, name in {"play": "playedgames", "wish": "wishlists"}.items()
    )
    genres = pd.read_parquet(folder / "ifdb/games.parquet")[["gameid", "genre"]].rename(columns={"genre": "category"})
    retail = pd.concat(
        pd.read_csv(day, dtype={"StockCode": str}) for day in (folder / "online-retail/by-day").glob("*.csv")
    )
    retail = retail.query("Quantity > 0")[["CustomerID", "StockCode", "InvoiceDate"]].set_axis(names, axis=1)
    return {
        "films": (log_of(tweets, "2013-08-18"), Goal(["event"], False, timedelta(days=14))),
        "games": (log_of(games, "2025-03-01", genres), Goal(["play"], False, timedelta(days=365))),
        "retail": (log_of(retail, "2011-11-25"), Goal(["event"], False, timedelta(days=14))),
    }


def rekko(log: Log, goal: Goal) -> dict[str, float]:
    """Warm users' MAP@20, as the mean of three horizons."""
    variants = {
        "plain": {},
        **IDEAS,
        "all three": {key: value for idea in IDEAS.values() for key, value in idea.items()},
    }
    fits = {name: partial(fit_models, ModelSettings(model=PLAIN | idea)) for name, idea in variants.items()} | {
        "popular": partial(fit_models, ModelSettings(model="popular"))
    }
    folds = [
        measure(compare_models(fold, fits, 20).held_out, MetricSettings([20]), fold.past.known_items)
        for fold in rolling(log, goal, 3)
    ]
    rows = [row for fold in folds for row in fold.metrics if (row.metric, row.slice) == ("map", "warm")]
    return {name: fmean(row.value for row in rows if row.model == name) for name in fits}


if __name__ == "__main__":
    public = logs(Path(sys.argv[1]))
    print(
        tabulate(
            [{"log": name, **rekko(*public[name])} for name in ("films", "games", "retail")], "keys", floatfmt=".4f"
        )
    )
