"""Evaluating lists that were made earlier against the horizon that followed them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame, SparkSession

from alsolike import clock
from alsolike.config.config import Config
from alsolike.dataset.cleaning import TOO_LATE
from alsolike.dataset.log import Log
from alsolike.engine.on_spark import OnSpark
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.evaluation.comparison import compare_models
from alsolike.evaluation.folds import Fold
from alsolike.evaluation.results import FoldResult, baseline_fits, check_truth, reference_vectors
from alsolike.io.sources.inputs import Prepared
from alsolike.metrics.ground_truth import HeldOutUsers, held_out_at
from alsolike.metrics.list_tables import with_table
from alsolike.metrics.measures import all_metric_settings, measure, slicers_of
from alsolike.scoring.goal import Goal
from alsolike.scoring.rules import Rules

if TYPE_CHECKING:
    from alsolike.api.dataset import Dataset


def evaluate_tables(data: "Dataset", as_of: int) -> FoldResult:
    """Evaluates the tables in `evaluation.lists` and the baselines, and no stored lists."""
    tables, past = open_lists(data.config, data.spark, as_of), dataset_at_cutoff(data, as_of)
    held_out = held_out_at(data.log.history, as_of, goal := past.goal_with_rules)
    held_out = with_other_lists(held_out, tables, past.log, goal, past.rules, max(data.config.ks))
    return evaluate_fold(data, past.log, goal, held_out, fit_vectors=False)


def dataset_at_cutoff(data: "Dataset", as_of: int) -> "Dataset":
    """The dataset that a run at `as_of` saw. Raises if the horizon after it cannot be evaluated."""
    _check_horizon(data.prepared, as_of, as_of + clock.micros(data.config.horizon))
    past = data.as_at(as_of)
    check_evaluation_settings(data, past.log)
    return past


def check_evaluation_settings(data: "Dataset", log: Log) -> None:
    """Refuse a bad slicing or embedding now, rather than after all the fitting."""
    settings = data.config.evaluation
    if by_user := [slicer for slicer in slicers_of(log, settings.slices) if slicer.attribute]:
        log.blocks.map(lambda block: [len(slicer.user_groups(block).names) for slicer in by_user]).collect()
    if settings.vectors:
        settings.vectors.columns_of(settings.vectors.open(data.spark))


def evaluate_fold(
    data: "Dataset", past: Log, goal: Goal, held_out: Shards[HeldOutUsers], fit_vectors: bool
) -> FoldResult:
    """`fit_vectors` is the default for `evaluation.fit_vectors`."""
    settings, vectors, positives = data.config.evaluation, None, goal.signals.positive_log(past)
    if settings.vectors:
        vectors = settings.vectors.read(data.spark, past.catalogue.ids)
    elif fit_vectors if settings.fit_vectors is None else settings.fit_vectors:
        vectors = reference_vectors(positives, goal)
    metric_settings = all_metric_settings(positives, data.config.ks, settings.slices, vectors)
    measured = measure(held_out, metric_settings, past.known_items)
    check_truth(measured, past, goal)
    return FoldResult(past, goal, held_out, measured)


def open_lists(config: Config, spark: SparkSession, as_of: int) -> dict[str, DataFrame]:
    sources = config.evaluation.lists
    return {name: source.read(spark, name, as_of, config.timezone) for name, source in sources.items()}


def with_other_lists(
    held_out: Shards[HeldOutUsers],
    tables: dict[str, DataFrame],
    past: Log,
    goal: Goal,
    rules: Rules,
    depth: int,
    stored_names: Sequence[str] = (),
) -> Shards[HeldOutUsers]:
    """Adds the tables' lists and the baselines'. `stored_names` are already there: a model, then its popular list."""
    for name, rows in tables.items():
        if name in stored_names:
            raise InputError(f"{name!r} already names one of alsolike's own lists. Rename it in `evaluation.lists`.")
        held_out = with_table(held_out, past, name, OnSpark.of_tables(rows), depth)
    fits = baseline_fits(past, goal, dict.fromkeys([*stored_names[:1], *tables]))
    fits = {name: fit for name, fit in fits.items() if name not in stored_names}
    return compare_models(Fold(past, held_out, goal), fits, depth, rules=rules).held_out


def _check_horizon(prepared: Prepared, as_of: int, end: int) -> None:
    """Refuses a horizon that the log covers only in part, as its metrics would be plausible but wrong."""
    log, newest = prepared.log, prepared.log.summary.last
    if newest < as_of:
        raise InputError(
            f"The log has no events in the horizon from {clock.show(as_of)} to {clock.show(end)}, so there is nothing "
            "to score the lists against. Wait for them, or make lists for an earlier --as-of and evaluate those."
        )
    horizon, goes_on = end - as_of, TOO_LATE in prepared.dropped and log.summary.as_of >= end
    if not goes_on and end - newest > horizon / 4 and end - newest > log.longest_silence(10 * horizon):
        raise InputError(
            f"The horizon has not passed in the log, which ends at {clock.show(newest)} rather than "
            f"{clock.show(end)}. Wait for the later events, or shorten `horizon`."
        )
