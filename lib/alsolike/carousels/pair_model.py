"""The base of the carousels' own models, which score pairs of items by a weighted sum of features.

The weights start from priors and are learnt on the log's last horizon.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from alsolike.carousels import exposure
from alsolike.carousels.likeness import Likeness
from alsolike.carousels.pair_weights import Examples, Weight, learn_weights
from alsolike.cooccurrence.pair_counts import by_trigger, scattered
from alsolike.dataset.attribute_encoding import column_of, group_numbers
from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges, RowBlock
from alsolike.dataset.names import require_name
from alsolike.engine.codec import packable
from alsolike.engine.shards import Shards
from alsolike.kernels.hashing import draws
from alsolike.kernels.heaps import Ranked, drain, empty_heaps
from alsolike.kernels.jit import Array
from alsolike.kernels.lists import strongest, top_from_own_lists
from alsolike.kernels.pair_evidence import Evidence, evidence_of
from alsolike.kernels.pair_features import reached
from alsolike.kernels.pairs import PairSlices
from alsolike.kernels.sparse import CsrMatrix, offsets_of, row_numbers, sorted_sets, stack
from alsolike.metrics.ground_truth import in_horizon
from alsolike.models.neighbour_model import NeighbourModel, NeighbourTable
from alsolike.ranking.reranking import TrainingReport
from alsolike.ranking.windows import windows_of
from alsolike.scoring.goal import Goal
from alsolike.scoring.rule_settings import CarouselRuleSettings
from alsolike.scoring.trigger_filter import TriggerFilter

T = TypeVar("T")
Columns = dict[str, Array]
Slicer = Callable[[Block], PairSlices]

_TRIGGERS_AT_ONCE = 2000
_TRAINING_TRIGGERS = 1500
_EXPONENTS = -60, 60


@packable("pair_rules")
class PairRules(NamedTuple):
    """The rules that a model applies before it cuts an item's neighbours, so that enough of them pass."""

    offered: Array
    """bool[items]."""
    by_trigger: TriggerFilter | None


@packable("pair_context")
@dataclass(frozen=True)
class PairContext:
    """What a task needs to know of all items."""

    likeness: Likeness
    rules: PairRules
    keys: CsrMatrix
    postings: CsrMatrix
    """The candidates that need no evidence of their own are keys[items, keys] × postings[keys, items]."""
    scale: Array
    """float32[items]: the other candidates are those with the highest weight of pairs times this."""
    facts: Any
    """The model's own statistics."""


