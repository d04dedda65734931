"""Keeps a few best sellers from filling every item's carousel."""

import numpy as np

from alsolike.carousels.pair_rules import PairRules
from alsolike.kernels.jit import Array
from alsolike.kernels.lists import strongest
from alsolike.kernels.sparse import CsrMatrix

SAMPLE = 1500
DEPTH = 40

_TOP = 10
_MOST_SHARE = 0.1
_MOST_OVER_FAIR_SHARE = 5
_ROUNDS = 40


def discounts(lists: CsrMatrix, by_sales: Array, rules: PairRules, least: float = 1 / 16) -> Array:
    """float32[items]: factors on the scores, such that no product is in more than a tenth of the top tens.

    `lists` are those of a random sample of triggers, with positive scores, and `by_sales` has the items on offer in
    the order in which they fill short lists. A discounted item leaves the lists in which it leads by least. No
    factor is below `least`, so an item that leads by far stays wherever it does.
    """
    items, product = len(rules.offered), rules.first_variants()
    lists, by_sales = rules.without_variants(lists).renumbered(product), product[by_sales]
    factors, as_fallback = np.ones(items, np.float32), np.zeros(items)
    most = lists.height * max(_MOST_SHARE, _MOST_OVER_FAIR_SHARE * _TOP / max(len(by_sales), 1))
    for place, item in enumerate(by_sales[:_TOP]):
        as_fallback[item] = np.count_nonzero(np.diff(lists.offsets) + place < _TOP)
    for _ in range(_ROUNDS):
        shown = strongest(lists._replace(values=lists.values * factors[lists.columns]), _TOP, items).columns
        present, counts = np.unique(shown, return_counts=True)
        excess = np.maximum((counts + as_fallback[present]) / most, 1)
        if not ((excess > 1.05) & (factors[present] > least)).any():
            break
        factors[present] = np.maximum(factors[present] / np.sqrt(excess), least)
    return factors[product]
