"""Lessons from past horizons: the first stage is fitted before each, and labelled by what users had in it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from alsolike import clock
from alsolike.data.block import Block
from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.data.policy import Policy
from alsolike.engine.shards import Shards
from alsolike.evaluation.cases import Cases, cases_at
from alsolike.kernels.hashing import draws, hashed_vectors
from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import Rows, look_up, row_numbers
from alsolike.ranking.baselines import baselines, fit_baselines
from alsolike.ranking.first_stage import FirstStage
from alsolike.ranking.lessons import JUDGED_DEPTH, MISS, Lesson, hit_worth
from alsolike.scoring.recommender import Recommender
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer import Allowed

_LEAST_PAST = 0.1


@dataclass(frozen=True)
class Window:
    number: int
    """From 1 for the latest."""
    start: int


def windows_of(log: Log, goal: Goal, most: int) -> list[Window]:
    """The last horizons, as far as each has a horizon and a tenth of the log's events before it."""
    horizon, end = clock.micros(goal.horizon), log.summary.newest + 1
    starts = np.array([end - number * horizon for number in range(1, most + 1)])
    starts = starts[starts >= log.summary.oldest + horizon]
    if not len(starts):
        return []
    ends = [*starts, end]
    *before, events = np.sum(log.blocks.map(lambda block: [np.sum(block.time < end) for end in ends]).collect(), axis=0)
    return [Window(n + 1, int(start)) for n, start in enumerate(starts) if before[n] >= max(_LEAST_PAST * events, 1)]


def rules_for_learning(past: Log, goal: Goal) -> Rules:
    """Only what was known then. An item that is listed and has no event yet is one that will have some."""
    policy = Policy(listed_only=False, active_within=goal.policy.active_within)
    rules = Rules.of(past, replace(goal, policy=policy))
    return replace(rules, boost=rules.boost * (past.summary.item_events > 0))


def random_rows(block: Block, allowed: Allowed, count: int, window: Window) -> Rows:
    """Up to `count` allowed items for each user."""
    items = np.flatnonzero(allowed.boost).astype(np.int32)
    picks = (hashed_vectors(block.users.hashes, count, window.number).ravel().astype(np.float64) + 1) / 2 * len(items)
    drawn = Rows(np.arange(len(block) + 1) * count, items[picks.astype(np.int64)], np.ones(len(picks), np.float32))
    return drawn.where(look_up(allowed.barred, drawn, block.item_count) == 0)


def user_lessons(
    log: Log,
    goal: Goal,
    window: Window,
    fit: Callable[[Log], FirstStage],
    users: int,
    random_items: int,
    validates: bool,
) -> Shards[Lesson]:
    """For about this many users who have a past and something to find. Random items come with those that were had.

    Only a window that `validates` has the baselines' hits.
    """
    cases = cases_at(log, window.start, goal)
    share = users / max(1, sum(cases.map(lambda part: np.count_nonzero(np.diff(part.past.offsets))).collect()))
    past = log.before(window.start)
    rules, newest = rules_for_learning(past, goal), past.summary.newest
    models = baselines(log, goal)
    simple, labels = fit_baselines(models, past, goal) if validates else {}, [model.label for model in models]
    shared = cases.share((fit(past), rules, log.catalogue.ids, simple))

    def lessons(part: Cases) -> Iterator[Lesson]:
        stage, rules, ids, simple = shared.value
        chosen = np.flatnonzero(
            (np.diff(part.past.offsets) > 0) & (draws(part.past.users.hashes, window.number) < share)
        )
        if not len(chosen) or not rules.boost.any():
            return
        block, truth = replace(part.past.take(chosen), newest=newest), part.truth.take(chosen)
        allowed = rules.allowed(block)
        drawn = [random_rows(block, allowed, random_items, window)] if random_items else []
        had = [truth.where(rules.boost[truth.columns] > 0)] if random_items else []
        candidates = stage.candidates(block, allowed, [*drawn, *had])
        pairs, parts = candidates.pairs, {"all": truth} | {name: rows.take(chosen) for name, rows in part.parts.items()}
        to_find = {name: np.diff(rows.offsets) for name, rows in parts.items()}
        worth, hits = hit_worth(to_find["all"]), partial(_hits, truth, parts.get("new", truth), block.item_count)
        gain = look_up(truth, pairs, block.item_count) * worth[row_numbers(pairs.offsets)]
        lesson = Lesson.of(ids, block, candidates, window.number, gain, worth * to_find["all"], drawn)
        theirs = {label: np.full((len(block), JUDGED_DEPTH), MISS) for label in labels}
        for label, sources in simple.items():
            lists = Recommender(ids, sources).lists(block, rules, JUDGED_DEPTH)
            theirs[label][np.nonzero(lists.items != NO_ITEM)] = hits(Ranked(lists.items, lists.scores).rows())
        yield replace(lesson, hits=hits(pairs), baselines={label: theirs[label].T for label in labels}, to_find=to_find)

    return cases.flat_map(lessons)


def _hits(truth: Rows, new: Rows, item_count: int, pairs: Rows) -> Array:
    """As in a Lesson."""
    is_hit, is_new = (look_up(rows, pairs, item_count) > 0 for rows in (truth, new))
    return np.where(is_hit, 2 * pairs.columns.astype(np.int64) + is_new, MISS)
