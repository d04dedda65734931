"""The features of (user, item) pairs. Counts and ages are logarithms, so that the linear blend multiplies them."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.columns import PRICE
from alsolike.kernels import aggregates
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, finite, lengths_of, row_numbers
from alsolike.ranking.attribute_codes import AttributeFeatures, ColumnEncoder
from alsolike.ranking.item_stats import FeatureExtractor, ItemStats
from alsolike.scoring.scorer import BoundScorer

Column = Callable[[], Array]
"""A feature's values, computed lazily."""

_COMPARED_WITH_USER_MEAN = ("users_half_life_1", "age", "audience_activity", PRICE)
"""The item features that are also compared with their mean over the user's history."""
_MAX_AGE = 100.0
_LEAST_SHARE = 0.02
_PRIOR_ITEMS = 10.0


def candidate_model_features(
    name: str, model: BoundScorer, pairs: CsrMatrix, ranks: Array, depth: int
) -> dict[str, Column]:
    scores = cache(partial(model.score, pairs))

    def share() -> Array:
        best, firsts = np.ones(pairs.height, np.float32), (ranks == 1).nonzero()[0]
        best[pairs.offsets.searchsorted(firsts, "right") - 1] = np.maximum(scores()[firsts], 1e-30)
        return np.log((scores() / best.repeat(lengths_of(pairs.offsets))).clip(0, 2) + _LEAST_SHARE)

    def rank_feature() -> Array:
        return np.log((2 * depth + 2) / (np.where(ranks > 0, ranks, 2 * depth) + 2))

    return {f"score.{name}": scores, f"share.{name}": share, f"rank.{name}": rank_feature}


def history_features(
    block: Block, pairs: CsrMatrix, extractor: FeatureExtractor, codes: AttributeFeatures, stats: ItemStats
) -> dict[str, Column]:
    """The item features, the user features and the user-item features."""
    (had, facts, totals), user = extractor(block), row_numbers(pairs.offsets)
    # Old items still say something about taste.
    age_columns = [aggregates.LAST_AGE, *range(aggregates.OTHER_KINDS + 1, facts.shape[1], 2)]
    last = np.fmin.reduce(facts[:, age_columns], axis=1)
    history = had._replace(values=(np.log2(1 + had.values) * (0.25 + 0.75 * np.exp2(-last / 4))).astype(np.float32))
    compared = [name for name in _COMPARED_WITH_USER_MEAN if name in stats.columns]
    per_user: dict[str, Column] = {
        name: values.view for name, values in _user_features(history, totals, extractor.others)
    }
    per_user |= {f"usual_{name}": cache(partial(_user_means, stats.columns[name], history)) for name in compared}
    per_user |= {f"{code.form}.{name}": partial(_attribute, block, name, code) for name, code in codes.users.items()}

    features: dict[str, Column] = {}
    features |= {f"item.{name}": partial(values.take, pairs.columns) for name, values in stats.columns.items()}
    features |= {f"user.{name}": partial(_taken, column, user) for name, column in per_user.items()}
    entry = aggregates.entries_at(had, pairs, block.item_count)
    own = np.flatnonzero(entry >= 0)
    for name, values in _pair_features(
        facts[entry[own]], totals[user[own]], pairs.columns[own], stats, extractor.others
    ):
        features[f"pair.{name}"] = partial(_scatter, values, own, len(entry))
    for name in compared:
        features |= _gaps(name, features[f"item.{name}"], features[f"user.usual_{name}"])
    for name, (tokens, width) in codes.tokens.items():
        both = cache(partial(aggregates.affinities, history, tokens, width, stats.usual[name], pairs, _PRIOR_ITEMS))
        features |= {f"{kind}.{name}": partial(_taken, both, row) for row, kind in enumerate(["affinity", "had"])}
    return features


def _user_features(history: CsrMatrix, totals: Array, others: list[str]) -> Iterator[tuple[str, Array]]:
    items = lengths_of(history.offsets)
    yield "items", np.log1p(items)
    yield "weight_per_item", np.log((totals[:, aggregates.WEIGHT] + 1) / (items + 1))
    yield from _counts_and_ages(totals, others)


