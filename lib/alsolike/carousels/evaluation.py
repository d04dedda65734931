"""A carousel's coverage, and its recall of what was bought after the trigger."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from alsolike.carousels.trigger_pairs import TriggerPairs, by_visit
from alsolike.cooccurrence.pair_counts import by_trigger, scattered
from alsolike.cooccurrence.scopes import Kinds, Scope
from alsolike.dataset.block import Block
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges
from alsolike.engine.codec import packable
from alsolike.engine.shards import Shards
from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array
from alsolike.kernels.pairs import PairSlices, count_listed
from alsolike.kernels.sparse import CsrMatrix, offsets_of, row_numbers
from alsolike.metrics.ground_truth import in_horizon
from alsolike.metrics.measures import Metric
from alsolike.metrics.verdicts import BASELINE
from alsolike.scoring.goal import Goal
from alsolike.scoring.user_lists import UserLists

_SAMPLES = 4
_METRICS = ("coverage", "coverage_by_traffic", "recall", "tail_recall")
_BEST_SELLING_SHARE, _MOST_BEST_SELLERS = 0.01, 50


@dataclass(frozen=True)
class CarouselTruth:
    """A carousel's ground truth: which target events count as following from which trigger events."""

    scope: Scope
    triggers: Kinds

    def pairs(self, block: Block, goal: Goal, as_of: int) -> PairSlices:
        """The (trigger, target) pairs in the horizon after `as_of`."""
        return self.scope.pairing(in_horizon(block, goal, as_of), self.triggers, goal.targets).pair_slices()

    def visits(self, block: Block, goal: Goal, as_of: int) -> Array:
        """The item of each trigger event in that horizon."""
        ahead = in_horizon(block, goal, as_of)
        return ahead.item if self.triggers is None else ahead.item[ahead.is_kind(self.triggers)]


@dataclass(frozen=True)
class CarouselResult:
    name: str
    metrics: list[Metric]
    samples: list[tuple[int, list[tuple[int, str]]]]
    """Some triggers, each with its (item, source). Items are numbers in the log's index."""
    baselines: dict[str, list[Metric]] = field(default_factory=dict)
    """Each baseline's metrics for the slice `all`, by label."""

    @property
    def all_metrics(self) -> list[Metric]:
        return [*self.metrics, *(row for rows in self.baselines.values() for row in rows)]

    def beside(self, baselines: "dict[str, CarouselResult]") -> "CarouselResult":
        rows = {
            label: [replace(row, model=f"{row.model} {label}{BASELINE}") for row in each.metrics if row.slice == "all"]
            for label, each in baselines.items()
        }
        return replace(self, baselines=rows)


@packable("carousel_traffic")
class _Traffic(NamedTuple):
    pairs: PairSlices
    visits: Array


@packable("carousel_rows")
class _ListRows(NamedTuple):
    triggers: Array
    items: Array
    sources: Array
    steps: list[str]


@packable("carousel_sample")
class _Sample(NamedTuple):
    visits: int
    trigger: int
    related: list[tuple[int, str]]


@packable("carousel_tally")
class _Counts(NamedTuple):
    """The counts for one range of triggers."""

    steps: list[str]
    """Empty if the range has no lists."""
    totals: Array
    """The metrics' denominators: the triggers, of trigger events, and of all and of the tail's pairs."""
    reached: Array
    """float64[steps, metrics]: the numerators, counting the items of each step and of the steps before it."""
    samples: list[_Sample]


def best_sellers(log: Log, goal: Goal, as_of: int) -> Array:
    """int32: the few items with the most target events before `as_of`. All others are the tail."""
    events = log.sum_by_item(lambda block: (block.item[block.is_kind(goal.targets) & (block.time < as_of)], None))
    count = min(int(_BEST_SELLING_SHARE * np.count_nonzero(events)), _MOST_BEST_SELLERS)
    return np.argsort(-events, kind="stable")[:count].astype(np.int32)


