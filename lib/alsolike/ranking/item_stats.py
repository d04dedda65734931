"""Item features at one point in time: popularity, recency and repeat rates."""

from dataclasses import dataclass, replace

import numpy as np

from alsolike import clock
from alsolike.dataset.block import Block
from alsolike.dataset.columns import PRICE
from alsolike.dataset.confidence import Confidence, Weigher
from alsolike.dataset.item_facts import has_prices, log_prices
from alsolike.dataset.log import Log
from alsolike.engine.codec import stored
from alsolike.kernels import aggregates
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, moved, row_numbers
from alsolike.ranking.attribute_codes import AttributeFeatures
from alsolike.scoring.goal import Goal

HALF_LIVES = (1 / 16, 1 / 4, 1, 4)
BYTES_PER_ITEM = 250
_MOST_OTHER_KINDS = 4
_LONGEST_PAUSE = 30 * 60 * 10**6


@stored("reader", "weigher targets others horizon")
@dataclass(frozen=True)
class FeatureExtractor:
    """Computes a block's user-item and per-user aggregates: see `kernels.aggregates`."""

    weigher: Weigher
    targets: list[str]
    others: list[str]
    horizon: int

    @staticmethod
    def of(log: Log, goal: Goal) -> "FeatureExtractor":
        kinds = log.summary.kind_events
        others = sorted(goal.other_kinds(log), key=lambda kind: -kinds[kind])
        weigher = replace(goal.weigher(log, Confidence(), None, 0.5), half_life=None)
        return FeatureExtractor(weigher, goal.targets, sorted(others[:_MOST_OTHER_KINDS]), clock.micros(goal.horizon))

    def __call__(self, block: Block) -> tuple[CsrMatrix, Array, Array]:
        roles = dict.fromkeys(self.targets, aggregates.TARGET) | {kind: 1 + n for n, kind in enumerate(self.others)}
        weights = self.weigher.events(block)
        role = np.array([roles.get(kind, aggregates.IGNORED) for kind in block.kinds], np.int8)[block.kind]
        role[weights == 0] = aggregates.IGNORED
        age, pause = block.ages / self.horizon, min(_LONGEST_PAUSE / self.horizon, 1 / 16)
        return aggregates.aggregate(
            CsrMatrix(block.offsets, block.item, weights), role, age, len(self.others), block.item_count, pause
        )


@stored("item_stats", "columns unseen usual")
@dataclass(frozen=True)
class ItemStats:
    columns: dict[str, Array]
    """float32[items], mostly logarithms. An item without events has the values of `unseen`."""
    unseen: dict[str, float]
    usual: dict[str, Array]
    """For each attribute, the share of users' items that have each token."""

    @staticmethod
    def of(log: Log, extractor: FeatureExtractor, codes: AttributeFeatures) -> "ItemStats":
        span = (log.summary.newest - log.summary.oldest) / extractor.horizon + 1
        sums = log.by_item(lambda block: _sums(block, extractor, span), _combined).T
        # One extra item without events gives the values for items that first appear after the fit.
        columns = _derived(np.pad(sums, ((0, 0), (0, 1))), extractor.others, span)
        unseen = {name: float(column[-1]) for name, column in columns.items()}
        columns = {name: column[:-1] for name, column in columns.items()}
        if has_prices(log):
            columns[PRICE] = log_prices(log)
        for name, (form, values) in codes.items.items():
            ages = (log.summary.newest - values) / extractor.horizon if form == "time" else None
            columns[f"{form}.{name}"] = values if ages is None else np.log(np.maximum(ages, 0) + 0.05)
        usual, users, recent = {}, sums[_USERS], sums[_USERS + 1 + HALF_LIVES.index(1)]
        for name, (tokens, width) in codes.tokens.items():
            item = row_numbers(tokens.offsets)
            usual[name] = ((np.bincount(tokens.columns, users[item], width) + 1) / (users.sum() + 1)).astype(np.float32)
            columns[f"kin.{name}"] = _popularity_of_similar(tokens, width, np.log(recent + 0.2), users > 0)
        return ItemStats({name: column.astype(np.float32) for name, column in columns.items()}, unseen, usual)

    def renumbered(self, new_numbers: Array, item_count: int) -> "ItemStats":
        columns = {
            name: moved(column, new_numbers, item_count, self.unseen.get(name, np.nan))
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns)


_OLDEST, _NEWEST, _USERS = range(3)


