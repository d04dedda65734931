"""What text vectors gain on a public log, in memory: text.py FOLDER {retail,tweets,yearless,movielens} {auto,cold}

FOLDER has online-retail, movietweetings and ml-1m-half. `auto` compares that model with and without the vectors.
`cold` compares the content models on items without events. Vectors are kept in the temporary folder between calls.
"""

import sys
import tempfile
import time
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

from alsolike.dataset.column_roles import RoleSettings
from alsolike.dataset.log import Log
from alsolike.dataset.text_embedding import EmbedSettings, with_pending_text, with_text_vectors
from alsolike.engine import codec
from alsolike.evaluation.comparison import compare_models
from alsolike.evaluation.folds import Fold, rolling
from alsolike.kernels.accuracy import ACCURACY_METRICS, accuracy
from alsolike.kernels.hashing import draws
from alsolike.metrics.ground_truth import HeldOutUsers
from alsolike.ranking.fallback_chain import ModelSettings, fit_models
from alsolike.scoring.goal import Goal
from alsolike.scoring.rules import Rules
from ideas import log_of

EMBED = EmbedSettings(model="sentence-transformers/all-MiniLM-L6-v2")
EVENTS, FILMS = ["user_id", "item_id", "timestamp"], ["item_id", "title", "genres"]
K, FOLDS, HIDDEN = 10, 3, 0.2


def retail(folder: Path) -> tuple[Log, Goal]:
    days = sorted(folder.glob("online-retail/by-day/*.csv"))
    rows = pd.concat(pd.read_csv(day, dtype={"StockCode": str}) for day in days)
    rows = rows.query("Quantity > 0 and CustomerID.notna() and InvoiceDate < '2011-11-25'")
    titles = rows.groupby("StockCode").Description.first().rename("title").reset_index()
    events = rows[["CustomerID", "StockCode", "InvoiceDate"]].set_axis(EVENTS, axis=1)
    return log_of(events, "2011-11-25", titles), Goal(["event"], True, timedelta(days=14))


def tweets(folder: Path, years: bool = True) -> tuple[Log, Goal]:
    read = partial(pd.read_csv, sep="::", engine="python", dtype={"item_id": str})
    events = read(folder / "movietweetings/ratings.dat", names=EVENTS, usecols=[0, 1, 3])
    events["timestamp"] = pd.to_datetime(events.timestamp, unit="s")
    films = read(folder / "movietweetings/movies.dat", names=FILMS)
    if not years:
        films["title"] = films.title.str.replace(r" \(\d{4}\)$", "", regex=True)
    return log_of(events, "2013-08-18", films), Goal(["event"], False, timedelta(days=14))


def movielens(folder: Path) -> tuple[Log, Goal]:
    events = pd.read_parquet(folder / "ml-1m-half/ratings.parquet")[["user", "item", "time"]].set_axis(EVENTS, axis=1)
    events["timestamp"] = pd.to_datetime(events.timestamp, unit="s")
    films = pd.read_parquet(folder / "ml-1m-half/movies.parquet").set_axis(FILMS, axis=1)
    return log_of(events, "2001-03-01", films), Goal(["event"], False, timedelta(days=30))


def embedded(log: Log, goal: Goal, name: str) -> Log:
    kept, start = Path(tempfile.gettempdir()) / f"alsolike-text-{name}.bin", time.perf_counter()
    earlier = codec.read(kept) if kept.exists() else None
    log = with_text_vectors(with_pending_text(log, EMBED), EMBED.encoder(), goal.limits, earlier)
    codec.write(log.catalogue.text, kept)
    seconds, columns = time.perf_counter() - start, ", ".join(log.catalogue.text.columns)
    print(f"{'Reused' if earlier else 'Embedded'} {columns} of {log.item_count:,} items in {seconds:.1f} s")
    return log


def fit(model: str | dict, text: bool, log: Log, goal: Goal):
    log = log if text else log.with_catalogue(replace(log.catalogue, text=None))
    fitted = fit_models(ModelSettings(model=model), log, goal)
    if model == "auto" and text:
        print("auto", "kept" if "similar_text" in fitted.scorers["auto"].first.scorers else "dropped", "similar_text")
    return fitted


def ndcg(fold: Fold, fits: dict, among: np.ndarray | None = None) -> pd.DataFrame:
    """By warm test user and model. With bool[items] `among`, the lists and the truth hold only those items."""
    rules = Rules.of(fold.past, fold.goal)
    if among is not None:
        rules = replace(rules, boost=rules.boost * among)
        parts = fold.held_out.map(lambda part: HeldOutUsers.of(part.past, part.truth.where(among[part.truth.columns])))
        fold = replace(fold, held_out=parts)
    found, place = [], ACCURACY_METRICS.index("ndcg")
    for part in compare_models(fold, fits, K, rules=rules).held_out.collect():
        users = np.arange(len(part.past))
        scores = {name: accuracy(lists, users, part.truth, K)[:, place] for name, lists in part.lists.items()}
        found.append(pd.DataFrame(scores, part.past.users.hashes)[part.warm])
    return pd.concat(found)


def show(title: str, folds: list[pd.DataFrame], baseline: str) -> None:
    """The interval of a difference treats all of a user's horizons as one observation."""
    scores, lines = pd.concat(folds), []
    for name in scores:
        gain = scores[name] - scores[baseline]
        margin = 1.96 * np.sqrt(((gain - gain.mean()).groupby(level=0).sum() ** 2).sum()) / len(gain)
        lines.append([name, scores[name].mean(), gain.mean(), margin])
    print(tabulate(lines, [f"{title}: {len(scores):,} cases", f"NDCG@{K}", "gain", "+-"], floatfmt=".4f"), end="\n\n")


def auto(log: Log, goal: Goal) -> None:
    fits = {"without": partial(fit, "auto", False), "with": partial(fit, "auto", True)}
    show("auto", [ndcg(fold, fits) for fold in rolling(log, goal, FOLDS)], "without")


def cold(log: Log, goal: Goal) -> None:
    # Among items without events, `popular` is in the order of the ids' hashes.
    fits = {
        "random": partial(fit, "popular", False),
        "similar_attributes": partial(fit, "similar_attributes", False),
        # It spends its `per_value` places on items without events, and has as long a history as `similar_text`.
        "new_items by words": partial(fit, {"type": "new_items", "age": "1s", "history": 100}, False),
        "similar_text": partial(fit, "similar_text", True),
    }
    hidden, real, simulated = draws(log.catalogue.ids.hashes, 0) < HIDDEN, [], []
    for fold in rolling(log, goal, FOLDS):
        real.append(ndcg(fold, fits, fold.past.summary.item_events == 0))
        as_of = fold.past.summary.as_of
        blocks = log.blocks.map(lambda block, as_of=as_of: block.where(~hidden[block.item] | (block.time >= as_of)))
        without = log.with_blocks(blocks.map(lambda block: block.without_idle_users()))
        simulated.append(ndcg(Fold.at(without, as_of, goal), fits, hidden))
    show("no events yet", real, "new_items by words")
    show("events hidden", simulated, "new_items by words")


if __name__ == "__main__":
    folder, name, part = sys.argv[1:]
    logs = {"retail": retail, "tweets": tweets, "yearless": partial(tweets, years=False), "movielens": movielens}
    log, goal = logs[name](Path(folder))
    {"auto": auto, "cold": cold}[part](embedded(log.with_roles(RoleSettings()), goal, name), goal)
