"""Users' lists and rankings from one run's model. The scoring is the batch jobs' own, on a block of one user."""

from dataclasses import dataclass, replace

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log, Summary
from alsolike.engine.shards import InMemory
from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.jit import Array
from alsolike.online import histories
from alsolike.online.answers import Answer, Row
from alsolike.online.artifacts import MappedShards
from alsolike.online.items import Items
from alsolike.online.requests import Rank, Recommend, UserRequest
from alsolike.ranking.user_vectors import without_user_vectors
from alsolike.reasons.explainer import Explainer
from alsolike.scoring.given_items import ordered
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer_chain import ScorerChain
from alsolike.scoring.user_lists import Reason, UserLists

BARRED, UNKNOWN = "barred", "unknown"
"""The sources of the last rows of a ranking: items that would never be recommended, and ids that are no item's."""
_SAMPLED_EVENTS = 500_000


@dataclass(frozen=True)
class UserModel:
    recommender: ScorerChain
    rules: Rules
    summary: Summary
    items: Items
    k: int
    timezone: str = "UTC"
    histories: MappedShards[Block] | None = None
    profiles: MappedShards[Block] | None = None
    explainer: Explainer | None = None
    refreshed: Array | None = None
    """The sorted hashes of `refresh.users`, if the run listed only those."""

    def lists_for(self, user: Ids) -> bool:
        if self.refreshed is None:
            return True
        return bool(
            np.searchsorted(self.refreshed, user.hashes) < np.searchsorted(self.refreshed, user.hashes, "right")
        )

    def recommend(self, request: Recommend, user: Ids, stored: Block | None, rules: Rules) -> Answer:
        block, unknown = self._block(request, user, stored, rules)
        excluded = self.items.numbers(request.exclude)
        barring = histories.with_excluded(block, excluded[excluded >= 0]) if len(excluded) else block
        lists = self._recommender_for(block).lists(barring, rules, request.k or self.k)
        listed = lists.items[0] != NO_ITEM
        sources = [lists.source_names[source] for source in lists.sources[0, listed].tolist()]
        columns = [self.items.ids(lists.items[0, listed]), lists.scores[0, listed].tolist(), sources]
        if request.explain or (request.explain is None and self.explainer):
            columns += self._reasons(lists, block, listed)
        return Answer(map(Row, *columns), unknown, stored is not None)

    def rank(self, request: Rank, user: Ids, stored: Block | None, rules: Rules) -> Answer:
        block, unknown = self._block(request, user, stored, rules)
        excluded = set(request.exclude)
        ids = [text for text in dict.fromkeys(request.items) if text not in excluded]
        items = self.items.numbers(ids)
        strangers = [text for text, item in zip(ids, items.tolist(), strict=True) if item < 0]
        items = items[items >= 0]
        if request.where:
            items = items[self.items.meeting(request.where)[items]]
        items, scores, sources = ordered(self._recommender_for(block), block, items, rules)
        rows = list(map(Row, self.items.ids(items), scores.tolist(), [source or BARRED for source in sources]))
        rows += [] if request.where else [Row(self.items.typed(text), 0.0, UNKNOWN) for text in strangers]
        return Answer(rows[: request.k], list(dict.fromkeys(unknown + strangers)), stored is not None)

    def without_users(self) -> "UserModel":
        return replace(self, histories=None, profiles=None, recommender=without_user_vectors(self.recommender))

    def _recommender_for(self, block: Block) -> ScorerChain:
        return self.recommender if len(block.all_events.item) else self.recommender.for_cold_users

    def _block(self, request: UserRequest, user: Ids, stored: Block | None, rules: Rules) -> tuple[Block, list[str]]:
        """Also the history's unknown items."""
        block, unknown = stored or histories.empty_block(user, self.summary, len(self.items)), list[str]()
        if profile := histories.stored_block(self.profiles, user):
            excluded = profile.excluded if block.excluded is None else block.excluded
            block = replace(block, excluded=excluded, attributes=(stored or profile).attributes)
        if request.user_attributes:
            block = histories.with_attributes(block, request.user_attributes, self.summary.user_columns)
        if request.history:
            items = self.items.numbers([event.item_id for event in request.history])
            pairs = list(zip(request.history, items.tolist(), strict=True))
            unknown = list(dict.fromkeys(event.item_id for event, item in pairs if item < 0))
            if events := [event for event, item in pairs if item >= 0]:
                block = histories.with_events(block, events, items[items >= 0], self.summary, rules, self.timezone)
        return block, unknown

    def _reasons(self, lists: UserLists, block: Block, listed: Array) -> list[list[object]]:
        """With the run's rules and exclusions. A request's say which items to list, not which ones may be named."""
        lists = (self.explainer or self._explainer_of(lists.items[0, listed])).explained(lists, block, self.rules)
        assert lists.reason is not None and lists.because is not None
        named = lists.because[0, listed]
        ids = iter(self.items.ids(named[named != NO_ITEM]))
        because = [tuple(next(ids) for _ in range(count)) for count in (named != NO_ITEM).sum(axis=1).tolist()]
        return [[Reason(reason).name.lower() for reason in lists.reason[0, listed].tolist()], list(because)]

    def _explainer_of(self, items: Array) -> Explainer:
        """From the whole log if it is one block, and else from a random sample of its users."""
        sample = self.histories and self.histories.largest()
        sample = sample or histories.empty_block(histories.ANONYMOUS, self.summary, len(self.items))
        if len(self.summary.block_users) > 1:
            sample = sample.take(np.flatnonzero(sample.offsets[:-1] < _SAMPLED_EVENTS))
        summary = replace(self.summary, block_users=[len(sample)])
        log = Log(InMemory([self.rules.signals.positives(replace(sample, number=0))]), self.items.catalogue, summary)
        return Explainer.fit(log, self.recommender, self.rules, items)