class PairModel(NeighbourModel):
    same: str | None = None
    """A column of `items`. Only items with the same value in it are neighbours."""
    weights: dict[str, float] | None = None
    """The weight of each feature. By default they are learnt on the log's last horizon."""

    priors: ClassVar[dict[str, Weight]]
    """By glob pattern of the features' names. The first that matches applies."""

    @abstractmethod
    def slicer(self, log: Log, goal: Goal, likeness: Likeness) -> Slicer:
        """The pairs that are evidence."""

    @abstractmethod
    def context(self, log: Log, goal: Goal, likeness: Likeness, rules: PairRules) -> PairContext: ...

    @abstractmethod
    def features(self, context: PairContext, triggers: Array, evidence: Evidence) -> tuple[Array, Columns]:
        """bool[entries], which candidates are sound enough to list, and the features of all."""

    @abstractmethod
    def log_scores(self, context: PairContext, pairs: CsrMatrix, features: Columns, weights: dict[str, float]) -> Array:
        """float32[entries]."""

    def may_have_labels(self, context: PairContext, triggers: Array, pairs: CsrMatrix) -> Array | bool:
        """bool[entries]: the pairs that `slicer` can yield."""
        return True

    def varied(self, context: PairContext, rows: CsrMatrix) -> CsrMatrix:
        """Each trigger's neighbours, given best first, with any discounts for being like an earlier one."""
        return rows

    def apart(self, log: Log) -> list[Array]:
        """Groups of items, within which no item is another's neighbour."""
        return []

    def prior(self, feature: str) -> Weight:
        return next(weight for pattern, weight in self.priors.items() if fnmatchcase(feature, pattern))

    @property
    def grouped_by(self) -> str | None:
        return self.same

    def same_groups(self, log: Log) -> Array | None:
        return group_numbers(column_of(log.catalogue.attributes, self.same, "items", "same")) if self.same else None

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        if self.same:
            require_name(log.catalogue.names, self.same, "items", f"{self.label}.same")

    def most_pairs(self, log: Log) -> Array:
        return log.known_items * self.neighbours

    def neighbour_tables(self, log: Log, goal: Goal) -> list[NeighbourTable]:
        by_trigger = TriggerFilter.of(CarouselRuleSettings(), log, self.same_groups(log), self.apart(log))
        rules, likeness = PairRules(log.known_items, by_trigger), Likeness.of(log)
        return [self.learnt(log, goal, likeness, rules)[0].table(log, goal, likeness, rules)]

    def learnt(self, log: Log, goal: Goal, likeness: Likeness, rules: PairRules) -> tuple[Self, TrainingReport]:
        """A copy with `weights`. The features come from before the last horizon, and the labels from its pairs."""
        if self.weights is not None or not (windows := windows_of(log, goal, 1)):
            return self.model_copy(update={"weights": self.weights or {}}), TrainingReport()
        past = log.before(start := windows[0].start)
        visits = (log.summary.item_events - past.summary.item_events) * (past.summary.item_events > 0)
        priority = draws(log.catalogue.ids.hashes, 0) / np.maximum(visits, 1e-9)
        chosen = (visits > 0) & (priority <= np.sort(priority)[:_TRAINING_TRIGGERS][-1])
        context = self.context(
            past, goal, likeness, rules._replace(offered=rules.offered & (past.summary.item_events > 0))
        )
        slicer = self.slicer(past, goal, likeness)

        def labels(block: Block) -> PairSlices:
            """Each trigger event has a weight of 1 to share among its pairs."""
            found = slicer(in_horizon(block, goal, start))
            return with_weights(found, 1 / np.maximum(found.stop - found.start - 1, 1))

        def examples(context: PairContext, triggers: Array, own: _Slices, later: _Slices) -> Examples:
            evidence, features = self._candidates(context, triggers, own)
            keep = np.ones(len(evidence.users), bool) & self.may_have_labels(context, triggers, evidence.pairs)
            truth = later.evidence(triggers, evidence.pairs.where(keep), context.scale, 0)
            return Examples.of(triggers, truth, {name: values[keep] for name, values in features.items()})

        parts = _by_ranges(log, [(past, slicer), (log, labels)], context, chosen, examples).collect()
        weights, report = learn_weights([each for _, some in parts for each in some], self.prior)
        return self.model_copy(update={"weights": weights}), report

    def table(self, log: Log, goal: Goal, likeness: Likeness, rules: PairRules) -> NeighbourTable:
        known, depth, items = log.known_items, self.neighbours, log.item_count
        context = self.context(log, goal, likeness, rules._replace(offered=rules.offered & known))
        sources = [(log, self.slicer(log, goal, likeness))]

        def top(context: PairContext, triggers: Array, own: _Slices) -> CsrMatrix:
            return strongest(self._scored(context, triggers, own), exposure.DEPTH, items)

        sample = known & (np.cumsum(known) <= exposure.SAMPLE)  # items are in the order of their hashes
        lists = [each for _, some in _by_ranges(log, sources, context, sample, top).collect() for each in some]
        discounts = exposure.exposure_discounts(_ranked(stack(lists)), context.rules.offered)
        shared = log.blocks.share((discounts, known))

        def rows(context: PairContext, triggers: Array, own: _Slices) -> CsrMatrix:
            scored = self._scored(context, triggers, own)
            return strongest(scored._replace(values=scored.values * shared.value[0][scored.columns]), depth, items)

        def row_block(part: tuple[tuple[int, int], list[CsrMatrix]]) -> RowBlock:
            (first, end), parts = part
            found = stack([sorted_sets(np.empty(0, np.int32), np.empty(0, np.int32), 0), *parts])
            lengths = np.zeros(end - first, np.int64)
            lengths[shared.value[1][first:end]] = np.diff(found.offsets)
            return RowBlock(first, found._replace(offsets=offsets_of(lengths)))

        return NeighbourTable(self.weigher(log, goal), _by_ranges(log, sources, context, known, rows).map(row_block))

    def _candidates(self, context: PairContext, triggers: Array, own: "_Slices") -> tuple[Evidence, Columns]:
        offered, by_trigger = context.rules
        proposed = reached(context.keys, context.postings, triggers, len(offered))
        evidence = own.evidence(triggers, proposed, context.scale * offered, self.neighbours)
        if by_trigger:
            evidence = evidence.where(by_trigger.passes(triggers, evidence.pairs))
        sound, features = self.features(context, triggers, evidence)
        if sound.all():
            return evidence, features
        kept = np.flatnonzero(sound)
        return evidence.where(sound), {name: values.take(kept) for name, values in features.items()}

    def _scored(self, context: PairContext, triggers: Array, own: "_Slices") -> CsrMatrix:
        """The best candidates, with a margin for the discounts that follow."""
        evidence, features = self._candidates(context, triggers, own)
        weights = {name: (self.weights or {}).get(name, self.prior(name).prior) for name in features}
        exponents = self.log_scores(context, evidence.pairs, features, weights)
        scored = evidence.pairs._replace(values=np.exp(exponents.clip(*_EXPONENTS)).astype(np.float32))
        return self.varied(context, strongest(scored, self.neighbours + exposure.DEPTH, len(context.scale)))


