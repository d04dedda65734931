"""The parts of the rules that need Spark: SQL conditions on `items`, and the table of exclusions."""

import logging
from dataclasses import replace

import numpy as np
from pyspark.sql import functions as F

from alsolike.data.columns import FAULT, ITEM, USER
from alsolike.data.exclusions import with_exclusions
from alsolike.data.goal import Goal
from alsolike.data.ids import Ids
from alsolike.data.log import Log
from alsolike.engine.on_spark import OnSpark
from alsolike.errors import InputError
from alsolike.pipeline.work import Work
from alsolike.scoring.rules import Rules, eligibility, numbers_of
from alsolike.store.names import quoted

logger = logging.getLogger(__name__)


def with_matches(job: Work, goal: Goal) -> Goal:
    """The conditions are put to `items` as it is now, so a refresh sees today's stock."""
    config, matches = job.config, dict(goal.matches)
    policies = [config.rules, *(carousel.rules for carousel in config.related.values())]
    for condition in dict.fromkeys(condition for policy in policies for condition in policy.conditions):
        if config.items is None and condition in matches:
            continue
        if config.items is None:
            raise InputError(f"The rule `{condition}` needs `items` in the config, with the columns that it names.")
        frame = config.items.scan(job.spark)
        frame = frame.where(F.col(FAULT).isNull()) if FAULT in frame.columns else frame
        rows, _ = config.items.select(frame, {ITEM: quoted(config.items.id_column(frame, "items.item"))}, condition)
        matches[condition] = Ids.encode(rows.toArrow()[ITEM])[0]
    return replace(goal, matches=matches)


def announce(job: Work, log: Log, goal: Goal) -> None:
    """Says what the rules leave out, and refuses those that cannot work."""
    left = log.known_items
    for reason, passing in eligibility(log, goal).items():
        if barred := int(np.count_nonzero(left & ~passing)):
            logger.info("%s items are never recommended: %s", f"{barred:,}", reason)
            job.tracker.metrics[f"rules.barred.{reason}"] = barred
        left = left & passing
    if not left.any():
        raise InputError("The `rules` leave no item to recommend. Check `eligible` and `active_within`.")
    named = [*goal.policy.pin, *(item for boost in goal.policy.boost for item in boost.items or ())]
    if named and (unknown := [item for item, number in zip(named, numbers_of(named, log), strict=True) if number < 0]):
        logger.warning("The rules name items that are not in the log: %s. Quote ids with leading zeros.", unknown[:10])
    if goal.policy.at_most or goal.policy.diversity:
        Rules.of(log, goal)


def excluding(job: Work, log: Log) -> Log:
    if (source := job.config.rules.exclude) is None:
        return log
    pairs = source.read_ids(job.spark, {USER: "rules.exclude.user", ITEM: "rules.exclude.item"})
    return with_exclusions(log, OnSpark.of_tables(pairs))
