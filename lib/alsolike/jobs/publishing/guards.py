"""Refusing a source or lists that look like an accident, while there are published tables to protect."""

import logging

from alsolike import clock
from alsolike.config.job_config import Guards, JobConfig
from alsolike.dataset.cleaning import TOO_LATE
from alsolike.dataset.source_stats import SourceStats
from alsolike.dataset.timeline import DAY
from alsolike.errors import InputError
from alsolike.io.artifact_layout import RECOMMENDATIONS
from alsolike.io.sources.inputs import Prepared
from alsolike.jobs.job import Job
from alsolike.jobs.publishing.list_stats import ListStats
from alsolike.jobs.publishing.publications import Publication
from alsolike.jobs.publishing.volume import Calendar, daily_events, shortfall
from alsolike.scoring.goal import Goal

logger = logging.getLogger(__name__)

_FEWEST_LISTS = 20
_FEWEST_ITEMS = 5
_FEWEST_ROWS_LOST = 3
_MOST_FALLBACK_RISE = 1 / 3
_LIVE = 30 * DAY
_HISTORIC_DAYS = 3
_REMEDY = "Nothing was published. Check the source, or pass --force if this is right"


def check_source(job: Job, prepared: Prepared, goal: Goal, table: str | None = None) -> None:
    """Compares the source with the one behind `table`: by default the lists or carousels, whichever are newer."""
    source, limits = prepared.source, job.config.guards
    before = _to_be_replaced(job, prepared, table or job.last_published)
    if days := source.loaded_twice(before.source if before else None):
        first, last = (_day(day * DAY) for day in (days[0], days[-1]))
        found = f"Most rows have a duplicate on {len(days):,} days from {first} to {last}, as if they were loaded twice"
        if before and before.source and limits.events:
            raise InputError(f"{found}. {_REMEDY}.")
        logger.warning("%s. Each copy counts.", found)
    if before is None:
        return
    if lists := before.lists.get(RECOMMENDATIONS):
        _check_list_count("users", source.users, lists.lists, limits)
    elif before.source:
        _check_list_count("users", source.users, before.source.users, limits)
    _check_tables(source.table_rows, before, job.config)
    if limits.events and prepared.log.summary.dated:
        _check_end(job, prepared, before)
        if before.source and before.inputs == job.config.inputs_hash and (lost := source.lost_inside(before.source)):
            first, last = (_day(day * DAY) for day in (min(lost), max(lost)))
            raise InputError(
                f"The source has lost {sum(lost.values()):,} events that the published tables were made from, on "
                f"{len(lost):,} days from {first} to {last}, as if a file were missing or cut short. {_REMEDY}."
            )
        _check_days(job, prepared, goal, before)
    if not prepared.as_of_given:
        _check_growth(job, source, before)


def check_tables(job: Job, prepared: Prepared, rows: dict[str, int]) -> None:
    """For side tables that are read after the log was prepared."""
    if before := _to_be_replaced(job, prepared, RECOMMENDATIONS):
        _check_tables(rows, before, job.config)


def check_lists(job: Job, prepared: Prepared, table: str, name: str, now: ListStats, limited: bool = False) -> None:
    """`name` is the table's, or a carousel's. A `limited` refresh covers some users, who may not be typical."""
    published = _to_be_replaced(job, prepared, table)
    if not published or not (before := published.lists.get(name)):
        return
    limits, is_carousel = job.config.guards, table != RECOMMENDATIONS
    if not limited and not is_carousel:
        _check_list_count("users", now.lists, before.lists, limits)
    if not now.is_comparable(before):
        return
    if not limited and is_carousel:
        _check_list_count(f"items of the carousel {name!r}", now.lists, before.lists, limits)
    if found := list_degradation(now, before, limits.lists, limited):
        raise InputError(
            f"{f'In the carousel {name!r}' if is_carousel else 'In the lists'}, {found}. Nothing was published. "
            "Check `items`, `rules` and the events, or pass --force if this is right."
        )


def list_degradation(now: ListStats, before: ListStats, share: float, limited: bool = False) -> str | None:
    """How the lists have become much poorer than before, if they have."""
    if now.eligible and before.eligible and before.eligible >= _FEWEST_ITEMS and now.eligible < share * before.eligible:
        return f"only {now.eligible:,} items may be recommended, where {before.eligible:,} could be before"
    if limited or not share:
        return None
    # How widely a model spreads its lists varies from night to night, so this has to fall further.
    if before.items >= _FEWEST_ITEMS and now.items < share**2 * before.items:
        return f"only {now.items:,} different items would appear, where {before.items:,} do now"
    if before.lists < _FEWEST_ITEMS:
        return None
    if (length := now.total / now.lists) < share * (earlier := before.total / before.lists):
        return f"a list would have {length:.1f} items on average, where it has {earlier:.1f} now"
    fallback, earlier = now.fallback_share(now.model), before.fallback_share(now.model)
    if before.lists >= _FEWEST_LISTS and fallback > earlier + _MOST_FALLBACK_RISE:
        return (
            f"{fallback:.0%} of the rows would come from fallbacks instead of {now.model}, where {earlier:.0%} do now"
        )
    return None


