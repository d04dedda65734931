"""Random sampling for training. The generator's state is a counter, so a seed determines every draw."""

from typing import Any, NamedTuple

import numpy as np

from alsolike.kernels.hashing import mix
from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.sparse import group

_LOW = 0xFFFFFFFF
_PROBABILITY_SCALE = 2**24


class AliasSampler(NamedTuple):
    """Walker's alias tables, one per group of rows, for weighted sampling in constant time."""

    spans: Array
    """int32[rows, 2]: the first slot of the row's group, and its number of slots."""
    slots: Array
    """int32[rows, 3]: a row, its probability × 2²⁴, and the alias that is drawn otherwise."""

    @staticmethod
    def of(weights: Array, groups: Array) -> "AliasSampler":
        """From positive weights[rows] and int32 groups[rows], numbered from 0."""
        offsets, order = group(groups, int(groups.max(initial=0)) + 1)
        sizes = np.diff(offsets)[groups]
        shares = weights * sizes / np.bincount(groups, weights)[groups]
        return AliasSampler(np.column_stack([offsets[groups], sizes]).astype(np.int32), _slots(shares, offsets, order))


@kernel
def _slots(shares: Array, offsets: Array, order: Array) -> Array:
    """A group's shares average 1. Each slot with less is topped up from one with more."""
    slots, waiting = np.empty((len(order), 3), np.int32), np.empty(len(order), np.int64)
    for number in range(len(offsets) - 1):
        first, end = offsets[number], offsets[number + 1]
        light, heavy = first, end  # two stacks, from either end
        for slot in range(first, end):
            slots[slot, 0], slots[slot, 1], slots[slot, 2] = order[slot], _PROBABILITY_SCALE, order[slot]
            if shares[order[slot]] < 1:
                waiting[light], light = slot, light + 1
            else:
                waiting[heavy - 1], heavy = slot, heavy - 1
        while light > first and heavy < end:
            slot, donor = waiting[light - 1], order[waiting[heavy]]
            slots[slot, 1], slots[slot, 2] = int(shares[order[slot]] * _PROBABILITY_SCALE), donor
            shares[donor] -= 1 - shares[order[slot]]
            if shares[donor] < 1:
                waiting[light - 1], heavy = waiting[heavy], heavy + 1
            else:
                light -= 1
    return slots


@kernel
def next_bits(stream: Array) -> Any:
    """63 random bits from the uint64 stream[1]."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    return np.int64(mix(stream[0]) >> np.uint64(1))


@kernel
def below(stream: Array, end: int) -> Any:
    return (next_bits(stream) & _LOW) * end >> 32


@kernel
def draw(noise: AliasSampler, like: int, stream: Array) -> Any:
    """A random row from the same group as the row `like`."""
    bits = next_bits(stream)
    slot = noise.spans[like, 0] + ((bits & _LOW) * noise.spans[like, 1] >> 32)
    return np.int64(noise.slots[slot, 2 * ((bits >> 39) >= noise.slots[slot, 1])])
