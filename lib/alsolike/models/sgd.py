"""Parallel SGD for embeddings: each partition trains from the same tables, and the updates are then merged."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import RowBlock
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.kernels.dot_products import row_norms
from alsolike.kernels.hashing import mix_into
from alsolike.kernels.jit import Array
from alsolike.kernels.lanes import table_of
from alsolike.kernels.sparse import CsrMatrix, offsets_of, stack

logger = logging.getLogger(__name__)

_MAX_NORM = 1e3  # healthy norms stay under 100, where every sigmoid and margin is already saturated


class Round(NamedTuple):
    """The training between two merges. An epoch has `parts` rounds."""

    epoch: int
    epochs: int
    part: int
    parts: int
    seed: int

    @property
    def progress(self) -> Array:
        """The share of all training that is done before this round, and after it."""
        return (self.epoch * self.parts + self.part + np.arange(2)) / (self.epochs * self.parts)

    def stream(self, row_block: RowBlock, whole_epoch: bool = False) -> Array:
        stream = np.zeros(1, np.uint64)
        for number in (self.seed, row_block.first, self.epoch, 0 if whole_epoch else self.part + 1):
            mix_into(stream, np.full(1, number + 1, np.uint64))
        return stream

    def share(self, count: int) -> tuple[int, int]:
        return count * self.part // self.parts, count * (self.part + 1) // self.parts


SgdStep = Callable[[list[Array], RowBlock, Any, Round], None]
"""A sampler and a loss. It updates the tables in place, from one partition and the data that all share."""


def partitioned(log: Log, count: int, rows: Callable[[Block], CsrMatrix]) -> Shards[RowBlock]:
    """Splits users into up to `count` even, non-empty ranges, whatever the blocks. `first` is a range's first user."""
    firsts, count = offsets_of(np.array(log.summary.block_users)), min(count, log.summary.users)
    edges = np.arange(count + 1) * log.summary.users // count

    def split(block: Block) -> Iterator[tuple[int, RowBlock]]:
        first = int(firsts[block.number])
        inner = (edges - first).clip(0, len(block))
        for number in np.flatnonzero(np.diff(inner)).tolist():
            yield number, RowBlock(first + int(inner[number]), rows(block.take(np.arange(*inner[number : number + 2]))))

    return log.blocks.exchange(
        count, split, lambda _, row_blocks: RowBlock(row_blocks[0].first, stack([b.rows for b in row_blocks]))
    )


def check_not_diverged(vectors: Array, label: str) -> None:
    if not row_norms(vectors).max(initial=0) < _MAX_NORM:
        raise InputError(
            f"`{label}` diverged: its vectors exploded or are not finite. Nothing was published. "
            "Lower its `learning_rate`."
        )


def merged(changes: list[tuple[Array, Array]], height: int) -> Array:
    """Merges the partitions' (rows, their updates) into one update[height, width]."""
    sums, squares = np.zeros((height, changes[0][1].shape[1]), np.float32), np.zeros(height, np.float32)
    for rows, change in changes:
        sums[rows] += change
        squares[rows] += row_norms(change) ** 2
    return merged_update(sums, squares)


def merged_update(sums: Array, squares: Array) -> Array:
    """Merges the partitions' updates d, given Σd[rows, width] and Σ|d|²[rows].

    A row moves by Σd × Σ|d|² / |Σd|², and never by more than Σd. So updates that agree are averaged, as they repeat the
    same information, while a plain mean would also dilute an update that only one partition could make.
    """
    return sums * (squares / np.maximum(row_norms(sums) ** 2, squares).clip(min=1e-30))[:, None]


@dataclass(frozen=True)
class Trainer:
    label: str
    epochs: int
    merges: int
    """Per epoch."""
    seed: int

    def train(self, parts: Shards[RowBlock], tables: list[Array], common: Any, step: SgdStep) -> list[Array]:
        """Returns the trained tables. All have one shape; the first holds the vectors. `common` must be packable."""
        if parts.count == 1:
            shared = parts.share((tables, common))
            rounds = [Round(epoch, self.epochs, 0, 1, self.seed) for epoch in range(self.epochs)]
            return parts.map(lambda row_block: self._run_rounds(*shared.value, row_block, step, rounds)).collect()[0]
        parts, shared_common = parts.keep(), parts.share(common)
        tables = [table_of(table) for table in tables]
        for epoch in range(self.epochs):
            for part in range(self.merges):
                self._round(parts, tables, shared_common, step, Round(epoch, self.epochs, part, self.merges, self.seed))
                check_not_diverged(tables[0], self.label)
            logger.info("%s epoch %d of %d", self.label, epoch + 1, self.epochs)
        return tables

    def _run_rounds(
        self, start: list[Array], common: Any, row_block: RowBlock, step: SgdStep, rounds: list[Round]
    ) -> list[Array]:
        tables = [table_of(table) for table in start]
        for round_ in rounds:
            step(tables, row_block, common, round_)
            check_not_diverged(tables[0], self.label)
        return tables

    def _round(self, parts: Shards[RowBlock], tables: list[Array], common: Any, step: SgdStep, round_: Round) -> None:
        """Changes are merged on the executors, by ranges of rows, so the driver receives each table once."""
        shared, ranges = parts.share(tables), parts.count or 1
        edges = np.arange(ranges + 1) * len(tables[0]) // ranges

        def split(row_block: RowBlock) -> Iterator[tuple[int, tuple[Array, list[Array]]]]:
            changes = self._run_rounds(shared.value, common.value, row_block, step, [round_])
            for change, start in zip(changes, shared.value, strict=True):
                change -= start
            for number in range(ranges):
                rows = np.flatnonzero(row_norms(changes[0][edges[number] : edges[number + 1]]))
                yield number, (rows, [change[edges[number] + rows] for change in changes])

        def merge(number: int, messages: list[tuple[Array, list[Array]]]) -> list[Array]:
            height, places = edges[number + 1] - edges[number], range(len(messages[0][1]))
            return [merged([(rows, changes[place]) for rows, changes in messages], height) for place in places]

        for number, changes in enumerate(parts.exchange(ranges, split, merge).collect()):
            for table, change in zip(tables, changes, strict=True):
                table[edges[number] : edges[number + 1]] += change
