"""One weight per event: the weight of its kind × f(value) × a time term."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from alsolike.dataset.block import Block
from alsolike.dataset.columns import VALUE, kind_name
from alsolike.engine.codec import stored
from alsolike.kernels.histories import latest_items
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, finite, joined, moved
from alsolike.settings import Duration, Settings, parse_duration

ALL = np.iinfo(np.int64).max
_MOST_HALVINGS = 60  # a floor on decay, so that long-idle users still get personal lists
_LEAST_RELEASE_TERM = 0.01
_MAX_VALUE = 1e12  # keeps sums and products of weights finite in float32

Kind = Annotated[str, AfterValidator(kind_name)]


def _half_life(given: Any) -> Any:
    if given in (None, False, "none", "off"):
        return None
    return given if given == "auto" else parse_duration(given)


HalfLife = Annotated[Duration | None, BeforeValidator(_half_life)]


class Release(Settings):
    column: str | None = None
    """The column of `items` with the release date or year. Defaults to the time of the first event on each item."""
    alpha: float = Field(1, ge=-100, le=100)
    """How much more an event weighs if its item was released recently."""
    beta: float = Field(0.5, ge=-100, le=100)
    """How much more an event weighs if it came long after its item's release."""


class Confidence(Settings):
    """How much an event weighs in training. An event that weighs 0 is not learnt from, but still counts as seen."""

    weights: dict[Kind, Annotated[float, Field(ge=0, le=1e6)]] = {}
    """The weight of each positive kind of event. Target kinds default to 1; for others, each model has its default."""
    value: Literal["log", "linear", "ignore"] = "log"
    """How `value` scales the weight of a positive event: by log2(1 + value), by the value, or not. Empty means 1."""
    half_life: Annotated[Literal["auto"] | Duration | None, BeforeValidator(_half_life)] = "auto"
    """The age at which an event weighs half as much. `auto` depends on the model and horizon; `none` is no decay."""
    binarise: float | dict[Kind, float] | None = None
    """Events with at least this value are positive and weigh 1. One number for all kinds, or by kind: `{rating: 7}`."""
    release: Release | None = None
    """Weighs events by their item's release date. `{}` turns it on; an `auto` half-life then means no decay."""

    @property
    def kinds(self) -> dict[str, list[str]]:
        """The kinds of event that each key mentions."""
        return {
            "weights": list(self.weights),
            "binarise": list(self.binarise) if isinstance(self.binarise, dict) else [],
        }

    def binarised(self, kinds: Collection[str]) -> dict[str, float]:
        """`binarise` by kind."""
        if isinstance(self.binarise, dict):
            return self.binarise
        return {} if self.binarise is None else dict.fromkeys(kinds, self.binarise)

    def overridden(self, by: "Confidence") -> "Confidence":
        changes = {name: getattr(by, name) for name in by.model_fields_set}
        return self.model_copy(update=changes | {"weights": self.weights | by.weights})


@stored("release_term", "releases oldest alpha beta")
@dataclass(frozen=True)
class ReleaseTerm:
    """alpha × release + beta × (event - release), with both times scaled to the log's span."""

    releases: Array
    """float64[items] microseconds. NaN marks an item that is newer than the model: its release is the event's time."""
    oldest: int
    alpha: float
    beta: float

    def __call__(self, block: Block) -> Array:
        span = max(block.newest - self.oldest, 1)
        time = (block.time - self.oldest).clip(0, span)
        release = np.fmin(self.releases[block.item] - self.oldest, time).clip(min=0)
        return np.maximum((self.alpha * release + self.beta * (time - release)) / span, _LEAST_RELEASE_TERM)


@stored("weigher", "kinds other_kinds value half_life binarise release")
@dataclass(frozen=True)
class Weigher:
    """Computes event weights from a Confidence whose defaults have all been resolved."""

    kinds: dict[str, float]
    other_kinds: float
    value: str
    half_life: float | None
    binarise: float | dict[str, float] | None = None
    release: ReleaseTerm | None = None

    def only(self, kinds: Collection[str] | None) -> "Weigher":
        """The same, with all other kinds weighing 0."""
        if kinds is None:
            return self
        return replace(self, kinds={kind: self.kinds.get(kind, self.other_kinds) for kind in kinds}, other_kinds=0.0)

    def renumbered(self, new_numbers: Array, item_count: int) -> "Weigher":
        if self.release is None:
            return self
        releases = moved(self.release.releases, new_numbers, item_count, np.nan)
        return replace(self, release=replace(self.release, releases=releases))

    def events(self, block: Block) -> Array:
        """float32[events]."""
        weights = np.array([self.kinds.get(kind, self.other_kinds) for kind in block.kinds], np.float32)[block.kind]
        if VALUE in block.extras:
            weights *= self._of_values(block)
        if self.release is not None:
            weights *= self.release(block)
        if self.half_life is not None:
            halvings = (block.ages / -self.half_life).astype(np.float32)
            weights *= np.exp2(np.maximum(halvings, -_MOST_HALVINGS))
        return weights

    def _of_values(self, block: Block) -> Array:
        given = block.extras[VALUE]
        value = finite(given, nan=1).clip(0, _MAX_VALUE)
        factors = {"log": _log2_1p, "linear": np.asarray, "ignore": np.ones_like}[self.value](value)  # type: ignore[operator]
        if self.binarise is None:
            return factors
        by_kind = self.binarise if isinstance(self.binarise, dict) else dict.fromkeys(block.kinds, self.binarise)
        least = np.array([by_kind.get(kind, np.nan) for kind in block.kinds], np.float32)[block.kind]
        return np.where(np.isnan(least), factors, ~(given < least))

    def histories(self, block: Block, last: int = ALL) -> CsrMatrix:
        """Each user's `last` distinct items, newest first. An item weighs log2(1 + the sum of its events)."""
        summed = self.totals(block, last)
        return summed._replace(values=_log2_1p(summed.values))

    def totals(self, block: Block, last: int = ALL) -> CsrMatrix:
        """Like `histories`, with the plain sum of weights."""
        return latest_items(CsrMatrix(block.offsets, block.item, self.events(block)), block.item_count, last, False)

    def signed_histories(self, block: Block) -> CsrMatrix:
        """`histories`, then each user's disliked items with weights below 0."""
        if block.signals is None or not len((dislikes := block.signals.dislikes(block)).item):
            return self.histories(block)
        disliked = replace(self, kinds={}, other_kinds=1.0, binarise=None).histories(dislikes)
        return joined([self.histories(block), disliked._replace(values=-disliked.values)])

    def strongest(self, block: Block) -> CsrMatrix:
        """Each user's distinct items, with the weight of the strongest event on each."""
        return latest_items(CsrMatrix(block.offsets, block.item, self.events(block)), block.item_count, ALL, True)


def _log2_1p(amounts: Array) -> Array:
    return np.log1p(amounts) * np.float32(1 / np.log(2))


EVENT_COUNTS = Weigher(kinds={}, other_kinds=1.0, value="ignore", half_life=None)
"""Every event weighs 1."""