def with_weights(pair_slices: PairSlices, weights: Array) -> PairSlices:
    """With these weights on the trigger events, for `kernels.pair_evidence`."""
    return pair_slices._replace(marks=np.column_stack([weights, weights]).astype(np.float32))


def is_supported(evidence: Evidence) -> Array:
    """bool[entries]: three users have the pair, or two who are a good part of the trigger's. Else it may be luck."""
    all_users = evidence.all_users.repeat(np.diff(evidence.pairs.offsets))
    return (evidence.users >= 3) | ((evidence.users == 2) & (all_users <= 8))


def best_sellers(keys: CsrMatrix, width: int, sales: Array, offered: Array, depth: int) -> CsrMatrix:
    """postings[width, items]: the `depth` best-selling offered items with each key of keys[items, width]."""
    order = np.flatnonzero(offered)
    order = order[np.argsort(-sales[order], kind="stable")]
    rows = keys.take(order)
    items, by_key = order[row_numbers(rows.offsets)].astype(np.int32), np.argsort(rows.columns, kind="stable")
    offsets = offsets_of(np.bincount(rows.columns, minlength=width))
    return CsrMatrix(offsets, items[by_key], rows.values[by_key]).first(depth)


def as_keys(groups: Array) -> tuple[CsrMatrix, int]:
    """keys[items, width], from int32[items] with -1 for none."""
    present = groups >= 0
    rows = CsrMatrix(offsets_of(present), groups[present].astype(np.int32), np.ones(present.sum(), np.float32))
    return rows, int(groups.max(initial=-1)) + 1


class _Slices(NamedTuple):
    """The pairs of one range of items, grouped by trigger."""

    pair_slices: PairSlices
    offsets: Array
    first: int

    def evidence(self, triggers: Array, given: CsrMatrix, scale: Array, depth: int) -> Evidence:
        spans = self.offsets[(triggers - self.first)[:, None] + np.arange(2)]
        return evidence_of(self.pair_slices, spans, triggers, given, scale.astype(np.float32), empty_heaps(1, depth))


def _by_ranges(
    log: Log, sources: list[tuple[Log, Slicer]], context: PairContext, chosen: Array, function: Callable[..., T]
) -> Shards[tuple[tuple[int, int], list[T]]]:
    """For each range of items: its bounds, and function(context, some chosen triggers, each source's pairs)."""
    ranges, shared, wanted = Ranges.of_items(log), log.blocks.share(context), log.blocks.share(chosen)

    def messages(source: int, slicer: Slicer) -> Callable[[Block], Iterator[tuple[int, tuple[int, PairSlices]]]]:
        def split(block: Block) -> Iterator[tuple[int, tuple[int, PairSlices]]]:
            found = slicer(block)
            for number, part in scattered(found.take(np.flatnonzero(wanted.value[found.item])), ranges):
                yield number, (source, part)

        return split

    count = len(sources)

    def merge(number: int, received: list[tuple[int, PairSlices]]) -> tuple[tuple[int, int], list[T]]:
        first, end = ranges.bounds(number)
        grouped = (by_trigger([part for origin, part in received if origin == n], first, end) for n in range(count))
        slices = [_Slices(*each, first) for each in grouped]
        received.clear()
        triggers = (first + np.flatnonzero(wanted.value[first:end])).astype(np.int32)
        parts = (triggers[at : at + _TRIGGERS_AT_ONCE] for at in range(0, len(triggers), _TRIGGERS_AT_ONCE))
        return (first, end), [function(shared.value, part, *slices) for part in parts]

    first, *rest = (source.blocks.flat_map(messages(n, slicer)) for n, (source, slicer) in enumerate(sources))
    return (first.union(rest[0]) if rest else first).exchange(ranges.size, lambda message: [message], merge)


def _ranked(rows: CsrMatrix) -> Ranked:
    heaps = empty_heaps(rows.height, exposure.DEPTH)
    top_from_own_lists(rows, np.ones(rows.columns.max(initial=0) + 1, np.float32), rows.first(0), heaps)
    return drain(heaps)
