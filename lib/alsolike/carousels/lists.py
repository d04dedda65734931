"""A carousel's lists. Neighbours stay in their ranges of items, so no process ever holds the whole table."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from alsolike.carousels.evaluation import CarouselResult, evaluate_carousel
from alsolike.carousels.item_queries import first_stage_for_items, for_items, item_histories
from alsolike.carousels.presets import CarouselPlan
from alsolike.cooccurrence.pair_counts import by_trigger, scattered
from alsolike.dataset.attribute_encoding import column_of, group_numbers
from alsolike.dataset.block import Block
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges, RowBlock
from alsolike.dataset.signals import Signals
from alsolike.embeddings.likeness import Filtered
from alsolike.engine.shards import Shards
from alsolike.kernels.hashing import draws
from alsolike.kernels.pairs import Stretches, count_listed
from alsolike.models.neighbour_model import NeighbourModel
from alsolike.ranking.first_stage import FeatureSchema, FirstStage
from alsolike.ranking.learning import Learning, Learnt
from alsolike.ranking.reranking import Findings, Reranking
from alsolike.ranking.training_set import TrainingSet
from alsolike.ranking.windows import TrainingWindow, random_rows, rules_for_learning, windows_of
from alsolike.scoring.goal import Goal
from alsolike.scoring.recommender import ScorerChain
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer import Scorer
from alsolike.scoring.user_lists import UserLists

logger = logging.getLogger(__name__)

RANKED = "ranked"


def carousel_lists(plan: CarouselPlan, log: Log, goal: Goal) -> Shards[UserLists]:
    """The lists' users are the trigger items."""
    return lists_and_findings(plan, log, goal)[0]


def lists_and_findings(plan: CarouselPlan, log: Log, goal: Goal) -> tuple[Shards[UserLists], Findings]:
    """Also what was measured while its ranker learnt, if it has one."""
    # Without its column `same` a carousel would be empty.
    goal = replace(goal, rule_settings=plan.rule_settings, leaks=[name for name in goal.leaks if name != plan.same])
    for step in plan.steps:
        if not isinstance(step, NeighbourModel):
            step.check_size(log, goal)

    log, in_tasks = goal.for_fitting(log), not any(step.needs_spark for step in plan.steps)
    feature_schema = (
        FeatureSchema.of(log, goal, plan.ranker.without_leaks(log, goal).left_out(log, goal)) if plan.ranker else None
    )
    learnt = _learn(plan, plan.ranker, log, feature_schema, in_tasks) if plan.ranker and feature_schema else None
    second, findings = (learnt.second, learnt.findings) if learnt else (None, Findings())
    vectors = log.blocks.share(plan.alike.vectors(log, goal)) if plan.alike else None

    def lists_of(partition: ItemPartition) -> Iterator[UserLists]:
        sources = partition.sources
        if second and partition.first:
            sources = {RANKED: Reranking(partition.first, second), **sources}
        if plan.alike and vectors:
            sources = {name: Filtered(scorer, vectors.value, plan.alike) for name, scorer in sources.items()}
        return ScorerChain(partition.items, sources).in_parts(partition.triggers, partition.rules, plan.k)

    def lists(log: Log) -> Shards[UserLists]:
        return _item_partitions(plan, log, goal, Rules.of(log, goal), feature_schema).flat_map(lists_of)

    return log.flat_apply(lists) if in_tasks else lists(log), findings


def _learn(plan: CarouselPlan, learning: Learning, log: Log, feature_schema: FeatureSchema, in_tasks: bool) -> Learnt:
    windows, goal = (
        windows_of(log, feature_schema.goal, learning.windows if learning.needs_labels else 0),
        feature_schema.goal,
    )

    def training_sets(log: Log, window: TrainingWindow) -> Shards[TrainingSet]:
        past = log.before(window.start)
        ranges = Ranges.of_items(past)
        pairs = log.blocks.flat_map(lambda block: scattered(plan.truth_scope.pairs(block, goal, window.start), ranges))
        most = learning.sample // (len(windows) * ranges.size) + 1
        partitions = _item_partitions(plan, past, goal, rules_for_learning(past, goal), feature_schema, pairs)
        return partitions.flat_map(lambda partition: _training_set(partition, window, most, learning.random_items))

    learnt = learning.learn(
        TrainingSet.joined(log.collect_each([partial(training_sets, window=each) for each in windows], in_tasks))
    )
    if learnt.findings.recall:
        recall = ", ".join(f"{name} {value:.3f}" for name, value in learnt.findings.recall.items())
        logger.info(
            "  Recall of the candidates: %s. Leading features: %s", recall, ", ".join(learnt.findings.leading(5))
        )
    return learnt


