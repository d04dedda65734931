"""Training sets from past horizons: the first stage is fitted before each, and the events in it are the labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from alsolike import clock
from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.engine.shards import Shards
from alsolike.kernels.hashing import draws, hashed_vectors
from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, look_up, row_numbers
from alsolike.metrics.ground_truth import HeldOutUsers, held_out_at
from alsolike.ranking.baselines import baselines, fit_baselines
from alsolike.ranking.drawn_future import FUTURE, can_draw_future, with_drawn_future
from alsolike.ranking.first_stage import FirstStage
from alsolike.ranking.training_set import MISS, VALIDATION_DEPTH, TrainingSet, inverse_ideal_dcg
from alsolike.scoring.goal import Goal
from alsolike.scoring.rule_settings import RuleSettings
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer import ItemFilter
from alsolike.scoring.scorer_chain import ScorerChain

_LEAST_PAST = 0.1


@dataclass(frozen=True)
class TrainingWindow:
    number: int
    """From 1 for the latest."""
    start: int


def windows_of(log: Log, goal: Goal, most: int) -> list[TrainingWindow]:
    """Up to `most` of the last horizons. Each needs a horizon, and a tenth of the log's events, before it."""
    horizon, end = clock.micros(goal.horizon), log.summary.newest + 1
    starts = np.array([end - number * horizon for number in range(1, most + 1)])
    starts = starts[starts >= log.summary.oldest + horizon]
    if not len(starts):
        return []
    ends = [*starts, end]
    *before, events = np.sum(log.blocks.map(lambda block: [np.sum(block.time < end) for end in ends]).collect(), axis=0)
    return [
        TrainingWindow(n + 1, int(start)) for n, start in enumerate(starts) if before[n] >= max(_LEAST_PAST * events, 1)
    ]


def user_windows(log: Log, goal: Goal, most: int) -> list[TrainingWindow]:
    """The windows for users' lists, which in a log without times are drawn at random."""
    if can_draw_future(log, goal):
        return [TrainingWindow(number + 1, FUTURE) for number in range(most)]
    return windows_of(log, goal, most)


def rules_for_learning(past: Log, goal: Goal) -> Rules:
    """Only rules that do not leak. Items without events are excluded: being in today's catalogue gives them away."""
    rule_settings = RuleSettings(
        listed_only=False, one_per_product=False, active_within=goal.rule_settings.active_within
    )
    rules = Rules.of(past, replace(goal, rule_settings=rule_settings))
    return replace(rules, boost=rules.boost * (past.summary.item_events > 0))


def random_rows(block: Block, allowed: ItemFilter, count: int, window: TrainingWindow) -> CsrMatrix:
    """Up to `count` allowed items for each user."""
    items = np.flatnonzero(allowed.boost).astype(np.int32)
    picks = (hashed_vectors(block.users.hashes, count, window.number).ravel().astype(np.float64) + 1) / 2 * len(items)
    drawn = CsrMatrix(np.arange(len(block) + 1) * count, items[picks.astype(np.int64)], np.ones(len(picks), np.float32))
    return drawn.where(look_up(allowed.barred, drawn, block.item_count) == 0)


def user_training_sets(
    log: Log,
    goal: Goal,
    window: TrainingWindow,
    fit: Callable[[Log], FirstStage],
    users: int,
    random_items: int,
    validates: bool,
) -> Shards[TrainingSet]:
    """Training sets for about `users` test users with a history. Random negatives come with the ground-truth items.

    The baselines' hits are computed only if the window `validates`.
    """
    if not log.summary.dated:
        log = with_drawn_future(log, goal, window.number)
    held_out = held_out_at(log, window.start, goal)
    share = users / max(1, sum(held_out.map(lambda part: np.count_nonzero(np.diff(part.past.offsets))).collect()))
    past = log.before(window.start)
    rules, newest = rules_for_learning(past, goal), past.summary.newest
    models = baselines(log, goal)
    baseline_chains, labels = fit_baselines(models, past, goal) if validates else {}, [model.label for model in models]
    shared = held_out.share((fit(past), rules, log.catalogue.ids, baseline_chains))

    def training_sets(part: HeldOutUsers) -> Iterator[TrainingSet]:
        stage, rules, ids, baseline_chains = shared.value
        has_history = np.diff(part.past.offsets) > 0
        chosen = np.flatnonzero(has_history & (draws(part.past.users.hashes, window.number) < share))
        if not len(chosen) or not rules.boost.any():
            return
        block, truth = replace(part.past.take(chosen), newest=newest), part.truth.take(chosen)
        allowed = rules.allowed(block)
        drawn = [random_rows(block, allowed, random_items, window)] if random_items else []
        positives = [truth.where(rules.boost[truth.columns] > 0)] if random_items else []
        candidates = stage.candidates(block, allowed, [*drawn, *positives])
        pairs, parts = candidates.pairs, {"all": truth} | {name: rows.take(chosen) for name, rows in part.parts.items()}
        truth_sizes = {name: np.diff(rows.offsets) for name, rows in parts.items()}
        hit_gain, hits = (
            inverse_ideal_dcg(truth_sizes["all"]),
            partial(_hits, truth, parts.get("new", truth), block.item_count),
        )
        gain = look_up(truth, pairs, block.item_count) * hit_gain[row_numbers(pairs.offsets)]
        training_set = TrainingSet.of(ids, block, candidates, window.number, gain, hit_gain * truth_sizes["all"], drawn)
        baseline_hits = {label: np.full((len(block), VALIDATION_DEPTH), MISS) for label in labels}
        for label, scorers in baseline_chains.items():
            lists = ScorerChain(ids, scorers).lists(block, rules, VALIDATION_DEPTH)
            baseline_hits[label][np.nonzero(lists.items != NO_ITEM)] = hits(Ranked(lists.items, lists.scores).rows())
        by_rank = {label: baseline_hits[label].T for label in labels}
        yield replace(training_set, hits=hits(pairs), baselines=by_rank, truth_sizes=truth_sizes)

    return held_out.flat_map(training_sets)


def _hits(truth: CsrMatrix, new: CsrMatrix, item_count: int, pairs: CsrMatrix) -> Array:
    """Encodes the pairs as in `TrainingSet.hits`."""
    is_hit, is_new = (look_up(rows, pairs, item_count) > 0 for rows in (truth, new))
    return np.where(is_hit, 2 * pairs.columns.astype(np.int64) + is_new, MISS)
