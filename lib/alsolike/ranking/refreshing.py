"""Updates a fitted model from a newer log, without retraining."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from alsolike.dataset.log import Log
from alsolike.engine import codec
from alsolike.models.base import MODELS, Model
from alsolike.ranking.item_stats import ItemStats
from alsolike.ranking.reranking import Reranking
from alsolike.ranking.similarity import fit_similarity
from alsolike.ranking.two_stage import TwoStage
from alsolike.scoring.goal import Goal
from alsolike.scoring.rated_factors import RatedFactors
from alsolike.scoring.scorer import Scorer
from alsolike.scoring.scorer_chain import ScorerChain

_COUNT_BASED = ("popular", "trending")
"""The models to refit: they cost one pass over the log, and go stale soonest."""


def with_similarity(recommender: ScorerChain, log: Log, goal: Goal) -> ScorerChain:
    """Adds item similarity if it is missing, as in a model that was fitted before the log's first dislike."""
    if recommender.similarity or isinstance(recommender.scorers[recommender.name], RatedFactors):
        return recommender
    return replace(recommender, similarity=fit_similarity(goal.for_fitting(log), goal))


def with_counts_refitted(
    recommender: ScorerChain, described: Sequence[dict[str, Any]], log: Log, goal: Goal
) -> ScorerChain:
    """Refits the count-based models, both in the fallback chain and inside a two-stage model."""
    models = [MODELS[given["type"]].model_validate(given) for given in described if given["type"] in _COUNT_BASED]
    log = goal.for_fitting(log)
    fresh: dict[str, Scorer] = {}
    for name, scorer in recommender.scorers.items():
        if isinstance(scorer, Reranking):
            fresh[name] = newer = _with_new_counts(scorer, log, goal)
            fresh |= _copies(recommender, scorer, newer)
    fresh |= {model.label: _fitted(model, log, goal) for model in models if model.label not in fresh}
    return replace(recommender, scorers=recommender.scorers | fresh)


def _with_new_counts(scorer: Reranking, log: Log, goal: Goal) -> Reranking:
    """The second stage was trained on up-to-date counts, so they are renewed. The feature encoding must not be."""
    first, settings = scorer.first, TwoStage.model_validate(scorer.settings)
    schema = settings.feature_schema(log, goal, first)
    counted = [model for model in settings.candidates if model.type in _COUNT_BASED]

    def count(log: Log) -> tuple[dict[str, Scorer], ItemStats]:
        scorers = {model.label: _fitted(model, schema.log_for(model, log), schema.goal) for model in counted}
        return scorers, schema.context(log)[-1]

    refitted, stats = log.apply(count)
    stats = replace(stats, columns={name: stats.columns.get(name, old) for name, old in first.stats.columns.items()})
    return replace(scorer, first=replace(first, scorers=first.scorers | refitted, stats=stats))


def _copies(recommender: ScorerChain, stored: Reranking, newer: Reranking) -> dict[str, Scorer]:
    """The fallbacks for cold users are copies of candidate models. Returns the refitted model for each copy."""

    # A stored model does not say which are copies, so they are told by their content.
    def content(scorer: Scorer) -> bytes:
        return b"".join(codec.encode(scorer))

    changed = [name for name, scorer in stored.first.scorers.items() if newer.first.scorers[name] is not scorer]
    successors = {content(stored.first.scorers[name]): newer.first.scorers[name] for name in reversed(changed)}
    kinds = tuple(map(type, successors.values()))
    similar = {name: content(scorer) for name, scorer in recommender.scorers.items() if isinstance(scorer, kinds)}
    return {name: successors[held] for name, held in similar.items() if held in successors}


def _fitted(model: Model, log: Log, goal: Goal) -> Scorer:
    model.check(log, goal)
    return model.fit(log, goal)
