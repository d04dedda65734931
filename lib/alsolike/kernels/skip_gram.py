"""Skip-gram, CBOW and Meta-Prod2Vec with negative sampling.

vectors[2 n, width] holds n input vectors, then n output vectors. All inputs of a window predict its centre against
the same negatives (Ji et al. 2016), so a step is three small matrix products on rows that are in the cache.
"""

from typing import NamedTuple

import numpy as np

from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.lanes import LANES, add_product, broadcast, dot, fetch_row, index, load, store, table_of
from alsolike.kernels.noise import AliasSampler, below, draw
from alsolike.kernels.sparse import CsrMatrix

_BATCH = 16  # more inputs at once would make an output's summed step overshoot
_STEPS, _MAX_LOGIT = 1024, 8.0
_SIGMOID = (1 / (1 + np.exp(-(np.arange(_STEPS + 1) + 0.5 - _STEPS / 2) * 2 * _MAX_LOGIT / _STEPS))).astype(np.float32)
_PROBABILITY_SCALE = index(2**24)


class Windows(NamedTuple):
    width: int
    negatives: int
    pooled: bool
    """Whether the mean of a window predicts its centre, as in CBOW, or each of its items does."""
    metadata: float
    """The weight of the terms with tokens."""


class StepBuffers(NamedTuple):
    """Preallocated buffers for one step."""

    inputs: Array
    weights: Array
    outputs: Array
    copies: Array
    gradients: Array

    @staticmethod
    def of(windows: Windows, width: int) -> "StepBuffers":
        inputs, outputs = 4 * windows.width + 1, windows.negatives + 1
        rows, weights = np.zeros(inputs, np.int64), np.ones(inputs, np.float32)
        copies, gradients = table_of(np.zeros((_BATCH, width))), np.zeros((_BATCH, outputs), np.float32)
        return StepBuffers(rows, weights, np.zeros(outputs, np.int64), copies, gradients)


@kernel
def logistic_step(
    vectors: Array, buffers: StepBuffers, first: int, end: int, outputs: int, pooled: bool, rate: float
) -> None:
    """One SGD step between the rows buffers.inputs[first:end] and buffers.outputs: one positive, then negatives."""
    inputs, weights, targets, copies, gradients = buffers
    bags, members = (1, end - first) if pooled else (end - first, 1)
    share = broadcast(1 / members)
    for bag in range(bags):
        for column in range(0, vectors.shape[1], LANES):
            mean = broadcast(0)
            for member in range(first + bag, first + bag + members):
                mean = add_product(mean, share, load(vectors, inputs[member], column))
            store(copies, bag, column, mean)
    for bag in range(bags):
        for output in range(outputs):
            gradients[bag, output] = dot(copies, bag, vectors, targets[output])
    for bag in range(bags):
        size = np.float32(rate) * weights[first + bag]
        for output in range(outputs):
            place = gradients[bag, output] * np.float32(_STEPS / 2 / _MAX_LOGIT) + np.float32(_STEPS / 2)
            place = place if place > 0 else np.float32(0)  # NaN too
            place = place if place < _STEPS else np.float32(_STEPS)
            gradients[bag, output] = size * (np.float32(output == 0) - _SIGMOID[np.uint32(place)])
    for bag in range(bags):
        for column in range(0, vectors.shape[1], LANES):
            move = broadcast(0)
            for output in range(outputs):
                move = add_product(move, broadcast(gradients[bag, output]), load(vectors, targets[output], column))
            for member in range(first + bag, first + bag + members):
                row = inputs[member]
                store(vectors, row, column, add_product(load(vectors, row, column), move, broadcast(1)))
    for output in range(outputs):
        for column in range(0, vectors.shape[1], LANES):
            moved = load(vectors, targets[output], column)
            for bag in range(bags):
                moved = add_product(moved, broadcast(gradients[bag, output]), load(copies, bag, column))
            store(vectors, targets[output], column, moved)


@kernel
def _predict(
    vectors: Array,
    buffers: StepBuffers,
    inputs: int,
    target: int,
    noise: AliasSampler,
    pooled: bool,
    rate: float,
    stream: Array,
) -> None:
    half, batch = len(vectors) // 2, max(inputs, 1) if pooled else _BATCH
    buffers.outputs[0] = half + target
    for first in range(0, inputs, batch):
        outputs = index(1)
        for _ in range(len(buffers.outputs) - 1):
            negative = draw(noise, target, stream)
            fetch_row(vectors, half + negative)
            buffers.outputs[outputs] = half + negative
            outputs += negative != target
        logistic_step(vectors, buffers, first, min(first + batch, inputs), outputs, pooled, rate)


@kernel
def _any_token(bags: CsrMatrix, item: int, stream: Array) -> int:
    size = bags.offsets[item + 1] - bags.offsets[item]
    return bags.columns[bags.offsets[item] + below(stream, size)] if size else -1


@kernel
def train_windows(
    vectors: Array,
    sequences: CsrMatrix,
    bags: CsrMatrix,
    noise: AliasSampler,
    windows: Windows,
    rates: Array,
    buffers: StepBuffers,
    stream: Array,
) -> None:
    """One pass over sequences of rows, whose values are keep probabilities. The rate goes from rates[0] to rates[1].

    bags[items] are the rows of each item's tokens. A term that needs a token of an item draws one at random.
    """
    start, stop = sequences.offsets[0], sequences.offsets[-1]
    kept, slope = np.empty(stop - start, np.int32), (rates[1] - rates[0]) / max(stop - start, 1)
    inputs, weights = buffers.inputs, buffers.weights
    for sequence in range(len(sequences.offsets) - 1):
        first, end, length = sequences.offsets[sequence], sequences.offsets[sequence + 1], 0
        for event in range(first, end):
            kept[length] = sequences.columns[event]
            length += below(stream, _PROBABILITY_SCALE) < sequences.values[event] * _PROBABILITY_SCALE
        for centre in range(length):
            rate = rates[0] + slope * (first - start + centre * (end - first) / length)
            fetch_row(vectors, index(kept[min(centre + windows.width + 1, length - 1)]))
            fetch_row(vectors, len(vectors) // 2 + kept[min(centre + 1, length - 1)])
            reach, item, count = 1 + below(stream, windows.width), index(kept[centre]), index(0)
            low, high = max(centre - reach, 0), min(centre + reach + 1, length)
            if windows.metadata > 0:
                for place in range(low, high):
                    inputs[count], weights[count] = _any_token(bags, index(kept[place]), stream), windows.metadata
                    count += place != centre and inputs[count] >= 0
                own = _any_token(bags, item, stream)
                if own >= 0:
                    inputs[count], weights[count] = item, windows.metadata
                    _predict(vectors, buffers, count + 1, own, noise, windows.pooled, rate, stream)  # M|M and M|I
                    inputs[count] = own  # I|M; the tokens before it make J|M
                    count += 1
            for place in range(low, high):
                if place != centre:
                    inputs[count], weights[count] = kept[place], 1
                    count += 1
            _predict(vectors, buffers, count, item, noise, windows.pooled, rate, stream)
