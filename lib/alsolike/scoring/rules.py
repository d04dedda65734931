"""Which items a user may be shown, and in what mix. Rules act before the cut to k, so lists stay full."""

from dataclasses import dataclass, field, replace
from datetime import timedelta

import numpy as np

from alsolike import clock
from alsolike.dataset.attribute_encoding import column_of, hstack, members, unit_vectors
from alsolike.dataset.block import Block
from alsolike.dataset.item_groups import products
from alsolike.dataset.log import Log
from alsolike.dataset.signals import Signals
from alsolike.engine.codec import stored
from alsolike.kernels.assembly import Quotas, diversify
from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, row_numbers, sorted_sets, union
from alsolike.scoring.goal import Goal, check_dated
from alsolike.scoring.lists import CommonList
from alsolike.scoring.rule_settings import RuleSettings
from alsolike.scoring.scorer import ItemFilter
from alsolike.scoring.trigger_filter import TriggerFilter

stored("quotas", "groups width")(Quotas)

PINNED = "pinned"
_IMPRESSION_HORIZONS = 8.0
_FAILED_ELIGIBLE = "failed `eligible`"


@stored("variety", "vectors width weight pool")
@dataclass(frozen=True)
class MmrSettings:
    vectors: CsrMatrix
    width: int
    weight: float
    pool: int


@stored(
    "rules", "boost barring_kinds pinned quotas longest variety same signals impression_half_life sensitive if_eligible"
)
@dataclass(frozen=True)
class Rules:
    boost: Array
    """As in `ItemFilter`."""
    barring_kinds: list[str]
    """An item is excluded for a user who has an event of one of these kinds on it."""
    pinned: CommonList | None = None
    quotas: Quotas | None = None
    longest: int | None = None
    """The most items that any list can have within the quotas."""
    mmr: MmrSettings | None = None
    by_trigger: TriggerFilter | None = None
    """For a carousel, the rules that compare an item with the trigger."""
    signals: Signals = field(default_factory=Signals)
    impression_half_life: float | None = None
    sensitive: Array | None = None
    """bool[items]: the items that reasons keep quiet about."""
    if_eligible: Array | None = None
    """If there is a condition `eligible`: what `boost` would be if every item met it, as a restocked one does."""

    @staticmethod
    def of(log: Log, goal: Goal) -> "Rules":
        rule_settings, passing, pinned, mmr = goal.rule_settings, eligibility(log, goal), None, None
        meets = passing.pop(_FAILED_ELIGIBLE, None)
        any_stock = _boost(log, goal, passing)
        boost = any_stock if meets is None else any_stock * meets
        if rule_settings.pin:
            places = np.full(log.item_count + 1, np.nan, np.float32)
            places[numbers_of(rule_settings.pin, log)[::-1]] = np.arange(1, len(rule_settings.pin) + 1)
            pinned = CommonList(places[:-1])
        if diversity := rule_settings.diversity:
            vectors = unit_vectors(log.catalogue.attributes, diversity.by, log.known_items, "rules.diversity")
            mmr = MmrSettings(*vectors, diversity.weight, diversity.pool)
        quotas, longest = quotas_of(log, rule_settings, boost > 0)
        barring, half_life = [] if goal.repeats else goal.targets, _IMPRESSION_HORIZONS * clock.micros(goal.horizon)
        sensitive, if_eligible = _sensitive(log, goal), any_stock if meets is not None else None
        return Rules(
            boost, barring, pinned, quotas, longest, mmr, None, goal.signals, half_life, sensitive, if_eligible
        )

    @property
    def horizon(self) -> float:
        """In microseconds. Rules that were stored without it have the default."""
        return (self.impression_half_life or 0) / _IMPRESSION_HORIZONS or clock.micros(timedelta(days=7))

    @property
    def rejects(self) -> bool:
        """Whether some of a model's allowed items may not get into the list."""
        return self.quotas is not None or self.by_trigger is not None

    def for_pins(self) -> "Rules":
        """A pin obeys the rules that the user wrote on the trigger, but not what a preset keeps apart."""
        by_trigger = self.by_trigger and replace(self.by_trigger, apart=[])
        return replace(self, quotas=None, mmr=None, by_trigger=by_trigger)

    def allowed(self, block: Block) -> ItemFilter:
        """The item filter for a block from `signals.positives`."""
        seen, others = block.seen(self.barring_kinds), (self.signals.disliked_items(block), block.excluded)
        more = [rows for rows in others if rows is not None and len(rows.columns)]
        return ItemFilter(self.boost, union([seen, *more]) if more else seen)

    def reranked(self, ranked: Ranked, block: Block, picks: int) -> Ranked:
        """A model's best items, diversified for the first `picks` places, less those that fail `by_trigger`."""
        if mmr := self.mmr:
            diversify(ranked, mmr.vectors, mmr.width, mmr.weight, mmr.pool, picks)
        if self.by_trigger is None:
            return ranked
        items, pairs = ranked.items.copy(), ranked.rows()
        items[items != NO_ITEM] = np.where(self.by_trigger.passes(block.item, pairs), pairs.columns, NO_ITEM)
        order = np.argsort(items == NO_ITEM, axis=1, kind="stable")
        return Ranked(np.take_along_axis(items, order, 1), np.take_along_axis(ranked.scores, order, 1))


