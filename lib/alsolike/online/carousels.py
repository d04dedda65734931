"""Carousels for an item or a cart, from the lists that the job `related` published."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from alsolike.carousels.carts import CartRules, Offers, staple_discounts, summed
from alsolike.dataset.log import Summary
from alsolike.errors import suggest
from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.jit import Array
from alsolike.online.answers import Answer, Row
from alsolike.online.artifacts import MappedShards
from alsolike.online.items import Items
from alsolike.online.requests import Related, RequestError
from alsolike.scoring.rules import PINNED, Rules
from alsolike.scoring.user_lists import UserLists


@dataclass(frozen=True)
class Carousel:
    lists: MappedShards[UserLists]
    k: int
    rules: CartRules


@dataclass(frozen=True)
class Carousels:
    by_name: dict[str, Carousel]
    items: Items
    summary: Summary

    def related(self, request: Related, rules: Rules) -> Answer:
        """Of `rules`, only the boosts of 0 count."""
        carousel, ids = self._named(request.carousel), list(dict.fromkeys(request.items))
        cart, hashes = self.items.numbers(ids), self.items.catalogue.ids.hashes
        pairs = list(zip(ids, cart.tolist(), strict=True))
        unknown = [text for text, item in pairs if item < 0]
        found = [each for text, item in pairs if item >= 0 and (each := carousel.lists.find(text, int(hashes[item])))]
        if not found:
            return Answer([], unknown)
        items = np.concatenate([lists.items[row] for lists, row in found])
        scores = np.concatenate([lists.scores[row] for lists, row in found])
        sources = [lists.source_names[source] for lists, row in found for source in lists.sources[row].tolist()]
        tiers = np.concatenate([_tiers(lists, row) for lists, row in found])
        cart, excluded = cart[cart >= 0], self.items.numbers(request.exclude)
        allowed = carousel.rules.allow(cart, items) | ((tiers == 0) & ~np.isin(items, cart))
        rows = np.flatnonzero(allowed & (items != NO_ITEM) & (rules.boost[items] > 0) & ~np.isin(items, excluded))
        scores = scores[rows]
        if len(found) > 1:
            best, scores = summed(Offers(items[rows], scores, tiers[rows]), self._discounts)
            rows = rows[best]
        kept = carousel.rules.within_quotas(items[rows], request.k or carousel.k)
        columns = (
            self.items.ids(items[rows[kept]]),
            scores[kept].tolist(),
            [sources[row] for row in rows[kept].tolist()],
        )
        return Answer(map(Row, *columns), unknown)

    @cached_property
    def _discounts(self) -> Array:
        return staple_discounts(self.summary.item_events)

    def _named(self, name: str | None) -> Carousel:
        if name is None and len(self.by_name) == 1:
            (name,) = self.by_name
        if name is None:
            raise RequestError("carousel", f"name one of {', '.join(self.by_name)}.")
        if name not in self.by_name:
            raise RequestError("carousel", f"{name[:100]!r} is not published. {suggest(name, self.by_name)}")
        return self.by_name[name]


def _tiers(lists: UserLists, row: int) -> Array:
    """See `Offers.tiers`. The last source is always `popular`, whatever it is called."""
    names = lists.source_names
    by_source = [0 if name == PINNED else 2 if name.startswith("popular") or name == names[-1] else 1 for name in names]
    return np.array(by_source)[lists.sources[row]]
