"""The config's `events`, `items` and `users`, read into a Log."""

import logging
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from pydantic import Field, field_validator
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import DataType, DecimalType, DoubleType, FloatType, IntegralType, LongType, StringType

from alsolike import clock
from alsolike.data.attributes import Attributes, fingerprinted
from alsolike.data.cleaning import NO_TIME, NO_VALUE
from alsolike.data.columns import BASKET, ITEM, KIND, PRICE, TIME, USER, VALUE
from alsolike.data.log import Log
from alsolike.data.packing import KEPT, Events, Users, build_log
from alsolike.data.times import event_time
from alsolike.engine.on_spark import OnSpark
from alsolike.errors import InputError, suggest
from alsolike.scoring.user_lists import IdTypes
from alsolike.settings import Duration, OneOrMore, Settings
from alsolike.store.sources import Source, find_column, is_blank, quoted, require_column

logger = logging.getLogger(__name__)

_MOST_UNREADABLE = 0.05


class EventSource(Source):
    user: str = USER
    """The column of user ids."""
    item: str = ITEM
    """The column of item ids."""
    time: str = TIME
    """The column of times: timestamps, dates, ISO text or epoch numbers."""
    time_format: str | None = None
    """A Spark pattern such as `dd/MM/yy HH:mm`, `epoch` or `spreadsheet`, for times that could be read in two ways."""
    event: str | None = None
    """The column with each event's kind. Defaults to `event`, if there is one."""
    kind: str | None = Field(None, min_length=1)
    """The kind of all events in this source, instead of a column."""
    value: str | None = None
    """A column of amounts, such as a quantity or a rating. Defaults to `value`, if there is one; `null` for none."""
    price: str | None = None
    """The column of prices. Defaults to `price`, if there is one."""
    basket: str | None = None
    """The column of basket or order ids. Defaults to `basket`, if there is one."""
    lookback: Duration | None = None
    """Events older than this, counted from `as_of`, are ignored."""

    def read(self, spark: SparkSession, zone: str) -> tuple[DataFrame, int | None]:
        """The standard columns, and the number of rows before `where` if there is one."""
        frame = self.open(spark)

        def column(key: str, default: str) -> Column | None:
            if (name := getattr(self, key)) is not None:
                return quoted(require_column(frame, name, f"events.{key}", self.place))
            found = key not in self.model_fields_set and find_column(frame, default)
            return quoted(found) if found else None

        keys = {
            USER: "user",
            ITEM: "item",
            TIME: "time",
            KIND: "event",
            VALUE: "value",
            PRICE: "price",
            BASKET: "basket",
        }
        columns = {name: found for name, key in keys.items() if (found := column(key, name)) is not None}
        if self.kind is not None:
            columns[KIND] = F.lit(self.kind)
        conversions = {
            TIME: lambda time: event_time(frame, time, zone, self.time_format),
            KIND: lambda kind: kind.cast("string"),
            VALUE: lambda value: _number(frame, value),
            PRICE: lambda price: _number(frame, price),
            BASKET: lambda basket: F.when(basket.isNotNull(), F.xxhash64(basket.cast("string"))),
        }
        converted = {name: convert(columns[name]) for name, convert in conversions.items() if name in columns}
        return self.select(frame, columns | converted)

    def check_readable(self, fates: Counter[str]) -> None:
        for fault, key in {NO_TIME: "time", NO_VALUE: "value"}.items():
            if fates[fault] > _MOST_UNREADABLE * fates.total():
                raise InputError(
                    f"{fates[fault]:,} of {fates.total():,} rows of {self.place} have {fault}. Check the column that "
                    f"`events.{key}` names and how it is written, or leave those rows out with `where`."
                )


class ItemSource(Source):
    item: str = ITEM
    """The column of item ids. Every other column is an attribute."""


class UserSource(Source):
    user: str = USER
    """The column of user ids. Every other column is an attribute."""


class IdTypeSettings(Settings):
    user: Literal["string", "long"] | None = None
    """The type of `user_id` in the output. Defaults to the published table's, or else the source's."""
    item: Literal["string", "long"] | None = None
    """The same for `item_id`."""


@dataclass(frozen=True)
class Prepared:
    log: Log
    id_types: IdTypes
    dropped: dict[str, int]

    @property
    def rows_read(self) -> int:
        return self.log.summary.events + sum(self.dropped.values())


