"""The errors of predicted ratings, and how well the predictions order each user's held-out ratings."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from alsolike.engine.codec import packable
from alsolike.engine.shards import Shards
from alsolike.kernels.histories import order_in_time
from alsolike.kernels.jit import Array
from alsolike.kernels.ratings import concordance
from alsolike.kernels.sparse import CsrMatrix, row_numbers
from alsolike.metrics.intervals import clustered_error, interval
from alsolike.metrics.measures import Metric
from alsolike.ratings.splits import RatingFold

MEANS = ("mae", "mse", "concordance")
NO_K = 0


@packable("rating_errors")
@dataclass(frozen=True)
class Errors:
    """Sums for each user who has a held-out rating."""

    warm: Array
    counts: Array
    """float64[MEANS, users]: each user's number of terms in the mean: their ratings, or 0 or 1 for concordance."""
    totals: dict[str, Array]
    """By predictor: the sums of those terms."""

    @staticmethod
    def of(fold: RatingFold, predictions: Mapping[str, Shards[tuple[int, Array]]]) -> "Errors":
        users = fold.known.users
        parts = users.beside(
            fold.held_out.map(lambda row_block: (row_block.first, row_block.rows)), *predictions.values()
        )
        tested, counts, totals = (np.concatenate(part, -1) for part in zip(*parts.map(_sums).collect(), strict=True))
        return Errors(users.counts[tested] > 0, counts, dict(zip(predictions, totals, strict=True)))

    @property
    def slices(self) -> dict[str, Array]:
        return {"all": np.ones_like(self.warm), "warm": self.warm, "cold": ~self.warm}

    def ratings(self, name: str) -> int:
        """How many held-out ratings a slice has."""
        return int(self.counts[0, self.slices[name]].sum())

    def metrics(self) -> Iterator[Metric]:
        """A slice without users has no rows. Intervals take users, not ratings, as independent."""
        for name in self.slices:
            for model, totals in self.totals.items():
                for row in self._means(model, name, totals):
                    yield row
                    if row.metric == "mse":
                        low, high = (None if end is None else math.sqrt(end) for end in (row.low, row.high))
                        yield Metric(model, "rmse", NO_K, name, math.sqrt(row.value), low, high, row.users)

    def gaps(self, model: str, versus: str) -> Iterator[Metric]:
        """The model's means over all users, minus those of `versus`."""
        return self._means(model, "all", self.totals[model] - self.totals[versus], versus)

    def _means(self, model: str, name: str, totals: Array, versus: str = "") -> Iterator[Metric]:
        chosen = self.slices[name]
        for metric, counts, sums in zip(MEANS, self.counts[:, chosen], totals[:, chosen], strict=True):
            if users := int(np.count_nonzero(counts)):
                mean, is_share = float(sums.sum() / counts.sum()), metric == "concordance" and not versus
                low, high = interval(mean, clustered_error(counts, sums), users, is_share)
                low = low if low is None or versus else max(low, 0.0)
                yield Metric(model, metric, NO_K, name, mean, low, high, users, versus)


def _sums(part: list[Any]) -> tuple[Array, Array, Array]:
    """Which of a row block's users are tested; their counts[MEANS, users]; their totals[predictors, MEANS, users]."""
    truth: CsrMatrix = part[0]
    lengths, user = np.diff(truth.offsets), row_numbers(truth.offsets)
    by_truth, totals = order_in_time(truth.offsets, truth.values, truth.columns), []
    for predicted in part[1:]:
        residuals = predicted.astype(np.float64) - truth.values
        shares = concordance(truth, by_truth, predicted, order_in_time(truth.offsets, predicted, truth.columns))
        errors = [np.bincount(user, terms, truth.height) for terms in (np.abs(residuals), np.square(residuals))]
        totals.append([*errors, np.nan_to_num(shares)])
    tested, counts = lengths > 0, np.array([lengths, lengths, np.isfinite(shares)], np.float64)
    return tested, counts[:, tested], np.array(totals)[:, :, tested]
