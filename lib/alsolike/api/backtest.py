"""Fitting and evaluating several models on the same folds, for metrics and for the report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from alsolike import clock
from alsolike.api.evaluation import check_evaluation_settings, evaluate_fold
from alsolike.api.related import carousel_plans
from alsolike.carousels.evaluation import CarouselResult, evaluate_carousel
from alsolike.carousels.lists import evaluate_baselines, lists_and_report
from alsolike.carousels.plan import CarouselPlan
from alsolike.config.config import Config
from alsolike.dataset.log import Log
from alsolike.dataset.titles import titles_of
from alsolike.errors import InputError
from alsolike.evaluation.comparison import Backtest, compare_models
from alsolike.evaluation.folds import Fold
from alsolike.evaluation.profile import examples, profile
from alsolike.evaluation.report import Report
from alsolike.evaluation.results import FoldResult, baseline_fits
from alsolike.metrics.measures import Measurements, Metric, pooled
from alsolike.metrics.verdicts import is_baseline
from alsolike.ranking.fallback_chain import ModelSettings, check_models, fit_models
from alsolike.ranking.reranking import training_report_of
from alsolike.scoring.goal import Goal
from alsolike.scoring.scorer_chain import ScorerChain

if TYPE_CHECKING:
    from alsolike.api.dataset import Dataset

Importance = dict[str, dict[str, float]]
"""Feature importance, by model and feature."""


@dataclass(frozen=True)
class BacktestResults:
    goal: Goal
    folds: list[Measurements]
    by_time: dict[int, Measurements]
    """Metrics by `as_of`. Folds with the same `as_of`, such as EvalRS's, are pooled."""
    carousel_results: dict[int, Sequence[CarouselResult]]

    @property
    def carousel_metrics(self) -> dict[int, list[Metric]]:
        return {
            time: [row for each in fold for row in each.all_metrics] for time, fold in self.carousel_results.items()
        }


def run_backtest(data: "Dataset") -> BacktestResults:
    by_time, carousels = defaultdict(list), {}
    for evaluated in evaluate_folds(data, data.config.backtest):
        by_time[evaluated.past.summary.as_of].append(evaluated.measured)
        carousels[evaluated.past.summary.as_of] = evaluated.carousels
    finishers = {row.model for row in evaluated.measured.metrics}
    pools = {as_of: pooled(folds).only(finishers) for as_of, folds in by_time.items()}
    return BacktestResults(evaluated.goal, [fold for folds in by_time.values() for fold in folds], pools, carousels)


def evaluate_folds(data: "Dataset", settings: Backtest) -> Iterator[FoldResult]:
    log, goal, ks = data.log, data.goal_with_rules, data.config.ks
    folds = settings.folds_of(log, goal)
    chosen = [data.config.with_model(model) for model in settings.models or [data.config.model]]
    chains = {chain.model.label: chain for chain in chosen}
    if len(chains) < len(chosen):
        raise InputError("Two of `backtest.models` have the same label. Give each a `name`.")
    budgets = dict.fromkeys(chains, settings.budget.total_seconds()) if settings.budget else {}
    budgets = {name: seconds for name, seconds in budgets.items() if not is_baseline(name)}
    baselines = baseline_fits(log, goal, {name: chain.model for name, chain in chains.items()})
    check_evaluation_settings(data, log)
    for chain in chains.values():
        check_models(chain, log, goal)
    # EvalRS's folds are not split by time, so carousels have no later events to be scored on.
    plans = [] if settings.split == "evalrs" else carousel_plans(data.config, log, goal)
    unranked = [replace(plan, name=f"{plan.name} unranked", ranker=None) for plan in plans if plan.ranker]
    for number, fold in enumerate(folds, start=1):
        with data.record.stage(f"fold_{number}", f"Fold {number}, as of {clock.show(fold.past.summary.as_of)}"):
            importance: Importance = {}
            fits = {name: partial(_fit, chain=chain, importance=importance) for name, chain in chains.items()}
            result = compare_models(fold, fits | baselines, max(ks), budgets)
            chains = {name: chain for name, chain in chains.items() if name in result.seconds}
            budgets = {name: left - result.seconds[name] for name, left in budgets.items() if name in chains}
            evaluated = evaluate_fold(data, fold.past, fold.goal, result.held_out, fit_vectors=True)
            carousels = [_evaluate_carousel(plan, log, fold, importance) for plan in [*plans, *unranked]]
            for place, plan in enumerate(plans):
                carousels[place] = evaluate_baselines(carousels[place], plan, fold.past, log.history, fold.goal)
            evaluated = replace(evaluated, carousels=carousels, importance=importance)
        users = evaluated.measured.metrics[0].users
        times = [
            Metric(name, "seconds", k, "all", took, None, None, users)
            for name, took in result.seconds.items()
            for k in ks
        ]
        yield replace(evaluated, measured=replace(evaluated.measured, metrics=[*evaluated.measured.metrics, *times]))


def evaluate_last_fold(data: "Dataset") -> FoldResult:
    titles_of(data.log.catalogue, data.config.report.title)  # refuses a bad `title` before the fitting
    (evaluated,) = evaluate_folds(data, data.config.backtest.model_copy(update={"folds": 1}))
    return evaluated


def build_report(config: Config, evaluated: FoldResult) -> Report:
    k = config.ks[0]
    return Report(
        evaluated.past,
        profile(evaluated.past, evaluated.goal.signals),
        evaluated.measured,
        config.evaluation.metric,
        k,
        examples(evaluated.held_out, config.report.examples, k),
        config.report.title,
        evaluated.carousels,
        evaluated.importance,
    )


def _fit(log: Log, goal: Goal, chain: ModelSettings, importance: Importance) -> ScorerChain:
    recommender = fit_models(chain, log, goal)
    importance[recommender.name] = training_report_of(recommender).importance
    return recommender


def _evaluate_carousel(plan: CarouselPlan, log: Log, fold: Fold, importance: Importance) -> CarouselResult:
    (lists, findings), as_of = lists_and_report(plan, fold.past, fold.goal), fold.past.summary.as_of
    importance[f"related.{plan.name}"] = findings.importance
    return evaluate_carousel(
        plan.name, lists, log.catalogue.ids, plan.k, plan.truth_scope, log.history, fold.goal, as_of
    )
