"""Learns the weights of a pair model's features, and checks them on triggers that they were not learnt from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from alsolike.engine.codec import packable
from alsolike.kernels.jit import Array
from alsolike.kernels.pair_evidence import Evidence
from alsolike.kernels.sparse import entries_of, offsets_of, row_numbers
from alsolike.ranking.blend import fit_softmax, log_softmax
from alsolike.ranking.learning import FEWEST_HITS
from alsolike.ranking.reranking import TrainingReport

_L2_PENALTY = 5.0
_PINNED = 1e9
_TOP = 10


class Weight(NamedTuple):
    prior: float
    least: float = 0.0
    """Learning cannot go below this. It keeps a model's meaning on logs whose labels favour something else."""


@packable("pair_examples")
class Examples(NamedTuple):
    offsets: Array
    """Trigger t has the candidates offsets[t]:offsets[t + 1]."""
    gain: Array
    features: dict[str, Array]
    wanted: Array
    """[triggers]: the gain of all of its later pairs, candidates or not."""

    @staticmethod
    def of(truth: Evidence, features: dict[str, Array]) -> "Examples":
        """A trigger counts by the root of its traffic, so that the best sellers do not decide for all."""
        damping = 1 / np.sqrt(np.maximum(truth.total, 1))
        gain = truth.pairs.values * damping[row_numbers(truth.pairs.offsets)]
        return Examples(truth.pairs.offsets, gain.astype(np.float64), features, truth.total * damping)

    @staticmethod
    def joined(parts: "list[Examples]") -> "Examples":
        return Examples(
            offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            np.concatenate([part.gain for part in parts]),
            {name: np.concatenate([part.features[name] for part in parts]) for name in parts[0].features},
            np.concatenate([part.wanted for part in parts]),
        )

    def take(self, triggers: Array) -> "Examples":
        offsets, entries = entries_of(self.offsets, triggers)
        features = {name: values[entries] for name, values in self.features.items()}
        return Examples(offsets, self.gain[entries], features, self.wanted[triggers])

    @property
    def matrix(self) -> Array:
        return np.array(list(self.features.values()), np.float32)

    def likelihood(self, weights: Array) -> float:
        return float(self.gain @ log_softmax(weights.astype(np.float32) @ self.matrix, self.offsets))

    def recall(self, weights: Array) -> float:
        row = row_numbers(self.offsets)
        order = np.lexsort((-(weights.astype(np.float32) @ self.matrix), row))
        return float(self.gain[order][np.arange(len(row)) - self.offsets[row] < _TOP].sum() / self.wanted.sum())


def learn_weights(examples: Examples, prior: Callable[[str], Weight]) -> tuple[dict[str, float], TrainingReport]:
    """The learnt weights if they predict held-out triggers better than the priors do, and otherwise those."""
    if np.count_nonzero(examples.gain) < FEWEST_HITS:
        return {}, TrainingReport()
    priors, floors = np.array([prior(name) for name in examples.features]).T
    training, held_out = (examples.take(np.arange(half, len(examples.wanted), 2)) for half in (0, 1))
    if not (training.gain.any() and held_out.gain.any()):
        return {}, TrainingReport()
    tried = _fit(training, priors, floors, priors)
    recall = {"prior weights": held_out.recall(priors), "learnt weights": held_out.recall(tried)}
    weights = (
        _fit(examples, priors, floors, tried) if held_out.likelihood(tried) > held_out.likelihood(priors) else priors
    )
    sizes = np.abs(weights) * examples.matrix.std(axis=1)
    importance = dict(zip(examples.features, (sizes / max(sizes.sum(), 1e-30)).tolist(), strict=True))
    learnt = dict(zip(examples.features, weights.round(3).tolist(), strict=True))
    return learnt, TrainingReport(recall, importance=importance)


def _fit(examples: Examples, priors: Array, floors: Array, guess: Array) -> Array:
    """A weight that falls below its floor is pinned there, and the others are fitted again."""
    examples = examples.take(np.flatnonzero(np.bincount(row_numbers(examples.offsets), examples.gain)))
    matrix, pinned, weights = examples.matrix, np.zeros(len(priors), bool), guess
    for _ in range(3):
        centre, penalty = np.where(pinned, floors, priors), np.where(pinned, _PINNED, _L2_PENALTY)
        weights = fit_softmax(
            matrix, examples.offsets, examples.gain, centre, penalty, np.where(pinned, floors, weights)
        )
        if not (low := (weights < floors) & ~pinned).any():
            break
        pinned |= low
    return np.maximum(weights, floors)
