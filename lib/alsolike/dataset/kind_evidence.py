"""Infers the meaning of a kind of event with an unknown name, from whether it predicts the target."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.signal_names import Meaning
from alsolike.dataset.signals import Signals
from alsolike.kernels.histories import within_span
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import offsets_of, row_numbers

_VISIT = 30 * 60 * 10**6
_FEWEST_PAIRS = 30
_LEAST_LIFT = 1.3
_CLEAR_DEVIATIONS = 3
_HIGH_CONVERSION = 0.2
_FEW_COME_BACK = 0.05


class Evidence(NamedTuple):
    """Counts of (user, item) pairs with an event of one kind. "By chance" is expected from user and item activity."""

    pairs: float
    at_once: float
    """Pairs whose first target event came within the same visit."""
    at_once_by_chance: float
    came_back: float
    """Pairs with no target event in that visit, whose user later had one on any item."""
    later: float
    """Pairs whose first target event came after that visit."""
    later_by_chance: float
    repeated: float
    """Pairs with at least three events of the kind before any target event."""
    after_repeats: float
    """The `repeated` pairs that went on to a target event."""

    @property
    def conversion(self) -> float:
        return (self.at_once + self.later) / max(self.pairs, 1)

    @property
    def meaning(self) -> Meaning:
        """Every click follows an impression, so conversions within a visit prove little unless they are frequent."""
        if self.pairs < _FEWEST_PAIRS:
            return "positive"
        if _falls_short(self.after_repeats, self.conversion * self.repeated):  # interest would grow with repeats
            return "shown"
        if _beats(self.later, self.later_by_chance):
            return "positive"
        few_return = self.came_back < max(_FEWEST_PAIRS, _FEW_COME_BACK * self.pairs)
        trust_visits = few_return or self.at_once >= _HIGH_CONVERSION * self.pairs
        if trust_visits and _beats(self.at_once, self.at_once_by_chance):
            return "positive"
        found, by_chance = (self.at_once, self.at_once_by_chance) if few_return else (self.later, self.later_by_chance)
        return "shown" if found < by_chance / 2 else "ignore"


def _beats(found: float, by_chance: float) -> bool:
    return found > _LEAST_LIFT * by_chance + _CLEAR_DEVIATIONS * np.sqrt(by_chance + 1)


def _falls_short(found: Any, expected: Any) -> Any:
    return (expected >= 10) & (found < expected / 5)


def with_evidence(signals: Signals, log: Log) -> Signals:
    """`signals` with the meanings of the kinds in `inferred_kinds` inferred from this log."""
    if not (kinds := signals.inferred_kinds):
        return signals
    targets = log.sum_by_item(lambda block: (block.item_sets(block.is_kind(signals.targets)).columns, None))
    # The floor gives an item without target events an expected count above 0.
    shares = log.blocks.share(np.maximum(targets / max(targets.sum(), 1), 1 / max(int((targets > 0).sum()), 1)))

    def count(block: Block) -> Array:
        return np.stack(list(_evidence(block, signals.targets, kinds, shares.value)), axis=1)

    sums, meanings, pushed = log.by_item(count), {}, dict[str, Array]()
    for kind, by_item in zip(kinds, sums.transpose(1, 0, 2), strict=True):
        overall, of_items = Evidence(*by_item.sum(axis=0)), Evidence(*by_item.T)
        meanings[kind] = overall.meaning
        items = np.flatnonzero(_falls_short(of_items.at_once + of_items.later, overall.conversion * of_items.pairs))
        pushed |= {kind: items} if len(items) and overall.meaning == "positive" else {}
    return replace(signals, meanings=signals.meanings | meanings, pushed=pushed)


def _evidence(block: Block, targets: list[str], kinds: list[str], shares: Array) -> Iterator[Array]:
    """For each kind, float32[items, the fields of Evidence]."""
    user, after_visit = row_numbers(block.offsets), within_span(block.offsets, block.time, _VISIT)[1]
    pair = user.astype(np.int64) << 32 | block.item
    had = np.flatnonzero(block.is_kind(targets))
    had = had[np.unique(pair[had], return_index=True)[1]]  # each pair's first
    had_before = offsets_of(np.bincount(had, minlength=len(pair)))
    had_pairs, had_times = np.r_[pair[had], np.iinfo(np.int64).max], np.r_[block.time[had], np.inf]
    for kind in kinds:
        events = np.flatnonzero(block.is_kind([kind]))
        place = np.searchsorted(had_pairs, pair[events])
        wait = np.where(had_pairs[place] == pair[events], had_times[place], np.inf) - block.time[events]
        _, firsts, of_pair = np.unique(pair[events], return_index=True, return_inverse=True)
        repeated, events, wait = np.bincount(of_pair, wait >= 0) >= 3, events[firsts], wait[firsts]
        start, end = block.offsets[user[events]], block.offsets[user[events] + 1]
        ahead, share = had_before[end] - had_before[after_visit[events]], shares[block.item[events]]
        is_open = wait > _VISIT
        fields: list[Array] = [
            np.ones(len(events)),
            (wait >= 0) & ~is_open,
            np.minimum((had_before[end] - had_before[start] - ahead) * share, 1),
            is_open & (ahead > 0),
            is_open & np.isfinite(wait),
            np.minimum(ahead * share, 1) * is_open,
            repeated,
            repeated & np.isfinite(wait),
        ]
        counts = [np.bincount(block.item[events], each, block.item_count) for each in fields]
        yield np.stack(counts, 1).astype(np.float32)
