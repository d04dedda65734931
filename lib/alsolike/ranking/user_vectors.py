"""The vectors that some models store for each user: the only part of a model that is about a person."""

from dataclasses import replace

import numpy as np

from alsolike.dataset.ids import Ids
from alsolike.kernels.jit import Array
from alsolike.ranking.reranking import Reranking
from alsolike.scoring.pooled import PooledFactors
from alsolike.scoring.scorer import Scorer
from alsolike.scoring.scorer_chain import ScorerChain


def known_users(sources: dict[str, Scorer]) -> list[Array]:
    """For each scorer that stores user vectors, the hashes of those users' ids."""
    found = []
    for scorer in sources.values():
        if isinstance(scorer, PooledFactors) and scorer.users:
            found.append(scorer.users.hashes)
        elif isinstance(scorer, Reranking):
            found += known_users(scorer.first.scorers)
    return found


def without_user_vectors(recommender: ScorerChain, users: Ids | None = None) -> ScorerChain:
    """Without these users' vectors, or without anybody's."""
    return replace(recommender, scorers=recommender.scorers | without_vectors_of(users, recommender.scorers))


def without_vectors_of(users: Ids | None, sources: dict[str, Scorer]) -> dict[str, Scorer]:
    """The scorers that store user vectors, with these users' vectors removed."""
    changed: dict[str, Scorer] = {}
    for name, scorer in sources.items():
        if isinstance(scorer, PooledFactors) and (known := scorer.users):
            kept = ~np.isin(known.hashes, known.hashes if users is None else users.hashes)
            known = replace(known, hashes=known.hashes[kept], vectors=known.vectors[kept])
            changed[name] = replace(scorer, users=known)
        elif isinstance(scorer, Reranking) and (inner := without_vectors_of(users, scorer.first.scorers)):
            changed[name] = replace(scorer, first=replace(scorer.first, scorers=scorer.first.scorers | inner))
    return changed
