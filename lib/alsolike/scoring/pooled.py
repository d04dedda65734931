"""Factors from embeddings: a user's vector is the mean of their items' vectors, unless training gave them one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.confidence import ALL, Weigher
from alsolike.dataset.vocabulary import Vocabulary
from alsolike.engine.codec import stored
from alsolike.kernels.dot_products import row_norms, unit, weighted_means
from alsolike.kernels.hashing import draws
from alsolike.kernels.heaps import NO_ITEM
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, row_numbers
from alsolike.scoring.factors import Factors
from alsolike.scoring.scorer import BoundScorer


@stored("mean_of_items", "history sampled cosine")
@dataclass(frozen=True)
class MeanOfItems:
    history: int
    sampled: bool = False
    """Whether the `history` items are a random sample, rather than the latest."""
    cosine: bool = False

    def __call__(self, histories: CsrMatrix, vectors: Array) -> Array:
        means = weighted_means(histories, vectors)
        return unit(means) if self.cosine else means


@stored("known_users", "hashes vectors vocabulary tokens")
@dataclass(frozen=True)
class KnownUsers:
    hashes: Array
    """Sorted, as in `Ids`."""
    vectors: Array
    vocabulary: Vocabulary | None = None
    tokens: Array | None = None
    """The vectors of the vocabulary's tokens. A user who is new since training gets the mean of theirs."""

    def apply_to(self, block: Block, users: Array) -> None:
        if self.vocabulary and self.tokens is not None:
            bags = self.vocabulary.bags(block.attributes, len(block))
            described, has_items = np.diff(bags.offsets) > 0, users.any(axis=1)
            users += weighted_means(bags, self.tokens)
            users[described & has_items] /= 2
        if len(self.hashes):
            rows = np.searchsorted(self.hashes, block.users.hashes).clip(max=len(self.hashes) - 1)
            known = self.hashes[rows] == block.users.hashes
            users[known] = self.vectors[rows[known]]


@stored("pooled_factors", "items vectors norms weigher fold_in queries users offered")
@dataclass(frozen=True)
class PooledFactors(Factors):
    fold_in: MeanOfItems
    queries: Array | None = None
    """What each of `items` contributes to a user's vector, if that differs from its own vector."""
    users: KnownUsers | None = None
    offered: Array | None = None
    """bool, for each of `items`: whether it may be listed. The others still count in histories."""

    @staticmethod
    def among(
        vectors: Array, queries: Array | None, weigher: Weigher, mean: MeanOfItems, users: KnownUsers | None = None
    ) -> "PooledFactors":
        """From vectors[all items, rank], where a row of zeros means that the item has no vector."""
        items = np.flatnonzero(row_norms(vectors))
        plain = Factors.of(items, vectors[items], weigher, mean)
        return PooledFactors(**vars(plain), queries=None if queries is None else queries[plain.items], users=users)

    @cached_property
    def listable(self) -> Array:
        return self.items if self.offered is None else np.where(self.offered, self.items, np.int32(NO_ITEM))

    def histories(self, block: Block) -> CsrMatrix:
        mean, row_of = self.fold_in, self.row_of(block)
        known = block.where(row_of[block.item] >= 0)
        found = self.weigher.histories(known, ALL if mean.sampled else mean.history).renumbered(row_of)
        if not mean.sampled:
            return found
        user = row_numbers(found.offsets)
        order = np.lexsort((draws(block.users.hashes[user] + found.columns.astype(np.uint64), 0), user))
        return CsrMatrix(found.offsets, found.columns[order], found.values[order]).first(mean.history)

    def user_vectors(self, block: Block) -> Array:
        users = self.fold_in(self.histories(block), self.vectors if self.queries is None else self.queries)
        if self.users:
            self.users.apply_to(block, users)
        return users

    def bound(self, block: Block) -> BoundScorer:
        every = super().bound(block)
        if (offered := self.offered) is None or not len(offered):
            return every
        return every._replace(score=lambda pairs: every.score(pairs) * offered[self.row_of(block)[pairs.columns]])

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        stays = new_numbers[self.items] >= 0
        queries, offered = (None if rows is None else rows[stays] for rows in (self.queries, self.offered))
        return replace(super().renumbered(new_numbers, item_count), queries=queries, offered=offered)


def with_column(vectors: Array, values: Array | float) -> Array:
    """The vectors with one more dimension, which carries a bias."""
    return np.column_stack([vectors, np.broadcast_to(values, len(vectors))]).astype(np.float32)
