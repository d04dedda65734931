"""Orders given items for one user, as their list would."""

from dataclasses import replace

import numpy as np

from alsolike.dataset.block import Block
from alsolike.kernels.heaps import all_boosted
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import sorted_sets
from alsolike.scoring.rules import PINNED, Rules
from alsolike.scoring.scorer_chain import ScorerChain


def ordered(
    recommender: ScorerChain, block: Block, items: Array, rules: Rules
) -> tuple[Array, Array, list[str | None]]:
    """The distinct items best first, with their scores and sources. Those that the rules bar come last, with None.

    As in a list, pins lead, and each model orders the items for which the earlier ones have no score. Quotas and
    diversity do not apply, as every item keeps a place.
    """
    block, items = rules.signals.positives(block), np.sort(items)
    scores, names = np.zeros(len(items), np.float32), [PINNED, *recommender.scorers, None]
    sources = np.full(len(items), len(names) - 1)
    waiting = (rules.boost[items] > 0) & ~np.isin(items, rules.allowed(block).barred.columns)
    if rules.pinned:
        pinned = waiting & ~np.isnan(rules.pinned.scores[items])
        scores[pinned], sources[pinned] = rules.pinned.scores[items[pinned]], 0
        waiting &= ~pinned
    for source, (name, scorer) in enumerate(recommender.scorers.items(), 1):
        if not len(rows := np.flatnonzero(waiting)):
            break
        pairs = sorted_sets(np.zeros(len(rows), np.int32), items[rows], 1)
        found = replace(recommender, scorers={name: scorer}).scores(block, pairs, rules)
        is_scored = (found != 0) | (source == len(recommender.scorers))
        rows = rows[is_scored]
        scores[rows], sources[rows], waiting[rows] = (
            all_boosted(found[is_scored], rules.boost[items[rows]]),
            source,
            False,
        )
    order = np.lexsort((items, -scores, sources))
    return items[order], scores[order], [names[source] for source in sources[order].tolist()]
