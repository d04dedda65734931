"""Finds columns of `items` and `users` that leak: they were computed from events after a cut-off.

A snapshot's `updated_at` or `units_sold` makes any backtest look good, and tells nothing about next week.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from alsolike.dataset.attribute_encoding import group_numbers
from alsolike.dataset.block import Block
from alsolike.dataset.columns import ITEM_MEMBERSHIP, UNDATED, VALUE
from alsolike.dataset.leak_detection import Activity
from alsolike.dataset.log import Log
from alsolike.engine.blas import one_thread
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import row_numbers

_MOST_ROWS = 20_000
_MAXIMA = 3


def leaking_columns(log: Log, cut_offs: Sequence[int], horizon: int, targets: list[str]) -> list[str]:
    """The columns that leak events after any of these times, and LISTING if the set of rows in `items` does."""
    listed, table, found = log.catalogue.listed, log.catalogue.attributes, list[str]()
    sample = next(number for number, users in enumerate(log.summary.block_users) if users)
    cuts = [_CutOff(time, horizon, log.summary.oldest, log.summary.newest, targets) for time in cut_offs]

    def of_items(block: Block) -> Array:
        return np.stack([cut.totals(block, block.item, block.item_count) for cut in cuts], axis=1)

    def of_users(block: Block) -> Iterator[str]:
        for cut in cuts if block.number == sample else ():
            yield from cut.leaks(block.attributes, cut.totals(block, row_numbers(block.offsets), len(block)))
            yield from _leaking_last_item(block, cut.time)

    if listed is not None and cuts:
        for cut, totals in zip(cuts, log.by_item(of_items, _combined).transpose(1, 0, 2), strict=True):
            found += cut.leaks(pa.table({ITEM_MEMBERSHIP: listed}), totals)
            found += [] if table is None else cut.leaks(table, totals * listed[:, None])
    if log.summary.user_columns and cuts:
        found += log.blocks.flat_map(of_users).collect()
    return list(dict.fromkeys(found))


@dataclass(frozen=True)
class _CutOff:
    time: int
    horizon: int
    oldest: int
    newest: int
    targets: list[str]

    def totals(self, block: Block, owner: Array, count: int) -> Array:
        """float64[count, statistics] by `owner`, each event's item or user. Three maxima come first, then sums."""
        time, past, is_target = block.time, block.time < self.time, block.is_kind(self.targets)
        maxima = np.zeros((_MAXIMA, count))
        since = time + 1 - self.oldest
        for row, amounts in zip(maxima, [(self.newest + 1 - time) * past, since * past, since], strict=True):
            np.maximum.at(row, owner, amounts.astype(np.float64))
        values = np.nan_to_num(block.extras.get(VALUE, np.float32(1)), nan=1).clip(0, 1e12) * is_target
        sums = [each * side for side in (past, ~past) for each in (1, is_target, values)]
        sums += [past & (time >= self.time - back * self.horizon) for back in (1, 4)]
        sums += [~past & (time < self.time + self.horizon)]
        sums += [time > self.newest - back * self.horizon for back in (1, 4)]
        return np.column_stack([*maxima, *(np.bincount(owner, amounts, count) for amounts in sums)])

    def leaks(self, table: pa.Table, totals: Array) -> list[str]:
        """The table's leaking columns. Rows are sorted by hash, so the first ones are a random sample."""
        if not len(rows := np.flatnonzero(totals[:, 0])[:_MOST_ROWS]):
            return []
        (first, last, latest), past, later, lately, ahead = np.split(totals[rows].T, [3, 6, 9, 11])
        known, outcomes = [first, last, *past, *lately], [latest, *(past + later), later[0], *ahead]
        settled = self.newest + 1 - first + self.horizon
        cut_off = np.inf if self.newest == UNDATED else self.time  # no date is after a log without times
        activity = Activity(cut_off, settled, np.column_stack(known), np.column_stack(outcomes))
        with one_thread():
            columns = zip(table.column_names, table.take(rows).columns, strict=True)
            return [name for name, column in columns if activity.is_leaked_by(column.combine_chunks())]


def _combined(so_far: Array, part: Array) -> Array:
    return np.where(np.arange(part.shape[-1]) < _MAXIMA, np.maximum(so_far, part), so_far + part)


def _leaking_last_item(block: Block, cut: int) -> Iterator[str]:
    """Columns like `last_category`: users who share a value agree far more on their last item now than at the cut."""
    before, table = block.where(block.time < cut), block.attributes
    users = np.flatnonzero((np.diff(before.offsets) > 0) & (np.diff(before.offsets) < np.diff(block.offsets)))
    if table is None or len(users) < 100:
        return
    lasts = [each.item[each.offsets[users + 1] - 1] for each in (before, block)]

    def agreeing(*keys: Array) -> int:
        """The number of pairs of users that are equal in all keys."""
        counts = np.unique(np.column_stack(keys), axis=0, return_counts=True)[1]
        return int((counts * (counts - 1) // 2).sum())

    for name in table.column_names:
        groups = group_numbers(table[name].combine_chunks())[users]
        chance = agreeing(groups) / agreeing(np.zeros(len(users)))
        then, now = ((agreeing(groups, last) + 30) / (chance * agreeing(last) + 30) for last in lasts)
        if now > 1.5 * max(then, 1):
            yield name
