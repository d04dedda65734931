"""WARP and BPR with Adagrad, where a user and an item are weighted sums of rows of vectors[rows, width]."""

from typing import Any, NamedTuple

import numpy as np

from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.lanes import LANES, add_product, broadcast, divide_by_sqrt, dot, fetch_row, index, load, store
from alsolike.kernels.noise import AliasSampler, draw
from alsolike.kernels.sparse import CsrMatrix, contains

_PAIRS_AHEAD, _NEGATIVES_AHEAD = 2, 8  # how early rows are fetched
_DRAWN_AT_ONCE = 1024
_USER, _POSITIVE, _NEGATIVE, _SUM_ROWS = map(index, range(4))


class Pairwise(NamedTuple):
    warp: bool
    draws: int
    rate: float
    regularisation: float
    bias: int
    """The column in which every user has 1, so that an item's value there is its bias."""


class Bags(NamedTuple):
    users: CsrMatrix
    items: CsrMatrix


@kernel
def _pool(vectors: Array, bags: CsrMatrix, bag: int, sums: Array, row: int) -> None:
    for column in range(0, vectors.shape[1], LANES):
        pooled = broadcast(0)
        for entry in range(bags.offsets[bag], bags.offsets[bag + 1]):
            pooled = add_product(pooled, broadcast(bags.values[entry]), load(vectors, bags.columns[entry], column))
        store(sums, row, column, pooled)


@kernel
def _draw_into(queue: Array, bags: CsrMatrix, noise: AliasSampler, stream: Array) -> None:
    """Fills queue[n, 2] with negatives and their first rows. Separate loops let the cache misses overlap."""
    for place in range(len(queue)):
        queue[place, 0] = draw(noise, index(0), stream)
    for place in range(len(queue)):
        entry = bags.offsets[queue[place, 0]]
        queue[place, 1] = bags.columns[entry] if entry < len(bags.columns) else 0


@kernel
def _fetch_bag(table: Array, bags: CsrMatrix, bag: int) -> None:
    """Prefetches only the bag's first row, its id. Tokens are used often enough to stay in the cache."""
    if bags.offsets[bag] < bags.offsets[bag + 1]:
        fetch_row(table, index(bags.columns[bags.offsets[bag]]))


@kernel
def _adagrad_step(
    vectors: Array, squares: Array, bags: CsrMatrix, bag: int, sums: Array, along: int, size: Any, loss: Pairwise
) -> None:
    """One Adagrad step on the bag's rows, whose gradient is size × sums[along]."""
    rate, shrink = broadcast(loss.rate), broadcast(-loss.regularisation)
    for entry in range(bags.offsets[bag], bags.offsets[bag + 1]):
        row, scale = bags.columns[entry], broadcast(size * bags.values[entry])
        for column in range(0, vectors.shape[1], LANES):
            vector, past = load(vectors, row, column), load(squares, row, column)
            gradient = add_product(add_product(broadcast(0), shrink, vector), scale, load(sums, along, column))
            store(vectors, row, column, add_product(vector, rate, divide_by_sqrt(gradient, past)))
            store(squares, row, column, add_product(past, gradient, gradient))


@kernel
def train_pairs(
    vectors: Array,
    squares: Array,
    users: Array,
    items: Array,
    weights: Array,
    had: CsrMatrix,
    bags: Bags,
    noise: AliasSampler,
    loss: Pairwise,
    stream: Array,
) -> None:
    """One step for each (users[n], items[n]), times weights[n]. A user's sorted had[users] are never negatives.

    squares[rows, width] are Adagrad's sums. `noise` has one group: the items that may be drawn.
    """
    sums, candidates = np.zeros((_SUM_ROWS, vectors.shape[1]), np.float32), len(noise.slots)
    queue, turn = np.zeros((_DRAWN_AT_ONCE + _NEGATIVES_AHEAD, 2), np.int64), _DRAWN_AT_ONCE
    for pair in range(len(users)):
        user, item, soon = index(users[pair]), index(items[pair]), min(pair + _PAIRS_AHEAD, len(users) - 1)
        _fetch_bag(vectors, bags.users, index(users[soon]))
        _fetch_bag(vectors, bags.items, index(items[soon]))
        _fetch_bag(squares, bags.users, user)
        _fetch_bag(squares, bags.items, item)
        _pool(vectors, bags.users, user, sums, _USER)
        _pool(vectors, bags.items, item, sums, _POSITIVE)
        sums[_USER, loss.bias] = 1
        positive_score = dot(sums, _USER, sums, _POSITIVE)
        for draws in range(1, loss.draws + 1):
            if turn == _DRAWN_AT_ONCE:
                _draw_into(queue, bags.items, noise, stream)
                turn = 0
            fetch_row(vectors, queue[turn + _NEGATIVES_AHEAD, 1])
            other, turn = queue[turn, 0], turn + 1
            margin = positive_score  # inlined, as a call for each draw would cost 50% more
            for entry in range(bags.items.offsets[other], bags.items.offsets[other + 1]):
                margin -= bags.items.values[entry] * dot(sums, _USER, vectors, index(bags.items.columns[entry]))
            if loss.warp and margin >= 1:
                continue
            _fetch_bag(squares, bags.items, other)
            if contains(had, user, other):
                continue
            _pool(vectors, bags.items, other, sums, _NEGATIVE)
            size = np.log(max((candidates - 1) // draws, 1)) if loss.warp else 1 / (1 + np.exp(margin))
            size *= weights[pair]
            for column in range(0, vectors.shape[1], LANES):
                gap = add_product(load(sums, _POSITIVE, column), broadcast(-1), load(sums, _NEGATIVE, column))
                store(sums, _POSITIVE, column, gap)
            sums[_POSITIVE, loss.bias] = 0
            _adagrad_step(vectors, squares, bags.users, user, sums, _POSITIVE, size, loss)
            _adagrad_step(vectors, squares, bags.items, item, sums, _USER, size, loss)
            _adagrad_step(vectors, squares, bags.items, other, sums, _USER, -size, loss)
            break
