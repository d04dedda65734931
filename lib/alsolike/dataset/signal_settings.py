"""The meaning of each kind of event and of its values: from the config, else from names, else from the log."""

import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from alsolike.dataset.columns import DEFAULT_KIND, VALUE
from alsolike.dataset.confidence import Kind
from alsolike.dataset.kind_evidence import with_evidence
from alsolike.dataset.log import Log
from alsolike.dataset.rating_scales import Histogram, scale_of
from alsolike.dataset.signal_names import Meaning, ValueType, is_rating_kind, usual_meaning, usual_value_type
from alsolike.dataset.signals import Signals, Thresholds
from alsolike.errors import InputError, suggest
from alsolike.settings import Settings

logger = logging.getLogger(__name__)

_EFFECTS: dict[Meaning, str] = {
    "positive": "is positive",
    "negative": "is negative: the item is never listed for that user, and counts against items like it",
    "return": "is a return: it cancels what it undoes, and an item of which nothing is kept is disliked",
    "skip": "is a skip: it cancels the event before it, and an item with none left is disliked",
    "shown": "means shown: it is no sign of liking, and counts against an item that the user ignores",
    "ignore": "is ignored",
}


class SignalSettings(Settings):
    signals: dict[Kind, Meaning] = {}
    """What each kind of event means: `positive`, `negative`, `return`, `skip`, `shown` or `ignore`. A kind that is not
    listed gets the usual meaning of its name, or else one inferred from the log."""
    value_type: ValueType | dict[Kind, ValueType] | None = None
    """Whether `value` is a `rating` or an `amount`, for all kinds or by kind. Required if the log leaves it unclear."""

    @property
    def ignored_kinds(self) -> list[str]:
        return sorted(kind for kind, meaning in self.signals.items() if meaning == "ignore")


def possible_targets(settings: SignalSettings, log: Log) -> list[str]:
    kinds = list(log.summary.kind_events)
    meanings = {kind: settings.signals.get(kind, usual_meaning(kind, kinds)) for kind in kinds}
    return [kind for kind, meaning in meanings.items() if meaning in ("positive", None)] or kinds


def resolve_signals(
    settings: SignalSettings,
    log: Log,
    targets: list[str],
    binarise: Mapping[str, float],
    counted: Collection[str],
    rated: bool,
) -> Signals:
    """Resolves and logs all meanings. `counted` kinds are used by a model's config; `rated` makes targets ratings."""
    kinds, meanings = list(log.summary.kind_events), dict(settings.signals)
    for kind, meaning in settings.signals.items():
        if kind in targets and meaning != "positive":
            raise InputError(f"`signals` says that {kind!r} is {meaning}, so it cannot be the `target`.")
        if kind not in kinds and meaning != "ignore":  # it may only be rare
            logger.warning("`signals` names %r, and no event is of that kind. %s", kind, suggest(kind, kinds))
        if meaning == "negative" and (usual := usual_meaning(kind, kinds)) in ("return", "skip"):
            meanings[kind] = usual
    meanings = {kind: usual for kind in kinds if (usual := usual_meaning(kind, kinds))} | meanings
    unknown = [kind for kind in kinds if kind not in {*targets, *meanings}]
    signals = Signals(targets, meanings, {}, [kind for kind in unknown if kind not in counted])
    signals = with_evidence(signals, log)
    positive = [kind for kind in kinds if signals.meaning(kind) == "positive"]
    signals = replace(signals, thresholds=_thresholds(settings, log, positive, binarise, targets if rated else []))
    for line in _described(settings, signals, log):
        logger.info("%s", line)
    return signals


def unclear_values(settings: SignalSettings, log: Log) -> dict[str, Histogram]:
    """By kind, the values that could be ratings or amounts, and so need `value_type`."""
    found = _value_types(settings, log, possible_targets(settings, log), ())
    return {kind: histogram for kind, (histogram, value_type) in found.items() if not value_type}


