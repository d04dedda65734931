from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from alsolike.cooccurrence.pair_counts import most_similar, per_event
from alsolike.cooccurrence.scopes import Scope
from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.kernels.pairs import Counting, PairSlices
from alsolike.kernels.similarity import SCALED, Margins, Similarity
from alsolike.kernels.sparse import row_numbers
from alsolike.models.neighbour_model import NeighbourModel, NeighbourTable
from alsolike.models.space import Range, SearchSpace
from alsolike.scoring.goal import Goal


class Rp3Beta(NeighbourModel):
    """RP3beta: a random walk from an item through its users to their other items, with a popularity penalty."""

    type: Literal["rp3beta"] = "rp3beta"
    alpha: float = Field(1, ge=0, le=3)
    """Each transition probability is raised to this power."""
    beta: float = Field(0.6, ge=0, le=3)
    """The popularity penalty: a recommended item's weight is divided by its number of users, raised to this power."""
    longest: int = Field(5000, ge=2, le=100_000)
    """Only this many of a user's latest distinct items are used in training."""

    tunable: ClassVar[SearchSpace] = {
        "alpha": Range(low=0.2, high=1.5),
        "beta": Range(low=0.0, high=0.9, log=False),
        "history": Range(low=3, high=300),
    }

    def neighbour_tables(self, log: Log, goal: Goal) -> list[NeighbourTable]:
        weigher, scope = self.weigher(log, goal), Scope(window="all", longest=self.longest)
        undecayed = replace(weigher, half_life=None)
        users = np.maximum(log.sum_by_item(lambda block: (undecayed.histories(block, self.longest).columns, None)), 1)

        def pair_slices(block: Block) -> PairSlices:
            had = undecayed.histories(block, self.longest)
            user = row_numbers(had.offsets)
            steps = had._replace(
                values=((had.values / np.bincount(user, had.values)[user]) ** self.alpha).astype(np.float32)
            )
            pairing = scope.pairing(block.where(undecayed.events(block) > 0))
            return pairing.pair_slices(lambda some: (np.ones(len(some.item)), per_event(steps, some)))

        of_trigger, of_result = ((users**-power).astype(np.float32) for power in (self.alpha, self.beta))
        similarity = Similarity(SCALED, Margins(users, users, 0.0), of_trigger, of_result)
        return [
            NeighbourTable(
                weigher, most_similar(log, pair_slices, Counting(multiply=True), similarity, self.neighbours)
            )
        ]
