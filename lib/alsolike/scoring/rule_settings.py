"""Business rules, as the config states them."""

from collections.abc import Collection
from typing import Annotated, Self

from pydantic import Field, model_validator

from alsolike.dataset.columns import LISTING
from alsolike.dataset.names import mentions
from alsolike.settings import Duration, OneOrMore, Settings


class Boost(Settings):
    where: str | None = Field(None, min_length=1)
    """A SQL condition on the columns of `items`."""
    items: Annotated[list[str] | None, OneOrMore] = None
    """Item ids, instead."""
    factor: float = Field(ge=0, le=1e6)
    """What their scores are multiplied by or, if negative, divided by. 0 bars them."""

    @model_validator(mode="after")
    def _names_items_once(self) -> Self:
        if (self.where is None) == (self.items is None):
            raise ValueError("give either `where` or `items`.")
        return self


class Diversity(Settings):
    weight: float = Field(0.3, gt=0, le=1)
    """How much likeness to an earlier item counts against an item, where its score counts 1 less this."""
    by: Annotated[list[str] | None, OneOrMore] = None
    """The columns of `items` that make items alike. Defaults to all."""
    pool: int = Field(50, ge=2, le=1000)
    """How many of each model's best items are reordered."""


class RuleSettings(Settings):
    listed_only: bool = True
    """Whether only items of the `items` table, if there is one, may be recommended."""
    eligible: str | None = Field(None, min_length=1)
    """A SQL condition on the columns of `items`, such as `stock > 0`, that a recommended item must meet."""
    active_within: Duration | None = None
    """Only items with a positive event this long before the log's newest."""
    boost: Annotated[list[Boost], OneOrMore] = Field([], max_length=50)
    """Factors on some items' scores."""
    pin: Annotated[list[str], OneOrMore] = Field([], max_length=1000)
    """Item ids that lead every list, in this order, unless another rule bars them. Quote ids with leading zeros."""
    at_most: dict[str, Annotated[int, Field(ge=1, le=10_000)]] = {}
    """Columns of `items`, each with the most items of one value that a list may hold: `{seller: 2}`."""
    diversity: Diversity | None = None
    """Reorders lists by maximal marginal relevance."""

    @property
    def conditions(self) -> list[str]:
        return [condition for condition in (self.eligible, *(boost.where for boost in self.boost)) if condition]

    def without(self, columns: Collection[str]) -> "RuleSettings":
        """Less the rules that depend on any of these columns."""

        def stays(condition: str | None) -> bool:
            return not any(mentions(condition or "", name) for name in columns)

        boosts = [boost for boost in self.boost if stays(boost.where)]
        changes = {"eligible": self.eligible if stays(self.eligible) else None, "boost": boosts}
        return self.model_copy(update=changes | {"listed_only": self.listed_only and LISTING not in columns})

    def overridden(self, by: "RuleSettings") -> "RuleSettings":
        return self.model_copy(update={name: getattr(by, name) for name in by.model_fields_set})
