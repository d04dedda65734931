"""Replacing the public tables, once everything for them has been made and checked."""

import logging
from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type

from alsolike import clock
from alsolike.dataset.columns import AS_OF, ITEM, USER
from alsolike.dataset.ids import Ids
from alsolike.dataset.timeline import DAY
from alsolike.errors import InputError
from alsolike.io.artifact_layout import RECOMMENDATIONS, RELATED_TABLE
from alsolike.io.delta.tables import of_users, with_as_of
from alsolike.io.frames import IdTypes
from alsolike.io.sources.inputs import Prepared
from alsolike.jobs.clean import clean
from alsolike.jobs.job import Job
from alsolike.jobs.publishing import snapshots
from alsolike.jobs.publishing.guards import may_be_backfill
from alsolike.jobs.publishing.list_stats import ListStats
from alsolike.jobs.publishing.publications import Publication, read_publication, write_publication

logger = logging.getLogger(__name__)

Tables = dict[str, DataFrame]
"""Written in this order."""

_HISTORY_LENGTH = 10


@dataclass(frozen=True)
class Output:
    """Tables that are published together. The first one's `as_of` decides whether all are replaced."""

    tables: Tables
    lists: dict[str, ListStats] = field(default_factory=dict)
    snapshot: snapshots.WriteSnapshot | None = None


def id_types(job: Job, prepared: Prepared) -> IdTypes:
    """The id types from the config, else the published tables, else the log. Checks that the tables are ours."""
    names, config = prepared.id_types.names(), job.config
    for name in [
        "popular",
        *["recommendations_wide"] * config.wide,
        *["related"] * bool(config.related),
        "recommendations",
    ]:
        if (published := job.table(name).read()) is not None:
            columns = {"user": USER, "item": ITEM}
            names |= {
                key: published.schema[column].dataType.simpleString()
                for key, column in columns.items()
                if column in published.columns
            }
    types = IdTypes.named(names | config.id_types.model_dump(exclude_none=True))
    prepared.log.catalogue.ids.typed(to_arrow_type(types.item))
    if types.user != prepared.id_types.user:
        user_type = to_arrow_type(types.user)
        prepared.log.blocks.map(lambda block: len(block.users.typed(user_type))).collect()
    return types


def publish(job: Job, prepared: Prepared, *outputs: Output, only: Ids | None = None) -> None:
    """Each output is published, unless this is a backfill. With `only`, other users' rows stay."""
    as_of, tables, publications = prepared.log.summary.as_of, Tables(), {}
    with job.writing():
        job.workspace.check_no_erasure(job.run)
        for output in (output for output in outputs if output.tables):
            main_table = next(iter(output.tables))
            new = _publication(job, prepared, main_table, output.lists, limited=only is not None)
            oldest, newest = _protected_span(job, prepared, main_table, new) or (as_of, as_of)
            if oldest > as_of:
                _keep_newer_table(main_table, oldest, prepared.as_of_given)
                continue
            for name, rows in output.tables.items():
                merges = only is not None or newest > as_of
                tables[name] = _merged(job, name, rows, as_of, newest > as_of, only) if merges else rows
            publications[main_table] = new
            if output.snapshot:
                snapshots.store(job, main_table, output.snapshot, as_of, newest > as_of, only is not None)
        if tables:
            with job.tracker.stage("publish", f"Writing {', '.join(tables)} under {job.config.output}"):
                for name, rows in tables.items():
                    if name in publications:
                        write_publication(
                            job.table(name), publications[name], job.published(name), job.config.keep.versions
                        )
                    job.tracker.metrics[f"delta_version.{name}"] = job.table(name).replace(rows, as_of, job.run)
        clean(job)


def _protected_span(job: Job, prepared: Prepared, name: str, new: Publication) -> tuple[int, int] | None:
    """The oldest and newest `as_of` of the table, if later rows in it take precedence over this log's.

    They do not if the log was read after theirs and without --as-of: then it is the source as it is now.
    """
    table = job.table(name)
    if not may_be_backfill(job, prepared, name):
        current = read_publication(table)  # afresh, as another job may have published meanwhile
        if (current.read_by if current else table.note().get("run", "")) <= new.read_by:
            return None
    return table.span()


def _keep_newer_table(table: str, as_of: int, is_backfill: bool) -> None:
    what = {RECOMMENDATIONS: "lists", RELATED_TABLE: "carousels"}.get(table, table)
    found = f"The published {what} are newer ({clock.show(as_of)})"
    if not is_backfill:
        raise InputError(f"{found} than this job's log, so nothing was published. Start again with `prepare`.")
    logger.warning("%s and stay, as this is a backfill. A run without --as-of replaces them.", found)


def _publication(job: Job, prepared: Prepared, name: str, lists: dict[str, ListStats], limited: bool) -> Publication:
    source, config, now, before = prepared.source, job.config, clock.now(), job.published(name)
    read_by = job.run if prepared.run is None else prepared.run
    new = Publication(source.as_of, job.run, source, config.inputs_hash, lists, config.config_hash, [now], [], read_by)
    new = replace(new, filters=config.filters)
    if before is None:
        return new
    # --force accepts a stalled source, and restarts the count of unchanged days.
    if before.config == new.config and before.source and not source.has_grown(before.source) and config.guards.events:
        another_day = now - before.unchanged[-1] > DAY // 2
        new = replace(new, unchanged=[*before.unchanged[:_HISTORY_LENGTH], *[now] * another_day])
    goes_back = source.as_of < (before.source or before).as_of and not may_be_backfill(job, prepared, name)
    new = replace(new, superseded=[*before.superseded[-_HISTORY_LENGTH:], *[(source.as_of, read_by)] * goes_back])
    return replace(new, as_of=min(new.as_of, before.as_of), lists=before.lists) if limited else new


def _merged(job: Job, name: str, rows: DataFrame, as_of: int, later_stay: bool, only: Ids | None) -> DataFrame:
    """The new rows and the published ones that stay: those refreshed at a later time, and those of other users."""
    published, rows = job.table(name).read() if job.table(name).span() else None, with_as_of(rows, as_of)
    if published is None or published.dtypes != rows.dtypes or USER not in rows.columns:
        if only is None:
            return rows
        raise InputError(f"No whole table {name} with these columns is published. Run once without `refresh.users`.")
    if later_stay:
        staying = published.where(F.unix_micros(AS_OF) > as_of)
        rows = rows.join(staying.select(USER), USER, "left_anti").unionByName(staying)
        published = published.where(F.unix_micros(AS_OF) <= as_of)
    return rows if only is None else rows.unionByName(of_users(published, only, wanted=False))