class Inputs(Settings):
    events: Annotated[list[EventSource], OneOrMore, Field(min_length=1)]
    """The event log: one source or a list of them."""
    items: ItemSource | None = None
    """The catalogue."""
    users: UserSource | None = None
    """Users' attributes."""
    timezone: str = "UTC"
    """The zone, such as Europe/London, of times that name none: in the log and in `--as-of`."""

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, zone: str) -> str:
        if zone not in available_timezones():
            raise ValueError(f"unknown time zone {zone!r}. {suggest(zone, sorted(available_timezones()))}")
        return zone

    @property
    def sources(self) -> list[Source | None]:
        return [*self.events, self.items, self.users]

    @property
    def reads_catalog(self) -> bool:
        return any(source and source.table for source in self.sources)

    def described(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(Inputs.model_fields), exclude_unset=True)

    def read(self, spark: SparkSession, as_of: int | None, events_per_block: int, ahead: int = 0) -> Prepared:
        """The log before `as_of`, or before `ahead` microseconds later. Lookbacks count from `as_of` either way."""
        frames, rows_before_where = zip(*(source.read(spark, self.timezone) for source in self.events), strict=True)
        id_types = IdTypes(_id_type(frames, USER), _id_type(frames, ITEM))
        sources = [
            Events(OnSpark.of_tables(frame), clock.micros(source.lookback) + ahead if source.lookback else None)
            for source, frame in zip(self.events, frames, strict=True)
        ]
        items = users = None
        if self.items:
            items = Attributes.of(_attributes(spark, self.items, self.items.item, "items.item").toArrow())
        if self.users:
            table = _attributes(spark, self.users, self.users.user, "users.user")
            users = Users(OnSpark.of_tables(table), to_arrow_schema(table.schema))
        end = None if as_of is None else as_of + ahead
        log, fates = build_log(sources, end, items, users, events_per_block)
        dropped: Counter[str] = Counter()
        for source, before_where, fate in zip(self.events, rows_before_where, fates, strict=True):
            source.check_readable(fate)
            dropped += Counter({"failed `where`": (before_where or fate.total()) - fate.total()}) + fate
        dropped += Counter({"older than lookback": dropped.pop(KEPT) - log.summary.events})
        prepared = Prepared(log, id_types, dict(dropped))
        _report(prepared)
        return prepared


def _report(prepared: Prepared) -> None:
    summary = prepared.log.summary
    logger.info("Read %s rows, and kept %s", f"{prepared.rows_read:,}", f"{summary.events:,}")
    for reason, count in prepared.dropped.items():
        logger.info("  dropped %s: %s", f"{count:,}", reason)
    logger.info(
        "%s users and %s items, from %s to %s",
        f"{summary.users:,}",
        f"{prepared.log.known_items.sum():,}",
        clock.show(summary.oldest),
        clock.show(summary.newest),
    )


def _number(frame: DataFrame, column: Column) -> Column:
    """Blanks become null, and other text that is no number becomes NaN."""
    if not isinstance(frame.select(column).schema[0].dataType, StringType):
        return column.try_cast("double")
    return F.when(~is_blank(column), F.coalesce(column.try_cast("double"), F.lit(float("nan"))))


def _attributes(spark: SparkSession, source: Source, id_column: str, key: str) -> DataFrame:
    frame = source.open(spark)
    id_column = require_column(frame, id_column, key, source.place)
    names = [id_column, *(name for name in frame.columns if name != id_column)]
    table, _ = source.select(frame, {f"c{number}": quoted(name) for number, name in enumerate(names)})
    return fingerprinted(table.toDF(*names))


def _id_type(frames: tuple[DataFrame, ...], column: str) -> DataType:
    """The sources' own type if they agree, else one that holds them all. Floats are taken for whole numbers."""
    types = {frame.schema[column].dataType for frame in frames}
    for found in types:
        if not isinstance(found, StringType | IntegralType | DecimalType | FloatType | DoubleType):
            raise InputError(f"The {column} column holds {found.simpleString()}. Ids must be text or numbers.")
    types = {LongType() if isinstance(found, FloatType | DoubleType) else found for found in types}
    if len(types) == 1:
        return types.pop()
    return LongType() if all(isinstance(found, IntegralType) for found in types) else StringType()
