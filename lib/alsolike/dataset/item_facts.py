"""What the log and the catalogue say about each item."""

import numpy as np
import pyarrow as pa

from alsolike.dataset.attribute_encoding import column_of, numbers, times
from alsolike.dataset.block import Block
from alsolike.dataset.columns import PRICE
from alsolike.dataset.log import Log
from alsolike.dataset.names import find_name
from alsolike.errors import InputError
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import row_numbers


def first_times(log: Log) -> Array:
    """float64[items] microseconds, NaN for an item without events."""
    end = log.summary.newest + 1

    def ages(block: Block) -> Array:
        oldest = np.zeros(block.item_count, np.int64)
        np.maximum.at(oldest, block.item, end - block.time)
        return oldest

    age = log.by_item(ages, np.maximum)
    return np.where(age > 0, end - age, np.nan)


def release_times(log: Log, column: str | None) -> Array:
    """Release times from a column of `items`. An item without one gets the time of its first event."""
    if column is None:
        return first_times(log)
    values = column_of(log.catalogue.attributes, column, "items", "confidence.release.column")
    if pa.types.is_null(values.type):  # the column was emptied because it leaks
        return first_times(log)
    given = times(values, least_share=0.5)
    if given is None:
        raise InputError(f"`items.{column}` must hold dates, timestamps, ISO text or years, to serve as the release.")
    return np.where(np.isnan(given), first_times(log), given)


def has_prices(log: Log) -> bool:
    return PRICE in log.summary.extras or find_name(log.catalogue.names, PRICE) is not None


def log_prices(log: Log) -> Array:
    """float64[items]: the logarithm of the price in `items`, or else its mean over events. NaN for none."""

    def sums(block: Block) -> Array:
        priced = np.isfinite(block.extras[PRICE]) & (block.extras[PRICE] > 0)
        item, logs = block.item[priced], np.log(block.extras[PRICE][priced])
        return np.column_stack([np.bincount(item, amounts, block.item_count) for amounts in (logs, None)])

    prices = np.full(log.item_count, np.nan)
    if PRICE in log.summary.extras:
        total, events = log.by_item(sums).T
        np.divide(total, events, out=prices, where=events > 0)
    if find_name(log.catalogue.names, PRICE):
        listed = numbers(column_of(log.catalogue.attributes, PRICE, "items", PRICE))
        if listed is not None:
            np.log(listed, out=prices, where=listed > 0)
    return prices


def usual_intervals(log: Log, kinds: list[str]) -> Array:
    """float64[items] microseconds: the geometric mean of the times between one user's events on the item.

    It is shrunk towards the mean of all items with a prior of three repeats, and is NaN if nothing is ever repeated.
    """

    def sums(block: Block) -> Array:
        block = block.where(block.is_kind(kinds))
        pair = row_numbers(block.offsets).astype(np.int64) << 32 | block.item
        order = np.argsort(pair, kind="stable")
        gaps = np.diff(block.time[order])
        repeated = (np.diff(pair[order]) == 0) & (gaps > 0)
        item, logs = block.item[order[1:][repeated]], np.log(gaps[repeated])
        return np.column_stack([np.bincount(item, amounts, block.item_count) for amounts in (logs, None)])

    total, repeats = log.by_item(sums).T
    overall = total.sum() / repeats.sum() if repeats.any() else np.nan
    return np.exp((total + 3 * overall) / (repeats + 3))
