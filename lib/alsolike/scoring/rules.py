"""Which items a user may be shown, and in what mix. Rules act before the cut to k, so lists stay full."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from alsolike import clock
from alsolike.data.block import Block
from alsolike.data.goal import Goal, check_dated
from alsolike.data.ids import Ids
from alsolike.data.log import Log
from alsolike.data.policy import Policy
from alsolike.data.signals import Signals
from alsolike.data.traits import column_of, members, side_by_side, unit_vectors
from alsolike.engine.codec import packable
from alsolike.kernels.assembly import Quotas, diversify
from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import Rows, row_numbers, union
from alsolike.scoring.lists import CommonList
from alsolike.scoring.scorer import Allowed

packable("quotas")(Quotas)

PINNED = "pinned"
_IMPRESSION_HORIZONS = 8.0


@packable("variety")
@dataclass(frozen=True)
class Variety:
    vectors: Rows
    width: int
    weight: float
    pool: int


@packable("rules")
@dataclass(frozen=True)
class Rules:
    boost: Array
    """As in `Allowed`."""
    barring_kinds: list[str]
    """A user's event of one of these kinds bars its item for them."""
    pinned: CommonList | None = None
    quotas: Quotas | None = None
    longest: int | None = None
    """The most items that any list can have within the quotas."""
    variety: Variety | None = None
    same: Array | None = None
    """For a carousel, int32[items]: the group that an item must share with the trigger."""
    signals: Signals = field(default_factory=Signals)
    impression_half_life: float | None = None

    @staticmethod
    def of(log: Log, goal: Goal) -> "Rules":
        policy, boost, pinned, variety = goal.policy, _boost(log, goal), None, None
        if policy.pin:
            places = np.full(log.item_count + 1, np.nan, np.float32)
            places[numbers_of(policy.pin, log)[::-1]] = np.arange(1, len(policy.pin) + 1)
            pinned = CommonList(places[:-1])
        if diversity := policy.diversity:
            vectors = unit_vectors(log.catalogue.attributes, diversity.by, log.known_items, "rules.diversity")
            variety = Variety(*vectors, diversity.weight, diversity.pool)
        quotas, longest = _quotas(log, policy, boost > 0) if policy.at_most else (None, None)
        barring, half_life = [] if goal.repeats else goal.targets, _IMPRESSION_HORIZONS * clock.micros(goal.horizon)
        return Rules(boost, barring, pinned, quotas, longest, variety, None, goal.signals, half_life)

    @property
    def rejects(self) -> bool:
        """Whether some of a model's allowed items may not get into the list."""
        return self.quotas is not None or self.same is not None

    def allowed(self, block: Block) -> Allowed:
        """For a block of `signals.positives`."""
        seen, others = block.seen(self.barring_kinds), (self.signals.disliked_items(block), block.excluded)
        more = [rows for rows in others if rows is not None and len(rows.columns)]
        return Allowed(self.boost, union([seen, *more]) if more else seen)

    def arranged(self, ranked: Ranked, block: Block, picks: int) -> Ranked:
        """A model's best items in the order in which they are offered to the list, right as far as `picks`."""
        if variety := self.variety:
            diversify(ranked, variety.vectors, variety.width, variety.weight, variety.pool, picks)
        if self.same is None:
            return ranked
        wanted = self.same[block.item][:, None]
        items = np.where((self.same[ranked.items] == wanted) & (wanted >= 0), ranked.items, NO_ITEM)
        order = np.argsort(items == NO_ITEM, axis=1, kind="stable")
        return Ranked(np.take_along_axis(items, order, 1), np.take_along_axis(ranked.scores, order, 1))


def numbers_of(ids: list[str], log: Log) -> Array:
    """Each id's number in the log's index, or -1."""
    distinct, positions = Ids.encode(pa.array(ids, pa.string()))
    return np.append(log.catalogue.ids.find(distinct), -1)[positions]


def eligibility(log: Log, goal: Goal) -> dict[str, Array]:
    """For each rule that bars items, bool[items]: those that it lets through."""
    policy, passing = goal.policy.without(goal.leaks), {}
    if policy.listed_only and log.catalogue.listed is not None:
        passing["not in `items`"] = log.catalogue.listed
    if policy.eligible:
        passing["failed `eligible`"] = goal.matches[policy.eligible].find(log.catalogue.ids) >= 0
    if policy.active_within:
        check_dated("`rules.active_within`", log)
        start, signals = log.summary.newest - clock.micros(policy.active_within), goal.signals

        def lately(block: Block) -> tuple[Array, None]:
            block = signals.positives(block)
            return block.item[block.time >= start], None

        passing["no event in `active_within`"] = log.sum_by_item(lately) > 0
    return passing


def _boost(log: Log, goal: Goal) -> Array:
    boost = np.logical_and.reduce([log.known_items, *eligibility(log, goal).values()]).astype(np.float64)
    for rule in goal.policy.without(goal.leaks).boost:
        items = log.catalogue.ids.find(goal.matches[rule.where]) if rule.where else numbers_of(rule.items or [], log)
        boost[items[items >= 0]] *= rule.factor
    return np.minimum(boost, 1e12).astype(np.float32)


def _quotas(log: Log, policy: Policy, allowed: Array) -> tuple[Quotas, int]:
    parts, most, longest = [], [], log.item_count
    for name, quota in policy.at_most.items():
        groups, count = members(column_of(log.catalogue.attributes, name, "items", "rules.at_most"))
        sizes = np.bincount(groups.columns[allowed[row_numbers(groups.offsets)]], minlength=count)
        ungrouped = np.count_nonzero(allowed & (np.diff(groups.offsets) == 0))
        longest = min(longest, int(np.minimum(sizes, quota).sum() + ungrouped))
        parts.append((groups, count))
        most.append(np.full(count, quota, np.float32))
    groups, count = side_by_side(parts, log.item_count)
    return Quotas(groups._replace(values=np.concatenate(most)[groups.columns]), count), longest
