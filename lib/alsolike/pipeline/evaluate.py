"""evaluate: score stored lists, ours or anyone's, against the horizon that followed them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame

from alsolike import clock
from alsolike.data.cleaning import TOO_LATE
from alsolike.data.columns import ITEM, RANK, USER
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.engine.on_spark import OnSpark
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.evaluation.backtest import contest
from alsolike.evaluation.carousels import judge_carousel
from alsolike.evaluation.cases import Cases, cases_at, with_recommender
from alsolike.evaluation.folds import Fold
from alsolike.evaluation.tables import with_table
from alsolike.evaluation.verdicts import BASELINE
from alsolike.pipeline import judging, related, rules
from alsolike.pipeline.job import Job
from alsolike.pipeline.work import Work
from alsolike.scoring.rules import Rules
from alsolike.scoring.user_lists import IdTypes, long_form
from alsolike.store.inputs import Prepared
from alsolike.store.workspace import Kind, Step


def evaluate(job: Job) -> None:
    judging.check_tables(job)
    judged = judge_lists(job, fit_vectors=False)
    as_of = judged.past.summary.as_of
    judging.write(job, "evaluate", judged.goal, {as_of: judged.measured}, {as_of: judged.carousel_metrics})
    judging.show(job, f"as of {clock.show(as_of)}", judged.measured)
    judging.show_carousels(job, judged.carousels)


def has_lists(job: Job) -> bool:
    """Whether the config or `--as-of` names some."""
    return bool(job.config.evaluation.lists) or (job.as_of is not None and bool(job.steps_as_of("lists", job.as_of)))


def judge_lists(job: Job, fit_vectors: bool) -> judging.Judged:
    config, (as_of, step) = job.config, _time_and_lists(job)
    depth, job.tracker.tags["alsolike.as_of"] = max(config.ks), clock.show(as_of)
    if step and depth > (stored := step.manifest()["k"]):
        raise InputError(f"The lists for {clock.show(as_of)} have {stored} items. Lower `k` to that.")
    tables = _open_tables(job, as_of)
    with job.stage("prepare", "Reading the log up to the end of the horizon"):
        prepared = config.read(
            job.spark, as_of + clock.micros(config.horizon), config.limits.events_per_block, uncut=True
        )
        log, (past, goal) = prepared.log, _past(job, prepared, as_of)
    with job.stage("evaluate", f"Scoring the lists for {clock.show(as_of)}"):
        cases, applied = cases_at(log, as_of, goal), Rules.of(past, goal)
        cases, applied, ours = _with_ours(job, step, cases, past, applied) if step else (cases, applied, [])
        judged = judging.judge(
            job, past, goal, _with_others(cases, tables, past, goal, applied, depth, ours), fit_vectors
        )
        importance = {step.manifest()["model"]: step.manifest()["importance"]} if step else {}
        return _with_carousels(job, replace(judged, importance=importance), log)


def judge_tables(job: Work, prepared: Prepared, as_of: int) -> judging.Judged:
    """Only `evaluation.lists` and the baselines, on a log that has been read."""
    log, tables = prepared.log.history, _open_tables(job, as_of)
    past, goal = _past(job, prepared, as_of)
    cases = _with_others(cases_at(log, as_of, goal), tables, past, goal, Rules.of(past, goal), max(job.config.ks))
    return judging.judge(job, past, goal, cases, fit_vectors=False)


def _open_tables(job: Work, as_of: int) -> dict[str, DataFrame]:
    sources = job.config.evaluation.lists
    return {name: source.read(job.spark, name, as_of, job.config.timezone) for name, source in sources.items()}


def _past(job: Work, prepared: Prepared, as_of: int) -> tuple[Log, Goal]:
    _check_horizon(prepared, as_of, as_of + clock.micros(job.config.horizon))
    past = prepared.log.as_at(as_of)
    goal = rules.with_matches(job, job.config.goal(past))
    judging.check_settings(job, past)
    return past, goal


def _with_others(
    cases: Shards[Cases],
    tables: dict[str, DataFrame],
    past: Log,
    goal: Goal,
    applied: Rules,
    depth: int,
    ours: Sequence[str] = (),
) -> Shards[Cases]:
    """Adds the tables' lists and the baselines'. The second of `ours` is that day's popularity."""
    for name, rows in tables.items():
        if name in ours:
            raise InputError(f"{name!r} already names one of alsolike's own lists. Rename it in `evaluation.lists`.")
        cases = with_table(cases, past, name, OnSpark.of_tables(rows), depth)
    fits = judging.baseline_fits(past, goal, dict.fromkeys([*ours[:1], *tables]))
    fits = {name: fit for name, fit in fits.items() if name not in ours}
    return contest(Fold(past, cases, goal), fits, depth, rules=applied).cases


