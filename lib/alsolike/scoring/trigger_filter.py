"""The rules of a carousel that compare each item with the trigger."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from alsolike.dataset.attribute_encoding import column_of, labels, members, numbers
from alsolike.dataset.columns import PRICE
from alsolike.dataset.item_facts import log_prices
from alsolike.dataset.log import Log
from alsolike.dataset.names import find_name, is_among
from alsolike.engine.codec import packable
from alsolike.errors import InputError
from alsolike.kernels.jit import Array
from alsolike.kernels.pair_features import sparse_dots
from alsolike.kernels.sparse import CsrMatrix, row_numbers
from alsolike.scoring.rule_settings import CarouselRuleSettings

_ROUNDING = 1e-6


@packable("trigger_filter")
@dataclass(frozen=True)
class TriggerFilter:
    same: Array | None
    """int32[items]: an item must be in the trigger's group."""
    apart: list[Array]
    """Groups, each int32[items], that an item must not share with the trigger."""
    disjoint: list[tuple[CsrMatrix, int]]
    """Likewise, where an item can be in several: each item's groups, and the number of groups."""
    ratios: list[tuple[Array, float, float]]
    """float64[items], and the least and the most multiple of the trigger's value that an item may have."""

    @staticmethod
    def of(settings: CarouselRuleSettings, log: Log, same: Array | None, apart: list[Array]) -> "TriggerFilter | None":
        attributes = log.catalogue.attributes
        columns = (column_of(attributes, name, "items", "rules.differs") for name in settings.differs)
        disjoint = [members(pc.utf8_lower(labels(column))) for column in columns]
        ratios = [(_amounts(log, name), *ratio.bounds) for name, ratio in settings.relative.items()]
        return TriggerFilter(same, apart, disjoint, ratios) if same is not None or apart or disjoint or ratios else None

    def passes(self, triggers: Array, pairs: CsrMatrix) -> Array:
        """bool for each entry of pairs[triggers, items]."""
        own, other = triggers[row_numbers(pairs.offsets)], pairs.columns
        passing = np.ones(len(other), bool)
        if self.same is not None:
            passing &= (self.same[own] == self.same[other]) & (self.same[own] >= 0)
        for groups in self.apart:
            passing &= (groups[own] != groups[other]) | (groups[own] < 0)
        for sets, width in self.disjoint:
            passing &= sparse_dots(sets, width, triggers, pairs) == 0
        for amounts, least, most in self.ratios:
            with np.errstate(invalid="ignore", divide="ignore"):
                ratio = np.where(amounts[own] == amounts[other], 1, amounts[other] / amounts[own])
            # A trigger without a value sets no bound.
            passing &= np.isnan(amounts[own]) | (ratio >= least * (1 - _ROUNDING)) & (ratio <= most * (1 + _ROUNDING))
        return passing


def _amounts(log: Log, name: str) -> Array:
    amounts = np.full(log.item_count, np.nan)
    has_paid_prices = is_among(name, [PRICE]) and PRICE in log.summary.extras
    if find_name(log.catalogue.names, name) or not has_paid_prices:
        column = column_of(log.catalogue.attributes, name, "items", "rules.relative")
        if (given := numbers(column)) is None and labels(column).null_count < len(column):
            raise InputError(
                f"`rules.relative` compares numbers, and the column {name!r} of `items` holds other values."
            )
        amounts = amounts if given is None else given
    return np.where(np.isnan(amounts), np.exp(log_prices(log)), amounts) if has_paid_prices else amounts
