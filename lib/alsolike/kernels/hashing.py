"""Hashes that decide blocks, ties and initial vectors. They are part of the stored format: never change them."""

from typing import Any

import numpy as np

from alsolike.kernels.jit import Array, kernel


@kernel
def mix(value: Any) -> Any:
    """Scramble one uint64 (the SplitMix64 finaliser)."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def hash_texts(offsets: Array, data: Array) -> Array:
    """offsets[n + 1] into the bytes `data` -> uint64[n]: FNV-1a, then mixed."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for text in range(len(hashes)):
        state = np.uint64(0xCBF29CE484222325)
        for position in range(offsets[text], offsets[text + 1]):
            state = (state ^ np.uint64(data[position])) * np.uint64(0x100000001B3)
        hashes[text] = mix(state)
    return hashes


@kernel
def mix_into(state: Array, values: Array) -> None:
    """Fold uint64 values[n] into the running hashes state[n]."""
    for row in range(len(state)):
        state[row] = mix(state[row] * np.uint64(31) + values[row])


def draws(hashes: Array, seed: int) -> Array:
    """A number in [0, 1) for each hash."""
    state = hashes.copy()
    mix_into(state, np.full(len(state), seed, np.uint64))
    return (state >> 11) * 2.0**-53


@kernel
def hashed_vectors(hashes: Array, rank: int, seed: int) -> Array:
    """uint64[n] -> float32[n, rank], uniform in [-1, 1). Each row depends only on its hash and the seed."""
    vectors = np.empty((len(hashes), rank), np.float32)
    for row in range(len(hashes)):
        state = mix(hashes[row] + np.uint64(seed))
        for column in range(rank):
            state += np.uint64(0x9E3779B97F4A7C15)
            vectors[row, column] = np.int32(mix(state) >> np.uint64(40)) * np.float32(2.0**-23) - np.float32(1)
    return vectors
