"""init: look at a log, and write a commented starter config."""

import json
import logging
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession

from alsolike import clock
from alsolike.cli.catalogue_search import CatalogueSearch, passing_over
from alsolike.cli.init_proposals import catalogue_comments, suggested_carousels
from alsolike.config.job_config import JobConfig
from alsolike.dataset.block import Block
from alsolike.dataset.faults import MULTILINE_FIELD
from alsolike.dataset.findings import RETURN
from alsolike.dataset.log import Log
from alsolike.dataset.names import folded
from alsolike.dataset.signal_names import is_purchase
from alsolike.dataset.signal_settings import possible_targets, unclear_values
from alsolike.dataset.signals import Signals
from alsolike.dataset.timeline import DAY
from alsolike.engine.checkpoints import FOLDER_SETTING
from alsolike.errors import InputError
from alsolike.io.artifact_layout import new_run_id
from alsolike.io.artifacts import Workspace
from alsolike.io.sources.columns import find_column, own_columns
from alsolike.io.sources.events import EventSource, time_columns
from alsolike.io.sources.inputs import read_log
from alsolike.io.sources.source import Source
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import row_numbers
from alsolike.scoring.goal import COMMON_REPEATS, resolve_goal, share_of_repeats
from alsolike.settings import validated
from alsolike.spark.session import start_spark

logger = logging.getLogger(__name__)


def _ids(*owners: str, bare: bool = True) -> list[str]:
    return [owner + ending for owner in owners for ending in ["_id", "_code", "_no", "_number"] + [""] * bare]


_USUAL_NAMES = {
    "user": [*_ids("user", "customer", "household", "visitor", "member", "client", "account"), "uid", "session_id"],
    "item": [
        *_ids("item", "product", "stock", "article", "movie", "track", "song", "game", "book", "content", bare=False),
        *_ids("sku", "asin", "isbn", "iid", "item", "product", "article", "movie", "track", "song", "game", "book"),
    ],
    "event": ["event", "event_type", "event_name", "action", "interaction_type", "behavior_type", "behaviour"],
    "value": ["value", "quantity", "qty", "rating", "play_count", "plays"],
    "price": ["price", "unit_price"],
    "basket": _ids("basket", "order", "invoice"),
}
_MEANINGS = {
    "user": "who",
    "item": "what",
    "time": "when; null if the log has no times",
    "event": "the kind of event",
    "value": "how much, or a rating",
    "basket": "what was bought together",
}
_EARLIEST_LOG = clock.parse("1972-01-01")
_HORIZON_DAYS = (1, 7, 14, 30, 90, 365)
_HORIZONS_IN_A_LOG = 8
_FEWEST_TEST_USERS = 100


class _Unmapped(Source):
    """A log whose header is known only by the names that such columns usually have."""

    named: list[str]

    @property
    def key_columns(self) -> list[str]:
        return [*self.named, *_USUAL_NAMES["user"], *_USUAL_NAMES["item"]]


