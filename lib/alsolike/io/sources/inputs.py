"""The config's `events`, `items` and `users`, read into a Log."""

import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Self
from zoneinfo import available_timezones

from pydantic import Field, field_validator, model_validator
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import (
    DataType,
    DecimalType,
    DoubleType,
    FloatType,
    IntegralType,
    LongType,
    StringType,
)

from alsolike import clock
from alsolike.dataset.attributes import Attributes
from alsolike.dataset.cleaned import KEPT, Cleaned, Events
from alsolike.dataset.columns import ITEM, USER
from alsolike.dataset.faults import AMBIGUOUS_NUMBER, MULTILINE_FIELD, SLOW_FAULTS, UNREADABLE
from alsolike.dataset.findings import Finding, log_finding, merge_findings, unreadable_among
from alsolike.dataset.log import Log
from alsolike.dataset.packing import Users, pack
from alsolike.dataset.source_stats import SourceStats
from alsolike.dataset.text_embedding import EmbedSettings, with_pending_text
from alsolike.engine.on_spark import OnSpark
from alsolike.errors import InputError, suggest
from alsolike.io.frames import IdTypes, common_type
from alsolike.io.sources.attributes import ItemSource, UserSource, read_attributes, without_footers
from alsolike.io.sources.events import EventSource, is_dated, value_column
from alsolike.io.sources.source import Conventions, Source
from alsolike.settings import OneOrMore, Settings

logger = logging.getLogger(__name__)

_STRAY = "a time far from the rest of the log, which steers nothing"
_SAVES_A_PASS = {
    MULTILINE_FIELD: " `options: {multiLine: true}` avoids this pass.",
    AMBIGUOUS_NUMBER: " Setting `decimal` avoids this pass.",
}


@dataclass(frozen=True)
class Prepared:
    log: Log
    id_types: IdTypes
    dropped: dict[str, int]
    duplicates_and_returns: list[Finding] = field(default_factory=list)
    """Findings about the events that are kept."""
    set_aside: list[tuple[str, Finding]] = field(default_factory=list)
    """Unreadable rows, by the place of their source."""
    stats: SourceStats | None = None
    as_of_given: bool = False
    """Only then can it be a backfill."""
    run: str | None = None
    """For a stored log, the run that read it; empty if it is not known to have passed the guards."""

    @cached_property
    def source(self) -> SourceStats:
        return self.stats or SourceStats.of(self.log)

    @property
    def rows_read(self) -> int:
        return self.log.summary.events + sum(self.dropped.values())


class InputSettings(Settings):
    events: Annotated[list[EventSource], OneOrMore, Field(min_length=1)]
    """The event log: one source or a list of them."""
    items: ItemSource | None = None
    """A table of items and their attributes: the catalogue."""
    users: UserSource | None = None
    """A table of users and their attributes."""
    timezone: str = "UTC"
    """The time zone, such as Europe/London, for times without one, in the log and in `--as-of`."""

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, zone: str) -> str:
        if zone not in available_timezones():
            raise ValueError(f"unknown time zone {zone!r}. {suggest(zone, sorted(available_timezones()))}")
        return zone

    @model_validator(mode="after")
    def _sources_follow_the_events(self) -> Self:
        for source in filter(None, self.sources):
            source.follow(Conventions(zone=self.timezone) if isinstance(source, EventSource) else self.conventions)
        return self

    @property
    def conventions(self) -> Conventions:
        return Conventions({key: [getattr(one, key) for one in self.events] for key in ("user", "item")}, self.timezone)

    @property
    def sources(self) -> list[Source | None]:
        return [*self.events, self.items, self.users]

    @property
    def embed(self) -> EmbedSettings | None:
        return self.items.embed if self.items else None

    @property
    def reads_catalog(self) -> bool:
        return any(source and source.table for source in self.sources)


