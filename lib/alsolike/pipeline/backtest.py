"""backtest: fit and score several models on the same folds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from alsolike import clock
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.errors import InputError
from alsolike.evaluation.backtest import contest
from alsolike.evaluation.carousels import Verdict, judge_carousel
from alsolike.evaluation.folds import Fold
from alsolike.evaluation.metrics import Metric, pooled
from alsolike.models.buy_again import BuyAgain
from alsolike.models.popular import Popular
from alsolike.pipeline import choices, judging, prepare, related, rules
from alsolike.pipeline.job import Job
from alsolike.ranking.carousels import Plan
from alsolike.ranking.recipe import Recipe
from alsolike.ranking.related import lists_and_findings
from alsolike.scoring.recommender import Recommender

Importance = dict[str, dict[str, float]]
"""By model and feature."""


def backtest(job: Job) -> None:
    judging.check_tables(job)
    prepared, goal = prepare.read(job)
    settings, by_time = job.config.backtest, defaultdict(list)
    carousels, goal = {}, rules.with_matches(job, goal)
    for judged in judge_folds(job, prepared.log, goal, settings.folds_of(prepared.log, goal)):
        by_time[judged.past.summary.as_of].append(judged.measured)
        carousels[judged.past.summary.as_of] = judged.carousel_metrics
    finishers = {row.model for row in judged.measured.metrics}
    # Folds that share a time, as EvalRS's do, share their rows.
    results = {as_of: pooled(folds).only(finishers) for as_of, folds in by_time.items()}
    judging.write(job, settings.split, judged.goal, results, carousels)
    folds = [fold for folds in by_time.values() for fold in folds]
    judging.show(job, f"over {len(folds)} folds" if len(folds) > 1 else "on one fold", pooled(folds))
    judging.show_carousels(job, [row for rows in carousels.values() for row in rows])


def judge_folds(job: Job, log: Log, goal: Goal, folds: Iterable[Fold]) -> Iterator[judging.Judged]:
    settings, ks = job.config.backtest, job.config.ks
    chosen = [job.config.with_model(model) for model in settings.models or [job.config.model]]
    recipes = {recipe.model.label: recipe for recipe in chosen}
    if len(recipes) < len(chosen):
        raise InputError("Two of `backtest.models` have the same label. Give each a `name`.")
    budgets = dict.fromkeys(recipes, settings.budget.total_seconds()) if settings.budget else {}
    for baseline in [Popular(), BuyAgain()] if goal.repeats else [Popular()]:
        recipes.setdefault(baseline.label, Recipe(model=baseline))
        budgets.pop(baseline.label, None)
    judging.check_settings(job, log)
    for recipe in recipes.values():
        recipe.check(log, goal)
    # EvalRS's folds are not in time, so nothing is bought after them.
    plans = [] if settings.split == "evalrs" else related.plans(job, log, goal)
    plans += [replace(plan, name=f"{plan.name} unranked", ranker=None) for plan in plans if plan.ranker]
    for number, fold in enumerate(folds, start=1):
        with job.stage(f"fold_{number}", f"Fold {number}, as of {clock.show(fold.past.summary.as_of)}"):
            importance: Importance = {}
            fits = {name: partial(_fit, recipe=recipe, importance=importance) for name, recipe in recipes.items()}
            result = contest(fold, fits, max(ks), budgets)
            recipes = {name: recipes[name] for name in result.seconds}
            budgets = {name: left - result.seconds[name] for name, left in budgets.items() if name in recipes}
            judged = judging.judge(job, fold.past, fold.goal, result.cases, fit_vectors=True)
            carousels = [_judge_carousel(plan, log, fold, importance) for plan in plans]
            judged = replace(judged, carousels=carousels, importance=importance)
        users = judged.measured.metrics[0].users
        times = [
            Metric(name, "seconds", k, "all", took, None, None, users)
            for name, took in result.seconds.items()
            for k in ks
        ]
        yield replace(judged, measured=replace(judged.measured, metrics=[*judged.measured.metrics, *times]))


def _fit(log: Log, goal: Goal, recipe: Recipe, importance: Importance) -> Recommender:
    recommender = recipe.fit(log, goal)
    importance[recommender.name] = choices.findings_of(recommender).importance
    return recommender


def _judge_carousel(plan: Plan, log: Log, fold: Fold, importance: Importance) -> Verdict:
    (lists, findings), as_of = lists_and_findings(plan, fold.past, fold.goal), fold.past.summary.as_of
    importance[f"related.{plan.name}"] = findings.importance
    return judge_carousel(plan.name, lists, log.catalogue.ids, plan.k, plan.sequel, log, fold.goal, as_of)
