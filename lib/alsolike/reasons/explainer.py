"""Gives each row of a list the first reason that is true of it and fit to show."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.confidence import ALL, EVENT_COUNTS
from alsolike.dataset.item_groups import category_levels, product_types
from alsolike.dataset.log import Log
from alsolike.engine.codec import stored
from alsolike.engine.shards import Shards
from alsolike.kernels.closest import closest_in_history
from alsolike.kernels.heaps import NO_ITEM, Ranked, drain, empty_heaps
from alsolike.kernels.histories import latest_items
from alsolike.kernels.jit import Array
from alsolike.kernels.reuse import largest
from alsolike.kernels.sparse import CsrMatrix, difference, look_up, row_numbers, sorted_sets
from alsolike.reasons.likeness import ALIKE, likeness_vectors, name_numbers
from alsolike.reasons.links import FEWEST_USERS, strong_links
from alsolike.scoring.lists import CommonList
from alsolike.scoring.rules import PINNED, Rules
from alsolike.scoring.scorer_chain import ScorerChain
from alsolike.scoring.segments import UserSegments
from alsolike.scoring.user_lists import Reason, UserLists

_MOST_NAMED = 3
_HISTORY = 100
_HALF_WEIGHT_AFTER = 50
_REGULAR_DAYS = 3
_DAY = 86_400_000_000
_RECENT_HORIZONS = 4
_BEST_SELLING_SHARE, _MOST_BEST_SELLERS = 0.05, 100


@stored("explainer", "links likeness names is_best_seller has_users common_sources popular_sources")
@dataclass(frozen=True)
class Explainer:
    links: CsrMatrix
    """[items, items]: the logarithm of the lift of each strong link."""
    likeness: CsrMatrix
    names: Array
    """See `likeness_vectors` and `name_numbers`."""
    is_best_seller: Array
    has_users: Array
    """bool[items] each."""
    common_sources: list[str]
    """The models whose lists do not depend on the user's history."""
    popular_sources: list[str]
    """Those of them that rank by popularity."""

    @staticmethod
    def fit(log: Log, recommender: ScorerChain, rules: Rules, items: Array | None = None) -> "Explainer":
        """From the whole log, even if only some users get lists. With `items`, it explains only those."""
        signals, span = rules.signals, _RECENT_HORIZONS * rules.horizon

        def users(block: Block) -> Array:
            block = signals.positives(block)
            chosen = _is_target(block, signals.targets) & (block.ages <= span), slice(None)
            return np.column_stack([np.bincount(block.item_sets(c).columns, None, block.item_count) for c in chosen])

        links, counts = log.apply(lambda log: (strong_links(log, signals, items), log.by_item(users)))
        if (types := product_types(category_levels(log.catalogue))) is not None:
            # One yoghurt does not go with another: it is similar to it.
            own = types[row_numbers(links.offsets)]
            links = links.where((own < 0) | (own != types[links.columns]))
        return Explainer(
            links._replace(values=np.log(links.values)),
            likeness_vectors(log.catalogue, types),
            name_numbers(log.catalogue),
            _best_sellers(counts[:, 0]),
            counts[:, 1] > 0,
            [name for name, scorer in recommender.scorers.items() if isinstance(scorer, CommonList | UserSegments)],
            list(recommender.for_cold_users.scorers),
        )

    def recommend(self, recommender: ScorerChain, log: Log, rules: Rules, k: int) -> Shards[UserLists]:
        """`recommender.recommend`, with reasons."""
        shared = log.blocks.share((self, recommender.on(log.catalogue.ids), rules))

        def lists_of(block: Block) -> Iterator[UserLists]:
            explainer, recommender, rules = shared.value
            block = rules.signals.positives(block)
            for lists in recommender.in_parts(block, rules, k):
                yield explainer.explained(lists, block.take(block.users.find(lists.users)), rules)

        return log.blocks.flat_map(lists_of)

    def explained(self, lists: UserLists, block: Block, rules: Rules) -> UserLists:
        """`block` has the histories of the lists' users."""
        block, listed = rules.signals.positives(block), lists.items != NO_ITEM
        pairs, count = Ranked(lists.items, lists.scores).rows(), block.item_count

        def is_from(names: list[str]) -> Array:
            return np.array([name in names for name in lists.source_names], bool)[lists.sources[listed]]

        history = _nameable_history(block, rules)
        linked = self._closest(pairs, history, self.links, None, 1e-6)
        alike = self._closest(pairs, history, self.likeness, self.likeness, ALIKE)
        days = look_up(_days(block.where(_is_target(block, rules.signals.targets))), pairs, count)
        may_tell = _may_tell(pairs.columns, rules)
        is_personal = may_tell & ~is_from(self.common_sources)
        holds = {
            Reason.FEATURED: is_from([PINNED]),
            Reason.REGULAR: may_tell & (days >= _REGULAR_DAYS),
            Reason.AGAIN: may_tell & (days > 0),
            Reason.SEEN: may_tell & (look_up(block.item_sets(), pairs, count) > 0),
            Reason.GOES_WITH: is_personal & (linked[:, 0] != NO_ITEM),
            Reason.SIMILAR_TO: is_personal & (alike[:, 0] != NO_ITEM),
            Reason.POPULAR: self.is_best_seller[pairs.columns]
            | (is_from(self.popular_sources) & self.has_users[pairs.columns]),
        }
        reason = np.full(listed.shape, Reason.FOR_YOU, np.uint8)
        reason[listed] = np.select(list(holds.values()), list(holds), Reason.FOR_YOU)
        because = np.full((*listed.shape, _MOST_NAMED), NO_ITEM, np.int32)
        for kind, named in [(Reason.GOES_WITH, linked), (Reason.SIMILAR_TO, alike)]:
            because[reason == kind] = named[reason[listed] == kind]
        return replace(lists, because=because, reason=reason)

    def _closest(
        self, pairs: CsrMatrix, history: CsrMatrix, left: CsrMatrix, right: CsrMatrix | None, least: float
    ) -> Array:
        """int32[entries of pairs, _MOST_NAMED]: history items with different titles, best first."""
        heaps = empty_heaps(len(pairs.columns), _MOST_NAMED)
        width = left.height if right is None else int(largest(right.columns)) + 1
        closest_in_history(pairs, history, left, right, width, least, self.names, heaps)
        items = drain(heaps).items
        names = self.names[items]
        items[np.tril(names[:, :, None] == names[:, None, :], -1).any(axis=2)] = NO_ITEM
        return np.take_along_axis(items, np.argsort(items == NO_ITEM, axis=1, kind="stable"), axis=1)


