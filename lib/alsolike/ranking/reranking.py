"""The two-stage scorer. A block goes from histories to lists in one pass, so candidates need no Spark shuffle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from alsolike.dataset.block import Block
from alsolike.engine.codec import stored
from alsolike.kernels.heaps import Ranked
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, lengths_of, look_up, stack
from alsolike.ranking.first_stage import FirstStage
from alsolike.ranking.second_stage import SecondStage
from alsolike.ranking.validation import BaselineComparison
from alsolike.scoring.lists import top_of_rows
from alsolike.scoring.scorer import ItemFilter, in_parts, list_scores
from alsolike.scoring.scorer_chain import ScorerChain

_LARGEST_EXPONENT = 60.0


@stored("findings", "recall quality importance leads")
@dataclass(frozen=True)
class TrainingReport:
    """What was measured while fitting."""

    recall: dict[str, float] = field(default_factory=dict)
    """The recall of each candidate model, and of their union."""
    ndcg: dict[str, float] = field(default_factory=dict)
    """NDCG@10 on held-out users, for each candidate model's own order, the blend and the rankers."""
    importance: dict[str, float] = field(default_factory=dict)
    """Each feature's share of the rankers' gain or, without rankers, its importance in the blend."""
    leads: dict[str, BaselineComparison] = field(default_factory=dict)
    """The comparison with the strongest baseline, for each part of the ground truth."""

    def top_features(self, count: int) -> dict[str, float]:
        return dict(sorted(self.importance.items(), key=lambda named: -named[1])[:count])


@stored("reranking", "first second findings settings")
@dataclass(frozen=True)
class Reranking:
    first: FirstStage
    second: SecondStage
    findings: TrainingReport = field(default_factory=TrainingReport)
    settings: dict[str, Any] = field(default_factory=dict)
    """The config of a `two_stage` that gives this scorer."""

    def top(self, block: Block, depth: int, allowed: ItemFilter) -> Ranked:
        return top_of_rows(stack(list(self._scored(block, allowed))), depth, allowed)

    def score(self, block: Block, pairs: CsrMatrix) -> Array:
        return self.score_among(block, pairs, ItemFilter.everything(block))

    def score_among(self, block: Block, pairs: CsrMatrix, allowed: ItemFilter) -> Array:
        """Scores are normalised over the user's candidates, so they depend on which items are allowed."""
        return look_up(stack(list(self._scored(block, allowed, [pairs]))), pairs, block.item_count)

    def renumbered(self, new_numbers: Array, item_count: int) -> Self:
        return replace(self, first=self.first.renumbered(new_numbers, item_count))

    def _scored(self, block: Block, allowed: ItemFilter, also: Sequence[CsrMatrix] = ()) -> Iterator[CsrMatrix]:
        """A user without events gets no candidates, and is served by the fallback."""
        for users in in_parts(np.arange(len(block)), sum(self.first.depths.values())):
            part = block.take(users)
            candidates = self.first.candidates(part, allowed.take(users), [rows.take(users) for rows in also])
            pairs, second = candidates.pairs, self.second.among(candidates.features)
            exponents = second.scores(candidates.column, pairs.offsets, candidates.proposed)
            scores = np.exp(np.clip(exponents, -_LARGEST_EXPONENT, _LARGEST_EXPONENT / 2)).astype(np.float32)
            yield pairs._replace(values=scores).where((lengths_of(part.offsets) > 0).repeat(lengths_of(pairs.offsets)))


list_scores.register(Reranking, Reranking.score_among)


def training_report_of(recommender: ScorerChain) -> TrainingReport:
    scorer = recommender.scorers[recommender.name]
    return scorer.findings if isinstance(scorer, Reranking) else TrainingReport()
