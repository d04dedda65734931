from typing import ClassVar, Literal

from pydantic import Field

from alsolike.dataset.log import Log
from alsolike.dataset.text_vectors import REDUCED_DIMENSIONS
from alsolike.errors import InputError
from alsolike.models.base import Model
from alsolike.models.space import SearchSpace
from alsolike.scoring.goal import Goal
from alsolike.scoring.pooled import MeanOfItems, PooledFactors


class SimilarText(Model):
    """Content-based: items whose text is nearest in meaning to the user's items. It needs `items.embed`."""

    type: Literal["similar_text"] = "similar_text"
    history: int = Field(100, ge=1, le=100_000)
    """How many of a user's latest distinct items are used."""

    half_life_in_horizons: ClassVar[float | None] = 8
    tunable: ClassVar[SearchSpace] = {"history": [5, 20, 100, 500]}

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        if log.catalogue.text is None:
            raise InputError(f"`{self.label}` needs `items.embed`, such as sentence-transformers/all-MiniLM-L6-v2.")

    def check_size(self, log: Log, goal: Goal) -> None:
        what, size = f"`{self.label}` for {log.item_count:,} items", log.item_count * 4 * REDUCED_DIMENSIONS
        goal.limits.check_model_size(what, size, "Use `similar_attributes`")

    def fit(self, log: Log, goal: Goal) -> PooledFactors:
        assert log.catalogue.text is not None
        vectors, mean = log.catalogue.text.reduced(), MeanOfItems(self.history, cosine=True)
        return PooledFactors.among(vectors, None, self.weigher(log, goal), mean)