def _sums(block: Block, extractor: FeatureExtractor, span: float) -> Array:
    """A user counts once per item, by their latest event. The first two columns are maxima."""
    pairs, facts, _ = extractor(block)
    item, count = pairs.columns, facts[:, aggregates.COUNT]
    last = np.nan_to_num(facts[:, aggregates.LAST_AGE], nan=np.inf)
    repeats, first = count > 1, np.nan_to_num(facts[:, aggregates.FIRST_AGE])
    recent = np.exp2(-last)
    gaps = np.log(np.where(repeats, (first - last) / np.maximum(count - 1, 1), 1) + 1e-6) * repeats
    activity = np.log1p(np.diff(pairs.offsets)).astype(np.float32)[row_numbers(pairs.offsets)]
    amounts = [
        count > 0,
        *(np.exp2(-last / life) for life in HALF_LIVES),
        *(last < window for window in aggregates.WINDOWS),
    ]
    weight_per_visit = np.log(facts[:, aggregates.WEIGHT] / np.maximum(count, 1))
    amounts += [count, repeats, gaps, recent * repeats, recent * activity, weight_per_visit]
    for kind in range(len(extractor.others)):
        ages = np.nan_to_num(facts[:, aggregates.OTHER_KINDS + 2 * kind + 1], nan=np.inf)
        amounts += [np.isfinite(ages), np.exp2(-4 * ages), np.exp2(-ages)]
    sums = np.zeros((2 + len(amounts), block.item_count), np.float32)
    np.maximum.at(sums[_OLDEST], item, np.where(count > 0, first + 1, 0).astype(np.float32))
    np.maximum.at(sums[_NEWEST], item, np.maximum(span - last, 0).astype(np.float32))
    for row, amount in zip(sums[_USERS:], amounts, strict=True):
        row[:] = np.bincount(item, amount, block.item_count)
    return sums.T


def _combined(so_far: Array, part: Array) -> Array:
    maxima = np.maximum(so_far[:, :_USERS], part[:, :_USERS])
    so_far += part
    so_far[:, :_USERS] = maxima
    return so_far


def _derived(sums: Array, others: list[str], span: float) -> dict[str, Array]:
    rest = iter(sums[_USERS + 1 :])
    users, decayed = sums[_USERS], {life: next(rest) for life in HALF_LIVES}
    windows = {window: next(rest) for window in aggregates.WINDOWS}
    visits, repeats, gaps, recent_repeats, activity, weights = (next(rest) for _ in range(6))

    def log_share(counts: Array) -> Array:
        """The log of the share of the total, so that windows with different traffic are comparable."""
        return np.log((counts + 0.3) / (counts.sum() + 1) * 1000)

    def smoothed_mean(total: Array, count: Array, prior_count: float = 3) -> Array:
        return (total + prior_count * total.sum() / max(count.sum(), 1e-9)) / (count + prior_count)

    # Training never sees an item without events, so such an item is treated as old, not new.
    # Ages are capped at the log's span, in case of placeholder dates.
    age = np.where(users > 0, np.minimum(sums[_OLDEST] - 1, span), span)
    columns = {"users": log_share(users), "visits_per_user": np.log(smoothed_mean(visits, users) + 1e-3)}
    columns |= {f"users_half_life_{life:g}": log_share(counts) for life, counts in decayed.items()}
    columns |= {f"users_in_{window:g}": log_share(counts) for window, counts in windows.items()}
    columns |= {
        "trend": columns["users_half_life_0.25"] - columns["users_half_life_1"],
        "slow_trend": columns["users_half_life_1"] - columns["users_half_life_4"],
        "age": np.log(age + 0.05),
        "newness": np.exp2(-2 * age) * (age < span - 1.5),
        "idle": np.log(np.minimum(span - sums[_NEWEST], 50) + 0.05),
        "repeat_rate": np.log(smoothed_mean(repeats, users) + 0.01),
        "recent_repeat_rate": np.log(smoothed_mean(recent_repeats, decayed[1]) + 0.01),
        "interval": smoothed_mean(gaps, repeats),
        "audience_activity": smoothed_mean(activity, decayed[1], 1),
        "value": smoothed_mean(weights, users),
    }
    for kind in others:
        columns |= {
            f"{kind}.{name}": log_share(next(rest)) for name in ("users", "users_half_life_0.25", "users_half_life_1")
        }
    return columns


def _popularity_of_similar(tokens: CsrMatrix, width: int, popularity: Array, active: Array) -> Array:
    """How far above average in popularity the other items with an item's tokens are. Most useful for new items."""
    item = row_numbers(tokens.offsets)
    above = np.where(active, popularity - popularity[active].mean() if active.any() else 0, 0)[item]
    totals, counts = (np.bincount(tokens.columns, each, width)[tokens.columns] - each for each in (above, active[item]))
    return np.bincount(item, totals / (counts + 2), tokens.height) / np.maximum(np.diff(tokens.offsets), 1)
