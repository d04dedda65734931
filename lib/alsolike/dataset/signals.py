"""What each event says about its user. Fitting, seen items, labels, ground truth and reasons all use this module."""

from dataclasses import dataclass, field, replace

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.columns import EFFECT, VALUE
from alsolike.dataset.log import Log
from alsolike.dataset.signal_names import Meaning, is_approval, is_purchase, undone_by, usual_meaning
from alsolike.engine.codec import stored
from alsolike.kernels import feedback
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, difference, union

_SIGNALS: dict[Meaning, int] = {
    "negative": feedback.DISLIKE,
    "return": feedback.RETURN,
    "skip": feedback.RETURN,
    "shown": feedback.IMPRESSION,
    "ignore": feedback.NEUTRAL,
}
_LEAST_AMOUNT = float(np.finfo(np.float32).tiny)


@stored("thresholds", "positive_from dislike_below unrated")
@dataclass(frozen=True)
class Thresholds:
    """How the values of one kind of event are read. By default they are amounts."""

    positive_from: float = _LEAST_AMOUNT
    dislike_below: float | None = None
    """Set only for ratings. For amounts, a value below 0 is a return."""
    unrated: float | None = None
    """A number that stands for no value."""


@stored("signals", "targets meanings thresholds by_evidence pushed")
@dataclass(frozen=True)
class Signals:
    targets: list[str] = field(default_factory=list)
    """If empty, every event is positive."""
    meanings: dict[str, Meaning] = field(default_factory=dict)
    """A kind that is not here has its name's usual meaning, or else is positive."""
    thresholds: dict[str, Thresholds] = field(default_factory=dict)
    inferred_kinds: list[str] = field(default_factory=list)
    """The kinds whose meaning was inferred from the log."""
    pushed: dict[str, Array] = field(default_factory=dict)
    """For each such kind that is positive, the items on which it almost never converts. There it is an impression."""

    def meaning(self, kind: str) -> Meaning:
        if kind in self.targets or not self.targets:
            return "positive"
        return self.meanings.get(kind) or usual_meaning(kind, self.targets) or "positive"

    def positive_log(self, log: Log) -> Log:
        """The log with `positives` applied to each block. It keeps all users, and the log's time span."""
        summary, least = log.summary, log.summary.least_value
        all_positive = all(self.meaning(kind) == "positive" for kind in summary.kind_events) and (
            least is None or all(least >= each.positive_from for each in [Thresholds(), *self.thresholds.values()])
        )
        if (all_positive and not self.pushed) or not self.targets or summary.dislikes is not None:
            return log
        return log.with_blocks(log.blocks.map(self.positives))

    def positives(self, block: Block) -> Block:
        """The positive events that nothing has cancelled. All events stay in `logged`, with their effects."""
        if block.logged is not None or not self.targets:
            return block
        signal, values, is_rating = self._of_events(block)
        if signal.max(initial=0) <= feedback.INTEREST and not self._has_unrated_value:
            return block
        is_whole = is_rating | block.is_kind([kind for kind in block.kinds if self.meaning(kind) == "skip"])
        amounts = np.where(is_whole, np.float32("nan"), values)
        events = feedback.Feedback(block.item, block.time, block.kind, signal, amounts)
        by_kind = [self._cancelled_by(kind, block.kinds) for kind in block.kinds]
        cancels = np.array([[kind in cancelled for kind in block.kinds] for cancelled in by_kind], bool)
        effect = feedback.effects(block.offsets, events, cancels, block.item_count)
        logged = replace(block, extras=block.extras | {EFFECT: effect}, attributes=None, excluded=None, earlier=None)
        if VALUE in block.extras:
            block = replace(block, extras=block.extras | {VALUE: np.where(is_rating, values, amounts)})
        return replace(block.where(effect == feedback.POSITIVE), logged=logged, signals=self)

    def is_positive(self, block: Block) -> Array:
        """bool[events]: those that `positives` keeps."""
        logged = self.positives(block).logged
        return np.ones(len(block.item), bool) if logged is None else logged.extras[EFFECT] == feedback.POSITIVE

    def dislikes(self, block: Block) -> Block:
        """For a block from `positives`: one event per disliked (user, item), whose value is the dislike's strength."""
        disliked = block.with_effect(feedback.DISLIKED)
        if VALUE not in disliked.extras:
            return disliked
        values = disliked.extras[VALUE]
        # A low rating is mirrored in the middle of its scale.
        mirrored = 2 * self._by_event(disliked, "positive_from") - values
        strengths = np.where(np.isnan(self._by_event(disliked, "dislike_below")), -values, mirrored)
        return replace(disliked, extras={VALUE: np.where(strengths > 0, strengths, np.float32("nan"))})

    def disliked_items(self, block: Block) -> CsrMatrix:
        """For a block from `positives`: each user's disliked items, sorted, including those before the lookback."""
        found = block.with_effect(feedback.DISLIKED).item_sets()
        if block.earlier is None or not self.targets:
            return found
        # Only the last event of each kind is left there, so a return cannot be weighed against the purchases.
        earlier = self.positives(block.earlier.where(self._of_events(block.earlier)[0] <= feedback.DISLIKE))
        approved = block.item_sets(self._of_events(block)[0] <= feedback.APPROVAL)
        return union([found, difference(earlier.with_effect(feedback.DISLIKED).item_sets(), approved)])

    @property
    def _has_unrated_value(self) -> bool:
        return any(each.unrated is not None for each in self.thresholds.values())

    def _of_events(self, block: Block) -> tuple[Array, Array, Array]:
        """Each event's signal, its value, and whether it is of a kind that has ratings."""
        signal = np.array([self._of_kind(kind, block.kinds) for kind in block.kinds], np.int8)[block.kind]
        for kind, items in self.pushed.items():
            signal[block.is_kind([kind]) & np.isin(block.item, items)] = feedback.IMPRESSION
        if VALUE not in block.extras:
            return signal, np.broadcast_to(np.float32("nan"), len(signal)), np.zeros(len(signal), bool)
        low, values = self._by_event(block, "dislike_below"), block.extras[VALUE]
        is_rating, values = ~np.isnan(low), np.where(values == self._by_event(block, "unrated"), np.nan, values)
        signal[(signal == feedback.INTEREST) & is_rating & ~np.isnan(values)] = feedback.APPROVAL
        too_low = np.flatnonzero((signal <= feedback.INTEREST) & (values < self._by_event(block, "positive_from")))
        is_return = np.array([kind in self.targets or is_purchase(kind) for kind in block.kinds], bool)
        undoing = np.where(is_return[block.kind[too_low]], feedback.RETURN, feedback.WITHDRAWAL)
        conditions = [values[too_low] < low[too_low], is_rating[too_low], values[too_low] < 0]
        signal[too_low] = np.select(conditions, [feedback.DISLIKE, feedback.INDIFFERENCE, undoing], feedback.NEUTRAL)
        return signal, values, is_rating

    def _of_kind(self, kind: str, kinds: list[str]) -> int:
        if (meaning := self.meaning(kind)) == "positive":
            return feedback.APPROVAL if kind in self.targets or is_approval(kind) else feedback.INTEREST
        return feedback.WITHDRAWAL if meaning == "return" and undone_by(kind, kinds) else _SIGNALS[meaning]

    def _cancelled_by(self, kind: str, kinds: list[str]) -> list[str]:
        """The kinds that this one cancels: its own for a negative amount; for a return, purchases or else targets."""
        if (meaning := self.meaning(kind)) != "return":
            return kinds if meaning == "skip" else [kind]
        purchases = [other for other in kinds if is_purchase(other) and self.meaning(other) == "positive"]
        targeted = [other for other in purchases if other in self.targets]
        return undone_by(kind, kinds) or targeted or purchases or self.targets

    def _by_event(self, block: Block, threshold: str) -> Array:
        """float32[events], NaN for none."""
        of_kinds = [getattr(self.thresholds.get(kind, Thresholds()), threshold) for kind in block.kinds]
        return np.array(of_kinds, np.float32)[block.kind]
