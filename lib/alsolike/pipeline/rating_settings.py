"""The config section of `ratings`."""

from typing import Self

from pydantic import model_validator
from pyspark.sql import DataFrame, SparkSession

from alsolike.data.columns import ITEM, USER
from alsolike.errors import suggest
from alsolike.models.mf import Offsets
from alsolike.ratings.baselines import Constant
from alsolike.ratings.comparison import Comparison
from alsolike.ratings.factorised import WithOffsets
from alsolike.ratings.knn import Knn
from alsolike.ratings.predictor import Predictor
from alsolike.settings import Settings
from alsolike.store.sources import Source


class PairSource(Source):
    user: str = USER
    """The column of user ids. If this is not set, the name that it has in `events` will do too."""
    item: str = ITEM
    """The same for items."""

    def read(self, spark: SparkSession) -> DataFrame:
        return self.read_ids(spark, {USER: "ratings.pairs.user", ITEM: "ratings.pairs.item"})


class Ratings(Comparison):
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


RATING_SECTIONS: list[tuple[str, type[Settings], type[Settings]]] = [
    ("`ratings`", Ratings, Settings),
    ("`ratings.pairs`, a source", PairSource, Source),
    ("Any of `ratings.predictors` (`mf` also has the model's keys)", Predictor, Settings),
    ("The predictor `constant`", Constant, Predictor),
    ("The predictors `biases`, `user_knn` and `item_knn`", Offsets, Settings),
    ("The predictors `user_knn` and `item_knn`", Knn, WithOffsets),
]
