"""Config sections that add input tables to the library's own settings."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from alsolike.embeddings.pipeline import EmbeddingPipeline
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
    """A table of (user, item) pairs that are never recommended. Backtests ignore it, as it describes today."""


class Evaluation(Settings):
    k: Annotated[list[Annotated[int, Field(ge=1, le=10_000)]], OneOrMore] = Field([], max_length=20)
    """The list lengths at which metrics are computed. Defaults to the top-level `k`."""
    metric: Accuracy = "ndcg"
    """The metric by which models are ranked, at the first length in `k`."""
    lists: dict[str, ListSource] = {}
    """Tables of lists from other systems for `evaluate` and `report` to score, by display name."""
    slices: Annotated[list[AnySlicing], OneOrMore] = Field(["activity", "popularity"], validate_default=True)
    """How metrics are broken down: `activity`, `popularity`, `user.COLUMN`, `item.COLUMN`, or a slicing's settings."""
    vectors: VectorSource | None = None
    """The reference embedding for the latent metrics."""
    fit_vectors: bool | None = None
    """Whether to fit a reference embedding if `vectors` is not set. By default all jobs but `evaluate` do."""


class RatingSettings(RatingComparison):
    pairs: PairSource | None = None
    """A table of (user, item) pairs, whose predicted ratings are written to `predicted_ratings`."""
    predictor: str = "best"
    """The label of the predictor to use for `pairs`, or `best`."""

    @model_validator(mode="after")
    def _predictor_is_compared(self) -> Self:
        labels = ["best", *(predictor.label for predictor in self.predictors)]
        if self.predictor not in labels:
            raise ValueError(f"{self.predictor!r} is not one of `predictors`. {suggest(self.predictor, labels)}")
        return self


class VectorSettings(EmbeddingPipeline):
    own: Annotated[list[OwnVectors], OneOrMore] = Field([], max_length=10)
    """Tables of your own item vectors, such as text or image embeddings, which are merged with the learnt ones."""
    similar: int = Field(20, ge=0, le=1000)
    """How many nearest neighbours per item are written to `similar_items`. With 0 there is no such table."""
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
