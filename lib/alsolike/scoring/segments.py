"""One list for each segment: users of one country, say, or those whose latest item is of one category."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alsolike.dataset.attribute_encoding import column_of, labels
from alsolike.dataset.block import Block
from alsolike.dataset.ids import Ids
from alsolike.engine.codec import stored
from alsolike.kernels.heaps import Ranked, drain, empty_heaps
from alsolike.kernels.jit import Array
from alsolike.kernels.lists import look_up_in_segments, top_from_segments
from alsolike.kernels.sparse import CsrMatrix, moved, row_numbers
from alsolike.scoring.scorer import ItemFilter


def segment_names(block: Block, columns: list[str]) -> pa.Array:
    """Such as `country=DE, age=30`; null for a user who lacks one of the values."""
    parts: list[pa.Array] = []
    for name in columns:
        parts += [pa.scalar(f", {name}=" if parts else f"{name}=", pa.large_string())]
        parts += [labels(column_of(block.attributes, name, "users", "segment"))]
    return pc.binary_join_element_wise(*parts, pa.scalar("", pa.large_string()))


@stored("user_segments", "lists names columns")
@dataclass(frozen=True)
class UserSegments:
    lists: CsrMatrix
    """One row per name, best first."""
    names: Ids
    columns: list[str] | None
    """The columns of `users` that define a segment. With None, each user is a segment, named by their id."""

    def segments(self, block: Block) -> Array:
        if self.columns is None:
            return self.names.find(block.users)
        if block.attributes is None:
            return np.full(len(block), -1, np.int32)
        names, numbers = Ids.encode(segment_names(block, self.columns))
        return np.append(self.names.find(names), np.int32(-1))[numbers]

    def top(self, block: Block, depth: int, allowed: ItemFilter) -> Ranked:
        return _top(self.lists, self.segments(block), depth, allowed)

    def score(self, block: Block, pairs: CsrMatrix) -> Array:
        return look_up_in_segments(self.lists, self.segments(block), pairs, block.item_count)

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        return replace(self, lists=self.lists.renumbered(new_numbers))


@stored("item_groups", "lists groups")
@dataclass(frozen=True)
class ItemGroups:
    """Each user gets the list of the group that their latest item belongs to."""

    lists: CsrMatrix
    """One row per group, best first."""
    groups: Array
    """int32[items], -1 for none."""

    def segments(self, block: Block) -> Array:
        segments = np.full(len(block), -1, np.int32)
        active = np.diff(block.offsets) > 0
        segments[active] = self.groups[block.item[block.offsets[1:][active] - 1]]
        return segments

    def top(self, block: Block, depth: int, allowed: ItemFilter) -> Ranked:
        return _top(self.lists, self.segments(block), depth, allowed)

    def score(self, block: Block, pairs: CsrMatrix) -> Array:
        in_group = self.groups[pairs.columns] == self.segments(block)[row_numbers(pairs.offsets)]
        return self._scores[pairs.columns] * in_group

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        return type(self)(self.lists.renumbered(new_numbers), moved(self.groups, new_numbers, item_count, -1))

    @cached_property
    def _scores(self) -> Array:
        scores = np.zeros(len(self.groups), np.float32)
        scores[self.lists.columns] = self.lists.values
        return scores


def _top(lists: CsrMatrix, segments: Array, depth: int, allowed: ItemFilter) -> Ranked:
    heaps = empty_heaps(len(segments), depth)
    top_from_segments(lists, segments, allowed.boost, allowed.barred, heaps)
    return drain(heaps)