def init(given: dict[str, Any], conf_path: Path, verbose: bool = False) -> None:
    """`given` is a partial config. Its keys are kept, and the others are inferred from the log."""
    if conf_path.exists() or conf_path.is_symlink():
        raise InputError(f"{conf_path} exists already, and is left as it is. Name another file after the log's path.")
    if not conf_path.parent.is_dir():
        raise InputError(f"There is no folder {conf_path.parent} to write {conf_path.name} in.")
    if not isinstance(given["events"], dict):
        raise InputError("`init` looks at one source. Set its keys one by one, as in --set events.user=id.")
    given = {"output": "out"} | given
    config = validated(JobConfig, given, "--set")
    logger.info("Starting Spark")
    spark = start_spark(config.spark, verbose, config.reads_catalog)
    spark.conf.set(FOLDER_SETTING, Workspace(spark, config.output).begin("checkpoints", new_run_id(), 0).folder)
    events, unused = _guess_columns(spark, config.events[0], given["events"])
    config = validated(JobConfig, given | {"events": events}, "--set")
    prepared = read_log(config, spark, None, config.limits.events_per_block, config.ignored_kinds)
    log, returns = prepared.log, sum(found.count for found in prepared.duplicates_and_returns if found.reason == RETURN)
    if log.summary.dated and log.summary.newest < _EARLIEST_LOG and "time" not in given["events"]:
        raise InputError(
            f"As times, the column {events['time']!r} ends at {clock.show(log.summary.newest)}. "
            "Add --set events.time=COLUMN, or --set events.time=null if the log has no times."
        )
    beside = None if "items" in given else CatalogueSearch(spark, config, log, _USUAL_NAMES).best()
    if beside and beside.is_complete:
        given, log = _with_catalogue(spark, given | {"events": events}, log, beside.section)
    choices = _suggested_settings(log, config)
    settings = {key: value for key, (value, _) in choices.items()} | given | {"events": events}
    config = validated(JobConfig, settings, "--set")
    goal = resolve_goal(config, log)
    lines = [
        f"# Written by `alsolike init`, from {log.summary.events:,} events of {log.summary.users:,} users.",
        "events:",
        *(f"  {_line(key, value, _MEANINGS.get(key, ''))}" for key, value in events.items()),
    ]
    if returns:
        lines.append(
            f"  # {returns:,} rows have a negative value. Each counts against its item, and cancels a purchase."
        )
    if unused:
        lines.append(f"  # Other columns: {', '.join(map(_yaml, unused))}")
    if config.items:
        lines += ["items:", *(f"  {_line(key, value, '')}" for key, value in given["items"].items())]
        lines += [f"  # {' '.join(comment.split())}" for comment in catalogue_comments(config, log)]
    elif beside and not beside.is_complete:
        lines += [
            f"# This catalogue has only {int(100 * beside.coverage)}% of the log's items. To use it, remove the #s:",
            f"# {_line('items', beside.section, '')}",
            f"# {_line('rules', {'listed_only': False}, 'also recommend the items that it lacks')}",
        ]
    lines += [_line(key, settings[key], comment) for key, (_, comment) in choices.items()]
    if "related" not in given and (carousels := suggested_carousels(config, log, goal)):
        lines += ["related:", *(f"  {_line(name, {}, meaning)}" for name, meaning in carousels.items())]
    lines += [_line(key, value, "") for key, value in given.items() if key not in ("events", "items", *choices)]
    text = "\n".join(lines) + "\n"
    with conf_path.open("x", encoding="utf-8") as file:
        file.write(text)
    print(f"\n{text}\nWrote {conf_path}. Read its choices, and then:")
    print(f"  alsolike run {conf_path}       # writes the lists")
    if log.summary.dated:
        print(f"  alsolike backtest {conf_path}  # says how good they are, beside simple baselines")


def _with_catalogue(
    spark: SparkSession, given: dict[str, Any], log: Log, items: dict[str, Any]
) -> tuple[dict[str, Any], Log]:
    """Reads both as a job reads them, so that the comment on the columns says what a job will find."""
    with passing_over(items["path"]):
        config = validated(JobConfig, given | {"items": items}, "--set")
        prepared = read_log(config, spark, None, config.limits.events_per_block, config.ignored_kinds)
        return given | {"items": items}, prepared.log
    return given, log


