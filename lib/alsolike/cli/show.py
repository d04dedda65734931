"""show: print one user's published list with its reasons, or one item's carousels."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from alsolike import clock
from alsolike.api.dataset import Dataset
from alsolike.api.rules import log_with_exclusions
from alsolike.dataset.columns import AS_OF, CAROUSEL, ITEM, RANK, RELATED, SCORE, SEGMENT, SOURCE, USER
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.titles import titles_of
from alsolike.errors import InputError
from alsolike.io.frames import EVERYONE
from alsolike.jobs import prepare, train
from alsolike.jobs.job import Job
from alsolike.jobs.printing import print_table
from alsolike.kernels.heaps import NO_ITEM
from alsolike.reasons.explainer import Explainer
from alsolike.reasons.wording import are_purchases, in_words
from alsolike.scoring.rules import numbers_of
from alsolike.scoring.user_lists import BECAUSE, REASON, Reason, UserLists

_LONGEST_TITLE = 60
Row = dict[str, Any]


def show(job: Job, user: str | None = None, item: str | None = None) -> None:
    table = "related" if user is None else "recommendations"
    if (as_of := job.table(table).as_of()) is None:
        raise InputError(f"Nothing is published at {job.config.output}/{table}. Run `alsolike run` first.")
    if job.as_of not in (None, as_of):
        raise InputError(f"`show` prints the published lists, which are for {clock.show(as_of)}. Leave --as-of out.")
    if user is None:
        _show_item(job, _data_at(job, as_of).log, str(item))
    elif rows := _published(job, table, USER, user):  # their list may have been refreshed since
        _show_user(job, _data_at(job, clock.parse(rows[0][AS_OF].isoformat())), rows)
    else:
        lines = _lines(job, _data_at(job, as_of).log, _published(job, "popular", SEGMENT, EVERYONE), ITEM)
        print_table(f"The user {user!r} has no list of their own. Users who are not in the log get:", lines)


def _data_at(job: Job, as_of: int) -> Dataset:
    return prepare.load(replace(job, as_of=as_of))


def _show_item(job: Job, log: Log, item: str) -> None:
    if not (rows := _published(job, "related", ITEM, item)):
        raise InputError(f"The item {item!r} has no carousel. Ids look like {log.catalogue.ids.text[0].as_py()!r}.")
    (title,) = _titles(job, log, [item])
    for carousel in sorted({row[CAROUSEL] for row in rows}):
        print_table(
            f"{carousel}, beside {item} {title}",
            _lines(job, log, [row for row in rows if row[CAROUSEL] == carousel], RELATED),
        )


def _show_user(job: Job, data: Dataset, rows: list[Row]) -> None:
    log, lines = data.log, _lines(job, data.log, rows, ITEM)
    if reasons := (rows if REASON in rows[0] else _find_reasons(job, data, rows)):
        purchases = are_purchases(data.goal.targets, log.summary)
        named = [str(item) for row in reasons for item in row[BECAUSE]]
        titles = {item: title or item for item, title in zip(named, _titles(job, log, named), strict=True)}
        for line, row in zip(lines, reasons, strict=True):
            because = [titles[str(item)] for item in row[BECAUSE]]
            line[REASON] = in_words(Reason[row[REASON].upper()], because, purchases)
    print_table(f"The list of {rows[0][USER]}, as of {clock.show(log.summary.as_of)}", lines)


def _find_reasons(job: Job, data: Dataset, rows: list[Row]) -> list[Row]:
    """The rows as `explain` would have published them, or none if the log lacks the user or one of the items."""
    log, names = data.log, list(dict.fromkeys(row[SOURCE] for row in rows))
    user, _ = Ids.encode(pa.array([str(rows[0][USER])]))
    items = numbers_of([str(row[ITEM]) for row in rows], log).astype(np.int32)
    if (items == NO_ITEM).any() or not (blocks := log_with_exclusions(data).of_users(user).blocks.collect()):
        return []
    sources = np.array([[names.index(row[SOURCE]) for row in rows]], np.uint8)
    lists = UserLists(user, items[None], np.zeros(sources.shape, np.float32), sources, names)
    explainer = Explainer.fit(log, train.load(job, log.summary.as_of), data.rules, items)
    return list(explainer.explained(lists, blocks[0], data.rules).rows(log.catalogue.ids.text, pa.string()).to_pylist())


def _published(job: Job, table: str, column: str, wanted: str) -> list[Row]:
    rows = job.spark.read.load(job.table(table).path, "delta")
    matches = F.col(column) == F.lit(wanted).try_cast(rows.schema[column].dataType)
    return sorted(rows.where(matches).toArrow().to_pylist(), key=lambda row: row[RANK])


def _lines(job: Job, log: Log, rows: list[Row], column: str) -> list[Row]:
    items = [str(row[column]) for row in rows]
    return [
        {RANK: row[RANK], "item": item, "title": title, SCORE: row[SCORE], SOURCE: row.get(SOURCE, "popular")}
        for row, item, title in zip(rows, items, _titles(job, log, items), strict=True)
    ]


def _titles(job: Job, log: Log, items: list[str]) -> list[str]:
    """Without control characters, which a terminal would obey."""
    titles = titles_of(log.catalogue, job.config.report.title)
    found = ["" if titles is None or n < 0 else str(titles[int(n)].as_py() or "") for n in numbers_of(items, log)]
    return ["".join(char if char.isprintable() else " " for char in title[:_LONGEST_TITLE]) for title in found]
