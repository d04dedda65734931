"""The default carousels beside simple baselines, in memory: carousel_quality.py FOLDER {grocery,retail,films}

FOLDER has completejourney, online-retail and ml-latest-small. `--text` adds `similar` with text vectors, and
`--show N` prints N random items' carousels.
"""

import argparse
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

from alsolike.carousels.evaluation import evaluate_carousel
from alsolike.carousels.lists import carousel_lists, evaluate_baselines
from alsolike.carousels.presets import Carousel
from alsolike.carousels.summary import CarouselSummary
from alsolike.cooccurrence.scopes import Scope
from alsolike.dataset.column_roles import RoleSettings
from alsolike.dataset.log import Log
from alsolike.dataset.titles import titles_of
from alsolike.evaluation.folds import Fold, rolling
from alsolike.kernels.hashing import draws
from alsolike.scoring.goal import Goal
from ideas import log_of
from text import EVENTS, embedded, retail

K, HIDDEN = 10, 0.2
NEXT_EVENTS = Scope(window=5)


def grocery(folder: Path) -> tuple[Log, Goal]:
    rows = pd.read_parquet(folder / "completejourney/transactions.parquet").query("quantity > 0")
    events = rows[["household_id", "product_id", "transaction_timestamp"]].set_axis(EVENTS, axis=1)
    events = events.assign(basket=rows.basket_id, price=rows.sales_value / rows.quantity)
    products = pd.read_parquet(folder / "completejourney/products.parquet")
    return log_of(events, "2017-12-11", products), Goal(["event"], True, timedelta(days=7))


def films(folder: Path) -> tuple[Log, Goal]:
    rows = pd.read_csv(folder / "ml-latest-small/ratings.csv").query("rating >= 3")
    events = rows[["userId", "movieId", "timestamp"]].set_axis(EVENTS, axis=1)
    events["timestamp"] = pd.to_datetime(events.timestamp, unit="s")
    movies = pd.read_csv(folder / "ml-latest-small/movies.csv")
    return log_of(events, "2017-01-01", movies), Goal(["event"], False, timedelta(days=365))


def recalls(carousel: Carousel, log: Log, fold: Fold, baselines: bool = False) -> dict[str, dict[str, float]]:
    plan, past = carousel.plan("ours", fold.past, fold.goal, K), fold.past
    lists = carousel_lists(plan, past, fold.goal)
    found = evaluate_carousel("ours", lists, log.catalogue.ids, K, plan.truth_scope, log, fold.goal, past.summary.as_of)
    found = evaluate_baselines(found, plan, past, log, fold.goal) if baselines else found
    items = np.concatenate([part.items for part in lists.collect()])
    (summary,) = CarouselSummary.of([found])
    return {
        "ours": summary.slices["all"] | {"widest": np.bincount(items[items >= 0]).max() / len(items)},
        **summary.baselines,
    }


def with_and_without_text(log: Log, goal: Goal) -> None:
    """Recall of what users take next to the trigger: for all triggers, and for a fifth whose events are hidden."""
    hidden, similar, lines = (
        draws(log.catalogue.ids.hashes, 0) < HIDDEN,
        Carousel(preset="similar", judge=NEXT_EVENTS),
        [],
    )
    for fold in rolling(log, goal, 3):
        as_of = fold.past.summary.as_of
        blocks = log.blocks.map(lambda block, as_of=as_of: block.where(~hidden[block.item] | (block.time >= as_of)))
        without_events = log.with_blocks(blocks.map(lambda block: block.without_idle_users()))
        for case, each in {"all events": log, "a fifth hidden": without_events}.items():
            for text in (None, log.catalogue.text):
                tried = each.with_catalogue(replace(each.catalogue, text=text))
                lines.append(
                    [case, text is not None, recalls(similar, tried, Fold.at(tried, as_of, goal))["ours"]["recall"]]
                )
    print(pd.DataFrame(lines, columns=["case", "text", "recall"]).groupby(["case", "text"]).recall.mean())


def genres_from_titles(log: Log, goal: Goal) -> None:
    """The Jaccard index of the genres of a film and its `similar` films, when `similar` sees only their titles."""
    genres = np.array([set((each or "").split("|")) for each in log.catalogue.attributes["genres"].to_pylist()])
    titles = replace(log.catalogue, attributes=log.catalogue.attributes.select(["title"]), text=None)
    log = log.with_catalogue(titles).with_roles(RoleSettings())
    for name, tried in {"words": log, "text": embedded(log, goal, "titles")}.items():
        lists = carousel_lists(Carousel(preset="similar").plan("similar", tried, goal, K), tried, goal).collect()
        pairs = [
            (one, other)
            for part in lists
            for item, row in zip(log.catalogue.ids.find(part.users), part.items, strict=True)
            for one in [genres[item]]
            for other in genres[row]
        ]
        print(
            f"genres in common, by {name}: {np.mean([len(one & other) / len(one | other) for one, other in pairs]):.3f}"
        )


def show(log: Log, goal: Goal, count: int) -> None:
    """Items are drawn by the root of their events, and never chosen."""
    titles, chances = titles_of(log.catalogue).to_pylist(), np.sqrt(log.summary.item_events) * log.catalogue.listed
    for seed, preset in enumerate(["bought_together", "similar"]):
        parts = carousel_lists(Carousel(preset=preset).plan(preset, log, goal, K), log, goal).collect()
        rows = {
            item: row
            for part in parts
            for item, row in zip(log.catalogue.ids.find(part.users), part.items, strict=True)
        }
        for item in np.random.default_rng(seed).choice(log.item_count, count, replace=False, p=chances / chances.sum()):
            print(f"{preset}: {titles[item]} -> {' | '.join(str(titles[other]) for other in rows[item][:5])}")


if __name__ == "__main__":
    logs = {"grocery": grocery, "retail": retail, "films": films}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("name", choices=logs)
    parser.add_argument("--text", action="store_true")
    parser.add_argument("--show", type=int, default=0)
    given = parser.parse_args()
    log, goal = logs[given.name](given.folder)
    log = log.with_roles(RoleSettings())
    log = embedded(log, goal, given.name) if given.text else log
    if given.show:
        show(log, goal, given.show)
    elif given.text:
        with_and_without_text(log, goal)
        if given.name == "films":
            genres_from_titles(log, goal)
    else:
        (fold,) = rolling(log, goal, 1)
        plain, ranked = Carousel(preset="bought_together"), Carousel(preset="bought_together", ranker={})
        lines = recalls(plain, log, fold, baselines=True) | {"with a ranker": recalls(ranked, log, fold)["ours"]}
        print(tabulate([{"bought_together": name, **line} for name, line in lines.items()], "keys", floatfmt=".4f"))
