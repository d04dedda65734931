"""backtest: fit and score several models on the same folds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from alsolike import clock
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.errors import InputError
from alsolike.evaluation.backtest import contest
from alsolike.evaluation.carousels import Verdict, judge_carousel
from alsolike.evaluation.folds import Fold
from alsolike.evaluation.metrics import Measured, Metric, pooled
from alsolike.evaluation.verdicts import is_baseline
from alsolike.pipeline import choices, judging, prepare, related, rules
from alsolike.pipeline.job import Job
from alsolike.pipeline.work import Work
from alsolike.ranking.carousels import Plan
from alsolike.ranking.recipe import Recipe
from alsolike.ranking.related import lists_and_findings
from alsolike.scoring.recommender import Recommender

Importance = dict[str, dict[str, float]]
"""By model and feature."""


@dataclass(frozen=True)
class Results:
    goal: Goal
    folds: list[Measured]
    by_time: dict[int, Measured]
    """Folds that share a time, as EvalRS's do, share their rows."""
    verdicts: dict[int, Sequence[Verdict]]

    @property
    def carousels(self) -> dict[int, list[Metric]]:
        return {
            time: [row for each in verdicts for row in each.all_metrics] for time, verdicts in self.verdicts.items()
        }


def backtest(job: Job) -> None:
    judging.check_tables(job)
    prepared, goal = prepare.read(job)
    results = results_of(job, prepared.log, goal)
    judging.write(job, job.config.backtest.split, results.goal, results.by_time, results.carousels)
    count = len(results.folds)
    judging.show(job, f"over {count} folds" if count > 1 else "on one fold", pooled(results.folds))
    judging.show_carousels(job, [verdict for verdicts in results.verdicts.values() for verdict in verdicts])


def results_of(job: Work, log: Log, goal: Goal) -> Results:
    by_time, carousels, goal = defaultdict(list), {}, rules.with_matches(job, goal)
    for judged in judge_folds(job, log, goal, job.config.backtest.folds_of(log, goal)):
        by_time[judged.past.summary.as_of].append(judged.measured)
        carousels[judged.past.summary.as_of] = judged.carousels
    finishers = {row.model for row in judged.measured.metrics}
    pools = {as_of: pooled(folds).only(finishers) for as_of, folds in by_time.items()}
    return Results(judged.goal, [fold for folds in by_time.values() for fold in folds], pools, carousels)


def judge_folds(job: Work, log: Log, goal: Goal, folds: Iterable[Fold]) -> Iterator[judging.Judged]:
    settings, ks = job.config.backtest, job.config.ks
    chosen = [job.config.with_model(model) for model in settings.models or [job.config.model]]
    recipes = {recipe.model.label: recipe for recipe in chosen}
    if len(recipes) < len(chosen):
        raise InputError("Two of `backtest.models` have the same label. Give each a `name`.")
    budgets = dict.fromkeys(recipes, settings.budget.total_seconds()) if settings.budget else {}
    budgets = {name: seconds for name, seconds in budgets.items() if not is_baseline(name)}
    baselines = judging.baseline_fits(log, goal, {name: recipe.model for name, recipe in recipes.items()})
    judging.check_settings(job, log)
    for recipe in recipes.values():
        recipe.check(log, goal)
    # EvalRS's folds are not in time, so nothing is bought after them.
    plans = [] if settings.split == "evalrs" else related.plans(job, log, goal)
    unranked = [replace(plan, name=f"{plan.name} unranked", ranker=None) for plan in plans if plan.ranker]
    for number, fold in enumerate(folds, start=1):
        with job.stage(f"fold_{number}", f"Fold {number}, as of {clock.show(fold.past.summary.as_of)}"):
            importance: Importance = {}
            fits = {name: partial(_fit, recipe=recipe, importance=importance) for name, recipe in recipes.items()}
            result = contest(fold, fits | baselines, max(ks), budgets)
            recipes = {name: recipe for name, recipe in recipes.items() if name in result.seconds}
            budgets = {name: left - result.seconds[name] for name, left in budgets.items() if name in recipes}
            judged = judging.judge(job, fold.past, fold.goal, result.cases, fit_vectors=True)
            carousels = [_judge_carousel(plan, log, fold, importance) for plan in [*plans, *unranked]]
            for place, plan in enumerate(plans):
                carousels[place] = judging.beside_baselines(carousels[place], plan, fold.past, log.history, fold.goal)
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
    return judge_carousel(plan.name, lists, log.catalogue.ids, plan.k, plan.sequel, log.history, fold.goal, as_of)
