"""What to predict: target, horizon and repeats. The user's choices are checked against the log, never guessed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated

import numpy as np
from pydantic import Field

from alsolike import clock
from alsolike.dataset.block import Block
from alsolike.dataset.bots import without_bot_events
from alsolike.dataset.columns import DEFAULT_KIND, VALUE
from alsolike.dataset.confidence import Confidence, Kind, ReleaseTerm, Weigher
from alsolike.dataset.ids import Ids
from alsolike.dataset.item_facts import release_times
from alsolike.dataset.limits import Limits
from alsolike.dataset.log import Log
from alsolike.dataset.names import require_name
from alsolike.dataset.signal_settings import SignalSettings, possible_targets, resolve_signals
from alsolike.dataset.signals import Signals
from alsolike.errors import InputError, suggest
from alsolike.kernels.histories import count_repeats
from alsolike.scoring.rule_settings import RuleSettings
from alsolike.settings import Duration, OneOrMore

COMMON_REPEATS = 0.05
_WITH_MODELS = {"confidence", "model", "fallback", "related", "backtest"}


@dataclass(frozen=True)
class Goal:
    targets: list[str]
    repeats: bool
    horizon: timedelta
    confidence: Confidence = field(default_factory=Confidence)
    limits: Limits = field(default_factory=Limits)
    rule_settings: RuleSettings = field(default_factory=RuleSettings)
    matches: dict[str, Ids] = field(default_factory=dict)
    """The items that meet each of the rules' SQL conditions."""
    damp_floods: bool = True
    signals: Signals = field(default_factory=Signals)
    leaks: list[str] = field(default_factory=list)
    """In a backtest, the columns of `items` and `users` that leak events after the cut-off."""

    def for_fitting(self, log: Log) -> Log:
        """The log that models learn from: positive events, without bots or leaking columns. Idempotent."""
        log = log.without_columns(self.leaks)
        if log.summary.dislikes is not None:
            return log
        return self.signals.positive_log(without_bot_events(log) if self.damp_floods else log)

    def other_kinds(self, log: Log) -> list[str]:
        """The positive kinds that are not targets."""
        others = (kind for kind in log.summary.kind_events if kind not in self.targets)
        return [kind for kind in others if self.signals.meaning(kind) == "positive"]

    def weigher(self, log: Log, own: Confidence, horizons: float | None, other_kinds: float) -> Weigher:
        """A model's event weights, from its `own` settings. `horizons` is its `auto` half-life, if it has one."""
        confidence = self.confidence.overridden(own)
        half_life, release, term = confidence.half_life, confidence.release, None
        if half_life == "auto":
            half_life = None if horizons is None or release else horizons * self.horizon
        if release:
            term = ReleaseTerm(release_times(log, release.column), log.summary.oldest, release.alpha, release.beta)
        return Weigher(
            kinds=dict.fromkeys(self.targets, 1.0) | confidence.weights,
            other_kinds=other_kinds,
            value=confidence.value,
            half_life=None if half_life is None else float(clock.micros(half_life)),
            binarise=confidence.binarise,
            release=term,
        )


class GoalSettings(SignalSettings):
    horizon: Duration = timedelta(days=7)
    """How far ahead to predict: the lists are for the events in this span after `as_of`."""
    target: Annotated[Annotated[list[Kind], Field(min_length=1)] | None, OneOrMore] = None
    """The kind, or kinds, of event to predict. Required if the log has several kinds that could be positive."""
    repeats: bool | None = None
    """Whether a list may hold items that the user has a target event on. Required if 5% of those events are repeats."""
    confidence: Confidence = Confidence()
    """How much each event weighs, in every model."""
    rules: RuleSettings = RuleSettings()
    """Business rules, for users' lists and for carousels."""
    damp_floods: bool = True
    """Whether fitting ignores bot events: hundreds by one account on one item, far more than is usual in the log."""
    limits: Limits = Limits()
    """Size limits, beyond which a job stops with an error or splits its work."""

    @property
    def counted_kinds(self) -> set[str]:
        """The kinds that any section weights or uses in pairs, and which the user therefore means to count."""
        found, sections = set[str](), [self.model_dump(exclude_unset=True, include=_WITH_MODELS)]
        for section in sections:
            if isinstance(section, dict):
                found |= {kind for kind, weight in (section.get("weights") or {}).items() if weight}
                found |= {kind for key in ("trigger", "result", "views") for kind in section.get(key) or ()}
            sections += section.values() if isinstance(section, dict) else section if isinstance(section, list) else []
        return found

    @property
    def predicts_ratings(self) -> bool:
        return False


