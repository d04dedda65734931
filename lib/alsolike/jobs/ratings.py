"""ratings: compare predictors of explicit ratings, and predict the ratings of given pairs."""

from dataclasses import replace

from alsolike import clock
from alsolike.api.dataset import Dataset
from alsolike.api.ratings import IMPLIED_CHOICES, PREDICTED, compare_predictors, open_pairs, rating_labels
from alsolike.dataset.columns import ITEM, USER, VALUE
from alsolike.dataset.faults import NO_VALUE
from alsolike.dataset.ratings import NoRatings, rating_range
from alsolike.errors import InputError, suggest
from alsolike.io.frames import IdTypes
from alsolike.io.sources.columns import find_column
from alsolike.io.text_tables import print_table
from alsolike.jobs.job import Job
from alsolike.jobs.publishing import guards
from alsolike.jobs.publishing.metric_tables import write_rows
from alsolike.jobs.publishing.publish import Output, publish
from alsolike.metrics.verdicts import by_model
from alsolike.ratings.comparison import RatingResults
from alsolike.ratings.pairs import RATING


def ratings(job: Job) -> None:
    """Nothing is written until all has been computed."""
    job.table("metrics").read()
    pairs = open_pairs(job.config, job.spark)
    pairs = pairs and (pairs[0], _output_types(job, pairs[1]))
    data, scale = _read(job)
    if pairs:
        guards.check_source(job, data.prepared, data.goal, PREDICTED)
    found = compare_predictors(data, scale, pairs)
    _show(job, found.outcome)
    write_rows(job, "metrics", rating_labels(job.config), {found.outcome.as_of: found.outcome.errors.metrics()})
    if found.predicted is not None:
        publish(job, data.prepared, Output({PREDICTED: found.predicted}))


def _read(job: Job) -> tuple[Dataset, tuple[float, float]]:
    """The log, and its lowest and highest rating."""
    any_repeats = job.config.model_copy(update=IMPLIED_CHOICES)
    try:
        data = replace(job, config=any_repeats).read()
        return data, rating_range(data.log, data.goal.targets)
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


def _output_types(job: Job, types: IdTypes) -> IdTypes:
    """The id types from the config, else from the published table, else from the pairs."""
    if (published := job.table(PREDICTED).read()) is not None:
        types = IdTypes(published.schema[USER].dataType, published.schema[ITEM].dataType)
    return IdTypes.named(types.names() | job.config.id_types.model_dump(exclude_none=True))


def _show(job: Job, outcome: RatingResults) -> None:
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
