"""95% confidence intervals for means over users."""

import math

import numpy as np
import scipy

from alsolike.kernels.jit import Array

Interval = tuple[float | None, float | None]


def standard_error(count: float, total: float, squares: float) -> float:
    return math.sqrt(max(squares - total * total / count, 0) / (count * (count - 1))) if count > 1 else 0.0


def clustered_error(counts: Array, totals: Array) -> float:
    """The standard error of Σ totals / Σ counts, when only clusters (such as groups of users) are independent."""
    counts, totals = counts[counts > 0], totals[counts > 0]
    residuals = totals - counts * totals.sum() / counts.sum()
    return float(np.sqrt(np.square(residuals).sum() * len(counts) / max(len(counts) - 1, 1)) / counts.sum())


def interval(mean: float, error: float, count: float, is_share: bool) -> Interval:
    """Student's t interval. For a share, Wilson's at the effective sample size, which is better with few hits."""
    if count < 2:
        return None, None
    quantile = float(scipy.special.stdtrit(count - 1, 0.975))
    if not is_share:
        return mean - quantile * error, mean + quantile * error
    variance = max(mean * (1 - mean), 0)
    shrinkage = quantile**2 / (variance / error**2 if error > 1e-12 and variance else count)
    centre = (mean + shrinkage / 2) / (1 + shrinkage)
    half = math.sqrt(shrinkage * variance + shrinkage**2 / 4) / (1 + shrinkage)
    return max(min(centre - half, mean), 0.0), min(max(centre + half, mean), 1.0)
