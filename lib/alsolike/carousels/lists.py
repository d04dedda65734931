"""Makes a carousel's lists, after learning its models' weights and its ranker."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from alsolike.carousels import exposure
from alsolike.carousels.evaluation import CarouselResult, best_sellers, evaluate_carousel
from alsolike.carousels.likeness import Likeness
from alsolike.carousels.pair_model import PairModel
from alsolike.carousels.partitions import ItemPartition, item_partitions
from alsolike.carousels.plan import MOST_OFTEN, CarouselPlan
from alsolike.cooccurrence.pair_counts import by_trigger, scattered
from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges
from alsolike.embeddings.cosine_filter import Filtered
from alsolike.engine.shards import Shards, Shared
from alsolike.kernels.hashing import draws
from alsolike.kernels.heaps import Ranked
from alsolike.kernels.jit import Array
from alsolike.kernels.pairs import count_listed
from alsolike.kernels.sparse import CsrMatrix, stack
from alsolike.models.neighbour_model import NeighbourModel
from alsolike.models.popular import recent_popularity
from alsolike.ranking.first_stage import FeatureSchema
from alsolike.ranking.learning import SecondStageSettings, TrainedSecondStage
from alsolike.ranking.reranking import Reranking, TrainingReport
from alsolike.ranking.training_set import TrainingSet
from alsolike.ranking.windows import TrainingWindow, random_rows, rules_for_learning, windows_of
from alsolike.scoring.goal import Goal
from alsolike.scoring.rule_settings import Boost
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer import ItemFilter
from alsolike.scoring.scorer_chain import ScorerChain
from alsolike.scoring.user_lists import UserLists

logger = logging.getLogger(__name__)

RANKED = "ranked"

_LEAST_FACTOR = 0.001  # a ranker predicts purchases, so its best sellers lead by far


@dataclass(frozen=True)
class _Discounted(Reranking):
    """A ranker with the factors of `exposure.discounts`. As boosts they would reorder the fallbacks too."""

    factors: Array = field(kw_only=True)

    def top(self, block: Block, depth: int, allowed: ItemFilter) -> Ranked:
        return super().top(block, depth, replace(allowed, boost=allowed.boost * self.factors))


def carousel_lists(plan: CarouselPlan, log: Log, goal: Goal) -> Shards[UserLists]:
    """In the result, `users` holds the trigger items."""
    return lists_and_report(plan, log, goal)[0]


def lists_and_report(plan: CarouselPlan, log: Log, goal: Goal) -> tuple[Shards[UserLists], TrainingReport]:
    """The lists, and what was measured while the carousel's ranker was trained, if it has one."""
    # Keep the column `same` even if it leaks: without it the carousel would be empty.
    goal = replace(goal, rule_settings=plan.rule_settings, leaks=[name for name in goal.leaks if name != plan.same])
    for step in plan.steps:
        if not isinstance(step, NeighbourModel):
            step.check_size(log, goal)

    log, in_tasks = goal.for_fitting(log), not any(step.needs_spark for step in plan.steps)
    plan, report = _with_weights(plan.for_log(log, goal), log, goal)
    schema = (
        FeatureSchema.of(log, goal, plan.ranker.without_leaks(log, goal).left_out(log, goal)) if plan.ranker else None
    )
    learnt = _learn(plan, plan.ranker, log, schema, in_tasks) if plan.ranker and schema else None
    second, findings = (learnt.second, learnt.findings) if learnt else (None, report)
    ranges = Ranges.of_items(log).size
    vectors = log.blocks.share(plan.alike.vectors(log, goal)) if plan.alike else None

    def sample_of(partition: ItemPartition) -> Iterator[CsrMatrix]:
        triggers = partition.triggers.take(np.arange(len(partition.triggers))[: exposure.SAMPLE // ranges + 1])
        if second and partition.first and len(triggers):
            allowed = partition.rules.allowed(triggers)
            yield Reranking(partition.first, second).top(triggers, exposure.DEPTH, allowed).rows()

    def lists_of(discounts: Shared[Array] | None, partition: ItemPartition) -> Iterator[UserLists]:
        scorers = partition.scorers
        if second and partition.first and discounts:
            scorers = {RANKED: _Discounted(partition.first, second, factors=discounts.value), **scorers}
        if plan.alike and vectors:
            scorers = {name: Filtered(scorer, vectors.value, plan.alike) for name, scorer in scorers.items()}
        parts = ScorerChain(partition.items, scorers).in_parts(partition.triggers, partition.rules, plan.k)
        return map(partition.with_rows_by_kind, parts)

    def lists(log: Log) -> Shards[UserLists]:
        rules = Rules.of(log, goal)
        partitions = item_partitions(plan, log, goal, rules, schema)
        discounts = None
        if second and (sample := partitions.flat_map(sample_of).collect()):
            pair_rules = plan.pair_rules(log, rules.boost > 0)
            by_sales = pair_rules.in_order_of(recent_popularity(log, goal))
            discounts = log.blocks.share(exposure.discounts(stack(sample), by_sales, pair_rules, _LEAST_FACTOR))
        return partitions.flat_map(partial(lists_of, discounts))

    return log.flat_apply(lists) if in_tasks else lists(log), findings


def _with_weights(plan: CarouselPlan, log: Log, goal: Goal) -> tuple[CarouselPlan, TrainingReport]:
    """The plan with the weights of its pair models learnt, and what was measured for the first."""
    if not any(isinstance(step, PairModel) for step in plan.steps):
        return plan, TrainingReport()

    def learn(log: Log) -> dict[str, tuple[dict[str, float] | None, TrainingReport]]:
        likeness, rules = Likeness.of(log), plan.pair_rules(log, log.known_items)
        learnt = (step.learnt(log, goal, likeness, rules) for step in plan.steps if isinstance(step, PairModel))
        return {step.label: (step.weights, report) for step, report in learnt}

    found = log.apply(learn)
    for label, (_, report) in found.items():
        _log_findings(f"{label}: recall@10 of held-out triggers in the last horizon", report)
    steps = [
        step.model_copy(update={"weights": found[step.label][0]}) if step.label in found else step
        for step in plan.steps
    ]
    return replace(plan, steps=steps), next(iter(found.values()))[1]


def _log_findings(what: str, findings: TrainingReport) -> None:
    if findings.recall:
        recall = ", ".join(f"{name} {value:.3f}" for name, value in findings.recall.items())
        logger.info("  %s: %s. Top features: %s", what, recall, ", ".join(findings.top_features(5)))


def _learn(
    plan: CarouselPlan, learning: SecondStageSettings, log: Log, schema: FeatureSchema, in_tasks: bool
) -> TrainedSecondStage:
    goal = schema.goal
    windows = windows_of(log, goal, learning.windows if learning.needs_labels else 0)

    def training_sets(log: Log, window: TrainingWindow) -> Shards[TrainingSet]:
        past = log.before(window.start)
        ranges = Ranges.of_items(past)
        pairs = log.blocks.flat_map(lambda block: scattered(plan.truth_scope.pairs(block, goal, window.start), ranges))
        most = learning.sample // (len(windows) * ranges.size) + 1
        partitions = item_partitions(plan, past, goal, rules_for_learning(past, goal), schema, pairs)
        return partitions.flat_map(lambda partition: _training_set(partition, window, most, learning.random_items))

    parts = log.collect_each([partial(training_sets, window=each) for each in windows], in_tasks)
    learnt = learning.learn(TrainingSet.joined(parts))
    _log_findings("Recall of the candidates", learnt.findings)
    return learnt


def _training_set(
    partition: ItemPartition, window: TrainingWindow, most: int, random_items: int
) -> Iterator[TrainingSet]:
    """Samples up to `most` triggers that led to a purchase. A candidate's gain is how often it was that purchase."""
    block, items = partition.triggers, len(partition.items)
    if not len(block) or partition.first is None:
        return
    pairs, offsets = by_trigger(partition.truth_pairs, *partition.bounds)
    row = block.item - partition.bounds[0]
    with_truth = np.flatnonzero(np.diff(offsets)[row])
    chosen = np.sort(with_truth[np.argsort(draws(block.users.hashes[with_truth], window.number))[:most]])
    if len(chosen):
        block = block.take(chosen)
        allowed = partition.rules.allowed(block)
        drawn = [random_rows(block, allowed, random_items, window)] if random_items else []
        candidates = partition.first.candidates(block, allowed, drawn)
        gain, total_gain = count_listed(pairs, offsets, candidates.pairs.moved(row[chosen], len(offsets) - 1), items)
        training_set = TrainingSet.of(
            partition.items, block, candidates, window.number, gain, total_gain[row[chosen]], drawn
        )
        yield training_set.take(training_set.wanted > 0)


def evaluate_baselines(result: CarouselResult, plan: CarouselPlan, past: Log, log: Log, goal: Goal) -> CarouselResult:
    """Adds the baselines' metrics to the result. `log` includes the horizon that followed `past`."""
    k, as_of, results = next((row.k for row in result.metrics), plan.k), past.summary.as_of, {}
    baselines = plan.baselines
    if len(best := best_sellers(log, goal, as_of)):  # or they would take the places that `tail_recall` counts
        without = [*plan.rule_settings.boost, Boost(items=log.catalogue.ids.text.take(best).to_pylist(), factor=0)]
        rule_settings = plan.rule_settings.model_copy(update={"boost": without})
        baselines[f"{MOST_OFTEN}_in_tail"] = replace(baselines[MOST_OFTEN], rule_settings=rule_settings)
    for label, baseline in baselines.items():
        lists = carousel_lists(replace(baseline, k=k), past, goal)
        results[label] = evaluate_carousel(plan.name, lists, past.catalogue.ids, k, plan.truth_scope, log, goal, as_of)
    return result.beside(results)
