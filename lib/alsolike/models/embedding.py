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
from alsolike.kernels.noise import Noise
from alsolike.models.base import Model
from alsolike.models.sgd import Trainer
from alsolike.scoring.goal import Goal

packable("noise")(Noise)

_EVENTS_PER_PARTITION = 2_000_000
_MOST_PARTITIONS = 8
_FEWEST_STEPS = 300_000
_MOST_EPOCHS = 100


@packable("embedding")
@dataclass(frozen=True)
class Embedding:
    items: Array
    """float32[all items, rank]. Zeros mean none."""
    vocabulary: Vocabulary | None = None
    tokens: Array | None = None
    """The vectors of its tokens, if the model learns any."""


class EmbeddingModel(Model):
    rank: int = Field(64, ge=1, le=1024)
    """The length of the vectors."""
    history: int = Field(50, ge=1, le=100_000)
    """How many of a user's latest distinct items are averaged, where a user is the mean of their items."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Decides the initial vectors and every draw."""

    half_life_in_horizons: ClassVar[float | None] = 2

    @abstractmethod
    def embed(self, log: Log, goal: Goal) -> Embedding:
        """The vectors whose cosines say how alike items are."""

    def training_weigher(self, log: Log, goal: Goal) -> Weigher:
        """Old events and other kinds teach as much about items as any, unless `confidence` says otherwise."""
        return goal.weigher(log, self.confidence, None, 1.0)

    def check_rows(self, what: str, rows: int, goal: Goal) -> None:
        goal.limits.check_model_size(f"The vectors of {what}", 8 * rows * self.rank, f"Lower `{self.label}.rank`")


class SgdModel(EmbeddingModel):
    epochs: int | None = Field(None, ge=1, le=10_000)
    """Passes over the events. Defaults to 10, and on a small log to as many, up to 100, as make 300,000 steps."""
    partitions: int | None = Field(None, ge=1, le=1024)
    """How many parts of the users train side by side. Defaults to one for each 2 million events, and at most 8."""
    merges: int | None = Field(None, ge=1, le=1000)
    """How often in each epoch the partitions' changes are merged. Defaults to 1; for `hybrid`, half the partitions."""

    merges_per_partition: ClassVar[float] = 0

    def partition_count(self, log: Log) -> int:
        """A power of two, so that the partitions keep most numbers of cores busy."""
        wanted = np.clip(log.summary.events / _EVENTS_PER_PARTITION, 1, _MOST_PARTITIONS)
        return self.partitions or int(2 ** np.ceil(np.log2(wanted)))

    def trainer(self, log: Log, steps: float) -> Trainer:
        """For this many steps in an epoch."""
        epochs = self.epochs or int(np.clip(_FEWEST_STEPS // max(steps, 1), 10, _MOST_EPOCHS))
        merges = self.merges or max(1, int(self.merges_per_partition * self.partition_count(log)))
        return Trainer(self.label, epochs, merges, self.seed)
