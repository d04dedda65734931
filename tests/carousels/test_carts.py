from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsolike.carousels.carts import CartRules, Offers, staple_discounts, summed
from alsolike.kernels.assembly import Quotas
from alsolike.kernels.sparse import sorted_sets

MILK, SAUCE, FROSTING, PIN, FILLER = range(5)


def test_a_staple_that_is_in_every_carousel_does_not_lead():
    discounts = staple_discounts(np.array([5000, 50, 50, 50, 50, *[200] * 200]))
    assert discounts[[MILK, SAUCE]] == pytest.approx([26**-0.5, 1.25**-0.5])
    rows = [(PIN, 1, 0), (SAUCE, 0.3, 1), (MILK, 0.2, 1), (FILLER, 90, 2)]
    rows += [(PIN, 1, 0), (MILK, 0.3, 1), (FROSTING, 0.25, 1), (SAUCE, 80, 2)]
    items, scores, tiers = map(np.array, zip(*rows, strict=True))
    best, found = summed(Offers(items, scores.astype(np.float32), tiers), discounts)
    assert items[best].tolist() == [PIN, SAUCE, FROSTING, MILK, FILLER]
    assert found == pytest.approx([1, 0.3 * discounts[SAUCE], 0.25 * discounts[SAUCE], 0.5 * discounts[MILK], 90])


@given(st.lists(st.integers(0, 11), unique=True), st.sets(st.integers(0, 11), max_size=3), st.integers(1, 8))
def test_a_carts_list_keeps_the_carousels_rules(items, cart, k):
    numbers, types = np.arange(12, dtype=np.int32), np.array([0, 0, 1, 1, 2, 2, *[-1] * 6])
    rules = CartRules(
        Quotas(sorted_sets(numbers, numbers % 3, 12)._replace(values=np.full(12, 2, np.float32)), 3), (types,)
    )
    items, taken = np.array(items, np.int32), Counter()
    allowed = items[rules.allow(np.array(list(cart), np.int32), items)]
    assert allowed.tolist() == [
        item for item in items if item not in cart and types[item] not in set(types[list(cart)]) - {-1}
    ]
    expected = [item for item in allowed if taken.update([item % 3]) or taken[item % 3] <= 2]
    assert allowed[rules.within_quotas(allowed, k)].tolist() == expected[:k]
