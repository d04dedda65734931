"""The features of (user, item) entries. Counts and ages are logarithms, so that a blend multiplies them."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.columns import PRICE
from alsolike.kernels import aggregates
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, row_numbers
from alsolike.ranking.attribute_codes import AttributeCodes, Code
from alsolike.ranking.item_stats import FeatureExtractor, ItemStats
from alsolike.scoring.scorer import Bound

Column = Callable[[], Array]
"""Values that are computed when they are asked for."""

_AGAINST_USUAL = ("users_half_life_1", "age", "audience_activity", PRICE)
"""The columns of items that are compared with their mean over the user's items."""
_NEVER = 100.0
_LEAST_SHARE = 0.02
_USUAL_ITEMS = 10.0


def of_source(name: str, source: Bound, pairs: CsrMatrix, ranks: Array, depth: int) -> dict[str, Column]:
    scores = cache(partial(source.score, pairs))

    def share() -> Array:
        best, firsts = np.ones(pairs.height, np.float32), np.flatnonzero(ranks == 1)
        best[np.searchsorted(pairs.offsets, firsts, "right") - 1] = np.maximum(scores()[firsts], 1e-30)
        return np.log(np.clip(scores() / best.repeat(np.diff(pairs.offsets)), 0, 2) + _LEAST_SHARE)

    def place() -> Array:
        return np.log((2 * depth + 2) / (np.where(ranks > 0, ranks, 2 * depth) + 2))

    return {f"score.{name}": scores, f"share.{name}": share, f"rank.{name}": place}


def of_histories(
    block: Block, pairs: CsrMatrix, extractor: FeatureExtractor, codes: AttributeCodes, stats: ItemStats
) -> dict[str, Column]:
    """Those of the item, of the user, and of the two together."""
    (had, facts, totals), user = extractor(block), row_numbers(pairs.offsets)
    # Old items still say something about taste.
    last = np.fmin.reduce(
        facts[:, [aggregates.LAST_AGE, *range(aggregates.OTHER_KINDS + 1, facts.shape[1], 2)]], axis=1
    )
    taste = had._replace(values=(np.log2(1 + had.values) * (0.25 + 0.75 * np.exp2(-last / 4))).astype(np.float32))
    compared = [name for name in _AGAINST_USUAL if name in stats.columns]
    of_users: dict[str, Column] = {name: values.view for name, values in _of_users(taste, totals, extractor.others)}
    of_users |= {f"usual_{name}": cache(partial(_usual, stats.columns[name], taste)) for name in compared}
    of_users |= {f"{code.form}.{name}": partial(_attribute, block, name, code) for name, code in codes.users.items()}

    found: dict[str, Column] = {}
    found |= {f"item.{name}": partial(values.take, pairs.columns) for name, values in stats.columns.items()}
    found |= {f"user.{name}": partial(_taken, column, user) for name, column in of_users.items()}
    entry = aggregates.entries_at(had, pairs, block.item_count)
    own = np.flatnonzero(entry >= 0)
    for name, values in _of_own_items(
        facts[entry[own]], totals[user[own]], pairs.columns[own], stats, extractor.others
    ):
        found[f"pair.{name}"] = partial(_spread, values, own, len(entry))
    for name in compared:
        found |= _gaps(name, found[f"item.{name}"], found[f"user.usual_{name}"])
    for name, (tokens, _) in codes.tokens.items():
        both = cache(partial(aggregates.affinities, taste, tokens, stats.usual[name], pairs, _USUAL_ITEMS))
        found |= {f"{kind}.{name}": partial(_taken, both, row) for row, kind in enumerate(["affinity", "had"])}
    return found


def _of_users(taste: CsrMatrix, totals: Array, others: list[str]) -> Iterator[tuple[str, Array]]:
    items = np.diff(taste.offsets)
    yield "items", np.log1p(items)
    yield "weight_per_item", np.log((totals[:, aggregates.WEIGHT] + 1) / (items + 1))
    yield from _counts_and_ages(totals, others)


def _usual(of_items: Array, taste: CsrMatrix) -> Array:
    """Each user's weighted mean over their items that have a value, or NaN."""
    values, owner = of_items[taste.columns], row_numbers(taste.offsets)
    weights = np.where(np.isnan(values), 0, taste.values)
    total, weight = (np.bincount(owner, each, taste.height) for each in (np.nan_to_num(values) * weights, weights))
    return np.divide(total, weight, out=np.full(taste.height, np.nan), where=weight > 0)


def _attribute(block: Block, name: str, code: Code) -> Array:
    if block.attributes is None or name not in block.attributes.column_names:
        return np.full(len(block), np.nan)
    return code(block.attributes[name].combine_chunks())


def _counts_and_ages(facts: Array, others: list[str]) -> Iterator[tuple[str, Array]]:
    """The same for a user as for a user and an item."""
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


def _of_own_items(
    facts: Array, totals: Array, items: Array, stats: ItemStats, others: list[str]
) -> Iterator[tuple[str, Array]]:
    """For the entries whose user has had the item: from the facts on each, and its user's totals."""
    count, last = facts[:, aggregates.COUNT], facts[:, aggregates.LAST_AGE]
    again, usual = np.sign(count), np.exp(stats.columns["interval"][items])
    gap = (np.nan_to_num(facts[:, aggregates.FIRST_AGE] - last) + usual) / np.maximum(count, 1)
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


def _spread(values: Array, own: Array, entries: int) -> Array:
    """0 for an item that is new to the user."""
    column = np.zeros(entries, np.float32)
    column[own] = np.nan_to_num(values)
    return column


def _recency(ages: Array) -> Array:
    return np.log(_NEVER / np.fmin(ages + 0.05, _NEVER))


def _gaps(name: str, of_item: Column, usual: Column) -> dict[str, Column]:
    return {
        f"above_usual.{name}": lambda: of_item() - usual(),
        f"off_usual.{name}": lambda: np.abs(of_item() - usual()),
    }


def _taken(column: Column, places: Array | int) -> Array:
    return column().take(places, axis=0)