def may_be_backfill(job: Job, prepared: Prepared, table: str) -> bool:
    """Whether the log's `as_of` was given explicitly, in which case a table with a later `as_of` is kept."""
    before = job.published(table)
    return prepared.as_of_given and not (before and before.is_ahead_by_mistake(prepared.log.summary.as_of))


def is_backfill(job: Job, prepared: Prepared, table: str) -> bool:
    before = job.published(table)
    return bool(before and prepared.log.summary.as_of < before.as_of and may_be_backfill(job, prepared, table))


def _to_be_replaced(job: Job, prepared: Prepared, table: str) -> Publication | None:
    """The publication that this log would replace. A backfill replaces nothing."""
    return None if is_backfill(job, prepared, table) else job.published(table)


def _check_list_count(owners: str, now: int, before: int, limits: Guards) -> None:
    if before >= _FEWEST_LISTS and now < limits.users * before:
        raise InputError(f"Only {now:,} {owners} would have a list, where {before:,} have one now. {_REMEDY}.")


def _check_tables(rows: dict[str, int], before: Publication, config: JobConfig) -> None:
    for name, now in rows.items():
        is_comparable = before.filters.get(name) == config.filters.get(name)
        earlier = before.source.table_rows.get(name, 0) if before.source and is_comparable else 0
        if now < config.guards.tables * earlier and (not now or earlier - now >= _FEWEST_ROWS_LOST):
            raise InputError(
                f"`{name}` looks cut short: it has {now:,} usable rows, and had {earlier:,} for the published tables. "
                f"{_REMEDY}."
            )


def _check_end(job: Job, prepared: Prepared, before: Publication) -> None:
    """Refuses a source that ends earlier than before, unless only a row or two went, such as an outlier time."""
    source = prepared.source
    if before.source:
        until = source.as_of if prepared.as_of_given else clock.now() + DAY
        lost = source.lost_from_the_end(before.source, until, before.inputs == job.config.inputs_hash)
        found = f"the published tables were made from {lost:,} later events, up to {_day(before.source.newest)}"
    else:
        lost = source.as_of + DAY <= before.as_of and source.is_silent_until(before.as_of)
        found = f"the published tables are as of {clock.show(before.as_of)}"
    if lost:
        raise InputError(
            f"The source looks stalled, or has lost its last days: it ends at {clock.show(source.newest)}, "
            f"and {found}. {_REMEDY}."
        )


def _check_days(job: Job, prepared: Prepared, goal: Goal, before: Publication) -> None:
    source, config = prepared.source, job.config
    until, published = source.as_of, before.as_of
    if not prepared.as_of_given:
        until, published = source.newest + 1, before.source.newest + 1 if before.source else published
        if until < published:
            return  # an earlier run checked these days
    if until == published and before.source and source.events >= before.source.events:
        return  # a rerun on a source that has lost nothing since
    new_days = max(1, round((until - published) / DAY)) if until > published else 7
    calendar = Calendar(until, config.timezone, config.guards.closed)
    series = daily_events(prepared.log, calendar, calendar.whole_dates(prepared.as_of_given, clock.now()), goal.targets)
    everything = series[0][1]
    # A source that goes on for a day or more after `as_of` was loaded, and those days were quiet.
    if prepared.dropped.get(TOO_LATE, 0) >= everything.sum() / max(1, (everything > 0).sum()):
        return
    for what, (days, events) in zip(["events", f"{' or '.join(goal.targets)} events"], series, strict=True):
        if found := shortfall(events, new_days, days, config.guards.events) if len(events) else None:
            start, end = (clock.show(days.edge(day)) for day in (found.days.stop, found.days.start))
            raise InputError(
                f"The source looks {'half loaded' if found.events else 'stalled'}: it has {found.events:,} {what} "
                f"from {start} to {end}, where about {found.usual:,} are usual. {_REMEDY}, or name closed days in "
                "`guards.closed`."
            )


def _check_growth(job: Job, source: SourceStats, before: Publication) -> None:
    """Without --as-of, only the clock tells a stalled source from a rerun."""
    if not before.source or source.has_grown(before.source):
        return
    config = job.config
    if config.guards.events and before.config == config.config_hash:
        since = before.unchanged[0]
        # A log that had long ended when it was published is taken for an experiment, until it is run daily.
        is_scheduled = since - source.newest < _LIVE or len(before.unchanged) >= _HISTORIC_DAYS
        if is_scheduled and is_overdue(source, range(since, clock.now()), config):
            raise InputError(
                f"The source looks stalled: it has had no new events since it was published on {_day(since)}. "
                f"{_REMEDY}, or lengthen `guards.stalled`."
            )
    logger.warning("The source has no new events since the last publish. If this is no rerun, it has stalled.")


def is_overdue(source: SourceStats, idle: range, config: JobConfig) -> bool:
    """Whether the source should have grown in that time."""
    closed = sum(clock.parse(day.isoformat(), config.timezone) in idle for day in set(config.guards.closed))
    return len(idle) > clock.micros(config.guards.stalled) + (2 * source.longest_silence + closed) * DAY


def _day(time: int) -> str:
    return clock.show(time)[:10]