def _thresholds(
    settings: SignalSettings, log: Log, kinds: list[str], binarise: Mapping[str, float], rated: Collection[str]
) -> dict[str, Thresholds]:
    found = {}
    for kind, (histogram, value_type) in _value_types(settings, log, kinds, rated).items():
        columns = log.summary.value_columns.get(kind, [])
        if not value_type and kind not in binarise:
            form = f"`value_type: {{{kind}: %s}}`" if len(log.summary.value_columns) > 1 else "`value_type: %s`"
            raise InputError(
                f"The values{_of(kind)} in the column {columns[0][0]!r} run from {histogram.values[0]:g} to "
                f"{max(highest for _, highest in columns):g}, and could be ratings or amounts. Set "
                f"{form.replace('%s', 'rating')} if a low one is a dislike, or {form.replace('%s', 'amount')} if "
                "it is a quantity or a count."
            )
        is_rating = value_type == "rating" or not (value_type or histogram.are_counts)
        if is_rating and len({scale_of(max(highest, 2)) for _, highest in columns}) > 1:
            raise _mixed(kind, columns, "are ratings on different scales")
        if (own := histogram.as_ratings() if is_rating else histogram.as_amounts()) != Thresholds():
            found[kind] = own
    for kind, least in binarise.items():
        own = found.get(kind, Thresholds())
        found[kind] = Thresholds(least, own.dislike_below and min(own.dislike_below, least), own.unrated)
    return found


def _value_types(
    settings: SignalSettings, log: Log, kinds: list[str], rated: Collection[str]
) -> dict[str, tuple[Histogram, ValueType | None]]:
    """The histogram and type of each kind that has values, unless those are plainly amounts above 0."""
    if VALUE not in log.summary.extras:
        return {}
    stated = settings.value_type if isinstance(settings.value_type, dict) else dict.fromkeys(kinds, settings.value_type)
    given = {kind: stated.get(kind) or ("rating" if kind in rated else None) for kind in kinds}
    named = {kind: given[kind] or _named_type(kind, log) for kind in kinds}
    to_inspect = [kind for kind in kinds if named[kind] != "amount" or (log.summary.least_value or 0) <= 0]
    return {
        kind: (histogram, given[kind] or histogram.type_given(named[kind]))
        for kind, histogram in Histogram.by_kind(log, to_inspect).items()
    }


def _described(settings: SignalSettings, signals: Signals, log: Log) -> Iterator[str]:
    for kind in log.summary.kind_events:
        meaning = signals.meaning(kind)
        if kind in signals.inferred_kinds:
            predicts = "predicts" if meaning == "positive" else "does not predict"
            yield f"{kind!r} {predicts} the target here, so it {_EFFECTS[meaning]}. `signals` can change that."
            if kind in signals.pushed:
                yield f"  On {len(signals.pushed[kind]):,} items it rarely leads to the target, so it means shown."
        elif meaning != "positive":
            basis = "As set in `signals`" if kind in settings.signals else "By its name"
            yield f"{basis}, {kind!r} {_EFFECTS[meaning]}."
        if (own := signals.thresholds.get(kind)) and own.dislike_below is not None:
            is_round = own.positive_from == np.round(own.positive_from, 3)
            positive = f"{'from' if is_round else 'above'} {np.round(own.positive_from, 3):g}"
            unrated = "" if own.unrated is None else f", and {own.unrated:g} stands for no rating"
            yield (
                f"The values{_of(kind)} are ratings: one under {own.dislike_below:g} is a dislike, one {positive} "
                f"is positive{unrated}. `value_type` and `confidence.binarise` can change that."
            )


def _named_type(kind: str, log: Log) -> ValueType | None:
    """The type that the names of the kind and its columns suggest. A log stored without column names has amounts."""
    columns = log.summary.value_columns.get(kind, [])
    if len(types := {usual_value_type(name) for name, _ in columns} - {None}) > 1:
        raise _mixed(kind, columns, "are ratings in one source and amounts in another")
    return "amount" if not columns else "rating" if is_rating_kind(kind) else next(iter(types), None)


def _mixed(kind: str, columns: list[tuple[str, float]], how: str) -> InputError:
    found = " and ".join(f"{name!r} (up to {highest:g})" for name, highest in columns)
    return InputError(f"The values{_of(kind)} in {found} {how}. Give each source its own `kind`.")


def _of(kind: str) -> str:
    return "" if kind == DEFAULT_KIND else f" of {kind!r}"