def _user_means(of_items: Array, history: CsrMatrix) -> Array:
    """Each user's weighted mean over their items that have a value, or NaN."""
    values, owner = of_items[history.columns], row_numbers(history.offsets)
    weights = np.where(np.isnan(values), 0, history.values)
    total, weight = (np.bincount(owner, each, history.height) for each in (finite(values) * weights, weights))
    return np.divide(total, weight, out=np.full(history.height, np.nan), where=weight > 0)


def _attribute(block: Block, name: str, code: ColumnEncoder) -> Array:
    if block.attributes is None or name not in block.attributes.column_names:
        return np.full(len(block), np.nan)
    return code(block.attributes[name].combine_chunks())


def _counts_and_ages(facts: Array, others: list[str]) -> Iterator[tuple[str, Array]]:
    """The count and recency features, which users and user-item pairs have in common."""
    yield "visits", np.log1p(facts[:, aggregates.COUNT])
    for number, window in enumerate(aggregates.WINDOWS):
        yield f"visits_in_{window:g}", np.log1p(facts[:, aggregates.IN_WINDOWS + number])
    for number, life in enumerate(aggregates.HALF_LIVES):
        yield f"visits_half_life_{life:g}", np.log1p(10 * facts[:, aggregates.DECAYED + number])
    yield "trend", np.log((facts[:, aggregates.DECAYED] + 0.25) / (facts[:, aggregates.DECAYED + 1] / 4 + 0.25))
    yield "recency", _recency(facts[:, aggregates.LAST_AGE])
    yield "first_recency", _recency(facts[:, aggregates.FIRST_AGE])
    for number, kind in enumerate(others):
        yield f"{kind}.events", np.log1p(facts[:, aggregates.OTHER_KINDS + 2 * number])
        yield f"{kind}.any", np.sign(facts[:, aggregates.OTHER_KINDS + 2 * number])
        yield f"{kind}.recency", _recency(facts[:, aggregates.OTHER_KINDS + 2 * number + 1])


def _pair_features(
    facts: Array, totals: Array, items: Array, stats: ItemStats, others: list[str]
) -> Iterator[tuple[str, Array]]:
    """Features of the pairs whose item is in the user's history, from the pair's and the user's aggregates."""
    count, last = facts[:, aggregates.COUNT], facts[:, aggregates.LAST_AGE]
    again, usual = np.sign(count), np.exp(stats.columns["interval"][items])
    gap = (finite(facts[:, aggregates.FIRST_AGE] - last) + usual) / np.maximum(count, 1)
    yield from _counts_and_ages(facts, others)
    yield "had", again
    yield "weight", np.log1p(facts[:, aggregates.WEIGHT])
    yield "visits_since", _recency(facts[:, aggregates.VISITS_SINCE] + 1)
    yield "share_of_visits", np.log1p(20 * facts[:, aggregates.DECAYED + 2] / (totals[:, aggregates.DECAYED + 2] + 1))
    yield "last_gap", _recency(facts[:, aggregates.LAST_GAP])
    yield "just_had", np.exp(-4 * last / gap)
    yield "overdue", np.log1p(last / gap)
    yield "repeat_rate", again * stats.columns["repeat_rate"][items]
    yield "popularity", again * stats.columns["users_half_life_1"][items]
    yield "user_visits", again * np.log1p(totals[:, aggregates.COUNT])
    yield "user_repeats", again * np.log((totals[:, aggregates.WEIGHT] + 1) / (totals[:, aggregates.COUNT] + 1))
    for number, decay in enumerate(aggregates.VISIT_DECAYS):
        share = facts[:, aggregates.BY_VISIT + number] / (totals[:, aggregates.BY_VISIT + number] + 1)
        yield f"share_of_visits_{decay:g}", np.log1p(20 * share)


def _scatter(values: Array, own: Array, entries: int) -> Array:
    """Scatters the values to the positions `own`. An item that is new to the user gets 0."""
    column = np.zeros(entries, np.float32)
    column[own] = finite(values)
    return column


def _recency(ages: Array) -> Array:
    return np.log(_MAX_AGE / np.fmin(ages + 0.05, _MAX_AGE))


def _gaps(name: str, of_item: Column, usual: Column) -> dict[str, Column]:
    return {
        f"above_usual.{name}": lambda: of_item() - usual(),
        f"off_usual.{name}": lambda: np.abs(of_item() - usual()),
    }


def _taken(column: Column, places: Array | int) -> Array:
    return column().take(places, axis=0)
