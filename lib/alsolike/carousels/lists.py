"""Makes a carousel's lists. Neighbours stay partitioned by item, so no process ever holds the whole table."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from alsolike.carousels import exposure
from alsolike.carousels.evaluation import CarouselResult, evaluate_carousel
from alsolike.carousels.item_queries import first_stage_for_items, for_items, item_histories
from alsolike.carousels.likeness import Likeness
from alsolike.carousels.pair_model import PairModel, PairRules
from alsolike.carousels.presets import CarouselPlan
from alsolike.cooccurrence.pair_counts import by_trigger, scattered
from alsolike.dataset.block import Block
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges, RowBlock
from alsolike.dataset.signals import Signals
from alsolike.embeddings.cosine_filter import Filtered
from alsolike.engine.shards import Shards
from alsolike.kernels.hashing import draws
from alsolike.kernels.heaps import Ranked
from alsolike.kernels.jit import Array
from alsolike.kernels.pairs import PairSlices, count_listed
from alsolike.models.neighbour_model import NeighbourModel
from alsolike.ranking.first_stage import FeatureSchema, FirstStage
from alsolike.ranking.learning import SecondStageSettings, TrainedSecondStage
from alsolike.ranking.reranking import Reranking, TrainingReport
from alsolike.ranking.training_set import TrainingSet
from alsolike.ranking.windows import TrainingWindow, random_rows, rules_for_learning, windows_of
from alsolike.scoring.goal import Goal
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer import Scorer
from alsolike.scoring.scorer_chain import ScorerChain
from alsolike.scoring.user_lists import UserLists

logger = logging.getLogger(__name__)

RANKED = "ranked"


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
    plan, report = _with_weights(plan, log, goal)
    schema = (
        FeatureSchema.of(log, goal, plan.ranker.without_leaks(log, goal).left_out(log, goal)) if plan.ranker else None
    )
    learnt = _learn(plan, plan.ranker, log, schema, in_tasks) if plan.ranker and schema else None
    second, findings = (learnt.second, learnt.findings) if learnt else (None, report)
    ranges = Ranges.of_items(log).size
    vectors = log.blocks.share(plan.alike.vectors(log, goal)) if plan.alike else None

    def sample_of(partition: ItemPartition) -> Iterator[tuple[Array, Array]]:
        triggers = partition.triggers.take(np.arange(len(partition.triggers))[: exposure.SAMPLE // ranges + 1])
        if second and partition.first and len(triggers):
            yield tuple(
                Reranking(partition.first, second).top(triggers, exposure.DEPTH, partition.rules.allowed(triggers))
            )

    def lists_of(partition: ItemPartition) -> Iterator[UserLists]:
        scorers = partition.scorers
        if second and partition.first:
            scorers = {RANKED: Reranking(partition.first, second), **scorers}
        if plan.alike and vectors:
            scorers = {name: Filtered(scorer, vectors.value, plan.alike) for name, scorer in scorers.items()}
        return ScorerChain(partition.items, scorers).in_parts(partition.triggers, partition.rules, plan.k)

    def lists(log: Log) -> Shards[UserLists]:
        rules = Rules.of(log, goal)
        partitions = _item_partitions(plan, log, goal, rules, schema)
        if second and (sample := partitions.flat_map(sample_of).collect()):
            discounts = exposure.exposure_discounts(
                Ranked(*map(np.concatenate, zip(*sample, strict=True))), rules.boost > 0
            )
            shared = log.blocks.share(rules.boost * discounts)
            partitions = partitions.map(lambda each: replace(each, rules=replace(each.rules, boost=shared.value)))
        return partitions.flat_map(lists_of)

    return log.flat_apply(lists) if in_tasks else lists(log), findings


def _with_weights(plan: CarouselPlan, log: Log, goal: Goal) -> tuple[CarouselPlan, TrainingReport]:
    """The plan with the weights of its pair models learnt, and what was measured for the first."""
    if not any(isinstance(step, PairModel) for step in plan.steps):
        return plan, TrainingReport()

    def learn(log: Log) -> dict[str, tuple[dict[str, float] | None, TrainingReport]]:
        likeness, rules = Likeness.of(log), PairRules(log.known_items, plan.trigger_filter(log))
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
        partitions = _item_partitions(plan, past, goal, rules_for_learning(past, goal), schema, pairs)
        return partitions.flat_map(lambda partition: _training_set(partition, window, most, learning.random_items))

    parts = log.collect_each([partial(training_sets, window=each) for each in windows], in_tasks)
    learnt = learning.learn(TrainingSet.joined(parts))
    _log_findings("Recall of the candidates", learnt.findings)
    return learnt


def _training_set(
    partition: "ItemPartition", window: TrainingWindow, most: int, random_items: int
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


@dataclass(frozen=True)
class ItemPartition:
    """One range of trigger items, with all that is needed to make their lists. It never leaves its task."""

    bounds: tuple[int, int]
    items: Ids
    triggers: Block
    scorers: dict[str, Scorer]
    rules: Rules
    first: FirstStage | None
    truth_pairs: list[PairSlices]


def _item_partitions(
    plan: CarouselPlan,
    log: Log,
    goal: Goal,
    rules: Rules,
    schema: FeatureSchema | None,
    truth_pairs: Shards[tuple[int, PairSlices]] | None = None,
) -> Shards[ItemPartition]:
    ranges, newest, steps = Ranges.of_items(log), log.summary.newest, plan.steps
    logs = {step.label: schema.log_for(step, log) if schema else log for step in steps}
    fitted = {step.label: step.fit(logs[step.label], goal) for step in steps if not isinstance(step, NeighbourModel)}
    messages: Shards[Any] = truth_pairs or ranges.each(log).map(lambda number: (number, None))
    weighers, trigger_filter = {}, plan.trigger_filter(log)
    likeness = Likeness.of(log) if any(isinstance(step, PairModel) for step in steps) else None
    for step in steps:
        if isinstance(step, NeighbourModel):
            if isinstance(step, PairModel) and likeness:
                links = [step.table(log, goal, likeness, PairRules(rules.boost > 0, trigger_filter))]
            else:
                links = step.neighbour_tables(logs[step.label], goal)
            weighers[step.label] = [link.weigher for link in links]
            for link_index, link in enumerate(links):
                messages = messages.union(link.row_blocks.map(partial(_keyed_by_range, ranges, step.label, link_index)))
    listed = log.catalogue.listed
    has_list = listed if plan.rule_settings.listed_only and listed is not None else log.known_items
    kind = goal.targets[0]
    rules = replace(rules, barring_kinds=[kind], by_trigger=trigger_filter, signals=Signals())
    shared = log.blocks.share((fitted, weighers, rules, log.catalogue.ids, has_list, schema and schema.context(log)))

    def partition(number: int, received: list[Any]) -> ItemPartition:
        fitted, weighers, rules, ids, has_list, context = shared.value
        row_blocks = {(part[0], part[1]): part[2] for part in received if type(part) is tuple}
        scorers: dict[str, Scorer] = {}
        for step in steps:
            if isinstance(step, NeighbourModel):
                link_weighers = weighers[step.label]
                link_blocks = [[row_blocks[step.label, link_index]] for link_index in range(len(link_weighers))]
                scorers[step.label] = step.scorer(link_weighers, link_blocks, len(ids))
            else:
                scorers[step.label] = fitted[step.label]
        scorers = {label: for_items(scorer) for label, scorer in scorers.items()}
        first, end = ranges.bounds(number)
        triggers = item_histories(first + np.flatnonzero(has_list[first:end]), ids, kind, newest)
        depths = {step.label: step.depth for step in steps}
        # The last step gives all triggers the same best sellers, which a ranker would put at the top of every list.
        candidates = dict(list(scorers.items())[: max(len(scorers) - 1, 1)])
        stage = first_stage_for_items(FirstStage(candidates, depths, *context)) if context else None
        truth = [part for part in received if type(part) is PairSlices]
        return ItemPartition((first, end), ids, triggers, scorers, rules, stage, truth)

    return messages.exchange(ranges.size, lambda piece: [piece], partition)


def _keyed_by_range(
    ranges: Ranges, label: str, link_index: int, row_block: RowBlock
) -> tuple[int, tuple[str, int, RowBlock]]:
    return ranges.number_of(row_block.first), (label, link_index, row_block)


def evaluate_baselines(result: CarouselResult, plan: CarouselPlan, past: Log, log: Log, goal: Goal) -> CarouselResult:
    """Adds the baselines' metrics to the result. `log` includes the horizon that followed `past`."""
    k, as_of, results = next((row.k for row in result.metrics), plan.k), past.summary.as_of, {}
    for label, baseline in plan.baselines.items():
        lists = carousel_lists(replace(baseline, k=k), past, goal)
        results[label] = evaluate_carousel(plan.name, lists, past.catalogue.ids, k, plan.truth_scope, log, goal, as_of)
    return result.beside(results)
