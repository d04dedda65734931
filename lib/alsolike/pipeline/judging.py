"""What the jobs that judge lists share: the yardstick, and writing and printing the results."""

from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa

from alsolike import clock
from alsolike.data.confidence import Confidence
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.evaluation.cases import Cases
from alsolike.evaluation.metrics import Measured, full_yardstick, measure
from alsolike.evaluation.verdicts import by_model, verdict
from alsolike.kernels.jit import Array
from alsolike.models.als import Als
from alsolike.pipeline.job import Job
from alsolike.pipeline.terminal import print_table
from alsolike.settings import format_duration

_REFERENCE = Als(rank=32, iterations=5, regularisation=0.05, confidence=Confidence(half_life=None))
_COLUMNS = "metric string, k int, slice string, value double, low double, high double, users long"
_MAIN_SLICES = ("all", "warm", "cold")
_PRINTED = ("ndcg", "map", "recall", "precision", "hit_rate", "mrr", "coverage", "seconds")


@dataclass(frozen=True)
class Judged:
    past: Log
    goal: Goal
    cases: Shards[Cases]
    measured: Measured


def check_tables(job: Job) -> None:
    for name in ("metrics", "comparisons"):
        job.table(name).read()


def check_settings(job: Job, log: Log) -> None:
    """Refuse a bad slicing or embedding now, rather than after all the fitting."""
    settings = job.config.evaluation
    slicers = full_yardstick(log, job.config.ks, settings.slices, None).slicers
    if by_user := [slicer for slicer in slicers if slicer.attribute]:
        log.blocks.map(lambda block: [len(slicer.user_groups(block).names) for slicer in by_user]).collect()
    if settings.vectors:
        settings.vectors.columns_of(settings.vectors.open(job.spark))


def judge(job: Job, past: Log, goal: Goal, cases: Shards[Cases], fit_vectors: bool) -> Judged:
    """`fit_vectors` is the job's default for the setting of that name."""
    settings, vectors = job.config.evaluation, None
    if settings.vectors:
        vectors = settings.vectors.read(job.spark, past.catalogue.ids)
    elif fit_vectors if settings.fit_vectors is None else settings.fit_vectors:
        vectors = _fitted_vectors(past, goal)
    measured = measure(cases, full_yardstick(past, job.config.ks, settings.slices, vectors), past.known_items)
    check_truth(measured, past, goal)
    return Judged(past, goal, cases, measured)


def check_truth(measured: Measured, past: Log, goal: Goal) -> None:
    if not measured.metrics:
        raise InputError(
            f"No user has a {' or '.join(goal.targets)} to find in the {format_duration(goal.horizon)} after "
            f"{clock.show(past.summary.as_of)}. Check `target` and `repeats`, or lengthen `horizon`."
        )


def _fitted_vectors(past: Log, goal: Goal) -> Array:
    size = 4 * _REFERENCE.rank * max(past.item_count, past.summary.users)
    goal.limits.check_model_size("The reference embedding", size, "Set `evaluation.fit_vectors: false`")
    factors = past.apply(lambda log: _REFERENCE.fit(log, goal))
    vectors = np.zeros((past.item_count, _REFERENCE.rank), np.float32)
    vectors[factors.items] = factors.vectors
    return vectors


def write(job: Job, method: str, goal: Goal, results: dict[int, Measured]) -> None:
    """`results` by `as_of`. Each table changes in one commit, which replaces earlier rows of the same evaluation."""
    labels = {"method": method, "horizon": format_duration(goal.horizon)}
    tables = {
        "metrics": ("model string", ["model"], {as_of: part.metrics for as_of, part in results.items()}),
        "comparisons": (
            "model string, versus string",
            [],
            {as_of: part.comparisons for as_of, part in results.items()},
        ),
    }
    for name, (models, keys, by_time) in tables.items():
        if rows := [{"as_of": as_of, **asdict(row), **labels} for as_of, metrics in by_time.items() for row in metrics]:
            schema = f"as_of long, {models}, {_COLUMNS}, method string, horizon string"
            columns = [column.split()[0] for column in schema.split(", ")]
            frame = job.spark.createDataFrame(pa.Table.from_pylist(rows).select(columns), schema).coalesce(1)
            among = {key: {row[key] for row in rows} for key in ["as_of", "k", *labels, *keys]}
            job.tracker.metrics[f"delta_version.{name}"] = job.table(name).replace_where(frame, among, job.run)


def show(job: Job, title: str, measured: Measured) -> None:
    """Prints and tracks the main slices, and says who wins."""
    rows = [row for row in measured.metrics if row.slice in _MAIN_SLICES or row.metric == "mred"]
    job.tracker.metrics |= {f"{row.model}.{row.slice}.{row.metric}_at_{row.k}": row.value for row in rows}
    for k in job.config.ks:
        lines = []
        for name in _MAIN_SLICES:
            table = by_model(row for row in rows if (row.slice, row.k) == (name, k))
            for model, first in table.get("ndcg", {}).items():
                values = {metric: table[metric][model].value for metric in _PRINTED if model in table.get(metric, ())}
                lines.append({"slice": name, "users": first.users, "model": model, **values})
        print_table(f"Top {k}, {title}", lines)
    print(verdict(measured, job.config.evaluation.metric, job.config.ks[0]))
