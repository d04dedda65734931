"""Whether a kind of event whose name says nothing predicts the target."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from alsolike.data.block import Block
from alsolike.data.log import Log
from alsolike.data.signal_names import Meaning
from alsolike.data.signals import Signals
from alsolike.kernels.histories import within_span
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import row_numbers

_VISIT = 30 * 60 * 10**6
_FEWEST_PAIRS = 30
_LEAST_LIFT = 1.3
_CLEAR_DEVIATIONS = 3
_HIGH_CONVERSION = 0.2
_FEW_COME_BACK = 0.05


class Evidence(NamedTuple):
    """On the (user, item) pairs with an event of the kind. "By chance" is from the user's and the item's activity."""

    pairs: float
    at_once: float
    """Those whose first target event came within the same visit."""
    at_once_by_chance: float
    came_back: float
    """Of those without a target event by then, the ones whose user had any later."""
    later: float
    later_by_chance: float

    @property
    def meaning(self) -> Meaning:
        """Every click follows an impression, so what happens at once proves little unless it happens often."""
        if self.pairs < _FEWEST_PAIRS or _beats(self.later, self.later_by_chance):
            return "positive"
        only_clue = self.came_back < max(_FEWEST_PAIRS, _FEW_COME_BACK * self.pairs)
        if (only_clue or self.at_once >= _HIGH_CONVERSION * self.pairs) and _beats(
            self.at_once, self.at_once_by_chance
        ):
            return "positive"
        found, by_chance = (self.at_once, self.at_once_by_chance) if only_clue else (self.later, self.later_by_chance)
        return "shown" if found < by_chance / 2 else "ignore"


def _beats(found: float, by_chance: float) -> bool:
    return found > _LEAST_LIFT * by_chance + _CLEAR_DEVIATIONS * np.sqrt(by_chance + 1)


def with_evidence(signals: Signals, log: Log) -> Signals:
    """With the meanings of its kinds `by_evidence` as this log shows them."""
    if not (kinds := signals.by_evidence):
        return signals
    targets = log.sum_by_item(lambda block: (block.item_sets(block.is_kind(signals.targets)).columns, None))
    # An item that nobody takes would otherwise leave nothing to expect.
    shares = log.blocks.share(np.maximum(targets / max(targets.sum(), 1), 1 / max((targets > 0).sum(), 1)))
    parts = log.blocks.map(lambda block: np.array(list(_evidence(block, signals.targets, kinds, shares.value))))
    found = {kind: Evidence(*sums).meaning for kind, sums in zip(kinds, np.sum(parts.collect(), axis=0), strict=True)}
    return replace(signals, meanings=signals.meanings | found)


def _evidence(block: Block, targets: list[str], kinds: list[str], shares: Array) -> Iterator[Evidence]:
    user = row_numbers(block.offsets)
    pair = user.astype(np.int64) << 32 | block.item

    def firsts(chosen: Array) -> Array:
        """The first of these events for each pair, by rising pair."""
        events = np.flatnonzero(chosen)
        return events[np.unique(pair[events], return_index=True)[1]]

    after_visit = within_span(block.offsets, block.time, _VISIT)[1]
    had = firsts(block.is_kind(targets))
    had_before = np.r_[0, np.cumsum(np.bincount(had, minlength=len(pair)))]
    had_pairs, had_times = np.r_[pair[had], np.iinfo(np.int64).max], np.r_[block.time[had], np.inf]
    for kind in kinds:
        events = firsts(block.is_kind([kind]))
        place, share = np.searchsorted(had_pairs, pair[events]), shares[block.item[events]]
        wait = np.where(had_pairs[place] == pair[events], had_times[place], np.inf) - block.time[events]
        start, end = block.offsets[user[events]], block.offsets[user[events] + 1]
        ahead = had_before[end] - had_before[after_visit[events]]
        is_open = wait > _VISIT
        yield Evidence(
            len(events),
            ((wait >= 0) & ~is_open).sum(),
            np.minimum((had_before[end] - had_before[start] - ahead) * share, 1).sum(),
            (is_open & (ahead > 0)).sum(),
            (is_open & np.isfinite(wait)).sum(),
            np.minimum(ahead * share, 1)[is_open].sum(),
        )
