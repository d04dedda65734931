"""The Recommender: named scorers, each of which fills what the ones before it left short."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from alsolike.data.block import Block
from alsolike.data.ids import Ids
from alsolike.data.log import Log
from alsolike.engine.codec import packable
from alsolike.engine.shards import Shards
from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.lists import fill_up
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer import Scorer
from alsolike.scoring.user_lists import UserLists

_MOST_PLACES_AT_ONCE = 1_000_000


@packable("recommender")
@dataclass(frozen=True)
class Recommender:
    items: Ids
    """The item index that the scorers' numbers refer to."""
    sources: dict[str, Scorer]

    @property
    def name(self) -> str:
        return next(iter(self.sources))

    def only(self, source: str) -> "Recommender":
        return Recommender(self.items, {source: self.sources[source]})

    def on(self, items: Ids) -> "Recommender":
        """The same recommender for a log with another item index."""
        if self.items.text.equals(items.text):
            return self
        new_numbers = items.find(self.items)
        return Recommender(
            items, {name: scorer.renumbered(new_numbers, len(items)) for name, scorer in self.sources.items()}
        )

    def recommend(self, log: Log, rules: Rules, k: int) -> Shards[UserLists]:
        shared = log.blocks.share((self.on(log.catalogue.ids), rules))

        def lists(block: Block) -> Iterator[UserLists]:
            recommender, rules = shared.value
            for part in block.split(max(1, _MOST_PLACES_AT_ONCE // min(k, block.item_count))):
                yield recommender.lists(part, rules, k)

        return log.blocks.flat_map(lists)

    def lists(self, block: Block, rules: Rules, k: int) -> UserLists:
        depth = min(k, block.item_count)
        first, *fallbacks = self.sources.values()
        ranked, sources = first.top(block, depth, rules.allowed(block)), np.zeros((len(block), depth), np.uint8)
        for source, scorer in enumerate(fallbacks, start=1):
            if len(short := np.flatnonzero(ranked.items[:, -1] == NO_ITEM)):
                needy = block.take(short)
                extra = scorer.top(needy, depth, rules.allowed(needy))
                fill_up(ranked, sources, short, extra, source, block.item_count)
        return UserLists(block.users, ranked.items, ranked.scores, sources, list(self.sources))
