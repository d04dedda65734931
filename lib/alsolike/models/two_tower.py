import logging
from functools import partial
from importlib.util import find_spec
from typing import ClassVar, Literal

from pydantic import Field

from alsolike.dataset.log import Log
from alsolike.errors import InputError
from alsolike.kernels.dot_products import row_norms, unit
from alsolike.kernels.sparse import moved
from alsolike.models.embedding import Embedding
from alsolike.models.features import FeatureModel, UserItemFeatures
from alsolike.models.sgd import check_not_diverged, partitioned
from alsolike.models.space import Range, SearchSpace
from alsolike.models.towers import RECALL_AT, Towers, Trained, TrainingSetup, train_towers
from alsolike.scoring.goal import Goal
from alsolike.scoring.pooled import KnownUsers, MeanOfItems, PooledFactors, with_column

logger = logging.getLogger(__name__)

_BYTES_PER_PAIR = 32


class TwoTower(Towers, FeatureModel):
    """A neural network for users and one for items, over their ids and attributes. It needs `alsolike[torch]`."""

    type: Literal["two_tower"] = "two_tower"
    processes: int = Field(1, ge=1, le=1024)
    """The number of training processes. Each takes a part of the users, and uses one executor core, and a GPU if the
    executor has one."""

    tunable: ClassVar[SearchSpace] = {"loss": ["softmax", "wmrb"], "learning_rate": Range(low=0.01, high=0.5)}

    @property
    def needs_spark(self) -> bool:
        return True

    def check(self, log: Log, goal: Goal) -> None:
        from alsolike.models.spark.torch_processes import check_processes

        super().check(log, goal)
        if not find_spec("torch"):
            raise InputError(f"`{self.label}` needs PyTorch. Install it with `pip install 'alsolike[torch]'`.")
        check_processes(log.blocks, self.processes, f"{self.label}.processes")

    def check_size(self, log: Log, goal: Goal) -> None:
        super().check_size(log, goal)
        pairs = int(log.summary.pair_sizes[0].sum()) // self.processes
        what, remedy = f"The {pairs:,} pairs of a process of `{self.label}`", f"Raise `{self.label}.processes`"
        goal.limits.check_model_size(what, pairs * _BYTES_PER_PAIR, remedy)

    def embed(self, log: Log, goal: Goal) -> Embedding:
        return Embedding(self._learn(log, goal)[1].items)

    def fit(self, log: Log, goal: Goal) -> PooledFactors:
        sides, (users, items, *_) = self._learn(log, goal)
        known, queries = users.any(axis=1), None
        if self.scoring == "cosine":
            users, items = unit(users), unit(items)
        elif self.scoring == "euclidean":
            users, queries = with_column(users, 1), with_column(items, 1)
            items = with_column(items, -(row_norms(items) ** 2) / 2)
        mean = MeanOfItems(self.history, cosine=self.scoring == "cosine")
        stored = KnownUsers(sides.user_hashes[known], users[known])
        return PooledFactors.among(items, queries, self.weigher(log, goal), mean, stored)

    def _learn(self, log: Log, goal: Goal) -> tuple[UserItemFeatures, Trained]:
        from alsolike.models.spark.torch_processes import in_processes

        weigher = self.training_weigher(log, goal)
        sides = self.sides(log, weigher)
        towers = Towers(**self.model_dump(include=set(Towers.model_fields)))
        counts = moved(sides.counts, sides.active, log.item_count)
        setup = TrainingSetup(towers, self.rank, self.seed, sides.users.bags, sides.items.bags, counts)
        trained = in_processes(partial(train_towers, setup), partitioned(log, self.processes, weigher.histories))
        logger.info("%s trained on %s", self.label, trained.device)
        for epoch, recall in enumerate(trained.recalls, 1):
            logger.info("%s epoch %d: Recall@%d of held-out items is %.4f", self.label, epoch, RECALL_AT, recall)
        check_not_diverged(trained.users, self.label)
        check_not_diverged(trained.items, self.label)
        return sides, trained
