"""Which of a user's events pair with which."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator

from alsolike import clock
from alsolike.dataset.block import Block
from alsolike.dataset.columns import BASKET
from alsolike.engine.codec import packable
from alsolike.kernels.histories import distinct_events, latest_items, order_in_time, within_span, without_back_and_forth
from alsolike.kernels.jit import Array
from alsolike.kernels.pairs import UNWEIGHTED, PairSlices
from alsolike.kernels.sparse import CsrMatrix, look_up, offsets_of, row_numbers
from alsolike.settings import Duration, Settings, format_duration, parse_duration

packable("pair_slices")(PairSlices)

_WIDEST = 1000
_VISIT = timedelta(minutes=30)
_SETS = ("all", "session", "basket")

Kinds = Collection[str] | None
"""None is every kind."""


def _window(given: Any) -> Any:
    if given in _SETS or (type(given) is int and 1 <= given <= _WIDEST):
        return given
    try:
        return parse_duration(given)
    except ValueError:
        raise ValueError(f"write 1 to {_WIDEST} positions, a span such as 2h, or session, basket or all.") from None


Window = Annotated[
    int | timedelta | str,
    PlainValidator(_window),
    PlainSerializer(lambda value: format_duration(value) if isinstance(value, timedelta) else value, when_used="json"),
]


@dataclass(frozen=True)
class Pairing:
    """Each event marked in `is_trigger` pairs with the events marked in `is_result` in its slice start:stop."""

    block: Block
    units: Array
    """The offsets of the histories, sessions or baskets."""
    is_trigger: Array
    is_result: Array
    start: Array
    stop: Array
    shares: Array | None = None
    """If given, a factor on each event's weight as a trigger."""

    def capped(self, most: int) -> "Pairing":
        """Scales a user's triggers on one item, so that together they weigh at most `most`.

        Capping only the pairs would make items that are always bought together look as if they avoided each other.
        """
        ones = CsrMatrix(self.block.offsets, self.block.item, self.is_trigger.astype(np.float32))
        totals = latest_items(ones, self.block.item_count, len(ones.columns), False)
        counts = look_up(totals, ones, self.block.item_count)
        return replace(self, shares=most / np.maximum(counts, most))

    def pair_slices(self, weigh: Callable[[Block], tuple[Array, Array]] | None = None) -> PairSlices:
        """`weigh` gives each event's weight as a trigger and as a result."""
        block = self.block
        marks = context_weights = UNWEIGHTED
        if weigh or self.shares is not None:
            position = np.arange(len(block.item)) - self.units[row_numbers(self.units)]
            sides = weigh(block) if weigh else (np.ones(len(position)),) * 2
            marks, context_weights = (np.column_stack([side, position]).astype(np.float32) for side in sides)
            marks[:, 0] *= 1 if self.shares is None else self.shares
            context_weights = context_weights[self.is_result]
        return self.marked(marks, context_weights)

    def marked(self, marks: Array, context_weights: Array = UNWEIGHTED) -> PairSlices:
        """With float32 marks[events, 2] on the triggers."""
        block, context, start, stop = self.block, self.block.item, self.start, self.stop
        if not self.is_result.all():
            results_before = offsets_of(self.is_result)
            context, start, stop = context[self.is_result], results_before[start], results_before[stop]
        pair_slices = PairSlices(context, context_weights, block.item, row_numbers(block.offsets), start, stop, marks)
        useful = self.is_trigger & (stop > start)
        return pair_slices if useful.all() else pair_slices.take(np.flatnonzero(useful))


class Scope(Settings):
    window: Window = 5
    """Which events form a pair: those within this many positions (`5`) or this span of time (`2h`) of each other, or
    all distinct items of one `session`, `basket` or whole history (`all`)."""
    session_gap: Duration | None = None
    """Events separated by a pause longer than this never pair. Defaults to 30m with `window: session`."""
    direction: Literal["both", "forward"] = "both"
    """With `forward`, an item pairs only with the items that came after it."""
    collapse: bool = True
    """Whether going back and forth between items (A B A B) within half an hour counts as A B."""
    longest: int = Field(5000, ge=2, le=100_000)
    """How many of the latest distinct items of a history, session or basket are paired. The cost is quadratic in it."""

    @property
    def counts_sets(self) -> bool:
        return self.window in _SETS

    @property
    def needs_time(self) -> bool:
        return self.window not in ("all", "basket") or self.direction == "forward" or self.session_gap is not None

    def pairing(self, block: Block, triggers: Kinds = None, results: Kinds = None) -> Pairing:
        if triggers is not None and results is not None:
            block = block.where(block.is_kind({*triggers, *results}))
        if self.window == "basket":
            block = block.reordered(order_in_time(block.offsets, _baskets(block), block.time))
        elif self.collapse and not self.counts_sets:
            max_gap = min(_VISIT, self.window / 10) if isinstance(self.window, timedelta) else _VISIT
            kept = without_back_and_forth(self._units(block), block.item, block.kind, block.time, clock.micros(max_gap))
            block = block.where(kept)
        units, forward = self._units(block), self.direction == "forward"
        unit, position = row_numbers(units), np.arange(len(block.item))
        start, stop = units[unit], units[1:][unit]
        is_trigger, is_result = (
            np.ones(len(unit), bool) if kinds is None else block.is_kind(kinds) for kinds in (triggers, results)
        )
        if self.counts_sets:
            is_trigger = distinct_events(units, block.item, is_trigger, block.item_count, self.longest, forward)
            is_result = distinct_events(units, block.item, is_result, block.item_count, self.longest, False)
        else:
            if isinstance(self.window, timedelta):
                start, stop = within_span(units, block.time, clock.micros(self.window))
            reach = self.window if isinstance(self.window, int) else _WIDEST
            start, stop = np.maximum(start, position - reach), np.minimum(stop, position + reach + 1)
        return Pairing(block, units, is_trigger, is_result, position + 1 if forward else start, stop)

    def _units(self, block: Block) -> Array:
        if self.window == "basket":
            breaks = np.diff(_baskets(block)) != 0
        elif gap := self.session_gap or (_VISIT if self.window == "session" else None):
            breaks = np.diff(block.time) > clock.micros(gap)
        else:
            return block.offsets
        starts = np.zeros(len(block.item) + 1, bool)
        starts[1:-1] = breaks
        starts[block.offsets] = True
        return np.flatnonzero(starts)


def _baskets(block: Block) -> Array:
    """Events without a basket id are in one basket if they have the same time."""
    baskets = block.extras.get(BASKET)
    return block.time if baskets is None else np.where(baskets != 0, baskets, block.time)
