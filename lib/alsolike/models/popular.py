from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import scipy
from pydantic import Field, model_validator

from alsolike.dataset.attribute_encoding import column_of, group_numbers
from alsolike.dataset.block import Block
from alsolike.dataset.confidence import Weigher
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges
from alsolike.dataset.names import require_name
from alsolike.kernels.jit import Array
from alsolike.kernels.lists import strongest
from alsolike.kernels.sparse import CsrMatrix, offsets_of, row_numbers, stack
from alsolike.models.base import Model
from alsolike.scoring.goal import Goal
from alsolike.scoring.lists import CommonList
from alsolike.scoring.neighbours import BYTES_PER_NEIGHBOUR
from alsolike.scoring.segments import ItemGroups, UserSegments, segment_names
from alsolike.settings import OneOrMore

_ITEMS_PER_SEGMENT = 1000


def popularity(log: Log, weigher: Weigher) -> Array:
    """float32[items]. A user counts once per item, so no single account can make an item popular."""
    return log.sum_by_item(lambda block: weigher.strongest(block)[1:]).astype(np.float32)


def recent_popularity(log: Log, goal: Goal) -> Array:
    return popularity(log, Popular().weigher(log, goal))


class Popular(Model):
    """Recently popular items: overall, in the user's segment, or within a group of items."""

    type: Literal["popular"] = "popular"
    segment: Annotated[list[str], OneOrMore] = Field([], max_length=10)
    """Columns of `users`, such as the country. Users with the same values get the same list."""
    fewest_users: int = Field(5, ge=1)
    """The minimum size of a segment. A smaller one gets no list, because it would reveal its users' histories."""
    within: str | None = None
    """A column of `items`, such as the category. Only items that share the value of the user's latest are listed."""

    half_life_in_horizons: ClassVar[float | None] = 1
    weight_of_other_kinds: ClassVar[float] = 0.05

    @model_validator(mode="after")
    def _is_split_one_way(self) -> Self:
        if self.segment and self.within:
            raise ValueError("give `segment` or `within`, not both.")
        return self

    @property
    def label(self) -> str:
        by = [self.within] if self.within else self.segment
        return self.name or (f"popular_in_{'_'.join(by)}" if by else self.type)

    @property
    def lists_everything(self) -> bool:
        return not (self.segment or self.within)

    @property
    def grouped_by(self) -> str | None:
        return self.within

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        for name in self.segment:
            require_name(log.summary.user_columns, name, "users", "popular.segment")
        if self.within:
            require_name(log.catalogue.names, self.within, "items", "popular.within")

    def fit(self, log: Log, goal: Goal) -> CommonList | ItemGroups | UserSegments:
        weigher = self.weigher(log, goal)
        if self.segment:
            return self._by_segment(log, goal, weigher)
        scores = popularity(log, weigher)
        if self.within is None:
            return CommonList(scores)
        groups = group_numbers(column_of(log.catalogue.attributes, self.within, "items", "popular.within"))
        items = np.flatnonzero(groups >= 0).astype(np.int32)
        items = items[np.lexsort((-scores[items], groups[items]))]
        return ItemGroups(CsrMatrix(offsets_of(np.bincount(groups[items])), items, scores[items]), groups)

    def _by_segment(self, log: Log, goal: Goal, weigher: Weigher) -> UserSegments:
        def segment_sizes(block: Block) -> tuple[Ids, Array]:
            names, numbers = Ids.encode(segment_names(block, self.segment))
            return names, np.bincount(numbers[numbers >= 0], minlength=len(names))

        parts, sizes = zip(*log.blocks.map(segment_sizes).collect(), strict=True)
        names, numbers = Ids.merge(parts)
        users = np.bincount(np.concatenate(numbers), np.concatenate(sizes))
        names, users = names[np.flatnonzero(users >= self.fewest_users)], users[users >= self.fewest_users]
        depth = min(_ITEMS_PER_SEGMENT, log.item_count)
        size = min(len(names) * depth, log.summary.events) * BYTES_PER_NEIGHBOUR
        goal.limits.check_model_size(f"The lists of {len(names):,} segments", size, "Raise `fewest_users`")
        empty = UserSegments(
            CsrMatrix(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32)), names, self.segment
        )
        if not len(names):
            return empty
        ranges = Ranges.balanced(users, len(log.summary.block_users))
        shared, items = log.blocks.share(empty), log.item_count

        def split(block: Block) -> Iterator[tuple[int, Any]]:
            had = weigher.strongest(block)
            segment = shared.value.segments(block)[row_numbers(had.offsets)]
            known = segment >= 0
            sums = scipy.sparse.csr_array(
                (had.values[known], (segment[known], had.columns[known])), (int(ranges.edges[-1]), items)
            )
            for number in range(ranges.size):
                part = sums[slice(*ranges.bounds(number))]
                yield number, (part.data, part.indices, part.indptr)

        def merge(_: int, parts: list[Any]) -> CsrMatrix:
            sums: Any = sum(scipy.sparse.csr_array(part, (len(part[2]) - 1, items)) for part in parts)
            return strongest(
                CsrMatrix(sums.indptr.astype(np.int64), sums.indices.astype(np.int32), sums.data), depth, items
            )

        return UserSegments(stack(log.blocks.exchange(ranges.size, split, merge).collect()), names, self.segment)
