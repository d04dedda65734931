"""Train/test splits of ratings."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import RowBlock
from alsolike.dataset.ratings import Layout, RatingMatrix, rated_blocks
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.kernels.hashing import mix_into
from alsolike.kernels.jit import Array
from alsolike.settings import Settings

_BINS = 1 << 14


@dataclass(frozen=True)
class RatingFold:
    known: RatingMatrix
    held_out: Shards[RowBlock]
    as_of: int
    """All known ratings are from before this."""


class RatingSplit(Settings):
    split: Literal["time", "random"] = "time"
    """`time` trains on the earliest ratings. `random` trains on a random sample of the (user, item) pairs."""
    train_share: float | None = Field(None, gt=0, lt=1)
    """The share of the ratings to train on. Defaults to 0.5 for `time` and 0.75 for `random`."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The seed of the random split."""

    def fold(self, log: Log, kinds: list[str]) -> RatingFold:
        rated, layout, as_of = rated_blocks(log, kinds), Layout.of(log), log.summary.as_of
        if self.split == "time":
            as_of = _cut_off(rated, self.train_share or 0.5)
        share, item_hashes = self.train_share or 0.75, rated.share(log.catalogue.ids.hashes)

        def train_and_test(block: Block) -> tuple[RowBlock, RowBlock]:
            seen = block.time < as_of if self.split == "time" else self._draws(block, item_hashes.value) < share
            return layout.row_block(block.where(seen)), layout.row_block(block.where(~seen))

        both = rated.map(train_and_test).keep()
        sizes = np.sum(both.map(lambda pair: [len(side.rows.columns) for side in pair]).collect(), axis=0)
        if not sizes.all():
            raise InputError(
                "All ratings have one time, so a split by time leaves none to test. Set `ratings.split: random`."
                if self.split == "time"
                else f"The random split leaves {sizes[0]:,} ratings to train on and {sizes[1]:,} to test. "
                "Change `ratings.train_share`, or give more ratings."
            )
        return RatingFold(RatingMatrix.of(log, both.map(lambda pair: pair[0])), both.map(lambda pair: pair[1]), as_of)

    def _draws(self, block: Block, item_hashes: Array) -> Array:
        """A number in [0, 1) per event. It depends only on the user and item, so no pair is in both train and test."""
        state = block.users.hashes.copy()
        mix_into(state, np.full(len(state), self.seed, np.uint64))
        state = np.repeat(state, np.diff(block.offsets))
        mix_into(state, item_hashes[block.item])
        return (state >> 11) * 2.0**-53


def _cut_off(blocks: Shards[Block], share: float) -> int:
    """The time of the first event after that share of events, but later than the oldest. Found by histograms."""
    spans = blocks.flat_map(lambda b: [(b.time.min(), b.time.max(), len(b.time))] if len(b.time) else []).collect()
    oldest, newest = int(min(span[0] for span in spans)), int(max(span[1] for span in spans))
    start, length, earlier = oldest, newest - oldest + 1, int(round(share * sum(span[2] for span in spans), 6))
    while length > 1:
        length = -(-length // _BINS)
        running = np.cumsum(np.sum(blocks.map(partial(_histogram, start=start, width=length)).collect(), axis=0))
        chosen = int(np.searchsorted(running, min(earlier, running[-1] - 1), side="right"))
        start, earlier = start + chosen * length, earlier - (int(running[chosen - 1]) if chosen else 0)
    return max(start, oldest + 1)


def _histogram(block: Block, start: int, width: int) -> Array:
    inside = block.time[(block.time >= start) & (block.time < start + _BINS * width)]
    return np.bincount((inside - start) // width, minlength=_BINS).astype(np.int32)
