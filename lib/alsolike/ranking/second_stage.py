"""The second stage: the blend orders all candidates, and rankers reorder the best of them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from alsolike.engine.codec import stored
from alsolike.kernels.hashing import draws
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import row_numbers
from alsolike.ranking.blend import Weights, blended, log_softmax, prior
from alsolike.ranking.rankers import BASE, Ranker
from alsolike.ranking.training_set import TrainingSet, ranks_in_query
from alsolike.ranking.trees import Trees

_BLEND_RANK = "blend_place"
FOLDS = 3
_FEWEST_QUERIES = 20


@stored("second_stage", "weights names rankers rerank")
@dataclass(frozen=True)
class SecondStage:
    weights: Weights | None
    """None for the prior."""
    names: list[str]
    """The rankers' features."""
    rankers: list[Trees]
    rerank: int

    def among(self, features: Collection[str]) -> "SecondStage":
        """Drops the weights of missing features, such as a column or a kind of event that the log no longer has."""
        weights = prior(features) if self.weights is None else self.weights
        return replace(self, weights={name: weight for name, weight in weights.items() if weight and name in features})

    def scores(self, column: Callable[[str], Array], offsets: Array, proposed: Array) -> Array:
        """The logarithm of each row's score. Rows that no candidate model `proposed` come last."""
        scores = self._ranked(column, offsets, proposed)
        if proposed.all():
            return scores
        query, lowest = row_numbers(offsets), np.zeros(len(offsets) - 1, np.float32)
        np.minimum.at(lowest, query[proposed], scores[proposed])
        return np.where(proposed, scores, lowest[query] + scores - 0.01)

    def _ranked(self, column: Callable[[str], Array], offsets: Array, proposed: Array) -> Array:
        base, places = self._blend(column, offsets, proposed)
        rows = np.flatnonzero(places < self.rerank)
        if not self.rankers or not len(rows):
            return base
        own = {BASE: base, _BLEND_RANK: places}
        features = np.empty((len(self.names), len(rows)), np.float32)
        for number, name in enumerate(self.names):
            features[number] = (own[name] if name in own else column(name)).take(rows)
        total_weight = sum(trees.weight for trees in self.rankers)
        added = sum(trees.weight / total_weight * trees(features) for trees in self.rankers)
        # Rows that are not reranked stay below the reranked ones, in the blend's order.
        query, least = row_numbers(offsets), np.zeros(len(offsets) - 1, np.float32)
        np.minimum.at(least, query[rows], np.float32(added))
        scores = base + least[query]
        scores[rows] = base[rows] + added
        return scores

    def on(self, training_set: TrainingSet) -> Array:
        """The scores of the training set's rows."""
        return self.scores(training_set.column, training_set.offsets, training_set.proposed)

    def with_rankers(
        self,
        training_set: TrainingSet,
        rankers: Sequence[Ranker],
        trees: Sequence[int],
        held_out: TrainingSet | None = None,
    ) -> "SecondStage":
        """A copy with the rankers fitted. If any ranker has too few examples, none is kept."""
        if not rankers:
            return self
        training_set, fitted = self._with_blend_features(training_set), []
        held_out = held_out and self._with_blend_features(held_out)
        for ranker, most in zip(rankers, trees, strict=True):
            examples, validation = (
                each and ranker.examples(each, each.column(_BLEND_RANK) < self.rerank)
                for each in (training_set, held_out)
            )
            if examples and len(examples.hashes) >= _FEWEST_QUERIES and not examples.gain.all():
                fitted.append(
                    ranker.fit(
                        examples,
                        most,
                        validation if ranker.stop_early and validation and len(validation.hashes) else None,
                    )
                )
        return replace(self, names=training_set.names, rankers=fitted if len(fitted) == len(rankers) else [])

    def importance(self) -> dict[str, float]:
        shares = np.average([trees.importance for trees in self.rankers], 0, [trees.weight for trees in self.rankers])
        return dict(zip(self.names, shares.tolist(), strict=True))

    def _blend(self, column: Callable[[str], Array], offsets: Array, proposed: Array) -> tuple[Array, Array]:
        base = log_softmax(blended(self.weights or {}, column, len(proposed)), offsets, proposed)
        if not self.rerank:
            return base, np.zeros(len(base))
        return base, np.where(proposed, ranks_in_query(np.where(proposed, base, -np.inf), offsets), self.rerank)

    def _with_blend_features(self, training_set: TrainingSet) -> TrainingSet:
        added = np.array(self._blend(training_set.column, training_set.offsets, training_set.proposed), np.float32)
        names = [*training_set.names, BASE, _BLEND_RANK]
        return replace(training_set, names=names, features=np.vstack([training_set.features, added]))


def split(training_set: TrainingSet, fold: int = 0) -> tuple[TrainingSet, TrainingSet]:
    """The training part and the validation part, which share no user and no window."""
    held_out = (draws(training_set.hashes, 0) * FOLDS).astype(int) == fold
    return training_set.take(~held_out & ~training_set.late), training_set.take(held_out & training_set.late)
