"""The meaning of each kind of event and of its values: from the config, else from names, else from the log."""

import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from alsolike.data.columns import DEFAULT_KIND, VALUE
from alsolike.data.confidence import Kind
from alsolike.data.kind_evidence import with_evidence
from alsolike.data.log import Log
from alsolike.data.rating_scales import Histogram
from alsolike.data.signal_names import Meaning, ValueType, is_rating_kind, usual_meaning, usual_value_type
from alsolike.data.signals import Signals, Thresholds
from alsolike.errors import InputError, suggest
from alsolike.settings import Settings

logger = logging.getLogger(__name__)

_EFFECTS: dict[Meaning, str] = {
    "positive": "is positive",
    "negative": "is negative: the item is never listed for that user, and counts against items like it",
    "return": "is a return: it cancels a target event, and is negative once none is left",
    "skip": "is a skip: it cancels the event before it, and is negative once none is left",
    "shown": "means shown: it is no sign of liking, and counts against an item that the user ignores",
    "ignore": "is ignored",
}


class SignalSettings(Settings):
    signals: dict[Kind, Meaning] = {}
    """What a kind of event says: `positive`, `negative`, `return`, `skip`, `shown` or `ignore`. Defaults to its name's
    usual meaning, or else to what the log shows."""
    value_type: ValueType | dict[Kind, ValueType] | None = None
    """Whether `value` is a `rating` or an `amount`: for all kinds, or by kind. Required if it could be either."""

    @property
    def ignored_kinds(self) -> list[str]:
        return sorted(kind for kind, meaning in self.signals.items() if meaning == "ignore")

    def possible_targets(self, log: Log) -> list[str]:
        kinds = list(log.summary.kind_events)
        return [kind for kind in kinds if self.signals.get(kind, usual_meaning(kind)) in ("positive", None)] or kinds

    def settled_signals(
        self, log: Log, targets: list[str], binarise: Mapping[str, float], counted: Collection[str], rated: bool
    ) -> Signals:
        """The config gives the kinds `counted` a part in a model, and with `rated` it takes the values for ratings."""
        kinds, meanings = list(log.summary.kind_events), dict(self.signals)
        for kind, meaning in self.signals.items():
            if kind in targets and meaning != "positive":
                raise InputError(f"`signals` says that {kind!r} is {meaning}, so it cannot be the `target`.")
            if kind not in kinds and meaning != "ignore":  # it may only be rare
                logger.warning("`signals` names %r, and no event is of that kind. %s", kind, suggest(kind, kinds))
            if meaning == "negative" and (usual := usual_meaning(kind, targets)) in ("return", "skip"):
                meanings[kind] = usual
        unknown = [kind for kind in kinds if kind not in {*targets, *meanings} and not usual_meaning(kind, targets)]
        signals = Signals(targets, meanings, {}, [kind for kind in unknown if kind not in counted])
        signals = with_evidence(signals, log)
        if VALUE in log.summary.extras:
            positive = [kind for kind in kinds if signals.meaning(kind) == "positive"]
            signals = replace(signals, thresholds=self._thresholds(log, positive, binarise, targets if rated else []))
        for line in self._described(signals, log):
            logger.info("%s", line)
        return signals

    def unclear_values(self, log: Log) -> dict[str, Histogram]:
        """By kind, those that `value_type` has to settle."""
        kinds = [kind for kind in self.possible_targets(log) if not self._named_type(kind, log, ())]
        return {kind: found for kind, found in Histogram.by_kind(log, kinds).items() if not found.evident_type}

    def _thresholds(
        self, log: Log, kinds: list[str], binarise: Mapping[str, float], rated: Collection[str]
    ) -> dict[str, Thresholds]:
        types = {kind: self._named_type(kind, log, rated) for kind in kinds}
        histograms, found = Histogram.by_kind(log, [kind for kind in kinds if types[kind] != "amount"]), {}
        for kind, histogram in histograms.items():
            if not (value_type := types[kind] or histogram.evident_type) and kind not in binarise:
                low, high = histogram.span
                raise InputError(
                    f"The values{_of(kind)} in the column {log.summary.value_columns[kind]!r} run from {low:g} to "
                    f"{high:g}, and could be ratings or amounts. Set `value_type: rating` if a low one is a dislike, "
                    "or `value_type: amount` if it is a quantity, a count or the like."
                )
            if value_type != "amount":
                found[kind] = histogram.as_ratings()
        for kind, least in binarise.items():
            own = found.get(kind, Thresholds())
            found[kind] = Thresholds(least, own.dislike_below and min(own.dislike_below, least), own.unrated)
        return found

    def _named_type(self, kind: str, log: Log, rated: Collection[str]) -> ValueType | None:
        if given := self.value_type.get(kind) if isinstance(self.value_type, dict) else self.value_type:
            return given
        if kind in rated:
            return "rating"
        if (column := log.summary.value_columns.get(kind)) is None:
            return "amount"
        return "rating" if is_rating_kind(kind) else usual_value_type(column)

    def _described(self, signals: Signals, log: Log) -> Iterator[str]:
        for kind in log.summary.kind_events:
            meaning = signals.meaning(kind)
            if kind in signals.by_evidence:
                predicts = "predicts" if meaning == "positive" else "does not predict"
                yield f"{kind!r} {predicts} the target here, so it {_EFFECTS[meaning]}. `signals` can change that."
            elif meaning != "positive":
                ground = "As set in `signals`" if kind in self.signals else "By its name"
                yield f"{ground}, {kind!r} {_EFFECTS[meaning]}."
            if (own := signals.thresholds.get(kind)) and own.dislike_below is not None:
                is_round = own.positive_from == np.round(own.positive_from, 3)
                positive = f"{'from' if is_round else 'above'} {np.round(own.positive_from, 3):g}"
                unrated = "" if own.unrated is None else f", and {own.unrated:g} stands for no rating"
                yield (
                    f"The values{_of(kind)} are ratings: one under {own.dislike_below:g} is a dislike, one {positive} "
                    f"is positive{unrated}. `value_type` and `confidence.binarise` can change that."
                )


def _of(kind: str) -> str:
    return "" if kind == DEFAULT_KIND else f" of {kind!r}"
