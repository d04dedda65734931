"""The base of the carousels' own models, which score pairs of items by a weighted sum of features.

The weights start from priors and are learnt on the log's last horizon.
"""

from abc import abstractmethod
from dataclasses import dataclass
from fnmatch import fnmatchcase
from operator import itemgetter
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import StringConstraints

from alsolike.carousels import exposure
from alsolike.carousels.likeness import Likeness
from alsolike.carousels.pair_rules import PairRules
from alsolike.carousels.pair_weights import Examples, Weight, learn_weights
from alsolike.carousels.trigger_pairs import Slicer, TriggerPairs, by_visit, for_triggers
from alsolike.dataset.attribute_encoding import column_of, group_numbers
from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges, RowBlock
from alsolike.dataset.names import require_name
from alsolike.engine.codec import packable
from alsolike.engine.shards import Shards
from alsolike.kernels.hashing import draws
from alsolike.kernels.jit import Array
from alsolike.kernels.lists import strongest
from alsolike.kernels.pair_evidence import Evidence
from alsolike.kernels.pair_features import reached
from alsolike.kernels.pairs import PairSlices
from alsolike.kernels.sparse import CsrMatrix, look_up, stack
from alsolike.metrics.ground_truth import in_horizon
from alsolike.models.neighbour_model import NeighbourModel, NeighbourTable
from alsolike.ranking.reranking import TrainingReport
from alsolike.ranking.windows import windows_of
from alsolike.scoring.goal import Goal
from alsolike.scoring.rule_settings import CarouselRuleSettings
from alsolike.scoring.trigger_filter import TriggerFilter

Columns = dict[str, Array]
_FEATURES = r"^((category|same|tags|words|price|popularity|lift|alike)\..+|title|meaning|id|users|sales|alike)$"
Feature = Annotated[str, StringConstraints(pattern=_FEATURES)]

_TRAINING_TRIGGERS = 1500
_EXPONENTS = -60, 60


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
    """float32[items]: the other candidates have the highest weight of pairs times this. 0 leaves an item out."""
    by_sales: Array
    """int32: the offered items, best seller first."""
    facts: Any
    """The model's own statistics."""