def resolve_goal(settings: GoalSettings, log: Log) -> Goal:
    kinds = possible_targets(settings, log)
    if settings.target is None and len(kinds) > 1:
        found = ", ".join(f"{kind} ({log.summary.kind_events[kind]:,})" for kind in kinds)
        raise InputError(f"The log has several kinds of event: {found}. Set `target` to the one to predict.")
    targets = settings.target or kinds
    check_kinds_occur("target", targets, log)
    check_confidence("confidence", settings.confidence, log)
    binarise = settings.confidence.binarised(log.summary.kind_events)
    signals = resolve_signals(settings, log, targets, binarise, settings.counted_kinds, settings.predicts_ratings)
    if settings.repeats is None and (share := share_of_repeats(log, signals)) >= COMMON_REPEATS:
        raise InputError(
            f"{share:.0%} of the target events repeat an item that the user had before. Set `repeats: true` if "
            "lists may hold such items, or `repeats: false` for new items only."
        )
    given = settings.horizon, settings.confidence, settings.limits, settings.rules
    return Goal(targets, bool(settings.repeats), *given, damp_floods=settings.damp_floods, signals=signals)


def check_confidence(key: str, confidence: Confidence, log: Log) -> None:
    for name, kinds in confidence.kinds.items():
        check_kinds_occur(f"{key}.{name}", kinds, log)
    if confidence.binarise is not None and VALUE not in log.summary.extras:
        raise InputError(f"`{key}.binarise` needs ratings. Set `events.value` to their column.")
    if confidence.release:
        check_dated(f"`{key}.release`", log)
        if confidence.release.column:
            require_name(log.catalogue.names, confidence.release.column, "items", f"{key}.release.column")


def check_dated(what: str, log: Log, remedy: str = "") -> None:
    if not log.summary.dated:
        raise InputError(f"{what} needs the events' times, and the log has none. Set `events.time`{remedy}.")


def check_kinds_occur(key: str, wanted: list[str], log: Log) -> None:
    kinds = list(log.summary.kind_events)
    for kind in wanted:
        if kind not in kinds:
            remedy = suggest(kind, kinds)
            if kinds == [DEFAULT_KIND]:
                remedy = f"The log names no kinds: set `events.event` to their column, or leave `{key}` out."
            as_of = clock.show(log.summary.as_of)
            raise InputError(f"`{key}` names {kind!r}, but no event before {as_of} is of that kind. {remedy}")


def check_kinds_count(key: str, wanted: Iterable[str], goal: Goal) -> None:
    for kind in wanted:
        if (meaning := goal.signals.meaning(kind)) != "positive":
            raise InputError(
                f"`{key}` needs positive events, and the signal of {kind!r} is `{meaning}`. If it does show interest, "
                f"set `signals: {{{kind}: positive}}`."
            )


def share_of_repeats(log: Log, signals: Signals) -> float:
    """The share of positive target events that repeat an item that the user had before."""

    def repeats(block: Block) -> tuple[int, int]:
        block = signals.positives(block)
        block = block.where(block.is_kind(signals.targets))
        return count_repeats(block.offsets, block.item, block.time, block.item_count), len(block.item)

    again, events = np.sum(log.blocks.map(repeats).collect(), axis=0)
    return float(again / max(events, 1))
