"""The Recommender: named scorers, each of which fills what the ones before it left short."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.engine.codec import stored
from alsolike.engine.shards import Shards
from alsolike.kernels.assembly import Quotas, fill_up
from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, sorted_sets
from alsolike.scoring.discounts import Discount, ItemSimilarity
from alsolike.scoring.factors import Factors
from alsolike.scoring.rated_factors import RatedFactors
from alsolike.scoring.reasons import REASONS, reasons
from alsolike.scoring.rules import PINNED, Rules
from alsolike.scoring.scorer import Scorer, list_scores
from alsolike.scoring.segments import UserSegments
from alsolike.scoring.user_lists import UserLists

_MOST_PLACES_AT_ONCE = 1_000_000
_DEEPEST, _DEEPEST_OF_THE_LAST = 1000, 10_000


@stored("recommender", "items sources similarity")
@dataclass(frozen=True)
class ScorerChain:
    items: Ids
    """The item index that the scorers' numbers refer to."""
    sources: dict[str, Scorer]
    similarity: ItemSimilarity | None = None
    """By which a dislike counts against other items."""

    @property
    def name(self) -> str:
        return next(iter(self.sources))

    @property
    def last_resort(self) -> "ScorerChain":
        """The source that knows every item."""
        return ScorerChain(self.items, dict([list(self.sources.items())[-1]]))

    @property
    def for_newcomers(self) -> "ScorerChain":
        """The lists by segment, then the last resort."""
        segments = {name: scorer for name, scorer in self.sources.items() if isinstance(scorer, UserSegments)}
        return ScorerChain(self.items, segments | self.last_resort.sources)

    def on(self, items: Ids) -> "ScorerChain":
        """The same recommender for a log with another item index."""
        if self.items.text.equals(items.text):
            return self
        new_numbers = items.find(self.items)
        sources = {name: scorer.renumbered(new_numbers, len(items)) for name, scorer in self.sources.items()}
        return ScorerChain(items, sources, self.similarity and self.similarity.renumbered(new_numbers, len(items)))

    def recommend(self, log: Log, rules: Rules, k: int, explain: bool = False) -> Shards[UserLists]:
        shared = log.blocks.share((self.on(log.catalogue.ids), rules))
        return log.blocks.flat_map(lambda block: shared.value[0].in_parts(block, shared.value[1], k, explain))

    def in_parts(self, block: Block, rules: Rules, k: int, explain: bool = False) -> Iterator[UserLists]:
        """`lists`, in parts of bounded size."""
        for part in rules.signals.positives(block).split(max(1, _MOST_PLACES_AT_ONCE // min(k, block.item_count))):
            lists = self.lists(part, rules, k)
            yield replace(lists, reasons=self.reasons(part, lists).items) if explain else lists

    def lists(self, block: Block, rules: Rules, k: int) -> UserLists:
        block = rules.signals.positives(block)
        shape = len(block), max(1, min(k, block.item_count, rules.longest or k))
        ranked = Ranked(np.full(shape, NO_ITEM, np.int32), np.zeros(shape, np.float32))
        sources, scorers = np.zeros(shape, np.uint8), self.sources
        quotas = rules.quotas or Quotas(sorted_sets(block.item[:0], block.item[:0], block.item_count), 0)
        if rules.pinned:
            scorers = {PINNED: rules.pinned, **scorers}
        for source, (name, scorer) in enumerate(scorers.items()):
            own = replace(rules, boost=np.sign(rules.boost), quotas=None, mmr=None) if name == PINNED else rules
            top = scorer.top if name == PINNED else partial(self._discount(scorer, rules).top, scorer)
            deepest = min(max(_DEEPEST_OF_THE_LAST if source == len(scorers) - 1 else _DEEPEST, k), block.item_count)
            depth = max(shape[1] * (2 if rules.rejects else 1), rules.mmr.pool if rules.mmr else 0)
            short = np.flatnonzero(ranked.items[:, -1] == NO_ITEM)
            # What quotas turn away is made up for from further down the model's own ranking.
            while len(short):
                depth, unfinished = min(depth, deepest), []
                for rows in np.array_split(short, -(-len(short) * depth // max(_MOST_PLACES_AT_ONCE, depth))):
                    needy = block.take(rows)
                    best = top(needy, depth, own.allowed(needy))
                    has_more = best.items[:, -1] != NO_ITEM
                    offered = own.arranged(best, needy, depth if rules.rejects else shape[1])
                    fill_up(ranked, sources, rows, offered, source, quotas)
                    unfinished.append(rows[has_more & (ranked.items[rows, -1] == NO_ITEM)])
                short, depth = np.concatenate(unfinished) if depth < deepest else short[:0], depth * 8
        return UserLists(block.users, ranked.items, ranked.scores, sources, list(scorers))

    def scores(self, block: Block, pairs: CsrMatrix, rules: Rules) -> Array:
        """The first source's, as its lists have them before any boost."""
        block, scorer = rules.signals.positives(block), self.sources[self.name]
        return self._discount(scorer, rules).applied(
            block, pairs, list_scores(scorer, block, pairs, rules.allowed(block))
        )

    def _discount(self, scorer: Scorer, rules: Rules) -> Discount:
        if isinstance(scorer, RatedFactors):  # its scores are ratings, and it has learnt from the low ones
            return Discount(None, None)
        knows_dislikes = isinstance(scorer, Factors) and scorer.knows_dislikes
        return Discount(None if knows_dislikes else self.similarity, rules.impression_half_life)

    def reasons(self, block: Block, lists: UserLists) -> Ranked:
        """[users, k, REASONS]: the items of a block of positives that add most to each row's score, and how much."""
        shape = (*lists.items.shape, REASONS)
        found = Ranked(np.full(shape, NO_ITEM, np.int32), np.zeros(shape, np.float32))
        for source, name in enumerate(lists.source_names):
            if (mine := (lists.sources == source) & (lists.items != NO_ITEM)).any():
                pairs = Ranked(np.where(mine, lists.items, NO_ITEM), lists.scores).rows()
                found.items[mine], found.scores[mine] = reasons(self.sources.get(name), block, pairs)
        return found
