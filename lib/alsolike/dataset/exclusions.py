"""A table of (user, item) pairs that must never be recommended, joined to the blocks."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from alsolike.dataset.block import Block
from alsolike.dataset.columns import ITEM, USER
from alsolike.dataset.log import Log
from alsolike.dataset.user_rows import UserRows, join_by_user
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.kernels.sparse import row_numbers, sorted_sets

logger = logging.getLogger(__name__)


def with_exclusions(log: Log, pairs: Shards[pa.Table]) -> Log:
    joined = join_by_user(log, log.blocks.map(lambda block: (block.number, block)), pairs, _with_matches)
    has_rows, has_user, has_item = np.any(joined.map(lambda pair: pair[1]).collect(), axis=0)
    remedy = "Check its id columns and their types: a number loses the zeros of 007."
    if has_rows and not (has_user or has_item):
        raise InputError(f"No user and no item of `rules.exclude` is in the log. {remedy}")
    if has_rows and not (has_user and has_item):
        logger.warning("No %s of `rules.exclude` is in the log. %s", "item" if has_user else "user", remedy)
    return replace(log, blocks=joined.map(lambda pair: pair[0]))


def with_exclusions_of(other: Log, log: Log) -> Log:
    """`log` with the exclusions of `other`, whose users and items must all be in `log`."""
    items = other.blocks.share(other.catalogue.ids)

    def pairs(block: Block) -> Iterator[pa.Table]:
        if block.excluded is not None:
            yield pa.table(list(block.pair_ids(block.excluded, items.value)), [USER, ITEM])

    return with_exclusions(log, other.blocks.flat_map(pairs))


def excluding(block: Block, parts: list[UserRows]) -> Block:
    return _with_matches(block, parts)[0]


def _with_matches(block: Block, parts: list[UserRows]) -> tuple[Block, list[bool]]:
    """The block with its exclusions, and whether the table has: any rows here, one of its users, a known item."""
    theirs = UserRows.of(block.users, parts, block.item_count).rows
    known = theirs.where(theirs.columns < block.item_count)
    has_item = any((part.rows.columns < block.item_count).any() for part in parts)
    excluded = sorted_sets(row_numbers(known.offsets), known.columns, len(block))
    return replace(block, excluded=excluded), [bool(parts), len(theirs.columns) > 0, has_item]