def _training_set(
    partition: "ItemPartition", window: TrainingWindow, most: int, random_items: int
) -> Iterator[TrainingSet]:
    """Of up to `most` triggers that led to a purchase. A candidate's gain is how often it was the one."""
    block, items = partition.triggers, len(partition.items)
    if not len(block) or partition.first is None:
        return
    pairs, offsets = by_trigger(partition.truth_pairs, *partition.bounds)
    place = block.item - partition.bounds[0]
    led_on = np.flatnonzero(np.diff(offsets)[place])
    chosen = np.sort(led_on[np.argsort(draws(block.users.hashes[led_on], window.number))[:most]])
    if len(chosen):
        block = block.take(chosen)
        allowed = partition.rules.allowed(block)
        drawn = [random_rows(block, allowed, random_items, window)] if random_items else []
        candidates = partition.first.candidates(block, allowed, drawn)
        gain, wanted = count_listed(pairs, offsets, candidates.pairs.moved(place[chosen], len(offsets) - 1), items)
        training_set = TrainingSet.of(
            partition.items, block, candidates, window.number, gain, wanted[place[chosen]], drawn
        )
        yield training_set.take(training_set.wanted > 0)


@dataclass(frozen=True)
class ItemPartition:
    """One range of items, and all that makes their lists. It does not leave its task."""

    bounds: tuple[int, int]
    items: Ids
    triggers: Block
    sources: dict[str, Scorer]
    rules: Rules
    first: FirstStage | None
    truth_pairs: list[Stretches]


def _item_partitions(
    plan: CarouselPlan,
    log: Log,
    goal: Goal,
    rules: Rules,
    feature_schema: FeatureSchema | None,
    truth_pairs: Shards[tuple[int, Stretches]] | None = None,
) -> Shards[ItemPartition]:
    ranges, newest, steps = Ranges.of_items(log), log.summary.newest, plan.steps
    seen = {step.label: feature_schema.as_seen_by(step, log) if feature_schema else log for step in steps}
    whole = {step.label: step.fit(seen[step.label], goal) for step in steps if not isinstance(step, NeighbourModel)}
    pieces: Shards[Any] = truth_pairs or ranges.each(log).map(lambda number: (number, None))
    weighers = {}
    for step in steps:
        if isinstance(step, NeighbourModel):
            links = step.links(seen[step.label], goal)
            weighers[step.label] = [link.weigher for link in links]
            for place, link in enumerate(links):
                pieces = pieces.union(link.row_blocks.map(partial(_addressed, ranges, step.label, place)))
    has_list = (
        log.catalogue.listed if plan.rule_settings.listed_only and log.catalogue.listed is not None else log.known_items
    )
    same = group_numbers(column_of(log.catalogue.attributes, plan.same, "items", "same")) if plan.same else None
    kind = goal.targets[0]
    rules = replace(rules, barring_kinds=[kind], same=same, signals=Signals())
    shared = log.blocks.share(
        (whole, weighers, rules, log.catalogue.ids, has_list, feature_schema and feature_schema.context(log))
    )

    def partition(number: int, inbox: list[Any]) -> ItemPartition:
        whole, weighers, rules, ids, has_list, context = shared.value
        row_blocks = {(part[0], part[1]): part[2] for part in inbox if type(part) is tuple}
        sources: dict[str, Scorer] = {}
        for step in steps:
            if isinstance(step, NeighbourModel):
                own = weighers[step.label]
                mine = [[row_blocks[step.label, place]] for place in range(len(own))]
                sources[step.label] = step.scorer(own, mine, len(ids))
            else:
                sources[step.label] = whole[step.label]
        first, end = ranges.bounds(number)
        triggers = item_histories(first + np.flatnonzero(has_list[first:end]), ids, kind, newest)
        depths = {step.label: step.depth for step in steps}
        stage = first_stage_for_items(FirstStage(sources, depths, *context)) if context else None
        sources = {label: for_items(scorer) for label, scorer in sources.items()}
        return ItemPartition(
            (first, end), ids, triggers, sources, rules, stage, [part for part in inbox if type(part) is Stretches]
        )

    return pieces.exchange(ranges.size, lambda piece: [piece], partition)


def _addressed(ranges: Ranges, label: str, place: int, row_block: RowBlock) -> tuple[int, tuple[str, int, RowBlock]]:
    return ranges.number_of(row_block.first), (label, place, row_block)


def beside_baselines(verdict: CarouselResult, plan: CarouselPlan, past: Log, log: Log, goal: Goal) -> CarouselResult:
    """`log` goes on through the horizon that followed `past`."""
    k, as_of, verdicts = next((row.k for row in verdict.metrics), plan.k), past.summary.as_of, {}
    for label, simple in plan.baselines.items():
        lists = carousel_lists(replace(simple, k=k), past, goal)
        verdicts[label] = evaluate_carousel(plan.name, lists, past.catalogue.ids, k, plan.truth_scope, log, goal, as_of)
    return verdict.beside(verdicts)
