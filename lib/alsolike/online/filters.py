"""The items that a request may list, given its conditions and the current stock."""

import threading
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from alsolike.online.items import Items
from alsolike.online.requests import Condition, Stock
from alsolike.scoring.rules import Rules

_CACHED_BYTES = 64 << 20
_MOST_CACHED = 256


class FilteredRules:
    """A filter is a boost of 0, as `rules.eligible` is. So it acts before the cut to k, and lists stay full."""

    def __init__(self, rules: Rules, items: Items, stock: Stock) -> None:
        self._items, self._lock = items, threading.Lock()
        self._cached: OrderedDict[str, Rules] = OrderedDict()
        self._room = int(np.clip(_CACHED_BYTES // rules.boost.nbytes, 1, _MOST_CACHED))
        self.unfiltered = rules
        if stock.sold_out or stock.restocked:
            boost, (sold_out, restocked) = rules.boost.copy(), map(items.numbers, (stock.sold_out, stock.restocked))
            if rules.if_eligible is not None:
                boost[restocked[restocked >= 0]] = rules.if_eligible[restocked[restocked >= 0]]
            boost[sold_out[sold_out >= 0]] = 0
            self.unfiltered = replace(rules, boost=boost, longest=None if len(restocked) else rules.longest)

    def where(self, conditions: Mapping[str, Condition] | None) -> Rules:
        if not conditions:
            return self.unfiltered
        with self._lock:
            if (rules := self._cached.pop(key := repr(conditions), None)) is None:
                rules = replace(self.unfiltered, boost=self.unfiltered.boost * self._items.meeting(conditions))
            self._cached[key] = rules
            if len(self._cached) > self._room:
                self._cached.popitem(last=False)
        return rules
