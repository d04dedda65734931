"""Business rules, as the config states them."""

import math
import re
from collections.abc import Collection
from typing import Annotated, Self

from pydantic import Field, model_validator

from alsolike.dataset.columns import ITEM_MEMBERSHIP
from alsolike.dataset.names import mentions
from alsolike.settings import Duration, OneOrMore, Settings


class Boost(Settings):
    where: str | None = Field(None, min_length=1)
    """A SQL condition on the columns of `items` that selects the items to boost."""
    items: Annotated[list[str] | None, OneOrMore] = None
    """The ids of the items to boost, instead of `where`."""
    factor: float = Field(ge=0, le=1e6)
    """Multiplies the items' scores; a negative score is divided by it instead. 0 excludes the items."""

    @model_validator(mode="after")
    def _names_items_once(self) -> Self:
        if (self.where is None) == (self.items is None):
            raise ValueError("give either `where` or `items`.")
        return self


class Diversity(Settings):
    weight: float = Field(0.3, gt=0, le=1)
    """The trade-off: similarity to an earlier item in the list counts by this weight, and the score by 1 minus it."""
    by: Annotated[list[str] | None, OneOrMore] = None
    """The columns of `items` on which similarity is measured. Defaults to all."""
    pool: int = Field(50, ge=2, le=1000)
    """How many of each model's best items are reordered."""


class RuleSettings(Settings):
    listed_only: bool = True
    """Whether only items of the `items` table, if there is one, may be recommended."""
    eligible: str | None = Field(None, min_length=1)
    """A SQL condition on the columns of `items`, such as `stock > 0`, that a recommended item must meet."""
    sensitive: str | None = Field(None, min_length=1)
    """A SQL condition on the columns of `items`. Such an item may be recommended, but no reason reveals that a user
    had it."""
    active_within: Duration | None = None
    """Recommend only items with a positive event within this span before the log's newest event."""
    boost: Annotated[list[Boost], OneOrMore] = Field([], max_length=50)
    """Factors that raise or lower the scores of chosen items."""
    pin: Annotated[list[str], OneOrMore] = Field([], max_length=1000)
    """Item ids that lead every list, in this order, unless another rule excludes them. Quote ids with leading zeros."""
    at_most: dict[str, Annotated[int, Field(ge=1, le=10_000)]] = {}
    """For columns of `items`, the most items in a list that may share a value. `{seller: 2}` allows two per seller."""
    one_per_product: bool = True
    """Whether the variants of one product, such as its sizes and colours, take only one place in a list."""
    diversity: Diversity | None = None
    """Reorders lists so that their items are less alike, by maximal marginal relevance."""

    @property
    def conditions(self) -> list[str]:
        """Those that change the lists, which `sensitive` does not."""
        return [condition for condition in (self.eligible, *(boost.where for boost in self.boost)) if condition]

    def without(self, columns: Collection[str]) -> "RuleSettings":
        """Without the rules that depend on any of these columns."""

        def stays(condition: str | None) -> bool:
            return not any(mentions(condition or "", name) for name in columns)

        boosts = [boost for boost in self.boost if stays(boost.where)]
        changes = {"eligible": self.eligible if stays(self.eligible) else None, "boost": boosts}
        return self.model_copy(update=changes | {"listed_only": self.listed_only and ITEM_MEMBERSHIP not in columns})

    def overridden(self, by: "RuleSettings") -> "RuleSettings":
        keys = by.model_fields_set & set(RuleSettings.model_fields)
        return self.model_copy(update={name: getattr(by, name) for name in keys})


class Ratio(Settings):
    at_least: float | None = Field(None, gt=0)
    """The lowest multiple of the trigger's value."""
    at_most: float | None = Field(None, gt=0)
    """The highest multiple of the trigger's value."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if not (self.at_least or self.at_most) or self.bounds[0] > self.bounds[1]:
            raise ValueError("give `at_least`, `at_most`, or both with the first not above the second.")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        return self.at_least or -math.inf, self.at_most or math.inf


class CarouselRuleSettings(RuleSettings):
    differs: Annotated[list[str], OneOrMore] = Field([], max_length=10)
    """Columns of `items` in which a related item must not have the trigger's value, such as the category."""
    relative: dict[str, Ratio] = {}
    """For numeric columns of `items`, bounds as multiples of the trigger's value. `{price: {at_most: 2}}` allows at
    most twice its price."""

    @model_validator(mode="after")
    def _suits_a_carousel(self) -> Self:
        if any(re.search(r"\btrigger\.\w", condition, re.IGNORECASE) for condition in self.conditions):
            raise ValueError("a SQL condition sees one item. Compare it with the trigger by `differs` or `relative`.")
        if self.sensitive:
            raise ValueError("`sensitive` is about users' reasons, so it belongs in the top-level `rules`.")
        return self
