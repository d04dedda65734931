from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from alsolike import clock
from alsolike.carousels.kinds import Kinds
from alsolike.carousels.likeness import SAME_TITLE, TITLE, Likeness
from alsolike.carousels.pair_model import Columns, PairContext, PairModel, is_supported
from alsolike.carousels.pair_rules import PairRules
from alsolike.carousels.pair_weights import Weight
from alsolike.carousels.postings import as_keys, best_sellers
from alsolike.carousels.trigger_pairs import Slicer
from alsolike.cooccurrence.scopes import Scope
from alsolike.dataset.block import Block
from alsolike.dataset.confidence import EVENT_COUNTS
from alsolike.dataset.item_groups import category_levels, product_types
from alsolike.dataset.log import Log
from alsolike.engine.codec import packable
from alsolike.kernels.jit import Array
from alsolike.kernels.lists import strongest
from alsolike.kernels.pair_evidence import Evidence, sums_by_group
from alsolike.kernels.pairs import PairSlices
from alsolike.kernels.sparse import CsrMatrix, offsets_of, row_numbers
from alsolike.models.cooccurrence import SomeKinds
from alsolike.ranking.blend import blended
from alsolike.scoring.goal import Goal, check_dated, check_kinds_count, check_kinds_occur

_HALF_LIVES = (0.25, 1, 4)
_PRIOR_WEIGHTS = {"thin": 0.1, "solid": 2.0}
_LEAST_LOG_LIFT = 0.1
_BY_KIND, _SELLERS = 70, 6000
_POPULARITY_POWER = 0.8
_EXCESS = 0.5
_HABITS, _SIZE, _PAIR_SCALE = 0.25, 0.25, 1.7
"""A pair weighs 1 / (scale × the user's repeats^habits × the other items in its basket^size)."""
_STAPLES = 0.3
_SAME_TYPE_AGAIN = 0.65
_ALTERNATIVES = Weight(1, 1)


@packable("association_facts")
@dataclass(frozen=True)
class _Facts:
    kinds: Kinds
    category_lifts: Array
    kind_lifts: Array
    popularity: dict[str, Array]
    """float32[items] logarithms of shares: of all pairs, and of recent events."""
    staples: Array
    """float32[items]: 0, or a discount on those logarithms for the very best sellers, which need no carousel."""


