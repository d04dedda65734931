"""A carousel's lists. Neighbours stay in their ranges of items, so no process ever holds the whole table."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from alsolike.data.block import TRIGGER, Block
from alsolike.data.goal import Goal
from alsolike.data.ids import Ids
from alsolike.data.log import Log
from alsolike.data.matrix import Band, Ranges
from alsolike.data.pair_counts import by_trigger, scattered
from alsolike.data.signals import Signals
from alsolike.data.traits import column_of, group_numbers
from alsolike.engine.shards import Shards
from alsolike.kernels.hashing import draws
from alsolike.kernels.pairs import Stretches, count_listed
from alsolike.models.neighbour_model import NeighbourModel
from alsolike.ranking.carousels import Plan
from alsolike.ranking.first_stage import Coded, FirstStage
from alsolike.ranking.learning import Learning, Learnt
from alsolike.ranking.lessons import Lesson
from alsolike.ranking.reranking import Findings, Reranking
from alsolike.ranking.windows import Window, random_rows, rules_for_learning, windows_of
from alsolike.scoring.recommender import Recommender
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer import Scorer
from alsolike.scoring.user_lists import UserLists
from alsolike.vectors.likeness import Filtered

logger = logging.getLogger(__name__)

RANKED = "ranked"


def carousel_lists(plan: Plan, log: Log, goal: Goal) -> Shards[UserLists]:
    """The lists' users are the trigger items."""
    return lists_and_findings(plan, log, goal)[0]


def lists_and_findings(plan: Plan, log: Log, goal: Goal) -> tuple[Shards[UserLists], Findings]:
    """Also what was measured while its ranker learnt, if it has one."""
    # Without its column `same` a carousel would be empty.
    goal = replace(goal, policy=plan.policy, leaks=[name for name in goal.leaks if name != plan.same])
    for step in plan.steps:
        if not isinstance(step, NeighbourModel):
            step.check_size(log, goal)

    log, in_tasks = goal.for_fitting(log), not any(step.needs_spark for step in plan.steps)
    coded = Coded.of(log, goal, plan.ranker.without_leaks(log, goal).left_out(log, goal)) if plan.ranker else None
    learnt = _learn(plan, plan.ranker, log, coded, in_tasks) if plan.ranker and coded else None
    second, findings = (learnt.second, learnt.findings) if learnt else (None, Findings())
    vectors = log.blocks.share(plan.alike.vectors(log, goal)) if plan.alike else None

    def lists_of(shelf: Shelf) -> Iterator[UserLists]:
        sources = shelf.sources
        if second and shelf.first:
            sources = {RANKED: Reranking(shelf.first, second), **sources}
        if plan.alike and vectors:
            sources = {name: Filtered(scorer, vectors.value, plan.alike) for name, scorer in sources.items()}
        return Recommender(shelf.items, sources).in_parts(shelf.triggers, shelf.rules, plan.k)

    def lists(log: Log) -> Shards[UserLists]:
        return _shelves(plan, log, goal, Rules.of(log, goal), coded).flat_map(lists_of)

    return log.flat_apply(lists) if in_tasks else lists(log), findings


def _learn(plan: Plan, learning: Learning, log: Log, coded: Coded, in_tasks: bool) -> Learnt:
    windows, goal = windows_of(log, coded.goal, learning.windows if learning.needs_labels else 0), coded.goal

    def lessons(log: Log, window: Window) -> Shards[Lesson]:
        past = log.before(window.start)
        ranges = Ranges.of_items(past)
        pairs = log.blocks.flat_map(lambda block: scattered(plan.sequel.pairs(block, goal, window.start), ranges))
        most = learning.sample // (len(windows) * ranges.size) + 1
        shelves = _shelves(plan, past, goal, rules_for_learning(past, goal), coded, pairs)
        return shelves.flat_map(lambda shelf: _lesson(shelf, window, most, learning.random_items))

    learnt = learning.learn(
        Lesson.joined(log.collect_each([partial(lessons, window=each) for each in windows], in_tasks))
    )
    if learnt.findings.recall:
        recall = ", ".join(f"{name} {value:.3f}" for name, value in learnt.findings.recall.items())
        logger.info(
            "  Recall of the candidates: %s. Leading features: %s", recall, ", ".join(learnt.findings.leading(5))
        )
    return learnt


