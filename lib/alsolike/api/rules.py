"""The parts of the rules that need Spark: SQL conditions on `items`, and the table of exclusions."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from alsolike.dataset.block import Block
from alsolike.dataset.columns import FAULT, ITEM, USER
from alsolike.dataset.exclusions import with_exclusions
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.names import is_among
from alsolike.dataset.user_profiles import user_profiles
from alsolike.engine.on_spark import OnSpark
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.io.sources.attributes import read_attributes
from alsolike.io.sources.columns import quoted
from alsolike.scoring.goal import Goal
from alsolike.scoring.rules import eligibility, numbers_of
from alsolike.scoring.scorer_chain import ScorerChain
from alsolike.scoring.segments import UserSegments

if TYPE_CHECKING:
    from alsolike.api.dataset import Dataset


logger = logging.getLogger(__name__)


def with_matching_items(data: "Dataset", goal: Goal) -> Goal:
    """Evaluates the rules' SQL conditions on the current `items`, so a refresh sees today's stock."""
    config, matches = data.config, dict(goal.matches)
    sections = [config.rules, *(carousel.rules for carousel in config.related.values())]
    conditions = [condition for rules in sections for condition in rules.conditions]
    for condition in dict.fromkeys(filter(None, [*conditions, config.rules.sensitive])):
        if config.items is None and condition in matches:
            continue
        if config.items is None:
            raise InputError(f"The rule `{condition}` needs `items` in the config, with the columns that it names.")
        frame = config.items.scan(data.spark)
        frame = frame.where(F.col(FAULT).isNull()) if FAULT in frame.columns else frame
        rows, _ = config.items.select(frame, {ITEM: quoted(config.items.id_column(frame, "items.item"))}, condition)
        matches[condition] = Ids.encode(rows.toArrow()[ITEM])[0]
    return replace(goal, matches=matches)


def log_and_check_rules(data: "Dataset") -> None:
    """Logs how many items each rule removes, and refuses rules that cannot work."""
    log, goal, left = data.log, data.goal_with_rules, data.log.known_items
    for reason, passing in eligibility(log, goal).items():
        if barred := int(np.count_nonzero(left & ~passing)):
            logger.info("%s items are never recommended: %s", f"{barred:,}", reason)
            data.record.metrics[f"rules.barred.{reason}"] = barred
        left = left & passing
    if not left.any():
        raise InputError("The `rules` leave no item to recommend. Check `eligible` and `active_within`.")
    named = [*goal.rule_settings.pin, *(item for boost in goal.rule_settings.boost for item in boost.items or ())]
    if named and (unknown := [item for item, number in zip(named, numbers_of(named, log), strict=True) if number < 0]):
        logger.warning("The rules name items that are not in the log: %s. Quote ids with leading zeros.", unknown[:10])
    if goal.rule_settings.at_most or goal.rule_settings.diversity:
        _ = data.rules  # validates these two; skipped otherwise, as it may cost a pass over the log


def log_with_exclusions(data: "Dataset") -> Log:
    return data.log if (pairs := _excluded_pairs(data)) is None else with_exclusions(data.log, pairs)


def profiles_for(data: "Dataset", recommender: ScorerChain) -> Shards[Block] | None:
    """Each user's exclusions and, if the recommender has lists by segment, the columns of `users` that define those."""
    users, scorers = None, recommender.for_cold_users.scorers.values()
    columns = [name for scorer in scorers if isinstance(scorer, UserSegments) for name in scorer.columns or ()]
    if data.config.users and columns:
        rows = read_attributes(data.spark, data.config.users, "user")[0]
        users = OnSpark.of_tables(rows.drop(*(name for name in rows.columns[1:-1] if not is_among(name, columns))))
    return user_profiles(data.log, users, _excluded_pairs(data))


def _excluded_pairs(data: "Dataset") -> Shards[pa.Table] | None:
    if (source := data.config.rules.exclude) is None:
        return None
    return OnSpark.of_tables(source.read_ids(data.spark, {USER: "rules.exclude.user", ITEM: "rules.exclude.item"}))