def numbers_of(ids: list[str], log: Log) -> Array:
    """Each id's number in the log's index, or -1."""
    return log.catalogue.ids.numbers_of(ids)


def eligibility(log: Log, goal: Goal) -> dict[str, Array]:
    """For each rule that excludes items, bool[items]: the items that pass it."""
    rule_settings, passing = goal.rule_settings.without(goal.leaks), {}
    if rule_settings.listed_only and log.catalogue.listed is not None:
        passing["not in `items`"] = log.catalogue.listed
    if rule_settings.eligible:
        passing[_FAILED_ELIGIBLE] = goal.matches[rule_settings.eligible].find(log.catalogue.ids) >= 0
    if rule_settings.active_within:
        check_dated("`rules.active_within`", log)
        start, signals = log.summary.newest - clock.micros(rule_settings.active_within), goal.signals

        def lately(block: Block) -> tuple[Array, None]:
            block = signals.positives(block)
            return block.item[block.time >= start], None

        passing["no event in `active_within`"] = log.sum_by_item(lately) > 0
    return passing


def _boost(log: Log, goal: Goal, passing: dict[str, Array]) -> Array:
    boost = np.logical_and.reduce([log.known_items, *passing.values()]).astype(np.float64)
    for rule in goal.rule_settings.without(goal.leaks).boost:
        items = log.catalogue.ids.find(goal.matches[rule.where]) if rule.where else numbers_of(rule.items or [], log)
        boost[items[items >= 0]] *= rule.factor
    return np.minimum(boost, 1e12).astype(np.float32)


def _sensitive(log: Log, goal: Goal) -> Array | None:
    """It holds even on a leaking column, as it changes no list. An item that is not in `items` might be sensitive."""
    if not (condition := goal.rule_settings.sensitive):
        return None
    matching = goal.matches[condition].find(log.catalogue.ids) >= 0
    return matching if log.catalogue.listed is None else matching | ~log.catalogue.listed


def quotas_of(log: Log, rule_settings: RuleSettings, allowed: Array) -> tuple[Quotas | None, int | None]:
    """The quotas, and the most of the `allowed` items that a list can have within them."""
    limits = [
        (*members(column_of(log.catalogue.attributes, name, "items", "rules.at_most")), quota)
        for name, quota in rule_settings.at_most.items()
    ]
    if rule_settings.one_per_product and (product := products(log.catalogue)) is not None:
        variants = np.flatnonzero(product >= 0)
        limits.append((sorted_sets(variants, product[variants], log.item_count), product.max() + 1, 1))
    if not limits:
        return None, None
    parts, most, longest = [], [], log.item_count
    for groups, count, quota in limits:
        sizes = np.bincount(groups.columns[allowed[row_numbers(groups.offsets)]], minlength=count)
        ungrouped = np.count_nonzero(allowed & (np.diff(groups.offsets) == 0))
        longest = min(longest, int(np.minimum(sizes, quota).sum() + ungrouped))
        parts.append((groups, count))
        most.append(np.full(count, quota, np.float32))
    groups, count = hstack(parts, log.item_count)
    return Quotas(groups._replace(values=np.concatenate(most)[groups.columns]), count), longest