def _lesson(shelf: "Shelf", window: Window, most: int, random_items: int) -> Iterator[Lesson]:
    """Of up to `most` triggers that led to a purchase. A candidate's gain is how often it was the one."""
    block, items = shelf.triggers, len(shelf.items)
    if not len(block) or shelf.first is None:
        return
    pairs, offsets = by_trigger(shelf.sequels, *shelf.bounds)
    place = block.item - shelf.bounds[0]
    led_on = np.flatnonzero(np.diff(offsets)[place])
    chosen = np.sort(led_on[np.argsort(draws(block.users.hashes[led_on], window.number))[:most]])
    if len(chosen):
        block = block.take(chosen)
        allowed = shelf.rules.allowed(block)
        drawn = [random_rows(block, allowed, random_items, window)] if random_items else []
        candidates = shelf.first.candidates(block, allowed, drawn)
        gain, wanted = count_listed(pairs, offsets, candidates.pairs.moved(place[chosen], len(offsets) - 1), items)
        lesson = Lesson.of(shelf.items, block, candidates, window.number, gain, wanted[place[chosen]], drawn)
        yield lesson.take(lesson.wanted > 0)


@dataclass(frozen=True)
class Shelf:
    """One range of items, and all that makes their lists. It does not leave its task."""

    bounds: tuple[int, int]
    items: Ids
    triggers: Block
    sources: dict[str, Scorer]
    rules: Rules
    first: FirstStage | None
    sequels: list[Stretches]


def _shelves(
    plan: Plan,
    log: Log,
    goal: Goal,
    rules: Rules,
    coded: Coded | None,
    sequels: Shards[tuple[int, Stretches]] | None = None,
) -> Shards[Shelf]:
    ranges, newest, steps = Ranges.of_items(log), log.summary.newest, plan.steps
    seen = {step.label: coded.as_seen_by(step, log) if coded else log for step in steps}
    whole = {step.label: step.fit(seen[step.label], goal) for step in steps if not isinstance(step, NeighbourModel)}
    pieces: Shards[Any] = sequels or ranges.each(log).map(lambda number: (number, None))
    weighers = {}
    for step in steps:
        if isinstance(step, NeighbourModel):
            links = step.links(seen[step.label], goal)
            weighers[step.label] = [link.weigher for link in links]
            for place, link in enumerate(links):
                pieces = pieces.union(link.bands.map(partial(_addressed, ranges, step.label, place)))
    has_list = log.catalogue.listed if plan.policy.listed_only and log.catalogue.listed is not None else log.known_items
    same = group_numbers(column_of(log.catalogue.attributes, plan.same, "items", "same")) if plan.same else None
    rules = replace(rules, barring_kinds=[TRIGGER], same=same, signals=Signals())
    shared = log.blocks.share((whole, weighers, rules, log.catalogue.ids, has_list, coded and coded.context(log)))

    def shelf(number: int, inbox: list[Any]) -> Shelf:
        whole, weighers, rules, ids, has_list, context = shared.value
        bands = {(part[0], part[1]): part[2] for part in inbox if type(part) is tuple}
        sources: dict[str, Scorer] = {}
        for step in steps:
            if isinstance(step, NeighbourModel):
                own = weighers[step.label]
                mine = [[bands[step.label, place]] for place in range(len(own))]
                sources[step.label] = step.scorer(own, mine, len(ids))
            else:
                sources[step.label] = whole[step.label]
        first, end = ranges.bounds(number)
        triggers = Block.of_triggers(first + np.flatnonzero(has_list[first:end]), ids, newest)
        stage = FirstStage(sources, {step.label: step.depth for step in steps}, *context) if context else None
        return Shelf(
            (first, end), ids, triggers, sources, rules, stage, [part for part in inbox if type(part) is Stretches]
        )

    return pieces.exchange(ranges.size, lambda piece: [piece], shelf)


def _addressed(ranges: Ranges, label: str, place: int, band: Band) -> tuple[int, tuple[str, int, Band]]:
    return ranges.number_of(band.first), (label, place, band)
