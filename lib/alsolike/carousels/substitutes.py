from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from alsolike import clock
from alsolike.carousels.likeness import MEANING, TITLE, Likeness
from alsolike.carousels.pair_model import Columns, PairContext, PairModel, is_supported
from alsolike.carousels.pair_rules import PairRules
from alsolike.carousels.pair_weights import Weight
from alsolike.carousels.postings import as_keys, best_sellers
from alsolike.carousels.trigger_pairs import Slicer, with_weights
from alsolike.dataset.block import Block
from alsolike.dataset.confidence import ALL, EVENT_COUNTS
from alsolike.dataset.item_groups import combined
from alsolike.dataset.log import Log
from alsolike.embeddings.nearest import IndexSearch
from alsolike.kernels.jit import Array
from alsolike.kernels.lists import strongest
from alsolike.kernels.pair_evidence import Evidence
from alsolike.kernels.pairs import UNWEIGHTED, PairSlices
from alsolike.kernels.sparse import CsrMatrix, joined, row_numbers, stack
from alsolike.ranking.blend import blended
from alsolike.scoring.goal import Goal

_WINDOW = 15
_TOKENS = 4
_PER_KEY, _PER_CATEGORY, _BY_MEANING = 15, 40, 30
_PRICE_CELL = 0.2
_LEAST_SELLING = 0.04
_CATEGORY, _BROADER = 4.0, 1.0
_SALES = "sales"
_AGES = np.linspace(0, 1, 65) ** 3
"""Shares of the log's span, at which the number of later events is counted."""


