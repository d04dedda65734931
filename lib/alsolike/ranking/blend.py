"""The blend: a linear model of the features. They are logarithms, so it multiplies popularity by personal scores."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

import numpy as np

from alsolike.engine.blas import one_thread
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import finite, row_numbers
from alsolike.ranking.training_set import TrainingSet

Weights = dict[str, float]

_PRIOR = {
    "share.als": 0.4,
    "share.rp3beta": 0.3,
    "share.next": 0.15,
    "share.recent": 0.25,
    "rank.recent": 0.15,
    "share.steady": -0.4,
    "share.buy_again": 0.0,
    "rank.buy_again": 0.0,
    "rank.*": 0.05,
    "share.*": 0.08,
    "item.users_half_life_4": 0.25,
    "item.users_half_life_*": 0.15,
    "item.users": 0.0,
    "item.newness": 0.3,
    "item.age": -0.1,
    "item.idle": 0.0,
    "item.value": 0.0,
    "item.*repeat_rate": 0.0,
    "item.time.*": 0.0,
    "item.kin.*": 0.0,
    "item.*.users*": 0.0,
    "pair.had": 1.3,
    "pair.visits_half_life_16": 0.4,
    "pair.share_of_visits_0.95": 0.5,
    "pair.just_had": -0.5,
    "pair.overdue": -0.25,
    "pair.repeat_rate": 0.3,
    "pair.*": 0.0,
    "off_usual.audience_activity": -0.15,
    "off_usual.*": 0.0,
    "affinity.*": 0.15,
    "had.*": 0.0,
}
"""The blend's features as glob patterns, with their prior weights. The first matching pattern applies."""
_L2_PENALTY = 5.0
_NEWTON_STEPS = 12


def prior(features: Iterable[str]) -> Weights:
    matches = {name: [weight for pattern, weight in _PRIOR.items() if fnmatchcase(name, pattern)] for name in features}
    return {name: weights[0] for name, weights in matches.items() if weights}


def blended(weights: Weights, column: Callable[[str], Array], rows: int) -> Array:
    total = np.zeros(rows, np.float32)
    for name, weight in weights.items():
        total += np.float32(weight) * finite(column(name))
    return total


def log_softmax(scores: Array, offsets: Array, counted: Array | None = None) -> Array:
    """Each row's log-softmax within its query. Only the `counted` rows are in the denominator."""
    query, masked = row_numbers(offsets), scores if counted is None else np.where(counted, scores, np.float32(-1e30))
    best = np.full(len(offsets) - 1, -1e30, scores.dtype)
    np.maximum.at(best, query, masked)
    totals = np.bincount(query, np.exp(masked - best[query]), len(best))
    return np.minimum(scores - (best + np.log(np.maximum(totals, 1)).astype(scores.dtype))[query], 0)


def fit_blend(training_set: TrainingSet, guess: Weights | None = None) -> Weights:
    """Maximum-likelihood softmax weights, with an L2 penalty towards the prior. Rounded, to go in a config."""
    start = prior(training_set.names)
    training_set = training_set.keeping(list(start)).take(training_set.per_query(training_set.gain) > 0)
    if not len(training_set.query):
        return start
    priors, features = np.array(list(start.values())), np.nan_to_num(training_set.features)
    first = np.array([guess[name] for name in start]) if guess else priors
    weights = fit_softmax(features, training_set.offsets, training_set.gain, priors, _L2_PENALTY, first)
    return {name: round(float(weight), 3) for name, weight in zip(start, weights, strict=True)}


def fit_softmax(
    features: Array, offsets: Array, gain: Array, priors: Array, penalty: Array | float, weights: Array
) -> Array:
    """By Newton's method from `weights`. Query q has the rows offsets[q]:offsets[q + 1] of features[names, rows]."""
    query = row_numbers(offsets)
    query_gain, observed = np.bincount(query, gain), features.astype(np.float64) @ gain

    def loss(weights: Array) -> tuple[float, Array]:
        shares = log_softmax(weights.astype(np.float32) @ features, offsets)
        distance = (penalty / 2 * np.square(weights - priors)).sum()
        return distance - np.dot(gain, shares.astype(np.float64)), np.exp(shares)

    with one_thread():
        value, shares = loss(weights)
        for _ in range(_NEWTON_STEPS):
            means = np.add.reduceat(features * shares, offsets[:-1], axis=1).astype(np.float64)
            centred = features - means.astype(np.float32).repeat(np.diff(offsets), axis=1)
            centred *= np.sqrt(shares * query_gain[query]).astype(np.float32)
            gradient = means @ query_gain - observed + penalty * (weights - priors)
            step = np.linalg.solve(centred @ centred.T + penalty * np.eye(len(priors)), gradient)
            while (tried := loss(weights - step))[0] > value and np.abs(step).max() > 1e-4:
                step /= 2
            weights, (value, shares) = weights - step, tried
            if np.abs(step).max() < 2e-3:
                break
    return weights


def blend_importance(weights: Weights, training_set: TrainingSet) -> dict[str, float]:
    """Each feature's importance in the blend: |weight| × its standard deviation, normalised to sum to 1."""
    sizes = {
        name: abs(weight) * float(np.nan_to_num(training_set.column(name)).std()) for name, weight in weights.items()
    }
    return {name: size / max(sum(sizes.values()), 1e-30) for name, size in sizes.items()}
