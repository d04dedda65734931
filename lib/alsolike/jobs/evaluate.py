"""evaluate: score stored lists, ours or anyone's, against the horizon that followed them."""

import logging
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame

from alsolike import clock
from alsolike.api.dataset import Dataset
from alsolike.api.evaluation import dataset_at_cutoff, evaluate_fold, open_lists, with_other_lists
from alsolike.api.related import carousel_plans
from alsolike.carousels.evaluation import evaluate_carousel
from alsolike.carousels.lists import evaluate_baselines
from alsolike.dataset.columns import ITEM, RANK, USER
from alsolike.dataset.log import Log
from alsolike.engine.on_spark import OnSpark
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.evaluation.results import FoldResult
from alsolike.io.artifact_layout import ArtifactKind
from alsolike.io.artifacts import Artifact
from alsolike.io.frames import IdTypes, long_form
from alsolike.io.sources.inputs import read_log
from alsolike.jobs.job import Job
from alsolike.jobs.printing import show_carousels, show_metrics
from alsolike.jobs.publishing.metric_tables import check_metric_tables, write_results
from alsolike.metrics.ground_truth import HeldOutUsers, held_out_at, with_recommender
from alsolike.metrics.list_tables import with_table
from alsolike.metrics.verdicts import BASELINE
from alsolike.scoring.rules import Rules

logger = logging.getLogger(__name__)


def evaluate(job: Job, due: bool = False) -> None:
    if due:
        _evaluate_due(job)
        return
    check_metric_tables(job)
    evaluated = evaluate_stored(job, fit_vectors=False)
    as_of = evaluated.past.summary.as_of
    write_results(job, "evaluate", evaluated.goal, {as_of: evaluated.measured}, {as_of: evaluated.carousel_metrics})
    show_metrics(job, f"as of {clock.show(as_of)}", evaluated.measured)
    show_carousels(job, evaluated.carousels)


def has_lists(job: Job) -> bool:
    """Whether there are lists to evaluate: in `evaluation.lists`, or stored for `--as-of`."""
    return bool(job.config.evaluation.lists or (job.as_of is not None and job.artifacts_as_of("lists", job.as_of)))


def evaluate_stored(job: Job, fit_vectors: bool) -> FoldResult:
    config, (as_of, artifact) = job.config, _time_and_lists(job)
    depth, job.tracker.tags["alsolike.as_of"] = max(config.ks), clock.show(as_of)
    if artifact and depth > (stored := artifact.manifest()["k"]):
        raise InputError(f"The lists for {clock.show(as_of)} have {stored} items. Lower `k` to that.")
    tables = open_lists(config, job.spark, as_of)
    with job.tracker.stage("prepare", "Reading the log up to the end of the horizon"):
        end, size = as_of + clock.micros(config.horizon), config.limits.events_per_block
        prepared = read_log(config, job.spark, end, size, config.ignored_kinds, uncut=True)
        data = dataset_at_cutoff(Dataset(config, job.spark, prepared, job.tracker), as_of)
        log, past, goal = prepared.log, data.log, data.goal_with_rules
    with job.tracker.stage("evaluate", f"Scoring the lists for {clock.show(as_of)}"):
        held_out, rules, stored_names = held_out_at(log, as_of, goal), data.rules, list[str]()
        if artifact:
            held_out, rules, stored_names = _with_stored_lists(job, artifact, held_out, past, rules)
        held_out = with_other_lists(held_out, tables, past, goal, rules, depth, stored_names)
        evaluated = evaluate_fold(data, past, goal, held_out, fit_vectors)
        importance = {artifact.manifest()["model"]: artifact.manifest()["importance"]} if artifact else {}
        return _with_carousels(job, replace(evaluated, importance=importance), log)


def _with_carousels(job: Job, evaluated: FoldResult, log: Log) -> FoldResult:
    """Adds the results of the carousels that were stored for this time and are still in the config."""
    as_of, goal, results, importance = evaluated.past.summary.as_of, evaluated.goal, [], dict(evaluated.importance)
    for artifact in job.artifacts_as_of("carousels", as_of)[-1:]:
        plans = {plan.name: plan for plan in carousel_plans(job.config, evaluated.past, goal)}
        items = artifact.read_value("items")
        for number, stored in enumerate(artifact.manifest()["carousels"]):
            if plan := plans.get(stored["name"]):
                lists = artifact.read_shards(f"lists-{number}")
                result = evaluate_carousel(plan.name, lists, items, stored["k"], plan.truth_scope, log, goal, as_of)
                results.append(evaluate_baselines(result, plan, evaluated.past, log, goal))
                importance[f"related.{plan.name}"] = stored.get("importance", {})
    return replace(evaluated, carousels=results, importance=importance)