class Substitutes(PairModel):
    """Items to take instead: alike in category, attributes, text, price and who takes them, and still selling."""

    type: Literal["substitutes"] = "substitutes"

    priors: ClassVar[dict[str, Weight]] = {
        "category.*": Weight(0),
        "same.*": Weight(0.4, 0.1),
        "tags.*": Weight(7, 7),
        TITLE: Weight(8, 8),
        MEANING: Weight(8, 8),
        "words.*": Weight(2, 1),
        "price.range": Weight(1, 0.5),
        "price.point": Weight(0.3),
        "id": Weight(0),
        "users": Weight(1, 0.8),
        _SALES: Weight(0.6),
    }

    def slicer(self, log: Log, goal: Goal, likeness: Likeness) -> Slicer:
        """Pairs of one user's distinct items of one category. Those across categories would be complements."""
        shared = log.blocks.share(self._scope(log, likeness))

        def pair_slices(block: Block) -> PairSlices:
            had = EVENT_COUNTS.totals(block, ALL)
            unit = row_numbers(had.offsets).astype(np.int64) << 32 | shared.value[had.columns]
            order = np.argsort(unit, kind="stable")
            unit, items, position = unit[order], had.columns[order], np.arange(len(order))
            edges = np.flatnonzero(np.diff(unit, prepend=-1, append=-1))
            start = np.maximum(edges[:-1].repeat(np.diff(edges)), position - _WINDOW)
            stop = np.minimum(edges[1:].repeat(np.diff(edges)), position + _WINDOW + 1)
            found = PairSlices(items, UNWEIGHTED, items, (unit >> 32).astype(np.int32), start, stop, UNWEIGHTED)
            return with_weights(found, np.ones(len(items))).take(np.flatnonzero(stop - start > 1))

        return pair_slices

    def context(self, log: Log, goal: Goal, likeness: Likeness, rules: PairRules) -> PairContext:
        users, rate = _users_and_rate(log, goal)
        by_sales = rules.in_order_of(rate + 1e-9 * users)
        keys, postings, width = [], [], 0
        for own, posted in self._retrieval(log, likeness, by_sales):
            keys.append(own._replace(columns=own.columns + np.int32(width)))
            postings.append(posted)
            width += posted.height
        # An item is still selling if it is as likely to be taken within a horizon as the log's typical item is.
        ranked = np.sort(rate)[::-1]
        typical = min(1, ranked[np.searchsorted(np.cumsum(ranked), 0.85 * ranked.sum()).clip(max=len(rate) - 1)]) or 1
        facts = {
            "users": np.sqrt(users),
            "selling": np.log(_LEAST_SELLING - np.expm1(-rate / typical)),
            _SALES: np.log(rate / typical + 0.05),
        }
        facts = {name: values.astype(np.float32) for name, values in facts.items()}
        facts["scope"] = self._scope(log, likeness)
        scale = (rules.offered / np.sqrt(users + 5)).astype(np.float32)
        return PairContext(likeness, rules, joined(keys), stack(postings), scale, by_sales, facts)

    def features(self, context: PairContext, triggers: Array, evidence: Evidence) -> tuple[Array, Columns]:
        pairs, facts = evidence.pairs, context.facts
        features = dict(context.likeness.features(triggers, pairs))
        supported = is_supported(evidence)
        both = facts["users"][triggers].repeat(np.diff(pairs.offsets)) * facts["users"].take(pairs.columns)
        described = (values > 0 for name, values in features.items() if not name.startswith(("price.", "id")))
        sound = np.logical_or.reduce([supported, *described])
        if TITLE in features and any(name.startswith("tags.") for name in features):
            features[TITLE] **= 3  # in the titles of films one shared word says nothing, and most words mean a sequel
        if TITLE in features and MEANING in features:  # both read the same words
            features[TITLE] = 0.4 * features[TITLE] ** 2
        features["users"] = np.log1p(20 * evidence.users * supported / (both + 5))
        features[_SALES] = facts[_SALES].take(pairs.columns)
        return sound, features

    def log_scores(self, context: PairContext, pairs: CsrMatrix, features: Columns, weights: dict[str, float]) -> Array:
        """Sales only explain the labels, so that the other weights measure likeness. A list needs no best sellers."""
        levels = [name for name in features if name.startswith("category.")]
        fixed = dict.fromkeys(levels, _BROADER) | dict.fromkeys(levels[-1 - context.likeness.has_types :], _CATEGORY)
        likeness = blended(weights | fixed | {_SALES: 0}, features.__getitem__, len(pairs.columns))
        return likeness + context.facts["selling"].take(pairs.columns)

    def finished(self, context: PairContext, rows: CsrMatrix) -> CsrMatrix:
        """Scaled so that each item's best substitute scores 1."""
        return rows._replace(values=rows.values / rows.values[rows.offsets[row_numbers(rows.offsets)]])

    def may_have_labels(self, context: PairContext, triggers: Array, pairs: CsrMatrix) -> Array:
        scope = context.facts["scope"]
        return scope[pairs.columns] == scope[triggers][row_numbers(pairs.offsets)]

    def _scope(self, log: Log, likeness: Likeness) -> Array:
        """int32[items], from 0: the groups within which evidence is counted."""
        groups = [each for each in (likeness.category, self.same_groups(log)) if each is not None]
        return combined(np.zeros(log.item_count, np.int32), *groups)

    def _retrieval(self, log: Log, likeness: Likeness, by_sales: Array) -> Iterator[tuple[CsrMatrix, CsrMatrix]]:
        """Keys and their postings: the best sellers among the items that share something with the trigger."""

        def by(groups: Array, within: Array | None, depth: int) -> tuple[CsrMatrix, CsrMatrix]:
            keys = as_keys(groups if within is None else np.where(groups < 0, -1, combined(groups, within)))
            return keys, best_sellers(keys, by_sales, depth)

        same, scope = self.same_groups(log), self._scope(log, likeness)
        yield by(np.full(log.item_count, -1, np.int32), None, 0)  # so that there is one, even without a catalogue
        for number, level in enumerate(reversed(likeness.levels)):
            yield by(level, same, _PER_KEY if number else _PER_CATEGORY)
        finest = combined(likeness.levels[-1], scope) if likeness.levels else scope
        for groups in likeness.attributes.values():
            yield by(groups, finest, _PER_KEY)
        if likeness.levels:
            in_category = likeness.levels[-1] >= 0
            prefixes = np.unique(likeness.ids >> np.uint64(16), return_inverse=True)[1]
            yield by(np.where(in_category, prefixes, -1), finest, _PER_KEY)
            if likeness.prices is not None:
                cells = np.nan_to_num(likeness.prices // _PRICE_CELL + 1000, nan=-1).astype(np.int32)
                yield by(np.where(in_category, cells, -1), finest, _PER_KEY)
        for name, (vectors, width) in likeness.bags.items():
            if name.startswith("tags."):  # those with the very same tags, by a hash of the set
                marks = np.bincount(row_numbers(vectors.offsets), np.sin(vectors.columns + 1.0), vectors.height)
                yield by(np.where(marks == 0, -1, np.unique(marks, return_inverse=True)[1]), scope, _PER_CATEGORY)
            tokens = strongest(vectors, _TOKENS, width)
            numbers = combined(tokens.columns, scope[row_numbers(tokens.offsets)])
            keys = tokens._replace(columns=numbers)
            yield keys, best_sellers(keys, by_sales, 2 * _PER_KEY)
        if likeness.meaning is not None:
            described = np.asarray(likeness.meaning.any(axis=1))
            if len(among := np.sort(by_sales[described[by_sales]])):
                index, queries = IndexSearch(recall=0.8).index(likeness.meaning, among), np.flatnonzero(described)
                keys = as_keys(np.where(described, np.cumsum(described) - 1, -1))
                yield keys, index.collected(log, queries, _BY_MEANING).rows()


def _users_and_rate(log: Log, goal: Goal) -> tuple[Array, Array]:
    """Each item's users, and how many of them it can expect in a horizon.

    The rate has a half-life of two horizons or, in a quiet log, of as long as it takes for one event per item.
    """
    horizon, summary = clock.micros(goal.horizon), log.summary
    ages = _AGES * (summary.newest - summary.oldest + 1)
    later = np.sum(log.blocks.map(lambda block: np.histogram(block.ages, ages)[0]).collect(), axis=0).cumsum()
    enough = ages[1:][np.searchsorted(later, np.count_nonzero(summary.item_events) / 2).clip(max=len(later) - 1)]
    half_life = max(2 * horizon, enough)
    weigher = replace(EVENT_COUNTS, half_life=float(half_life))

    def sums(block: Block) -> Array:
        had = weigher.strongest(block)
        return np.column_stack([np.bincount(had.columns, each, block.item_count) for each in (None, had.values)])

    users, recent = log.by_item(sums).T
    return users, recent * np.log(2) * horizon / half_life