def _is_target(block: Block, targets: list[str]) -> Array:
    return block.is_kind(targets or block.kinds)


def _best_sellers(users: Array) -> Array:
    """Items that tie at the cut are all left out, so nothing stands out where all sell alike."""
    places = min(int(np.ceil(_BEST_SELLING_SHARE * np.count_nonzero(users))), _MOST_BEST_SELLERS)
    return (users >= FEWEST_USERS) & (users > np.sort(np.append(users, 0))[-1 - places])


def _may_tell(items: Array, rules: Rules) -> Array:
    return np.ones(len(items), bool) if rules.sensitive is None else ~rules.sensitive[items]


def _nameable_history(block: Block, rules: Rules) -> CsrMatrix:
    """Each user's latest distinct items that a reason may name. Later ones weigh more."""
    nameable = (rules.boost[block.item] > 0) & _may_tell(block.item, rules)
    history = EVENT_COUNTS.totals(block.where(nameable), _HISTORY)
    for barred in (rules.signals.disliked_items(block), block.excluded):
        history = history if barred is None else difference(history, barred)
    later_items = np.arange(len(history.columns)) - history.offsets[row_numbers(history.offsets)]
    return history._replace(values=np.exp2(-later_items / _HALF_WEIGHT_AFTER).astype(np.float32))


def _days(block: Block) -> CsrMatrix:
    """[users, items]: on how many days the user has an event on the item."""
    user, day = row_numbers(block.offsets), block.time // _DAY
    visit = np.cumsum((np.diff(user, prepend=-1) != 0) | (np.diff(day, prepend=day[:1]) != 0)) - 1
    first_visits = np.append(visit, visit.max(initial=-1) + 1)[block.offsets]
    by_visit = sorted_sets(visit, block.item, int(first_visits[-1]))
    by_user = by_visit._replace(offsets=by_visit.offsets[first_visits])
    return latest_items(by_user, block.item_count, ALL, False)