def _guess_columns(spark: SparkSession, source: EventSource, given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The `events` section with a column for each key that seems to have one, and the columns that are left."""
    place = source.model_dump(include=set(Source.model_fields))
    frame = _Unmapped(**place, named=source.named_columns).scan(spark, handled_faults=[MULTILINE_FIELD])
    names = {key: given[key] for key in [*_USUAL_NAMES, "time"] if key in given}
    for key, usual in _USUAL_NAMES.items():
        if key not in names and (found := _first_among(frame, usual, list(names.values()))):
            names[key] = found
    if lacking := [key for key in ("user", "item") if key not in names]:
        raise InputError(
            f"None of the columns of {source.place} is named like the {lacking[0]}'s id: "
            f"{', '.join(own_columns(frame)[:40])}. Add --set events.{lacking[0]}=COLUMN or, if the file has no "
            "header, --set 'events.columns=[user_id, item_id, timestamp]' with a name for each column."
        )
    taken = [find_column(frame, str(name)) or "" for name in names.values() if name is not None]
    if "time" not in names:
        names["time"] = next(iter(time_columns(frame, taken)), None)
    in_order = {key: names[key] for key in ["user", "item", "time", *_USUAL_NAMES] if key in names}
    unused = [name for name in own_columns(frame) if name not in [*taken, names["time"]]]
    return {"path": source.path} | in_order | given, unused


def _first_among(frame: DataFrame, usual: list[str], taken: list[str]) -> str | None:
    """A nested field also counts by the end of its name, as `properties.sku` does."""
    free = [
        name for name, kind in frame.dtypes if name not in taken and not kind.startswith(("struct", "array", "map"))
    ]
    matches = (
        name
        for wanted in usual
        for name in free
        if folded(wanted) in (folded(name.split(".", dots)[-1]) for dots in range(name.count(".") + 1))
    )
    return next(matches, None)


def _suggested_settings(log: Log, config: JobConfig) -> dict[str, tuple[Any, str]]:
    """For each key, a value and the reason."""
    kinds = {kind: log.summary.kind_events[kind] for kind in possible_targets(config, log)}
    choices = dict[str, tuple[Any, str]]()
    likeliest = min(kinds, key=lambda kind: (not is_purchase(kind), kinds[kind]))
    if len(kinds) > 1:
        found = ", ".join(f"{_yaml(kind)} ({events:,})" for kind, events in kinds.items())
        choices["target"] = likeliest, f"your choice: the kind to predict, of {found}"
    if unclear := unclear_values(config, log):
        types = {kind: histogram.likelier_type for kind, histogram in unclear.items()}
        reason = "your choice: `rating` if a low value is a dislike, or `amount` for a quantity, a count or the like"
        choices["value_type"] = types[likeliest] if list(kinds) == list(types) == [likeliest] else types, reason
    share = share_of_repeats(log, Signals(config.target or [likeliest], config.signals))
    reason = f"your choice: may lists hold items that a user had before? {share:.0%} of target events are repeats"
    choices["repeats"] = share >= COMMON_REPEATS, reason
    if log.summary.dated:
        choices["horizon"] = _horizon(log)
    return choices | {
        "k": (config.k, "the length of each list"),
        "output": (config.output, "the folder for the tables"),
    }


def _horizon(log: Log) -> tuple[str, str]:
    """A horizon long enough for most users to return and to give enough test users, and short enough to backtest."""
    gaps = np.cumsum(np.sum(log.blocks.map(partial(_days_between_visits, oldest=log.summary.oldest)).collect(), axis=0))
    median = int(np.searchsorted(gaps, gaps[-1] / 2))
    span = (log.summary.newest - log.summary.oldest) // DAY
    active = dict(zip(_HORIZON_DAYS, np.sum(log.blocks.map(_recently_active_users).collect(), axis=0), strict=True))
    testable = [days for days in _HORIZON_DAYS if days * _HORIZONS_IN_A_LOG <= span] or [1]
    enough = min(_FEWEST_TEST_USERS, active[testable[-1]])
    days = next((days for days in testable if days >= median > 0 and active[days] >= enough), testable[-1])
    pace = f"half of the next visits come within {median} d" if median <= 365 else "most next visits take over a year"
    limit = "this is the longest that is proposed"
    if days < _HORIZON_DAYS[-1]:
        limit = f"a log of {span:,} d is too short to backtest a longer horizon"
    if not median:
        reason = f"no user comes back on another day, and {limit}"
    elif days < median:
        reason = f"{pace}, but {limit}"
    elif (shortest := next(one for one in _HORIZON_DAYS if one >= median)) < days:
        reason = f"{pace}, but the last {shortest} d had only {active[shortest]:,} users to test on"
    else:
        reason = f"{pace}, and the last {days} d had {active[days]:,} users"
    return f"{days}d", f"how far ahead the lists should be right: {reason}"


def _recently_active_users(block: Block) -> Array:
    """How many users have an event in the last n days, for each n in _HORIZON_DAYS."""
    idle = block.newest - block.time[block.offsets[1:] - 1]
    return (idle[:, None] < np.array(_HORIZON_DAYS) * DAY).sum(axis=0)


def _days_between_visits(block: Block, oldest: int) -> Array:
    """int64[367]: how often a user came back after so many days. The last bin holds all longer gaps."""
    days = np.diff(block.time // DAY)[(np.diff(row_numbers(block.offsets)) == 0) & (block.time[:-1] >= oldest)]
    return np.bincount(np.minimum(days[days > 0], 366), minlength=367)


def _line(key: str, value: Any, comment: str) -> str:
    return f"{f'{key}: {_yaml(value)}':<28}  # {comment}" if comment else f"{key}: {_yaml(value)}"


def _yaml(value: Any) -> str:
    """JSON is YAML, and keeps any text on one line."""
    is_plain = isinstance(value, str) and re.fullmatch(r"(?!(null|true|false)$)([a-z_/][\w./-]*|\d+d)", value, re.I)
    return value if is_plain else json.dumps(value, ensure_ascii=False, default=str)
