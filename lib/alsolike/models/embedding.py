"""What the models that learn embeddings share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import Field

from alsolike.dataset.confidence import Weigher
from alsolike.dataset.log import Log
from alsolike.dataset.vocabulary import Vocabulary
from alsolike.engine.codec import packable
from alsolike.kernels.jit import Array
from alsolike.kernels.noise import AliasSampler
from alsolike.models.base import Model
from alsolike.models.sgd import Trainer
from alsolike.scoring.goal import Goal

packable("noise")(AliasSampler)

_EVENTS_PER_PARTITION = 2_000_000
_MOST_PARTITIONS = 8
_FEWEST_STEPS = 300_000
_MOST_EPOCHS = 100


@packable("embedding")
@dataclass(frozen=True)
class Embedding:
    items: Array
    """float32[all items, rank]. A row of zeros means that the item has no vector."""
    vocabulary: Vocabulary | None = None
    tokens: Array | None = None
    """The vectors of the vocabulary's tokens, if the model learns any."""


class EmbeddingModel(Model):
    rank: int = Field(64, ge=1, le=1024)
    """The number of dimensions of the vectors."""
    history: int = Field(50, ge=1, le=100_000)
    """When a user's vector is the mean of their items' vectors: how many of their latest distinct items it uses."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The random seed of the initial vectors and of all sampling."""

    half_life_in_horizons: ClassVar[float | None] = 2

    @abstractmethod
    def embed(self, log: Log, goal: Goal) -> Embedding:
        """The item vectors, for similarity by cosine."""

    def training_weigher(self, log: Log, goal: Goal) -> Weigher:
        """By default, training has no time decay and weighs all kinds equally: all are evidence about items."""
        return goal.weigher(log, self.confidence, None, 1.0)

    def check_rows(self, what: str, rows: int, goal: Goal) -> None:
        goal.limits.check_model_size(f"The vectors of {what}", 8 * rows * self.rank, f"Lower `{self.label}.rank`")


class SgdModel(EmbeddingModel):
    epochs: int | None = Field(None, ge=1, le=10_000)
    """Passes over the events. Defaults to 10; on a small log, to enough for 300,000 steps, but at most 100."""
    partitions: int | None = Field(None, ge=1, le=1024)
    """How many partitions of the users train in parallel. Defaults to one for each 2 million events, up to 8."""
    merges: int | None = Field(None, ge=1, le=1000)
    """How often per epoch the partitions' updates are merged. Defaults to 1; for `hybrid`, half of `partitions`."""

    merges_per_partition: ClassVar[float] = 0

    def partition_count(self, log: Log) -> int:
        """A power of two, so that the partitions keep most numbers of cores busy."""
        wanted = np.clip(log.summary.events / _EVENTS_PER_PARTITION, 1, _MOST_PARTITIONS)
        return self.partitions or int(2 ** np.ceil(np.log2(wanted)))

    def trainer(self, log: Log, steps: float) -> Trainer:
        """`steps` is the number of SGD steps in one epoch."""
        epochs = self.epochs or int(np.clip(_FEWEST_STEPS // max(steps, 1), 10, _MOST_EPOCHS))
        merges = self.merges or max(1, int(self.merges_per_partition * self.partition_count(log)))
        return Trainer(self.label, epochs, merges, self.seed)
