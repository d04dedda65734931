"""evaluate: score stored lists against the horizon that followed them. Nothing is fitted."""

import logging
from dataclasses import asdict

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from alsolike import clock
from alsolike.data.ids import Ids
from alsolike.data.log import Log
from alsolike.errors import InputError
from alsolike.evaluation.cases import Cases, cases_at, with_table
from alsolike.evaluation.metrics import Metric, measure
from alsolike.kernels.heaps import NO_ITEM
from alsolike.pipeline.job import Job
from alsolike.pipeline.terminal import print_table
from alsolike.scoring.rules import Rules
from alsolike.scoring.user_lists import IdTypes, long_form
from alsolike.settings import format_duration
from alsolike.store.workspace import Step

logger = logging.getLogger(__name__)

_SCHEMA = "model string, metric string, k int, slice string, value double, low double, high double, users long"


def evaluate(job: Job) -> None:
    config, step = job.config, _stored_lists(job)
    manifest, as_of, k = step.manifest(), step.as_of, config.k
    if k > manifest["k"]:
        raise InputError(f"The lists for {clock.show(as_of)} have {manifest['k']} items. Lower `k` to that.")
    job.table("metrics").read()
    with job.stage("prepare", "Reading the log up to the end of the horizon"):
        log = config.read(job.spark, as_of, config.limits.events_per_block, ahead=clock.micros(config.horizon)).log
        _check_horizon(log, as_of)
        past = log.before(as_of)
        goal = config.goal(past)
    with job.stage("evaluate", f"Scoring the {manifest['model']} lists for {clock.show(as_of)}"):
        popular, rules = step.read_value("popular")
        lists = _table_of(job, step, popular.items)
        boost = np.append(rules.boost, np.float32(0))[popular.items.find(log.catalogue.ids)]
        shared = log.blocks.share((popular.on(log.catalogue.ids), Rules(boost, Rules.of(past, goal).barring_kinds)))

        def with_popular(cases: Cases) -> Cases:
            """As the baseline, and as what cold users were shown."""
            popular, rules = shared.value
            baseline = popular.lists(cases.past, rules, k).items
            baseline = np.pad(baseline, ((0, 0), (0, k - baseline.shape[1])), constant_values=NO_ITEM)
            served = np.where(cases.warm[:, None], cases.lists[manifest["model"]], baseline)
            return cases.with_lists(popular.name, baseline).with_lists(manifest["model"], served)

        cases = with_table(cases_at(log, as_of, goal), log, manifest["model"], lists, k).map(with_popular)
        if not (metrics := measure(cases, k, past.known_items)):
            raise InputError(
                f"No user has a {' or '.join(goal.targets)} to find in the {format_duration(goal.horizon)} after "
                f"{clock.show(as_of)}. Check `target` and `repeats`, or lengthen `horizon`."
            )
    _publish(job, metrics, as_of)


def _stored_lists(job: Job) -> Step:
    """Those for the job's `as_of`, or else the newest whose horizon has ended."""
    steps = sorted(job.workspace.steps("lists"), key=lambda step: step.as_of)
    if not (wanted := [step for step in steps if job.as_of in (None, step.as_of)]):
        stored = ", ".join(list(dict.fromkeys(clock.show(step.as_of) for step in steps))[-5:])
        when = "" if job.as_of is None else f" for {clock.show(job.as_of)}"
        remedy = f"The latest are for {stored}." if steps else "Run `alsolike run` first."
        raise InputError(f"No lists are stored{when} under {job.config.output}. {remedy}")
    horizon = clock.micros(job.config.horizon)
    if not (ended := [step for step in wanted if step.as_of + horizon <= clock.now()]):
        as_of = wanted[0].as_of
        raise InputError(
            f"The horizon of the lists for {clock.show(as_of)} has not passed. "
            f"Evaluate them after {clock.show(as_of + horizon)}, or shorten `horizon`."
        )
    return ended[-1]


def _check_horizon(log: Log, as_of: int) -> None:
    newest, end = log.summary.newest, log.summary.as_of
    if newest < as_of:
        raise InputError(
            f"The log has no events in the horizon from {clock.show(as_of)} to {clock.show(end)}, so there is nothing "
            "to score the lists against. Wait for them, or make lists for an earlier --as-of and evaluate those."
        )
    if end - newest > (end - as_of) / 2:
        logger.warning("The log ends at %s, before half of the horizon has passed.", clock.show(newest))


def _table_of(job: Job, step: Step, items: Ids) -> DataFrame:
    if (published := job.table("recommendations").as_written_by(step.run, step.as_of)) is not None:
        return published
    return long_form(step.read_shards("lists"), items, IdTypes.named(step.manifest()["id_types"]))


def _publish(job: Job, metrics: list[Metric], as_of: int) -> None:
    rows = job.spark.createDataFrame(pa.Table.from_pylist([asdict(metric) for metric in metrics]), _SCHEMA).coalesce(1)
    among: dict[str, set[str | int]] = {
        "model": {metric.model for metric in metrics},
        "k": {metric.k for metric in metrics},
    }
    job.tracker.tags["alsolike.as_of"] = clock.show(as_of)
    job.tracker.metrics["delta_version.metrics"] = job.table("metrics").replace_where(rows, as_of, among, job.run)
    lines: dict[tuple[str, str], dict[str, object]] = {}
    for metric in sorted(metrics, key=lambda metric: ["all", "warm", "cold"].index(metric.slice)):
        job.tracker.metrics[f"{metric.model}.{metric.slice}.{metric.metric}_at_{metric.k}"] = metric.value
        line = {"slice": metric.slice, "users": metric.users, "model": metric.model}
        lines.setdefault((metric.slice, metric.model), line)[metric.metric] = metric.value
    print_table(f"Top {job.config.k} as of {clock.show(as_of)}", list(lines.values()))
