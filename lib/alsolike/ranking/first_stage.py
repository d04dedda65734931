"""The first stage: candidates from several models, with their features. Training and scoring share this code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.names import is_among
from alsolike.engine.codec import stored
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, look_up, row_numbers, union
from alsolike.models.base import Model
from alsolike.ranking.attribute_codes import AttributeFeatures
from alsolike.ranking.features import Column, candidate_model_features, history_features
from alsolike.ranking.item_stats import FeatureExtractor, ItemStats
from alsolike.scoring.goal import Goal
from alsolike.scoring.scorer import BoundScorer, ItemFilter, Scorer


@dataclass(frozen=True)
class FeatureSchema:
    """The feature definitions, which are fixed once so that all windows have the same features."""

    goal: Goal
    extractor: FeatureExtractor
    codes: AttributeFeatures
    left_out: list[str]

    @staticmethod
    def of(log: Log, goal: Goal, left_out: list[str]) -> "FeatureSchema":
        return FeatureSchema(goal, FeatureExtractor.of(log, goal), AttributeFeatures.of(log, left_out), left_out)

    def log_for(self, model: Model | None, log: Log) -> Log:
        """The log with the leaking columns (`left_out`) emptied, except one by which the model groups items."""
        grouping = [model.grouped_by] if model and model.grouped_by else []
        return log.without_columns([name for name in self.left_out if not is_among(name, grouping)])

    def context(self, past: Log) -> tuple[FeatureExtractor, AttributeFeatures, ItemStats]:
        return self.extractor, self.codes, ItemStats.of(self.log_for(None, past), self.extractor, self.codes)


@dataclass(frozen=True)
class Candidates:
    pairs: CsrMatrix
    ranks: dict[str, Array]
    """By candidate model: each entry's rank in its list, from 1, or 0 if it is not in the list."""
    features: dict[str, Column]

    @property
    def proposed(self) -> Array:
        """bool[entries]: the entries that some candidate model proposed."""
        return np.any(list(self.ranks.values()), axis=0)

    def column(self, name: str) -> Array:
        return self.features[name]()


@stored("first_stage", "sources depths reader codes stats")
@dataclass(frozen=True)
class FirstStage:
    scorers: dict[str, Scorer]
    depths: dict[str, int]
    extractor: FeatureExtractor
    codes: AttributeFeatures
    stats: ItemStats

    def renumbered(self, new_numbers: Array, item_count: int) -> "FirstStage":
        change = new_numbers, item_count
        return FirstStage(
            {name: scorer.renumbered(*change) for name, scorer in self.scorers.items()},
            self.depths,
            replace(self.extractor, weigher=self.extractor.weigher.renumbered(*change)),
            self.codes.renumbered(*change),
            self.stats.renumbered(*change),
        )

    def candidates(self, block: Block, allowed: ItemFilter, also: Sequence[CsrMatrix] = ()) -> Candidates:
        """The candidate models' items for each user, plus the entries of `also`."""
        models, lists = {name: BoundScorer.of(scorer, block) for name, scorer in self.scorers.items()}, {}
        for name, model in models.items():
            listed = model.top(min(self.depths[name], block.item_count), allowed).rows()
            places = np.arange(len(listed.columns)) - listed.offsets[row_numbers(listed.offsets)] + 1
            lists[name] = listed._replace(values=places.astype(np.float32))
        pairs = union([*lists.values(), *also])
        ranks = {name: look_up(listed, pairs, block.item_count) for name, listed in lists.items()}
        features: dict[str, Column] = {}
        for name, model in models.items():
            features |= candidate_model_features(name, model, pairs, ranks[name], self.depths[name])
        return Candidates(
            pairs, ranks, features | history_features(block, pairs, self.extractor, self.codes, self.stats)
        )
