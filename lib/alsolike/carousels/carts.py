"""One list for a cart of several items, from each item's own carousel."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alsolike.engine.codec import stored
from alsolike.kernels.assembly import Quotas, fill_up
from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array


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


class Offers(NamedTuple):
    """The rows of the carousels of a cart's items, one after the other."""

    items: Array
    scores: Array
    ranks: Array
    """From 1, in the row's own carousel."""
    tiers: Array
    """0 for a pin, 1 for a row that depends on the cart's item, and 2 for a best seller that fills its list."""


def merged(offers: Offers, cart: Array, rules: CartRules, k: int) -> Array:
    """The positions of up to k offers, best first. One item's carousel stays as it is.

    An item gets 1 / rank from each carousel that has it. Scores are only compared to break ties, since they grow
    with an item's sales: their sum would put milk before the sauce for the spaghetti.
    """
    allowed = np.flatnonzero(rules.allow(cart, offers.items) | ((offers.tiers == 0) & ~np.isin(offers.items, cart)))
    order = allowed[np.lexsort((-offers.scores[allowed], offers.ranks[allowed], offers.tiers[allowed]))]
    _, firsts, item = np.unique(offers.items[order], return_index=True, return_inverse=True)
    tiers = offers.tiers[order]
    votes = np.bincount(item, (tiers == tiers[firsts][item]) / offers.ranks[order])
    order = order[firsts[np.lexsort((firsts, -votes, tiers[firsts]))]]
    if rules.quotas is None or not len(order):
        return order[:k]
    lists = Ranked(np.full((1, k), NO_ITEM, np.int32), np.zeros((1, k), np.float32))
    positions = Ranked(offers.items[order][None], order.astype(np.float32)[None])
    fill_up(lists, np.zeros((1, k), np.uint8), np.zeros(1, np.int64), positions, 0, rules.quotas)
    return lists.scores[lists.items != NO_ITEM].astype(np.int64)