class PairModel(NeighbourModel):
    same: str | None = None
    """A column of `items`. Only items with the same value in it are neighbours."""
    weights: dict[Feature, float] | None = None
    """The weight of each feature, by the names that the job logs. By default they are learnt."""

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

    def may_have_labels(self, context: PairContext, triggers: Array, pairs: CsrMatrix) -> Array:
        """bool[entries]: the pairs that `slicer` can yield."""
        return np.ones(len(pairs.columns), bool)

    def finished(self, context: PairContext, rows: CsrMatrix) -> CsrMatrix:
        """Each trigger's neighbours, given best first, with the changes that depend on the others in the row."""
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
        rules, likeness = PairRules(log.known_items, by_trigger, None), Likeness.of(log)
        row_blocks = self.learnt(log, goal, likeness, rules)[0].row_blocks(log, goal, likeness, rules)
        return [NeighbourTable(self.weigher(log, goal), row_blocks.map(itemgetter(0)))]

    def learnt(self, log: Log, goal: Goal, likeness: Likeness, rules: PairRules) -> tuple[Self, TrainingReport]:
        """A copy with `weights`. The features come from before the last horizon, and the labels from its pairs."""
        if self.weights is not None or not (windows := windows_of(log, goal, 1)):
            return self.model_copy(update={"weights": self.weights or {}}), TrainingReport()
        past = log.before(start := windows[0].start)
        # An item without events is in today's catalogue because it is about to sell, which gives its labels away.
        active = past.summary.item_events > 0
        visits = (log.summary.item_events - past.summary.item_events) * active
        priority = draws(log.catalogue.ids.hashes, 0) / np.maximum(visits, 1e-9)
        chosen = (visits > 0) & (priority <= np.sort(priority)[:_TRAINING_TRIGGERS][-1])
        shared = log.blocks.share(self.context(past, goal, likeness, rules._replace(offered=rules.offered & active)))
        slicer = self.slicer(past, goal, likeness)

        def labels(block: Block) -> PairSlices:
            return by_visit(slicer(in_horizon(block, goal, start)))

        def examples(triggers: Array, own: TriggerPairs, later: TriggerPairs) -> Examples:
            evidence, features = self._candidates(shared.value, triggers, own)
            keep = self.may_have_labels(shared.value, triggers, evidence.pairs)
            truth = later.evidence(triggers, evidence.pairs.where(keep), shared.value.scale, 0)
            return Examples.of(truth, {name: values[keep] for name, values in features.items()})

        found = for_triggers([(past, slicer), (log, labels)], chosen, examples).collect()
        weights, report = learn_weights(Examples.joined([part for _, parts in found for part in parts]), self.prior)
        return self.model_copy(update={"weights": weights}), report

    def row_blocks(self, log: Log, goal: Goal, likeness: Likeness, rules: PairRules) -> Shards[tuple[RowBlock, Array]]:
        """The neighbours by `weights`, or else by the priors; and bool[entries], the pairs that no user has had."""
        known, ranges = log.known_items, Ranges.of_items(log)
        context = self.context(log, goal, likeness, rules._replace(offered=rules.offered & known))
        shared, sources = log.blocks.share(context), [(log, self.slicer(log, goal, likeness))]
        sample = known & (np.cumsum(known) <= exposure.SAMPLE)  # items are in the order of their hashes
        found = for_triggers(sources, sample, lambda triggers, own: self._scored(shared.value, triggers, own)[0])
        lists = stack([part for _, parts in found.collect() for part in parts])
        by_item = log.blocks.share((exposure.discounts(lists, context.by_sales, context.rules), known))

        def rows(triggers: Array, own: TriggerPairs) -> tuple[CsrMatrix, Array]:
            (scored, evidence), discounts = self._scored(shared.value, triggers, own), by_item.value[0]
            discounted = scored._replace(values=scored.values * discounts[scored.columns])
            best = strongest(discounted, self.neighbours, len(discounts))
            return best, look_up(evidence.pairs._replace(values=evidence.users), best, len(discounts)) == 0

        def row_block(numbered: tuple[int, list[tuple[CsrMatrix, Array]]]) -> tuple[RowBlock, Array]:
            (first, end), (parts, unseen) = ranges.bounds(numbered[0]), zip(*numbered[1], strict=True)
            all_rows = stack(parts).moved(np.flatnonzero(by_item.value[1][first:end]), end - first)
            return RowBlock(first, all_rows), np.concatenate(unseen)

        return for_triggers(sources, known, rows).map(row_block)

    def _candidates(self, context: PairContext, triggers: Array, own: TriggerPairs) -> tuple[Evidence, Columns]:
        proposed = reached(context.keys, context.postings, triggers, len(context.scale))
        evidence = own.evidence(triggers, proposed, context.scale, self.neighbours)
        if by_trigger := context.rules.by_trigger:
            evidence = evidence.where(by_trigger.passes(triggers, evidence.pairs))
        sound, features = self.features(context, triggers, evidence)
        if sound.all():
            return evidence, features
        kept = np.flatnonzero(sound)
        return evidence.where(sound), {name: values.take(kept) for name, values in features.items()}

    def _scored(self, context: PairContext, triggers: Array, own: TriggerPairs) -> tuple[CsrMatrix, Evidence]:
        """The best candidates, with a margin for the discounts that follow, and the evidence for all."""
        evidence, features = self._candidates(context, triggers, own)
        weights = {name: (self.weights or {}).get(name, self.prior(name).prior) for name in features}
        exponents = self.log_scores(context, evidence.pairs, features, weights)
        scored = evidence.pairs._replace(values=np.exp(exponents.clip(*_EXPONENTS)).astype(np.float32))
        return self.finished(
            context,
            strongest(context.rules.without_variants(scored), self.neighbours + exposure.DEPTH, len(context.scale)),
        ), evidence


def is_supported(evidence: Evidence) -> Array:
    """bool[entries]: three users have the pair, or two who are a good part of the trigger's. Else it may be luck."""
    all_users = evidence.all_users.repeat(np.diff(evidence.pairs.offsets))
    return (evidence.users >= 3) | ((evidence.users == 2) & (all_users <= 8))
