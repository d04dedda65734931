"""Users and items as bags of features (their id and their attribute tokens), for `hybrid` and `two_tower`."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa

from alsolike.dataset.block import Block
from alsolike.dataset.confidence import Weigher
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.names import require_name
from alsolike.dataset.vocabulary import Metadata, Vocabulary
from alsolike.errors import InputError
from alsolike.kernels.dot_products import shares
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, positions_in, row_numbers, sorted_sets
from alsolike.models.embedding import EmbeddingModel
from alsolike.scoring.goal import Goal
from alsolike.settings import OneOrMore


@dataclass(frozen=True)
class FeatureSide:
    bags: CsrMatrix
    """Each user's or item's features, whose weights add up to 1. Ids are numbered first, then tokens."""
    hashes: Array
    """One for each feature."""
    vocabulary: Vocabulary

    @staticmethod
    def of(ids: Ids, with_id: Array, vocabulary: Vocabulary, tokens: CsrMatrix) -> "FeatureSide":
        """`with_id` holds the sorted numbers of the users or items whose id is a feature."""
        rows, columns = row_numbers(tokens.offsets), tokens.columns + len(with_id)
        bags = sorted_sets(np.r_[with_id, rows], np.r_[np.arange(len(with_id)), columns], len(ids))
        return FeatureSide(shares(bags), np.r_[ids.hashes[with_id], ~vocabulary.names.hashes], vocabulary)

    @property
    def tokens(self) -> slice:
        return slice(len(self.hashes) - len(self.vocabulary.names), len(self.hashes))


@dataclass(frozen=True)
class UserItemFeatures:
    users: FeatureSide
    items: FeatureSide
    user_hashes: Array
    active: Array
    """The sorted numbers of the items with events."""
    counts: Array
    """The number of users of each active item."""


class FeatureModel(Metadata, EmbeddingModel):
    user_attributes: Annotated[list[str], OneOrMore] = []
    """The columns of `users` to use as features."""
    item_ids: bool = True
    """Whether an item's id is one of its features. If false, items are represented by their attributes alone."""
    user_ids: bool = True
    """Whether a user's id is one of their features. If false, users are represented by `user_attributes` alone."""

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        if not self.columns(log.catalogue.names, self.label) and not self.item_ids:
            raise InputError(f"`{self.label}.item_ids: false` needs `items` in the config, with some attributes.")
        if not self._user_columns(log) and not self.user_ids:
            raise InputError(f"`{self.label}.user_ids: false` needs some `user_attributes`.")

    def check_size(self, log: Log, goal: Goal) -> None:
        users, items = log.summary.users, log.item_count
        self.check_rows(f"{users:,} users and {items:,} items", users + items, goal)

    def sides(self, log: Log, weigher: Weigher) -> UserItemFeatures:
        counts, catalogue = log.sum_by_item(lambda block: (weigher.histories(block).columns, None)), log.catalogue
        active, columns = np.flatnonzero(counts), self._user_columns(log)
        vocabulary = self.vocabulary(catalogue.attributes, self.columns(catalogue.names, self.label), counts > 0)
        tokens = vocabulary.bags(catalogue.attributes, log.item_count)
        tokens = tokens.where(log.known_items[row_numbers(tokens.offsets)])
        items = FeatureSide.of(catalogue.ids, active if self.item_ids else active[:0], vocabulary, tokens)

        def ids_and_attributes(block: Block) -> tuple[Ids, pa.Table | None]:
            return block.users, block.attributes.select(columns) if columns and block.attributes is not None else None

        parts, tables = zip(*log.blocks.map(ids_and_attributes).collect(), strict=True)
        ids, table = Ids.join(parts), pa.concat_tables(tables) if columns else None
        vocabulary = self.vocabulary(table, columns, np.ones(len(ids), bool))
        users = FeatureSide.of(ids, np.arange(len(ids) * self.user_ids), vocabulary, vocabulary.bags(table, len(ids)))
        return UserItemFeatures(users, items, ids.hashes, active, counts[active])

    def _user_columns(self, log: Log) -> list[str]:
        names, key = log.summary.user_columns, f"{self.label}.user_attributes"
        return list(dict.fromkeys(require_name(names, name, "users", key) for name in self.user_attributes))


def liked(block: Block, weigher: Weigher, active: Array) -> CsrMatrix:
    """Each user's items, as sorted positions in `active`, with their weights."""
    rows = weigher.histories(block).renumbered(positions_in(active, block.item_count))
    order = np.argsort(row_numbers(rows.offsets).astype(np.int64) << 32 | rows.columns)
    return CsrMatrix(rows.offsets, rows.columns[order], rows.values[order])
