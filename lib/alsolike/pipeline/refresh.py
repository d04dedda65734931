"""Bringing a stored model up to a newer log, and limiting the work to some users."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from alsolike.data.columns import USER
from alsolike.data.goal import Goal
from alsolike.data.ids import Ids
from alsolike.data.log import Log
from alsolike.data.merging import LEAST_OVERLAP
from alsolike.engine import codec
from alsolike.errors import InputError
from alsolike.models.base import MODELS, Model
from alsolike.pipeline import train
from alsolike.pipeline.job import Job
from alsolike.ranking.reranking import Reranking
from alsolike.ranking.similarity import fit_similarity
from alsolike.ranking.two_stage import TwoStage
from alsolike.scoring.rated_factors import RatedFactors
from alsolike.scoring.recommender import Recommender
from alsolike.scoring.scorer import Scorer

logger = logging.getLogger(__name__)

_COUNTED = ("popular", "trending")
"""These cost one pass over the log, and go stale soonest."""


def current_model(job: Job, log: Log, goal: Goal) -> Recommender:
    """The stored model on this log's items, with popularity counted again if the log has changed."""
    step = train.stored_for(job, log.summary.as_of)
    recommender, manifest = train.read(job, step).on(log.catalogue.ids), step.manifest()
    if (step.as_of, manifest["events"]) == (log.summary.as_of, log.summary.events):
        return recommender
    if job.config.guards.users and log.summary.events < LEAST_OVERLAP * manifest["events"]:
        raise InputError(
            f"The log has {log.summary.events:,} events, and the model was trained on {manifest['events']:,}. "
            "Popularity and the items would be those of a part of the log. Prepare all of it, and name some users in "
            "`refresh.users`; or pass --force if this is right."
        )
    with job.stage("count", "Counting popularity in the newer log"):
        return with_similarity(recounted(recommender, manifest["models"], log, goal), log, goal)


def with_similarity(recommender: Recommender, log: Log, goal: Goal) -> Recommender:
    """A model from before the log's first dislike has none."""
    if recommender.similarity or isinstance(recommender.sources[recommender.name], RatedFactors):
        return recommender
    return replace(recommender, similarity=fit_similarity(goal.for_fitting(log), goal))


def recounted(recommender: Recommender, described: Sequence[dict[str, Any]], log: Log, goal: Goal) -> Recommender:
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
    coded = replace(settings.coded(log, goal), reader=first.reader, codes=first.codes)
    counted = (model for model in settings.candidates if model.type in _COUNTED)
    sources = {model.label: _fitted(model, coded.as_seen_by(model, log), coded.goal) for model in counted}
    *_, stats = coded.context(log)
    stats = replace(stats, columns={name: stats.columns.get(name, old) for name, old in first.stats.columns.items()})
    return replace(scorer, first=replace(first, sources=first.sources | sources, stats=stats))


def _copies(recommender: Recommender, stored: Reranking, newer: Reranking) -> dict[str, Scorer]:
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


def chosen_users(job: Job) -> Ids | None:
    if (source := job.config.refresh.users) is None:
        return None
    return Ids.encode(source.read_ids(job.spark, {USER: "refresh.users.user"}).toArrow()[USER])[0]


def limited(log: Log, users: Ids) -> Log:
    blocks = log.of_users(users).blocks.keep()
    if not (sizes := blocks.map(lambda block: len(block)).collect()):
        raise InputError(
            f"None of the {len(users):,} users of `refresh.users` is in the log. Check its id column and that "
            "column's type: a number loses the zeros of 007."
        )
    if unknown := len(users) - sum(sizes):
        logger.info("%s of `refresh.users` are not in the log, and will have no list", f"{unknown:,}")
    return replace(log, blocks=blocks, summary=replace(log.summary, block_users=sizes))
