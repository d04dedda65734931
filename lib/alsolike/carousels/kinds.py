"""Kinds of product, and how much more often than by chance two kinds are paired."""

from dataclasses import dataclass

import numpy as np
import scipy

from alsolike.carousels.likeness import SAME_TITLE, TITLE, Likeness
from alsolike.dataset.item_groups import combined
from alsolike.engine.codec import packable
from alsolike.kernels.jit import Array

_MOST_KINDS, _MOST_CATEGORIES = 2000, 500
_ITEMS_AT_ONCE = 10_000
_LEAST_COSINE = 0.3
_ROUNDS = 4
_PRIOR_WEIGHT = 0.7
_FEWEST_USERS, _STANDARD_ERRORS = 3, 2.0


@packable("kinds")
@dataclass(frozen=True)
class Kinds:
    of_items: Array
    """int32[items]. Kind 0 has the items of which nothing is known."""
    categories: Array
    """int32[kinds]. Category 0 is none."""
    is_type: Array
    """bool[kinds]: false for a kind that is only the rest of a category."""

    @staticmethod
    def of(likeness: Likeness, sales: Array) -> "Kinds":
        """The catalogue's types of product or, without them, the items that are most like one best seller."""
        none = np.full(len(sales), -1, np.int32)
        category = none if likeness.category is None else likeness.category
        if likeness.has_types:
            kind, category = likeness.levels[-1], category if len(likeness.levels) > 1 else none
        else:
            kind = _nearest_leaders(likeness, category, sales)
        category, kind = _largest(category, sales, _MOST_CATEGORIES), _largest(kind, sales, _MOST_KINDS)
        # The extra item makes sure that there is a kind 0.
        of_items = combined(np.append(category, -1), np.append(kind, -1))[:-1]
        categories = np.zeros(of_items.max() + 1, np.int32)
        categories[of_items] = category + 1
        return Kinds(of_items, categories, np.bincount(of_items, kind >= 0) > 0)

    def log_lifts(self, of_categories: Array, of_kinds: Array) -> tuple[Array, Array]:
        """The log lift of each pair of categories, and that of each pair of kinds beyond it.

        Both arguments are [n, n, 2]: the weight of the pairs, and how many users have them.
        """
        broad = _log_lifts(of_categories, 1.0)
        return broad, _log_lifts(of_kinds, np.exp(broad)[np.ix_(self.categories, self.categories)])


def _log_lifts(sums: Array, prior: Array | float) -> Array:
    """Shrunk towards the prior. A lift above it counts only if so many users have the pair that it is hardly luck."""
    pairs, users = sums[..., 0], sums[..., 1]
    expected = np.outer(pairs.sum(axis=1), pairs.sum(axis=0) / max(pairs.sum(), 1e-30)) * prior
    is_clear = (users >= _FEWEST_USERS) & (users * (pairs - expected) ** 2 >= _STANDARD_ERRORS**2 * pairs * expected)
    lifts = (np.where(is_clear, pairs, np.minimum(pairs, expected)) + _PRIOR_WEIGHT) / (expected + _PRIOR_WEIGHT)
    lifts[0, :] = lifts[:, 0] = 1
    return np.log(lifts).astype(np.float32)


def _largest(groups: Array, sales: Array, most: int) -> Array:
    """The `most` groups that sell most, numbered from 0. The other items get -1."""
    totals = np.bincount(groups + 1, sales, groups.max() + 2)[1:]
    kept = np.sort(np.argsort(-totals, kind="stable")[: min(most, np.count_nonzero(totals))])
    numbers = np.full(len(totals) + 1, -1, np.int32)
    numbers[kept] = np.arange(len(kept))
    return numbers[groups]


def _nearest_leaders(likeness: Likeness, category: Array, sales: Array) -> Array:
    """For each item, the best seller of its category that its title, tags and meaning are closest to, or -1.

    Best sellers that are much alike count as one.
    """
    bags = [bag for name, bag in likeness.bags.items() if name == TITLE or name.startswith("tags.")]
    parts = [scipy.sparse.csr_array(rows[::-1], (rows.height, width)) for rows, width in bags]
    parts += [] if likeness.meaning is None else [likeness.meaning]
    nearest = np.full(len(sales), -1, np.int32)
    size = min(int(2 * np.count_nonzero(sales) ** 0.5), _MOST_KINDS // _ROUNDS)

    def cosines(items: Array, leaders: Array) -> Array:
        products = (part[items] @ part[leaders].T for part in parts)
        total = sum(each.toarray() if scipy.sparse.issparse(each) else each for each in products)
        return total * (category[items, None] == category[leaders]) / len(parts)

    # The items that are like no leader choose further leaders among themselves.
    for round_ in range(_ROUNDS if parts else 0):
        left = np.flatnonzero(nearest < 0)
        leaders = left[np.argsort(-sales[left], kind="stable")[: min(size, np.count_nonzero(sales[left]))]]
        if not len(leaders):
            break
        kind = ((cosines(leaders, leaders) >= SAME_TITLE) | np.eye(len(leaders), dtype=bool)).argmax(axis=1)
        for items in np.array_split(left, len(left) // _ITEMS_AT_ONCE + 1):
            found = cosines(items, leaders)
            is_close = found.max(axis=1) >= _LEAST_COSINE
            nearest[items[is_close]] = round_ * size + kind[found.argmax(axis=1)[is_close]]
    return nearest
