"""A fallback chain of named scorers, each of which fills the places that the earlier ones left empty."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.engine.codec import stored
from alsolike.engine.shards import Shards
from alsolike.kernels.assembly import NO_QUOTAS, fill_up
from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix
from alsolike.scoring.discounts import Discount, ItemSimilarity
from alsolike.scoring.factors import Factors
from alsolike.scoring.rated_factors import RatedFactors
from alsolike.scoring.rules import PINNED, Rules
from alsolike.scoring.scorer import MOST_PLACES_AT_ONCE, Scorer, in_parts, list_scores
from alsolike.scoring.segments import UserSegments
from alsolike.scoring.user_lists import UserLists

_MAX_DEPTH, _MAX_DEPTH_OF_LAST_SCORER = 1000, 10_000


@stored("recommender", "items sources similarity")
@dataclass(frozen=True)
class ScorerChain:
    items: Ids
    """The item index that the scorers' numbers refer to."""
    scorers: dict[str, Scorer]
    similarity: ItemSimilarity | None = None
    """Used to lower the scores of items that are similar to a user's dislikes."""

    @property
    def name(self) -> str:
        return next(iter(self.scorers))

    @property
    def last_resort(self) -> "ScorerChain":
        """Only the last scorer, which can rank every item."""
        return ScorerChain(self.items, dict([list(self.scorers.items())[-1]]))

    @property
    def for_cold_users(self) -> "ScorerChain":
        """For users without events: the lists by segment, then the last scorer."""
        segments = {name: scorer for name, scorer in self.scorers.items() if isinstance(scorer, UserSegments)}
        return ScorerChain(self.items, segments | self.last_resort.scorers)

    def on(self, items: Ids) -> "ScorerChain":
        """The same chain for a log with another item index."""
        if self.items.text.equals(items.text):
            return self
        new_numbers = items.find(self.items)
        sources = {name: scorer.renumbered(new_numbers, len(items)) for name, scorer in self.scorers.items()}
        return ScorerChain(items, sources, self.similarity and self.similarity.renumbered(new_numbers, len(items)))

    def recommend(self, log: Log, rules: Rules, k: int) -> Shards[UserLists]:
        shared = log.blocks.share((self.on(log.catalogue.ids), rules))
        return log.blocks.flat_map(lambda block: shared.value[0].in_parts(block, shared.value[1], k))

    def in_parts(self, block: Block, rules: Rules, k: int) -> Iterator[UserLists]:
        """`lists`, in parts of bounded size."""
        for part in rules.signals.positives(block).split(max(1, MOST_PLACES_AT_ONCE // min(k, block.item_count))):
            yield self.lists(part, rules, k)

    def lists(self, block: Block, rules: Rules, k: int) -> UserLists:
        block = rules.signals.positives(block)
        shape = len(block), max(1, min(k, block.item_count, rules.longest or k))
        ranked = Ranked(np.full(shape, NO_ITEM, np.int32), np.zeros(shape, np.float32))
        sources, scorers = np.zeros(shape, np.uint8), self.scorers
        if rules.pinned:
            scorers = {PINNED: rules.pinned, **scorers}
        for source, (name, scorer) in enumerate(scorers.items()):
            if not len(short := (ranked.items[:, -1] == NO_ITEM).nonzero()[0]):
                break
            own, top = rules, partial(self._discount(scorer, rules).top, scorer)
            if name == PINNED and rules.pinned:
                own, top = rules.for_pins(), partial(rules.pinned.unboosted_top)
            max_depth = min(
                max(_MAX_DEPTH_OF_LAST_SCORER if source == len(scorers) - 1 else _MAX_DEPTH, k), block.item_count
            )
            depth = max(shape[1] * (2 if rules.rejects else 1), rules.mmr.pool if rules.mmr else 0)
            # Items that quotas reject are replaced from further down the same model's ranking.
            while len(short):
                depth, unfinished = min(depth, max_depth), []
                for rows in in_parts(short, depth):
                    short_block = block.take(rows)
                    best = top(short_block, depth, own.allowed(short_block))
                    has_more = best.items[:, -1] != NO_ITEM
                    offered = own.reranked(best, short_block, depth if rules.rejects else shape[1])
                    fill_up(ranked, sources, rows, offered, source, rules.quotas or NO_QUOTAS)
                    unfinished.append(rows[has_more & (ranked.items[rows, -1] == NO_ITEM)])
                short, depth = np.concatenate(unfinished) if depth < max_depth else short[:0], depth * 8
        return UserLists(block.users, ranked.items, ranked.scores, sources, list(scorers))

    def scores(self, block: Block, pairs: CsrMatrix, rules: Rules) -> Array:
        """The first scorer's scores, as they appear in its lists before any boost."""
        block, scorer = rules.signals.positives(block), self.scorers[self.name]
        scores = list_scores(scorer, block, pairs, rules.allowed(block))
        return self._discount(scorer, rules).applied(block, pairs, scores)

    def _discount(self, scorer: Scorer, rules: Rules) -> Discount:
        if isinstance(scorer, RatedFactors):  # its scores are ratings, and it has learnt from the low ones
            return Discount(None, None)
        knows_dislikes = isinstance(scorer, Factors) and scorer.knows_dislikes
        return Discount(None if knows_dislikes else self.similarity, rules.impression_half_life)
