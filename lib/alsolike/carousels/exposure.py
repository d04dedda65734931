"""Keeps a few best sellers from filling every item's carousel."""

import numpy as np

from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array

SAMPLE = 1500
DEPTH = 40

_TOP = 10
_MOST_SHARE = 0.1
_MOST_OVER_FAIR_SHARE = 5
_MOST_DISCOUNT = 2.5
_ROUNDS = 40


def exposure_discounts(lists: Ranked, offered: Array) -> Array:
    """float32[items]: factors on the scores, such that no item is in more than a tenth of the top tens.

    `lists` are those of a random sample of triggers, with positive scores. A discounted item leaves the lists in which
    it leads by least. The discount is bounded, so an item that leads by far stays wherever it does.
    """
    penalties = np.zeros(len(offered))
    most = len(lists.items) * max(_MOST_SHARE, _MOST_OVER_FAIR_SHARE * _TOP / max(offered.sum(), 1))
    listed = lists.items != NO_ITEM
    scores = np.where(listed, np.log(np.maximum(lists.scores, 1e-37)), -np.inf)
    for _ in range(_ROUNDS if listed.any() else 0):
        top = np.argsort(penalties[lists.items] - scores, axis=1, kind="stable")[:, :_TOP]
        shown = np.take_along_axis(lists.items, top, 1)
        items, counts = np.unique(shown[shown != NO_ITEM], return_counts=True)
        if counts.max() <= 1.05 * most:
            break
        penalties[items] = np.minimum(penalties[items] + 0.5 * np.log(np.maximum(counts / most, 1)), _MOST_DISCOUNT)
    return np.exp(-penalties).astype(np.float32)
