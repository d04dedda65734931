"""The sections that join settings of the library with tables to read."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from alsolike.embeddings.study import Study
from alsolike.errors import suggest
from alsolike.io.sources.side_tables import Exclusions, ItemPairs, ListSource, OwnVectors, PairSource, VectorSource
from alsolike.io.sources.source import Source
from alsolike.metrics.slices import AnySlicing
from alsolike.ratings.comparison import RatingComparison
from alsolike.scoring.rule_settings import RuleSettings
from alsolike.settings import OneOrMore, Settings

Accuracy = Literal["ndcg", "map", "recall", "precision", "hit_rate", "mrr"]


class UserRuleSettings(RuleSettings):
    exclude: Exclusions | None = None
    """A table of users and items that they must never be recommended. Backtests ignore it, as it describes today."""


class Evaluation(Settings):
    k: Annotated[list[Annotated[int, Field(ge=1, le=10_000)]], OneOrMore] = Field([], max_length=20)
    """The lengths at which lists are judged. Defaults to the top-level `k`."""
    metric: Accuracy = "ndcg"
    """What decides between models, at the first of those lengths."""
    lists: dict[str, ListSource] = {}
    """Other tables of lists for `evaluate` and `report`, by the name to show."""
    slices: Annotated[list[AnySlicing], OneOrMore] = Field(["activity", "popularity"], validate_default=True)
    """Each is `activity`, `popularity`, `user.COLUMN`, `item.COLUMN`, or a slicing's settings."""
    vectors: VectorSource | None = None
    """The reference embedding for the latent metrics."""
    fit_vectors: bool | None = None
    """Whether to fit factors for that purpose if there are no `vectors`. By default all jobs but `evaluate` do."""


class RatingSettings(RatingComparison):
    pairs: PairSource | None = None
    """A table of users and items, whose ratings are then written to `predicted_ratings`."""
    predictor: str = "best"
    """The label of the predictor that makes those, or `best`."""

    @model_validator(mode="after")
    def _predictor_is_compared(self) -> Self:
        labels = ["best", *(predictor.label for predictor in self.predictors)]
        if self.predictor not in labels:
            raise ValueError(f"{self.predictor!r} is not one of `predictors`. {suggest(self.predictor, labels)}")
        return self


class VectorSettings(Study):
    own: Annotated[list[OwnVectors], OneOrMore] = Field([], max_length=10)
    """Tables of your own vectors, as of texts or images, which are merged with the learnt ones."""
    similar: int = Field(20, ge=0, le=1000)
    """How many nearest items of each are written to `similar_items`. With 0 there is no such table."""
    pairs: ItemPairs | None = None
    """A table of pairs of items, whose cosines are then written to `similarities`."""

    @model_validator(mode="after")
    def _has_some_vectors(self) -> Self:
        if not self.weight and not self.own:
            raise ValueError("`weight: 0` needs some `own` vectors.")
        return self

    @property
    def sources(self) -> list[Source | None]:
        return [*self.own, self.pairs]
