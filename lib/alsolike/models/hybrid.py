from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from alsolike.dataset.log import Log
from alsolike.dataset.matrix import RowBlock
from alsolike.kernels.dot_products import weighted_sums
from alsolike.kernels.hashing import hashed_vectors
from alsolike.kernels.jit import Array
from alsolike.kernels.lanes import LANES
from alsolike.kernels.noise import AliasSampler
from alsolike.kernels.pairwise import Bags, Pairwise, train_pairs
from alsolike.kernels.sparse import row_numbers
from alsolike.models.embedding import Embedding, SgdModel
from alsolike.models.features import FeatureModel, UserItemFeatures, liked
from alsolike.models.sgd import Round, partitioned
from alsolike.models.space import Range, SearchSpace
from alsolike.scoring.goal import Goal
from alsolike.scoring.pooled import KnownUsers, MeanOfItems, PooledFactors, with_column


class Hybrid(FeatureModel, SgdModel):
    """Factorisation in which users and items are sums of their features' vectors, as in LightFM."""

    type: Literal["hybrid"] = "hybrid"
    loss: Literal["warp", "bpr"] = "warp"
    """The ranking loss. WARP optimises the top of each list, and BPR the whole order."""
    draws: int = Field(10, ge=1, le=1000)
    """The most negatives that are sampled for one step. Sampling stops at an item that is not in the user's history
    and, for WARP, violates the margin."""
    exponent: float = Field(0, ge=-2, le=2)
    """Negatives are sampled in proportion to an item's number of users, raised to this power."""
    learning_rate: float = Field(0.05, gt=0, le=1e6)
    """Adagrad's step size."""
    regularisation: float = Field(0, ge=0, le=100)
    """The L2 penalty, applied in each step to the vectors that the step updates."""

    merges_per_partition: ClassVar[float] = 0.5
    tunable: ClassVar[SearchSpace] = {
        "rank": [15, 31, 63],
        "loss": ["warp", "bpr"],
        "learning_rate": Range(low=0.01, high=0.2),
    }

    def embed(self, log: Log, goal: Goal) -> Embedding:
        sides, _, features = self._learn(log, goal)
        features = np.ascontiguousarray(features[:, : self.rank])
        return Embedding(
            weighted_sums(sides.items.bags, features), sides.items.vocabulary, features[sides.items.tokens]
        )

    def fit(self, log: Log, goal: Goal) -> PooledFactors:
        sides, of_users, of_items = self._learn(log, goal)
        vectors, of_users = weighted_sums(sides.items.bags, of_items), with_column(of_users, 1)
        known, users = np.diff(sides.users.bags.offsets) > 0, weighted_sums(sides.users.bags, of_users)
        stored = KnownUsers(
            sides.user_hashes[known], users[known], sides.users.vocabulary, of_users[sides.users.tokens]
        )
        queries = with_column(vectors[:, : self.rank], 1)
        return PooledFactors.among(vectors, queries, self.weigher(log, goal), MeanOfItems(self.history), stored)

    def _learn(self, log: Log, goal: Goal) -> tuple[UserItemFeatures, Array, Array]:
        """The features, the user features' vectors, and the item features' vectors with the bias as last column."""
        weigher = self.training_weigher(log, goal)
        sides = self.sides(log, weigher)
        split, active = len(sides.users.hashes), log.blocks.share(sides.active)
        starts = [
            hashed_vectors(side.hashes, self.rank, self.seed + n) for n, side in enumerate([sides.users, sides.items])
        ]
        table = with_column(np.concatenate(starts) / (2 * self.rank), 0)
        if len(sides.active):
            items = sides.items.bags.take(sides.active)
            noise = AliasSampler.of(sides.counts**self.exponent, np.zeros(len(sides.active), np.int32))
            common = (sides.users.bags, items._replace(columns=items.columns + np.int32(split)), noise)
            parts = partitioned(log, self.partition_count(log), lambda block: liked(block, weigher, active.value))
            # Adagrad's sums start from 1, in the padding too.
            squares = np.ones((len(table), -(-table.shape[1] // LANES) * LANES), np.float32)
            table, _ = self.trainer(log, sides.counts.sum()).train(parts, [table, squares], common, self._step)
        return sides, table[:split, : self.rank], table[split:, : self.rank + 1]

    def _step(self, tables: list[Array], row_block: RowBlock, common: Any, round_: Round) -> None:
        (users, items, noise), rows = common, row_block.rows
        order = np.random.default_rng(round_.stream(row_block, whole_epoch=True)).permutation(len(rows.columns))
        order = order[slice(*round_.share(len(order)))]
        user, item, weight = (column.take(order) for column in (row_numbers(rows.offsets), rows.columns, rows.values))
        bags = Bags(users._replace(offsets=users.offsets[row_block.first :]), items)
        loss = Pairwise(
            self.loss == "warp", self.draws, float(self.learning_rate), float(self.regularisation), self.rank
        )
        train_pairs(tables[0], tables[1], user, item, weight, rows, bags, noise, loss, round_.stream(row_block))