def _with_carousels(job: Job, judged: judging.Judged, log: Log) -> judging.Judged:
    """Those that were stored for this time and are still in the config."""
    as_of, goal, verdicts, importance = judged.past.summary.as_of, judged.goal, [], dict(judged.importance)
    for step in job.steps_as_of("carousels", as_of)[-1:]:
        plans, items = {plan.name: plan for plan in related.plans(job, judged.past, goal)}, step.read_value("items")
        for number, stored in enumerate(step.manifest()["carousels"]):
            if plan := plans.get(stored["name"]):
                lists = step.read_shards(f"lists-{number}")
                verdict = judge_carousel(plan.name, lists, items, stored["k"], plan.sequel, log, goal, as_of)
                verdicts.append(judging.beside_baselines(verdict, plan, judged.past, log, goal))
                importance[f"related.{plan.name}"] = stored.get("importance", {})
    return replace(judged, carousels=verdicts, importance=importance)


def _time_and_lists(job: Job) -> tuple[int, Step | None]:
    """The job's `as_of`, or else that of our newest lists whose horizon has ended; and our lists for it, if any."""
    kinds: list[Kind] = ["carousels", "lists"]
    carousels, lists = (
        job.current_steps(kind) if job.as_of is None else job.steps_as_of(kind, job.as_of) for kind in kinds
    )
    found: dict[int, Step | None] = {step.as_of: None for step in carousels}
    found |= {step.as_of: step for step in lists}
    if job.config.evaluation.lists:
        if job.as_of is None:
            raise InputError("Give --as-of: the time at which the tables in `evaluation.lists` were made.")
        found.setdefault(job.as_of, None)
    if not found:
        stored = ", ".join(map(clock.show, sorted({step.as_of for step in job.current_steps("lists")})[-5:]))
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


def _check_horizon(prepared: Prepared, as_of: int, end: int) -> None:
    """Half a horizon's truth would give metrics that look right and are not."""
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


def _with_ours(
    job: Job, step: Step, cases: Shards[Cases], past: Log, today: Rules
) -> tuple[Shards[Cases], Rules, list[str]]:
    """Adds our lists and that day's popularity, which cold users were shown. Also that day's rules, and both names."""
    manifest, depth = step.manifest(), max(job.config.ks)
    (popular, then), model = step.read_value("popular"), manifest["model"]
    rows: DataFrame | None = job.table("recommendations").as_written_by(step.run, step.as_of)
    if rows is None:
        rows = long_form(step.read_shards("lists"), popular.items, IdTypes.named(manifest["id_types"]))
    cases = with_table(cases, past, model, OnSpark.of_tables(rows.select(USER, ITEM, RANK)), depth)
    boost = np.append(then.boost, np.float32(0))[popular.items.find(past.catalogue.ids)]
    applied, name = replace(today, boost=boost), popular.last_resort.name
    baseline = name + BASELINE * (name == model)
    cases = with_recommender(cases, past, baseline, popular.last_resort, applied, depth)
    newcomers = baseline
    if len(popular.sources) > 1:
        cases = with_recommender(cases, past, newcomers := "", popular, applied, depth)

    def served(part: Cases) -> Cases:
        lists = part.lists | {model: np.where(part.warm[:, None], part.lists[model], part.lists[newcomers])}
        return replace(part, lists={name: lists[name] for name in (model, baseline)})

    return cases.map(served), applied, [model, baseline]