def _time_and_lists(job: Job) -> tuple[int, Artifact | None]:
    """The time to evaluate, and any lists stored for it. Without --as-of, the newest whose horizon has ended."""
    kinds: list[ArtifactKind] = ["carousels", "lists"]
    carousels, lists = (
        job.current_artifacts(kind) if job.as_of is None else job.artifacts_as_of(kind, job.as_of) for kind in kinds
    )
    found: dict[int, Artifact | None] = {artifact.as_of: None for artifact in carousels}
    found |= {artifact.as_of: artifact for artifact in lists}
    if job.config.evaluation.lists:
        if job.as_of is None:
            raise InputError("Give --as-of: the time at which the tables in `evaluation.lists` were made.")
        found.setdefault(job.as_of, None)
    if not found:
        times = sorted({artifact.as_of for artifact in job.current_artifacts("lists")})
        stored = ", ".join(map(clock.show, times[-5:]))
        when = "" if job.as_of is None else f" for {clock.show(job.as_of)}"
        remedy = f"The latest are for {stored}." if stored else "Run `alsolike run` first."
        raise InputError(f"No lists are stored{when} under {job.config.output}. {remedy}")
    horizon = clock.micros(job.config.horizon)
    if not (ended := [as_of for as_of in sorted(found) if as_of + horizon <= clock.now()]):
        raise InputError(
            f"The horizon of the lists for {clock.show(min(found))} has not passed. "
            f"Evaluate them after {clock.show(min(found) + horizon)}, or shorten `horizon`."
        )
    return ended[-1], found[ended[-1]]


def _with_stored_lists(
    job: Job, artifact: Artifact, held_out: Shards[HeldOutUsers], past: Log, rules_today: Rules
) -> tuple[Shards[HeldOutUsers], Rules, list[str]]:
    """Adds the stored lists, and the popular list that cold users got. Also returns that day's rules and both names."""
    manifest, depth = artifact.manifest(), max(job.config.ks)
    (popular, rules_then), model = artifact.read_value("popular"), manifest["model"]
    rows: DataFrame | None = job.table("recommendations").as_written_by(artifact.run, artifact.as_of)
    if rows is None:
        rows = long_form(artifact.read_shards("lists"), popular.items, IdTypes.named(manifest["id_types"]))
    held_out = with_table(held_out, past, model, OnSpark.of_tables(rows.select(USER, ITEM, RANK)), depth)
    boost = np.append(rules_then.boost, np.float32(0))[popular.items.find(past.catalogue.ids)]
    rules, name = replace(rules_today, boost=boost), popular.last_resort.name
    baseline = name + BASELINE * (name == model)
    held_out = with_recommender(held_out, past, baseline, popular.last_resort, rules, depth)
    for_cold_users = baseline
    if len(popular.scorers) > 1:
        held_out = with_recommender(held_out, past, for_cold_users := "", popular, rules, depth)

    def served(part: HeldOutUsers) -> HeldOutUsers:
        lists = part.lists | {model: np.where(part.warm[:, None], part.lists[model], part.lists[for_cold_users])}
        return replace(part, lists={name: lists[name] for name in (model, baseline)})

    return held_out.map(served), rules, [model, baseline]


def _evaluate_due(job: Job) -> None:
    """For schedulers: scores the newest lists whose horizon has ended by `as_of`, and succeeds if there are none."""
    now = clock.now() if job.as_of is None else job.as_of
    latest = now - clock.micros(job.config.horizon)
    if ended := [artifact.as_of for artifact in job.current_artifacts("lists") if artifact.as_of <= latest]:
        evaluate(replace(job, as_of=max(ended)))
    else:
        logger.info("No stored lists have a horizon that ended by %s, so there is nothing to score", clock.show(now))
