"""One weight per event: the weight of its kind × f(value) × a time term."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from alsolike.data.block import Block
from alsolike.data.columns import VALUE, kind_name
from alsolike.engine.codec import packable
from alsolike.kernels.histories import latest_items
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import Rows
from alsolike.settings import Duration, Settings, parse_duration

ALL = np.iinfo(np.int64).max
_MOST_HALVINGS = 60  # older events weigh this little, not nothing, so long-idle users keep their own lists
_HEAVIEST = 1e12  # keeps sums and products of weights finite in float32

Kind = Annotated[str, AfterValidator(kind_name)]


def _half_life(given: Any) -> Any:
    if given in (None, False, "none", "off"):
        return None
    return given if given == "auto" else parse_duration(given)


class Confidence(Settings):
    """How much an event says about a user's taste. An event that weighs 0 says nothing, but still counts as seen."""

    weights: dict[Kind, Annotated[float, Field(ge=0, le=1e6)]] = {}
    """The weight of each kind of event. A target kind defaults to 1, any other to what suits the model."""
    value: Literal["log", "linear", "ignore"] = "log"
    """How the `value` column counts: as log2(1 + value), as it is, or not. Values up to 0 weigh 0; empty ones, 1."""
    half_life: Annotated[Literal["auto"] | Duration | None, BeforeValidator(_half_life)] = "auto"
    """The age at which an event weighs half. `auto` suits the model and the horizon; `none` turns decay off."""

    def overridden(self, by: "Confidence") -> "Confidence":
        changes = {name: getattr(by, name) for name in by.model_fields_set}
        return self.model_copy(update=changes | {"weights": self.weights | by.weights})


@packable("weigher")
@dataclass(frozen=True)
class Weigher:
    """A Confidence with every default settled."""

    kinds: dict[str, float]
    other_kinds: float
    value: str
    half_life: float | None

    def events(self, block: Block) -> Array:
        """float32[events]."""
        weights = np.array([self.kinds.get(kind, self.other_kinds) for kind in block.kinds], np.float32)[block.kind]
        if self.value != "ignore" and VALUE in block.extras:
            value = np.clip(np.nan_to_num(block.extras[VALUE], nan=1), 0, _HEAVIEST)
            weights *= _damped(value) if self.value == "log" else value
        if self.half_life is not None:
            halvings = ((block.time - block.newest) / self.half_life).astype(np.float32)
            weights *= np.exp2(np.maximum(halvings, -_MOST_HALVINGS))
        return weights

    def histories(self, block: Block, last: int = ALL) -> Rows:
        """Each user's `last` distinct items, newest first. An item weighs log2(1 + the sum of its events)."""
        summed = latest_items(Rows(block.offsets, block.item, self.events(block)), block.item_count, last, False)
        return summed._replace(values=_damped(summed.values))

    def strongest(self, block: Block) -> Rows:
        """Each user's distinct items, with the weight of the strongest event on each."""
        return latest_items(Rows(block.offsets, block.item, self.events(block)), block.item_count, ALL, True)


def _damped(amounts: Array) -> Array:
    return np.log1p(amounts) * np.float32(1 / np.log(2))
