from dataclasses import replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from alsolike import clock
from alsolike.dataset.attribute_encoding import unit_vectors
from alsolike.dataset.item_facts import first_times
from alsolike.dataset.log import Log
from alsolike.dataset.names import require_name
from alsolike.errors import InputError
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, offsets_of, row_numbers
from alsolike.models.base import Model
from alsolike.models.popular import recent_popularity
from alsolike.models.similar_text import SimilarText
from alsolike.scoring.goal import Goal, check_dated
from alsolike.scoring.neighbours import Neighbours
from alsolike.scoring.scorer import Scorer
from alsolike.settings import Duration, OneOrMore


class SimilarAttributes(Model):
    """Content-based: items whose attributes and title words match the user's items, by TF-IDF cosine."""

    type: Literal["similar_attributes"] = "similar_attributes"
    attributes: Annotated[list[str] | None, OneOrMore] = None
    """The columns of `items` to compare. Defaults to all."""
    history: int = Field(20, ge=1, le=100_000)
    """How many of a user's latest distinct items are used."""
    per_value: int = Field(100, ge=1, le=100_000)
    """How many items are retrieved for each attribute value or word. The most popular are taken."""

    half_life_in_horizons: ClassVar[float | None] = 8

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        if not log.catalogue.names:
            raise InputError(f"`{self.label}` needs `items` in the config, with some columns of attributes.")
        for name in self.attributes or ():
            require_name(log.catalogue.names, name, "items", f"{self.label}.attributes")

    def offered(self, log: Log, goal: Goal) -> Array:
        """bool[items]: the items that it may recommend."""
        return log.known_items

    def fit(self, log: Log, goal: Goal) -> Scorer:
        vectors, width = unit_vectors(log.catalogue.attributes, self.attributes, log.known_items, self.label)
        offered = vectors.where(self.offered(log, goal)[row_numbers(vectors.offsets)])
        item, popularity = row_numbers(offered.offsets), recent_popularity(log, goal)
        order = np.lexsort((-popularity[item], offered.columns))
        table = CsrMatrix(offsets_of(np.bincount(offered.columns, minlength=width)), item[order], offered.values[order])
        return Neighbours(table.first(self.per_value), [self.weigher(log, goal)], self.history, vectors)


class NewItems(SimilarAttributes):
    """Items with no events yet or a recent first one: by `similar_text` if it can, or else by `similar_attributes`."""

    type: Literal["new_items"] = "new_items"  # type: ignore[assignment]
    attributes: Annotated[list[str] | None, OneOrMore] = None
    """The columns of `items` to compare by their words. Defaults to the vectors of `items.embed`, or else all."""
    age: Duration | None = None
    """How long after its first event an item is new. Defaults to two horizons."""

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        check_dated(f"`{self.label}`", log)

    def offered(self, log: Log, goal: Goal) -> Array:
        return log.known_items & ~(first_times(log) < log.summary.newest - clock.micros(self.age or 2 * goal.horizon))

    def fit(self, log: Log, goal: Goal) -> Scorer:
        if self.attributes or not (log.catalogue.text and log.catalogue.text.vectors.any()):
            return super().fit(log, goal)
        given = {key: getattr(self, key) for key in self.model_fields_set & {"history", "confidence"}}
        by_text = SimilarText(**given).fit(log, goal)
        return replace(by_text, offered=self.offered(log, goal)[by_text.items])
