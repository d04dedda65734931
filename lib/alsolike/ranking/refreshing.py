"""Bringing a fitted model up to a newer log, without training."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from alsolike.dataset.log import Log
from alsolike.engine import codec
from alsolike.models.base import MODELS, Model
from alsolike.ranking.reranking import Reranking
from alsolike.ranking.similarity import fit_similarity
from alsolike.ranking.two_stage import TwoStage
from alsolike.scoring.goal import Goal
from alsolike.scoring.rated_factors import RatedFactors
from alsolike.scoring.recommender import ScorerChain
from alsolike.scoring.scorer import Scorer

_COUNTED = ("popular", "trending")
"""These cost one pass over the log, and go stale soonest."""


def with_similarity(recommender: ScorerChain, log: Log, goal: Goal) -> ScorerChain:
    """A model from before the log's first dislike has none."""
    if recommender.similarity or isinstance(recommender.sources[recommender.name], RatedFactors):
        return recommender
    return replace(recommender, similarity=fit_similarity(goal.for_fitting(log), goal))


def recounted(recommender: ScorerChain, described: Sequence[dict[str, Any]], log: Log, goal: Goal) -> ScorerChain:
    """With those of its models that only count fitted again, and likewise the counts inside a model of two stages."""
    models = [MODELS[given["type"]].model_validate(given) for given in described if given["type"] in _COUNTED]
    log = goal.for_fitting(log)
    fresh: dict[str, Scorer] = {}
    for name, scorer in recommender.sources.items():
        if isinstance(scorer, Reranking):
            fresh[name] = newer = _with_new_counts(scorer, log, goal)
            fresh |= _copies(recommender, scorer, newer)
    fresh |= {model.label: _fitted(model, log, goal) for model in models if model.label not in fresh}
    return replace(recommender, sources=recommender.sources | fresh)


def _with_new_counts(scorer: Reranking, log: Log, goal: Goal) -> Reranking:
    """The second stage learnt from counts that were current. The coding of the features must stay the stored one."""
    first, settings = scorer.first, TwoStage.model_validate(scorer.settings)
    feature_schema = replace(settings.feature_schema(log, goal), extractor=first.extractor, codes=first.codes)
    counted = (model for model in settings.candidates if model.type in _COUNTED)
    sources = {
        model.label: _fitted(model, feature_schema.as_seen_by(model, log), feature_schema.goal) for model in counted
    }
    *_, stats = feature_schema.context(log)
    stats = replace(stats, columns={name: stats.columns.get(name, old) for name, old in first.stats.columns.items()})
    return replace(scorer, first=replace(first, sources=first.sources | sources, stats=stats))


def _copies(recommender: ScorerChain, stored: Reranking, newer: Reranking) -> dict[str, Scorer]:
    """Users without events are served copies of some candidates, which follow their originals."""

    def content(scorer: Scorer) -> bytes:
        return b"".join(codec.encode(scorer))

    changed = [name for name, scorer in stored.first.sources.items() if newer.first.sources[name] is not scorer]
    successors = {content(stored.first.sources[name]): newer.first.sources[name] for name in reversed(changed)}
    kinds = tuple(map(type, successors.values()))
    similar = {name: content(scorer) for name, scorer in recommender.sources.items() if isinstance(scorer, kinds)}
    return {name: successors[held] for name, held in similar.items() if held in successors}


def _fitted(model: Model, log: Log, goal: Goal) -> Scorer:
    model.check(log, goal)
    return model.fit(log, goal)
