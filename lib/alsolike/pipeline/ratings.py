"""ratings: compare predictors of explicit ratings, and predict those of given pairs."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import DoubleType, StructField, StructType

from alsolike import clock
from alsolike.data.columns import ITEM, USER, VALUE
from alsolike.data.faults import NO_VALUE
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.data.ratings import NoRatings, rating_range
from alsolike.engine.on_spark import OnSpark, on_spark
from alsolike.engine.shards import Shards
from alsolike.errors import InputError, suggest
from alsolike.evaluation.verdicts import by_model
from alsolike.pipeline import prepare
from alsolike.pipeline.job import Job
from alsolike.pipeline.judging import Labels, write_rows
from alsolike.pipeline.publishing import publish
from alsolike.pipeline.terminal import print_table
from alsolike.pipeline.work import Work
from alsolike.ratings.comparison import Outcome
from alsolike.ratings.pairs import RATING, Pairs, Questions, answers, questions
from alsolike.scoring.user_lists import IdTypes
from alsolike.store.inputs import id_type
from alsolike.store.names import find_column

logger = logging.getLogger(__name__)

IMPLIED_CHOICES = {"repeats": False, "value_type": "rating"}
"""Predicting ratings settles both, so the user is not asked."""

PREDICTED = "predicted_ratings"


@dataclass(frozen=True)
class Compared:
    outcome: Outcome
    predicted: DataFrame | None


def ratings(job: Job) -> None:
    """Nothing is written until all has been computed."""
    job.table("metrics").read()
    pairs = open_pairs(job)
    pairs = pairs and (pairs[0], _output_types(job, pairs[1]))
    log, goal, scale = _read(job)
    found = compared(job, log, goal, scale, pairs)
    _show(job, found.outcome)
    write_rows(job, "metrics", labels_of(job), {found.outcome.as_of: found.outcome.errors.metrics()})
    if found.predicted is not None:
        publish(job, log.summary.as_of, {PREDICTED: found.predicted})


def compared(
    job: Work, log: Log, goal: Goal, scale: tuple[float, float], pairs: tuple[DataFrame, IdTypes] | None
) -> Compared:
    settings = job.config.ratings
    if pairs:
        with job.stage("read_pairs", "Reading the pairs"):
            asked = questions(log, goal, OnSpark.of_tables(pairs[0]))
            _check_pairs(job, asked, pairs[1])
    with job.stage("compare", f"Comparing predictors of ratings from {scale[0]:g} to {scale[1]:g}"):
        outcome = settings.run(log, goal, scale)
    if not pairs:
        return Compared(outcome, None)
    label = settings.standings(outcome.errors)[0].model if settings.predictor == "best" else settings.predictor
    job.tracker.tags["alsolike.predictor"] = label
    with job.stage("predict", f"Fitting {label} on all ratings"):
        predictor = next(predictor for predictor in settings.predictors if predictor.label == label)
        rows = _rows(answers(log, goal, asked, predictor, scale), pairs[1])
    return Compared(outcome, rows.withColumn("model", F.lit(label)))


def labels_of(job: Work) -> Labels:
    """Ratings have neither a k nor a horizon."""
    return {"method": f"ratings_{job.config.ratings.split}", "k": None, "horizon": None}


def _read(job: Job) -> tuple[Log, Goal, tuple[float, float]]:
    """The log, and its lowest and highest rating."""
    any_repeats = job.config.model_copy(update=IMPLIED_CHOICES)
    try:
        prepared, goal = prepare.read(replace(job, config=any_repeats))
        return prepared.log, goal, rating_range(prepared.log, goal.targets)
    except InputError as error:
        if not isinstance(error, NoRatings) and NO_VALUE not in str(error):
            raise
        raise InputError(_why_no_ratings(job, error)) from None


def _why_no_ratings(job: Job, error: InputError) -> str:
    frames = [source.open(job.spark) for source in job.config.events]
    found = [find_column(frame, source.value or VALUE) for source, frame in zip(job.config.events, frames, strict=True)]
    if not (names := " or ".join(repr(name) for name in dict.fromkeys(found) if name)):
        return f"{error} {suggest(RATING, frames[0].columns)}"
    cause = "It is empty for the target events. Check `events.value`." if isinstance(error, NoRatings) else error
    return f"The column {names} does not hold numeric ratings. {cause}"


def open_pairs(job: Work) -> tuple[DataFrame, IdTypes] | None:
    """The pairs, and the types of their ids."""
    if not (source := job.config.ratings.pairs):
        return None
    pairs = source.read(job.spark)
    return pairs, IdTypes(id_type((pairs,), USER), id_type((pairs,), ITEM))


def _output_types(job: Job, types: IdTypes) -> IdTypes:
    """What the config asks for, else what is published, else the pairs' own."""
    if (published := job.table(PREDICTED).read()) is not None:
        types = IdTypes(published.schema[USER].dataType, published.schema[ITEM].dataType)
    return IdTypes.named(types.names() | job.config.id_types.model_dump(exclude_none=True))


def _check_pairs(job: Work, asked: Shards[Questions], types: IdTypes) -> None:
    user_type, item_type = to_arrow_type(types.user), to_arrow_type(types.item)

    def counts(part: Questions) -> list[int]:
        part.pairs.users.typed(user_type)
        part.pairs.items.typed(item_type)
        return [len(part.pairs.user), *part.unknown, part.incomplete]

    pairs, users, items, incomplete = np.sum(asked.map(counts).collect(), axis=0).tolist()
    if not pairs:
        raise InputError("`ratings.pairs` has no row with both a user and an item. Check it, and its `where`.")
    logger.info("%s", f"{pairs:,} distinct pairs: {users:,} of a user and {items:,} of an item that the log lacks")
    if incomplete:
        logger.info("  dropped %s: no user id or no item id", f"{incomplete:,}")
    if pairs in (users, items):
        logger.warning("The log has none of the pairs' %s. Are the ids alike?", "users" if users == pairs else "items")
    job.tracker.metrics |= {"pairs.all": pairs, "pairs.unknown_user": users, "pairs.unknown_item": items}


def _show(job: Job, outcome: Outcome) -> None:
    settings, errors, rows = job.config.ratings, outcome.errors, list(outcome.errors.metrics())
    job.tracker.metrics |= {f"{row.model}.{row.slice}.{row.metric}": row.value for row in rows}
    job.tracker.metrics |= {f"seconds.fit.{label}": seconds for label, seconds in outcome.seconds.items()}
    which = f"before {clock.show(outcome.as_of)}" if settings.split == "time" else "drawn at random"
    print(f"\nTrained on {outcome.trained_on:,} ratings {which}.")
    for name, users in errors.slices.items():
        if table := by_model((row for row in rows if row.slice == name), "metric"):
            lines = [
                {"model": model, **{metric: f"{values[model].value:.3f}" for metric, values in table.items()}}
                for model in errors.totals
            ]
            print_table(f"Tested on {errors.ratings(name):,} ratings of {name} users ({users.sum():,})", lines)
    print(settings.verdict(errors))


def _rows(answered: Shards[Pairs], types: IdTypes) -> DataFrame:
    user_type, item_type = to_arrow_type(types.user), to_arrow_type(types.item)
    columns = {USER: types.user, ITEM: types.item, RATING: DoubleType()}
    batches = on_spark(answered).flat_map(lambda pairs: pairs.batches(user_type, item_type))
    return batches.to_frame(lambda batch: batch, StructType([StructField(*column) for column in columns.items()]))