def read_log(
    inputs: InputSettings,
    spark: SparkSession,
    as_of: int | None,
    events_per_block: int,
    ignored: Collection[str] = (),
    uncut: bool = False,
) -> Prepared:
    """The log before `as_of`. With `uncut`, the lookbacks are left for the caller to apply at some earlier time."""
    items = item_rows = users = None
    set_aside = []
    if inputs.items:
        table, unreadable = read_attributes(spark, inputs.items, "item")
        item_rows = table.toArrow()
        set_aside += unreadable
    if inputs.users:
        table, unreadable = read_attributes(spark, inputs.users, "user")
        users = Users(OnSpark.of_tables(table), to_arrow_schema(table.schema))
        set_aside += unreadable
    cleaned, id_types, rows_before_where = _clean(inputs, spark, as_of, ignored, [set() for _ in inputs.events])
    if inputs.items and item_rows is not None:
        items = Attributes.of(item_rows := without_footers(item_rows, inputs.items.place, cleaned.having_events))
        if surplus := len(item_rows) - len(items.ids):
            logger.info("Left out %s rows of `items` that repeat an id or have none", f"{surplus:,}")
    findings = []
    for number, (source, outcomes) in enumerate(zip(inputs.events, cleaned.outcomes, strict=True)):
        found, rows = cleaned.dropped_from(number), rows_before_where[number] or outcomes.total()
        set_aside += unreadable_among(source.place, found, outcomes.total())
        findings += [Finding("failed `where`", rows - outcomes.total()), *found]
    log, duplicates_and_returns, stats = pack(cleaned, items, users, events_per_block, uncut)
    log = log.with_roles(inputs.items) if inputs.items else log
    log = with_pending_text(log, inputs.embed) if inputs.embed else log
    duplicates_and_returns += [Finding(_STRAY, log.summary.strays)] if log.summary.strays else []
    too_old = Finding("older than lookback", sum(cleaned.outcomes, Counter())[KEPT] - log.summary.events)
    dropped = [finding for finding in merge_findings([*findings, too_old]) if finding.count]
    counts = {found.reason: found.count for found in dropped}
    prepared = Prepared(log, id_types, counts, duplicates_and_returns, set_aside, stats, as_of is not None)
    _report(prepared, dropped)
    return prepared


def _clean(
    inputs: InputSettings,
    spark: SparkSession,
    as_of: int | None,
    ignored: Collection[str],
    handled_faults: list[set[str]],
) -> tuple[Cleaned, IdTypes, tuple[int | None, ...]]:
    """The first pass takes fast paths, which suit most logs. Any fault that these cause is handled in another pass."""
    read = (
        source.read(spark, inputs.timezone, care) for source, care in zip(inputs.events, handled_faults, strict=True)
    )
    frames, rows_before_where = zip(*read, strict=True)
    id_types = IdTypes(id_type(frames, USER), id_type(frames, ITEM))
    dated = [is_dated(frame) for frame in frames]
    if any(dated) and not all(dated):
        place = inputs.events[dated.index(False)].place
        raise InputError(f"{place} has no times, and other sources have. Set its `time`, or `time: null` in all.")
    sources = [
        Events(
            OnSpark.of_tables(frame),
            clock.micros(source.lookback) if source.lookback else None,
            value_column(frame),
            source.place,
        )
        for source, frame in zip(inputs.events, frames, strict=True)
    ]
    cleaned = Cleaned.of(sources, as_of, ignored)
    met = [outcomes.keys() & SLOW_FAULTS for outcomes in cleaned.outcomes]
    if not any(met):
        for source, frame, outcomes in zip(inputs.events, frames, cleaned.outcomes, strict=True):
            source.check_each_file(spark, frame, sum(outcomes[reason] for reason in UNREADABLE), outcomes.total())
        return cleaned, id_types, rows_before_where
    for source, faults in zip(inputs.events, met, strict=True):
        for fault in faults:
            logger.info("Reading %s again for %s.%s", source.place, fault, _SAVES_A_PASS.get(fault, ""))
    return _clean(inputs, spark, as_of, ignored, [care | more for care, more in zip(handled_faults, met, strict=True)])


def _report(prepared: Prepared, dropped: list[Finding]) -> None:
    summary = prepared.log.summary
    logger.info("Read %s rows, and kept %s", f"{prepared.rows_read:,}", f"{summary.events:,}")
    for verb, findings in [("dropped", dropped), ("kept", prepared.duplicates_and_returns)]:
        for found in findings:
            log_finding(verb, found)
    span = f"from {clock.show(summary.oldest)} to {clock.show(summary.newest)}" if summary.dated else "without times"
    logger.info("%s users and %s items, %s", f"{summary.users:,}", f"{prepared.log.known_items.sum():,}", span)
    if prepared.log.catalogue.names:
        logger.info("In `items`, found %s", prepared.log.catalogue.roles)


def id_type(frames: tuple[DataFrame, ...], column: str) -> DataType:
    """The sources' own type if they agree, else one that holds them all. Floats are taken for whole numbers."""
    types = {frame.schema[column].dataType for frame in frames}
    for found in types:
        if not isinstance(found, StringType | IntegralType | DecimalType | FloatType | DoubleType):
            raise InputError(f"The {column} column holds {found.simpleString()}. Ids must be text or numbers.")
    return common_type({LongType() if isinstance(found, FloatType | DoubleType) else found for found in types})
