"""What the jobs that judge lists share: the yardstick, and writing and printing the results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from alsolike import clock
from alsolike.data.columns import AS_OF
from alsolike.data.confidence import Confidence
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.evaluation.backtest import Fit
from alsolike.evaluation.carousels import Verdict, judge_carousel
from alsolike.evaluation.cases import PARTS, Cases
from alsolike.evaluation.metrics import Measured, Metric, full_yardstick, measure, slicers_of
from alsolike.evaluation.standings import Standing
from alsolike.evaluation.verdicts import BASELINE, by_model, contenders, verdict
from alsolike.kernels.jit import Array
from alsolike.models.als import Als
from alsolike.models.base import Model
from alsolike.pipeline.job import Job
from alsolike.pipeline.terminal import print_table
from alsolike.pipeline.work import Work
from alsolike.ranking.baselines import baselines, fit_baseline
from alsolike.ranking.carousels import Plan
from alsolike.ranking.related import carousel_lists
from alsolike.settings import format_duration

_REFERENCE = Als(rank=32, iterations=5, regularisation=0.05, confidence=Confidence(half_life=None))
_COLUMNS = {"as_of": "long", "model": "string", "versus": "string", "metric": "string", "k": "int", "slice": "string"}
_COLUMNS |= {
    "value": "double",
    "low": "double",
    "high": "double",
    "users": "long",
    "method": "string",
    "horizon": "string",
}
_MAIN_SLICES = ("all", "warm", "cold", *PARTS)
_PRINTED = ("ndcg", "map", "recall", "precision", "hit_rate", "mrr", "coverage", "seconds")

Labels = Mapping[str, str | None]
"""Values for the columns that say how metrics were measured."""


@dataclass(frozen=True)
class Judged:
    past: Log
    goal: Goal
    cases: Shards[Cases]
    measured: Measured
    carousels: Sequence[Verdict] = ()
    importance: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """By model and feature."""

    @property
    def carousel_metrics(self) -> list[Metric]:
        return [row for carousel in self.carousels for row in carousel.all_metrics]


def check_tables(job: Job) -> None:
    for name in ("metrics", "comparisons"):
        job.table(name).read()


def check_settings(job: Work, log: Log) -> None:
    """Refuse a bad slicing or embedding now, rather than after all the fitting."""
    settings = job.config.evaluation
    if by_user := [slicer for slicer in slicers_of(log, settings.slices) if slicer.attribute]:
        log.blocks.map(lambda block: [len(slicer.user_groups(block).names) for slicer in by_user]).collect()
    if settings.vectors:
        settings.vectors.columns_of(settings.vectors.open(job.spark))


def judge(job: Work, past: Log, goal: Goal, cases: Shards[Cases], fit_vectors: bool) -> Judged:
    """`fit_vectors` is the job's default for the setting of that name."""
    settings, vectors, positives = job.config.evaluation, None, goal.signals.positive_log(past)
    if settings.vectors:
        vectors = settings.vectors.read(job.spark, past.catalogue.ids)
    elif fit_vectors if settings.fit_vectors is None else settings.fit_vectors:
        vectors = _fitted_vectors(positives, goal)
    measured = measure(cases, full_yardstick(positives, job.config.ks, settings.slices, vectors), past.known_items)
    check_truth(measured, past, goal)
    return Judged(past, goal, cases, measured)


def baseline_fits(past: Log, goal: Goal, taken: Mapping[str, Model | None]) -> dict[str, Fit]:
    """By label, those that the lists in `taken` are not already. None stands for a model that is not known."""
    return {
        model.label + BASELINE * (model.label in taken): partial(fit_baseline, model)
        for model in baselines(past, goal)
        if taken.get(model.label) != model
    }


def beside_baselines(verdict: Verdict, plan: Plan, past: Log, log: Log, goal: Goal) -> Verdict:
    """`log` goes on through the horizon that followed `past`."""
    k, as_of, verdicts = next((row.k for row in verdict.metrics), plan.k), past.summary.as_of, {}
    for label, simple in plan.baselines.items():
        lists = carousel_lists(replace(simple, k=k), past, goal)
        verdicts[label] = judge_carousel(plan.name, lists, past.catalogue.ids, k, plan.sequel, log, goal, as_of)
    return verdict.beside(verdicts)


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


