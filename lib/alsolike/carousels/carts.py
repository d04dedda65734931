"""One list for a cart of several items, from each item's own carousel."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alsolike.engine.codec import stored
from alsolike.kernels.assembly import Quotas, fill_up
from alsolike.kernels.heaps import NO_ITEM, Ranked, all_boosted
from alsolike.kernels.jit import Array

_STAPLES_SHARE = 0.25
"""Staples are the best sellers that have this share of all events."""


@stored("cart_rules", "quotas apart")
@dataclass(frozen=True)
class CartRules:
    """The rules that each item's list keeps, and that a merger of those lists could break."""

    quotas: Quotas | None = None
    apart: tuple[Array, ...] = ()
    """Groups, each int32[items], that a listed item must not share with anything in the cart."""

    def allow(self, cart: Array, items: Array) -> Array:
        """bool, for each of `items`."""
        allowed = ~np.isin(items, cart)
        for groups in self.apart:
            allowed &= (groups[items] < 0) | ~np.isin(groups[items], groups[cart])
        return allowed

    def within_quotas(self, items: Array, k: int) -> Array:
        """The positions of the first k of these distinct items that fit the quotas."""
        if self.quotas is None or not len(items):
            return np.arange(min(k, len(items)))
        lists = Ranked(np.full((1, k), NO_ITEM, np.int32), np.zeros((1, k), np.float32))
        positions = Ranked(items[None], np.arange(len(items), dtype=np.float32)[None])
        fill_up(lists, np.zeros((1, k), np.uint8), np.zeros(1, np.int64), positions, 0, self.quotas)
        return lists.scores[lists.items != NO_ITEM].astype(np.int64)


class Offers(NamedTuple):
    """The rows of the carousels of a cart's items, one carousel after the other."""

    items: Array
    scores: Array
    tiers: Array
    """0 for a pin, 1 for a row that depends on the cart's item, and 2 for a best seller that fills its list."""


def staple_discounts(item_events: Array) -> Array:
    """float32[items]: near 1 for most items, and falling with the root of a best seller's events."""
    falling = np.sort(item_events)[::-1]
    least = falling[np.searchsorted(np.cumsum(falling), _STAPLES_SHARE * falling.sum())]
    return (1 / np.sqrt(1 + item_events / max(least, 1))).astype(np.float32)


def summed(offers: Offers, discounts: Array) -> tuple[Array, Array]:
    """For each distinct item, best first: the position of its best offer, and its score for the cart.

    That is the sum of its scores within its best tier, discounted. Milk is somewhere in many carousels, so a plain sum
    would put it before the sauce that only the spaghetti brings.
    """
    order = np.lexsort((-offers.scores, offers.tiers))
    items, firsts, numbers = np.unique(offers.items[order], return_index=True, return_inverse=True)
    tiers, best = offers.tiers[order], order[firsts]
    sums = np.bincount(numbers, offers.scores[order] * (tiers == offers.tiers[best][numbers]), len(items))
    scores = np.where(
        offers.tiers[best] == 1, all_boosted(sums.astype(np.float32), discounts[items]), offers.scores[best]
    )
    order = np.lexsort((items, -scores, offers.tiers[best]))
    return best[order], scores[order]