class Association(Scope, PairModel):
    """Items that go with the trigger more often than chance. Thin evidence is shrunk towards that of its kind."""

    type: Literal["association"] = "association"
    trigger: SomeKinds = None
    """The kind, or kinds, of the trigger event. Defaults to all kinds."""
    result: SomeKinds = None
    """The kind, or kinds, of the event on the recommended item. Defaults to all kinds."""
    substitutes: bool = True
    """Whether an item's substitutes may be its neighbours. With false, those of its type of product never are, and
    others that look like substitutes need evidence of their own."""

    priors: ClassVar[dict[str, Weight]] = {
        "popularity.pairs": Weight(0.45, 0.2),
        "popularity.*": Weight(0.16, 0.1),
        "lift.category": Weight(0.9, 0.5),
        "lift.kind": Weight(0.9, 0.5),
        "lift.*": Weight(0.5, 0.1),
        "alike": Weight(0, -2),
        "*": Weight(0),
    }

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        if self._scope(log).needs_time:
            check_dated(f"`{self.label}`", log, ", or use `window: all` or `basket`")
        check_kinds_occur(self.label, kinds := [*(self.trigger or ()), *(self.result or ())], log)
        check_kinds_count(self.label, kinds, goal)

    def prior(self, feature: str) -> Weight:
        return _ALTERNATIVES if feature == "alike" and self.substitutes else super().prior(feature)

    def apart(self, log: Log) -> list[Array]:
        types = None if self.substitutes else product_types(category_levels(log.catalogue))
        return [] if types is None else [types]

    def slicer(self, log: Log, goal: Goal, likeness: Likeness) -> Slicer:
        """An event weighs less the older it is, the larger its basket, and the more often its user repeats it."""
        half_life = max(32 * clock.micros(goal.horizon), (log.summary.newest - log.summary.oldest) / 1.5)
        ageing, scope = replace(EVENT_COUNTS, half_life=float(half_life)), self._scope(log)

        def pair_slices(block: Block) -> PairSlices:
            paired = scope.pairing(block, self.trigger, self.result).capped(1)
            ages, shares = ageing.events(paired.block), np.asarray(paired.shares, np.float32)
            # A habit says something about an item, but next to nothing about its whole kind.
            found = paired.marked(np.column_stack([ages * shares**_HABITS, ages * shares]))
            partners = found.stop - found.start
            found = found._replace(
                marks=found.marks / (_PAIR_SCALE * np.maximum(partners - 1, 1) ** _SIZE).astype(np.float32)[:, None]
            )
            return found.take(np.flatnonzero((partners > 1) | (found.context[found.start] != found.item)))

        return pair_slices

    def context(self, log: Log, goal: Goal, likeness: Likeness, rules: PairRules) -> PairContext:
        kinds = Kinds.of(likeness, log.summary.item_events)
        partners, recent, *by_kinds = self._sums(log, goal, likeness, kinds)
        known = log.known_items
        popularity = {"popularity.pairs": _log_shares(partners, known, 0.05)}
        for half_life, users in zip(_HALF_LIVES, recent, strict=True):
            popularity[f"popularity.half_life_{half_life:g}"] = _log_shares(users, known, 0.3)
        now = np.mean(list(popularity.values()), axis=0)
        above = np.maximum(now - np.sort(now)[-1 - int(np.sqrt(np.count_nonzero(partners)) / 6)], 0)
        facts = _Facts(kinds, *kinds.log_lifts(*by_kinds), popularity, -(1 + _STAPLES) * above)
        now = now + facts.staples
        keys = as_keys(np.where(kinds.of_items > 0, kinds.of_items, -1))
        postings = self._by_kind(facts, likeness, now, rules.in_order_of(now, log.summary.item_events > 0))
        scale = np.exp(_POPULARITY_POWER * now - popularity["popularity.pairs"]) * rules.offered
        by_sales = rules.in_order_of(recent[1])
        return PairContext(likeness, rules, keys, postings, scale, by_sales, facts)

    def features(self, context: PairContext, triggers: Array, evidence: Evidence) -> tuple[Array, Columns]:
        facts, pairs, lengths = context.facts, evidence.pairs, np.diff(evidence.pairs.offsets)
        features = {name: values.take(pairs.columns) for name, values in facts.popularity.items()}
        own, other = facts.kinds.of_items[triggers], facts.kinds.of_items.take(pairs.columns)
        categories = facts.kinds.categories
        features["lift.category"] = _cells(facts.category_lifts, categories[own], lengths, categories.take(other))
        features["lift.kind"] = _cells(facts.kind_lifts, own, lengths, other)
        by_chance = evidence.total.repeat(lengths) * np.exp(features["popularity.pairs"])
        prior_lift = features["lift.category"] + features["lift.kind"]
        expected, supported = by_chance * np.exp(prior_lift), is_supported(evidence)
        for name, prior_weight in _PRIOR_WEIGHTS.items():
            features[f"lift.{name}"] = np.log((pairs.values + prior_weight) / (expected + prior_weight))
        described = dict(context.likeness.features(triggers, pairs))
        alike = _are_alike(described, context.likeness, len(other))
        for name, values in described.items():
            if not name.startswith("category."):
                features[name] = values
            if name.startswith(("same.", "price.point")):
                features[f"alike.{name}"] = values * alike
        features["alike"] = alike.astype(np.float32)
        by_kind, by_itself = prior_lift > _LEAST_LOG_LIFT, pairs.values > by_chance
        return (by_itself & (supported | by_kind)) | (by_kind & (self.substitutes | ~alike)), features

    def log_scores(self, context: PairContext, pairs: CsrMatrix, features: Columns, weights: dict[str, float]) -> Array:
        """By how much the trigger raises the item's chance. What everybody takes anyway scores little."""
        popular = {name: weight for name, weight in weights.items() if name.startswith("popularity.")}
        others = {name: weight for name, weight in weights.items() if name not in popular}
        popularity, lift = (blended(each, features.__getitem__, len(pairs.columns)) for each in (popular, others))
        return _excess(popularity + context.facts.staples.take(pairs.columns), lift)

    def finished(self, context: PairContext, rows: CsrMatrix) -> CsrMatrix:
        """Spaghetti should lead to a sauce, mince and cheese, rather than to three sauces."""
        kinds = context.facts.kinds
        if self.substitutes or not kinds.is_type.any():
            return rows
        types = np.where(kinds.is_type, np.arange(len(kinds.is_type)), -1)[kinds.of_items[rows.columns]]
        keys = row_numbers(rows.offsets).astype(np.int64) << 32 | (types + 1)
        order = np.argsort(keys, kind="stable")
        earlier = np.empty(len(keys), np.float32)
        earlier[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
        return rows._replace(
            values=rows.values * np.float32(_SAME_TYPE_AGAIN) ** np.minimum(earlier * (types >= 0), 20)
        )

    def _scope(self, log: Log) -> Scope:
        """A log without timestamps has no event order, so its default window is the whole history."""
        keys = self.model_dump(include=set(Scope.model_fields))
        return Scope(**keys | ({} if log.summary.dated or "window" in self.model_fields_set else {"window": "all"}))

    def _sums(self, log: Log, goal: Goal, likeness: Likeness, kinds: Kinds) -> list[Array]:
        """The weight of each item's pairs, its recent users[half-lives, items], and the sums for `Kinds.log_lifts`."""
        slicer, shared = self.slicer(log, goal, likeness), log.blocks.share(kinds)
        counted = replace(EVENT_COUNTS.only(self.result), half_life=_HALF_LIVES[-1] * float(clock.micros(goal.horizon)))
        counts = int(kinds.categories.max()) + 1, len(kinds.categories)
        shapes = [(log.item_count,), (len(_HALF_LIVES), log.item_count), *((count, count, 2) for count in counts)]

        def sums(block: Block) -> Iterator[tuple[int, tuple[Array, Array]]]:
            pair_slices, kinds, had = slicer(block), shared.value, counted.strongest(block)
            partners, of_categories = sums_by_group(pair_slices, kinds.categories[kinds.of_items], counts[0])
            of_kinds = sums_by_group(pair_slices, kinds.of_items, counts[1])[1]
            decayed = (had.values ** np.float32(_HALF_LIVES[-1] / each) for each in _HALF_LIVES)
            recent = np.array([np.bincount(had.columns, each, block.item_count) for each in decayed])
            for number, values in enumerate(map(np.ravel, [partners, recent, of_categories, of_kinds])):
                present = np.flatnonzero(values).astype(np.int32)
                yield number, (present, values[present])

        def merge(number: int, parts: list[tuple[Array, Array]]) -> Array:
            total = np.zeros(shapes[number])
            for present, values in parts:
                total.ravel()[present] += values
            return total

        return log.blocks.exchange(len(shapes), sums, merge).collect()

    def _by_kind(self, facts: _Facts, likeness: Likeness, popularity: Array, by_sales: Array) -> CsrMatrix:
        """postings[kinds, items]: the items that go best with each kind."""
        kinds, count = facts.kinds, len(facts.kinds.categories)
        sellers = best_sellers(as_keys(kinds.of_items), by_sales, max(3, _SELLERS // count)).columns
        theirs = kinds.of_items[sellers]
        lifts = facts.kind_lifts[:, theirs] + facts.category_lifts[np.ix_(kinds.categories, kinds.categories[theirs])]
        sound = lifts > _LEAST_LOG_LIFT
        if not self.substitutes and TITLE not in likeness.bags:
            sound &= (kinds.categories[:, None] != kinds.categories[theirs]) | (kinds.categories[theirs] == 0)
        if not self.substitutes and likeness.has_types:
            sound[theirs, np.arange(len(theirs))] = False
        columns = sellers[np.nonzero(sound)[1]]
        scores = CsrMatrix(offsets_of(sound.sum(axis=1)), columns, _excess(popularity[columns], lifts[sound]))
        return strongest(scores, _BY_KIND, len(popularity))


def _excess(log_popularity: Array, log_lift: Array) -> Array:
    beyond_chance = np.maximum(-np.expm1(-np.maximum(log_lift, 0)), 0.02)
    return (_POPULARITY_POWER * log_popularity + log_lift + _EXCESS * np.log(beyond_chance)).astype(np.float32)


def _are_alike(features: Columns, likeness: Likeness, entries: int) -> Array:
    """bool[entries]: the pairs that the catalogue cannot tell from substitutes."""
    signs = [features[TITLE] >= SAME_TITLE] if TITLE in features else []
    if likeness.levels:
        signs.append(features[f"category.{max(len(likeness.levels) - likeness.has_types, 1)}"] > 0)
    return np.logical_and.reduce(signs) if signs else np.zeros(entries, bool)


def _cells(table: Array, rows: Array, lengths: Array, columns: Array) -> Array:
    return table.ravel().take((rows.astype(np.int64) * table.shape[1]).repeat(lengths) + columns)


def _log_shares(amounts: Array, known: Array, smoothing: float) -> Array:
    return np.log((amounts + smoothing) / (amounts.sum() + smoothing * known.sum())).astype(np.float32)
