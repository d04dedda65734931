"""A drop-in replacement for pyspark.ml's ALS, on our solvers."""

from typing import Any

from pyspark.ml.recommendation import _ALSParams
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from alsolike.api.dataset import read
from alsolike.api.fitted import Fitted
from alsolike.errors import InputError
from alsolike.io.sources.columns import quoted, require_column
from alsolike.ml.estimator import BaseEstimator, RecommenderModel
from alsolike.ml.params import param


class ALSModel(RecommenderModel):
    @property
    def rank(self) -> int:
        return int(self.fitted.settings["rank"])


class ALS(BaseEstimator, _ALSParams):
    """Takes the Params of pyspark.ml.recommendation.ALS. Those for blocks, storage and checkpoints have no effect."""

    model_class = ALSModel

    repeats = param("repeats", "Whether lists may hold items that the user has had, as pyspark.ml's do.")

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._setDefault(userCol="user", itemCol="item", rankCol="", repeats=True, seed=0)

    def _fitted(self, events: DataFrame) -> Fitted:
        if self.getNonnegative():
            raise InputError("alsolike has no non-negative ALS. Leave `nonnegative` out.")
        data = read(
            events,
            user=self.getUserCol(),
            item=self.getItemCol(),
            value=self.getRatingCol() or None,
            **dict.fromkeys(["time", "event", "price", "basket"]),
            repeats=self.getRepeats(),
            damp_floods=False,
            value_type="amount" if self.getImplicitPrefs() else "rating",
        )
        keys: dict[str, Any] = {
            "rank": self.getRank(),
            "iterations": self.getMaxIter(),
            "seed": (self.getSeed() or 0) % 2**31,
        }
        if self.getImplicitPrefs():
            plain = {"value": "linear", "half_life": "none"}
            regularisation = max(self.getRegParam(), 1e-6)
            return data.fit("als", alpha=self.getAlpha(), regularisation=regularisation, confidence=plain, **keys)
        if self.isSet("regParam"):  # the same penalty on `mf`'s standardised ratings
            ratings = quoted(require_column(events, self.getRatingCol(), "ratingCol", "The DataFrame"))
            spread = events.agg(F.stddev_pop(F.nanvl(ratings.try_cast("double"), F.lit(None)))).collect()[0][0] or 1
            keys |= {"regularisation_per_rating": self.getRegParam() / spread, "regularisation": 1e-3}
        return data.fit("mf", **keys)