def evaluate_carousel(
    name: str, lists: Shards[UserLists], items: Ids, k: int, truth: CarouselTruth, log: Log, goal: Goal, as_of: int
) -> CarouselResult:
    """`lists` were made at `as_of` on the item index `items`. `log` includes the horizon after `as_of`.

    A step's metrics count its items and those of earlier steps, so the last step's metrics are the carousel's.
    """
    ranges, best = Ranges.of_items(log), best_sellers(log, goal, as_of)
    found = log.catalogue.ids.find(items)  # an item that has left the log gets the number after the last
    shared = log.blocks.share((log.catalogue.ids, np.where(found < 0, log.item_count, found)))

    def split(part: Block | UserLists) -> Iterator[tuple[int, _Traffic | _ListRows]]:
        if isinstance(part, Block):
            visits = truth.visits(part, goal, as_of)
            in_range = dict(ranges.split(visits))
            for number, pairs in scattered(truth.pairs(part, goal, as_of), ranges):
                yield number, _Traffic(pairs, visits[in_range[number]])
            return
        index, new_numbers = shared.value
        triggers = index.find(part.users)
        listed = np.where(part.items == NO_ITEM, NO_ITEM, new_numbers[part.items]).astype(np.int32)
        known = np.flatnonzero(triggers >= 0)
        for number, rows in ranges.split(triggers[known]):
            rows = known[rows]
            yield number, _ListRows(triggers[rows], listed[rows, :k], part.sources[rows, :k], part.source_names)

    def merge(number: int, messages: list[Any]) -> _Counts:
        return _count(messages, *ranges.bounds(number), k, len(shared.value[0]), best)

    by_range = log.blocks.union(lists).exchange(ranges.size, split, merge).collect()
    steps = next((counts.steps for counts in by_range if counts.steps), [])
    totals = np.sum([counts.totals for counts in by_range], axis=0)
    reached = np.sum([counts.reached for counts in by_range if counts.steps], axis=0)
    slices = {"all": len(steps) - 1} | {f"step={label}": step for step, label in enumerate(steps)}
    metrics = [
        Metric(f"related.{name}", metric, k, label, float(count / total), None, None, int(np.ceil(total)))
        for label, step in (slices.items() if steps else ())
        for metric, count, total in zip(_METRICS, reached[step], totals, strict=True)
        if total
    ]
    return CarouselResult(name, metrics, _pick_samples([sample for counts in by_range for sample in counts.samples]))


def _count(messages: list[_Traffic | _ListRows], first: int, end: int, k: int, items: int, best: Array) -> _Counts:
    pairs, visited = zip(*(part for part in messages if isinstance(part, _Traffic)), strict=True)
    visits = np.bincount(np.concatenate(visited) - first, minlength=end - first)
    listed, sources = np.full((end - first, k), NO_ITEM, np.int32), np.zeros((end - first, k), np.uint8)
    is_trigger, steps = np.zeros(end - first, bool), []
    for part in messages:
        if isinstance(part, _ListRows):
            rows, width, steps = part.triggers - first, part.items.shape[1], part.steps
            listed[rows, :width], sources[rows, :width], is_trigger[rows] = part.items, part.sources, True
    present, entries = listed != NO_ITEM, Ranked(listed, np.zeros(listed.shape, np.float32)).rows()
    grouped, offsets = by_trigger(list(pairs), first, end)
    hits, truth_sizes = count_listed(grouped, offsets, entries, items + 1)
    (tail_hits, tail_size), reached = (
        _in_tail(TriggerPairs(by_visit(grouped), offsets, first), entries, best, items, k),
        [],
    )
    for step in range(len(steps)):
        full, so_far = (present & (sources <= step)).all(axis=1), sources[present] <= step
        reached.append([full.sum(), visits[full].sum(), hits[so_far].sum(), tail_hits[so_far].sum()])

    def sample(row: int) -> _Sample:
        related = zip(listed[row][present[row]], sources[row][present[row]], strict=True)
        return _Sample(visits[row], first + row, [(item, steps[source]) for item, source in related])

    triggers = np.flatnonzero(is_trigger)
    busiest = triggers[np.argsort(-visits[triggers], kind="stable")]
    samples = [sample(row) for row in dict.fromkeys([*busiest[:_SAMPLES], *triggers[:_SAMPLES]])]
    totals = np.array([len(triggers), visits.sum(), truth_sizes.sum(), tail_size])
    return _Counts(steps, totals, np.array(reached, np.float64), samples)


def _in_tail(truth: TriggerPairs, entries: CsrMatrix, best: Array, items: int, k: int) -> tuple[Array, float]:
    """The weight of each listed pair and of all pairs, where those with a best seller weigh 0.

    Only a list's first k / 2 other items count, so that it neither gains nor loses by the best sellers that it holds.
    """
    triggers, none = truth.first + np.arange(entries.height, dtype=np.int32), np.zeros(items + 1, np.float32)
    listed = truth.evidence(triggers, entries, none, 0)
    all_best = Ranked(np.tile(best, (entries.height, 1)), np.zeros((entries.height, len(best)), np.float32)).rows()
    of_best = truth.evidence(triggers, all_best, none, 0).pairs.values.sum(dtype=np.float64)
    in_tail = ~np.isin(entries.columns, best)
    earlier = offsets_of(in_tail)
    counted = in_tail & (earlier[:-1] - earlier[entries.offsets[row_numbers(entries.offsets)]] < k / 2)
    return listed.pairs.values * counted, round(listed.total.sum(dtype=np.float64) - of_best, 3)


def _pick_samples(samples: list[_Sample]) -> list[tuple[int, list[tuple[int, str]]]]:
    """The busiest triggers, then a random few: items are numbered by hash, so the lowest numbers are a sample."""
    busiest = sorted(samples, key=lambda sample: -sample.visits)[:_SAMPLES]
    others = sorted((sample for sample in samples if sample not in busiest), key=lambda sample: sample.trigger)
    return [(sample.trigger, sample.related) for sample in [*busiest, *others[:_SAMPLES]]]