def write(
    job: Job, method: str, goal: Goal, results: dict[int, Measured], more: Mapping[int, list[Metric]] = {}
) -> None:
    """Both by `as_of`. Each table changes in one commit, which replaces earlier rows of the same evaluation."""
    metrics = {as_of: [*part.metrics, *more.get(as_of, ())] for as_of, part in results.items()}
    labels = labels_of(method, goal)
    write_rows(job, "metrics", labels, metrics)
    write_rows(job, "comparisons", labels, {as_of: part.comparisons for as_of, part in results.items()})


def write_rows(job: Job, table: str, labels: Labels, by_time: Mapping[int, Iterable[Metric]]) -> None:
    if rows := _records(labels, by_time):
        keys = ["as_of", "k", "method", "horizon", "model"]
        among = {key: {row[key] for row in rows} for key in keys if rows[0][key] is not None}
        if table == "comparisons":  # a pair may have been written the other way round
            among["model"] = among["versus"] = among["model"] | {row["versus"] for row in rows}
        frame = _frame(job, table, rows)
        job.tracker.metrics[f"delta_version.{table}"] = job.table(table).replace_where(frame, among, job.run)


def metrics_frame(job: Work, labels: Labels, by_time: Mapping[int, Iterable[Metric]]) -> DataFrame:
    """What `write_rows` would add to `metrics`."""
    return _frame(job, "metrics", _records(labels, by_time)).withColumn(AS_OF, F.timestamp_micros(AS_OF))


def labels_of(method: str, goal: Goal) -> Labels:
    return {"method": method, "horizon": format_duration(goal.horizon)}


def _records(labels: Labels, by_time: Mapping[int, Iterable[Metric]]) -> list[dict[str, Any]]:
    return [{"as_of": as_of, **asdict(row), **labels} for as_of, metrics in by_time.items() for row in metrics]


def _frame(job: Work, table: str, rows: list[dict[str, Any]]) -> DataFrame:
    columns = {name: kind for name, kind in _COLUMNS.items() if name != "versus" or table == "comparisons"}
    schema = ", ".join(f"{name} {kind}" for name, kind in columns.items())
    return job.spark.createDataFrame(
        pa.table({name: [row[name] for row in rows] for name in columns}), schema
    ).coalesce(1)


def show_carousels(job: Job, verdicts: Iterable[Verdict]) -> None:
    """Prints and tracks them, over all folds."""
    standings, lines = Standing.of(verdicts), []
    for each in standings:
        parts = each.slices | {f"baseline={label}": values for label, values in each.baselines.items()}
        job.tracker.metrics |= {
            f"related.{each.name}.{part}.{name}_at_{each.k}": value
            for part, values in parts.items()
            for name, value in values.items()
        }
        lines += [{"carousel": each.name, "k": each.k, "lists": line, **values} for line, values in each.lines.items()]
    if lines:
        print_table("Carousels, step by step", lines)
        print("\n".join(each.verdict for each in standings if each.verdict))


def show(job: Job, title: str, measured: Measured) -> None:
    """Prints and tracks the main slices, and says who wins."""
    rows = [row for row in measured.metrics if row.slice in _MAIN_SLICES or row.metric == "mred"]
    job.tracker.metrics |= {f"{row.model}.{row.slice}.{row.metric}_at_{row.k}": row.value for row in rows}
    deciding = job.config.evaluation.metric, job.config.ks[0]
    shown = contenders(measured, *deciding)
    for k in job.config.ks:
        lines = []
        for name in _MAIN_SLICES:
            table = by_model(row for row in rows if (row.slice, row.k) == (name, k) and row.model in shown)
            for model, first in table.get("ndcg", {}).items():
                values = {metric: table[metric][model].value for metric in _PRINTED if model in table.get(metric, ())}
                lines.append({"slice": name, "users": first.users, "model": model, **values})
        print_table(f"Top {k}, {title}", lines)
    print("\n".join(verdict(measured, *deciding)))
