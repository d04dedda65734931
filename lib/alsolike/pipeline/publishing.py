"""Replacing the public tables, once everything for them has been made and checked."""

import logging
from collections import Counter

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type

from alsolike import clock
from alsolike.data.columns import AS_OF, ITEM, USER
from alsolike.data.ids import Ids
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.kernels.heaps import NO_ITEM
from alsolike.pipeline.clean import clean
from alsolike.pipeline.job import Job
from alsolike.scoring.user_lists import IdTypes, UserLists
from alsolike.store.inputs import Prepared
from alsolike.store.tables import of_users, stamped

logger = logging.getLogger(__name__)

Tables = dict[str, DataFrame]
"""Written in this order."""


def id_types(job: Job, prepared: Prepared) -> IdTypes:
    """What the config asks for, else what is published, else what the log has. Checks that the tables are ours."""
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


def count(job: Job, lists: Shards[UserLists], metric: str) -> tuple[int, int]:
    """The rows, and the users that have any. Logs the rows by source, and refuses scores that are not finite."""

    def tally(packed: UserLists) -> tuple[dict[str, int], int]:
        if not np.isfinite(packed.scores).all():
            raise InputError("The model gave scores that are not finite. Check `confidence` and the `value` column.")
        counts = np.bincount(packed.sources[packed.items != NO_ITEM], minlength=len(packed.source_names))
        return dict(zip(packed.source_names, counts, strict=True)), int((packed.items != NO_ITEM).any(axis=1).sum())

    tallies = lists.map(tally).collect()
    rows: Counter[str] = sum((Counter(by_source) for by_source, _ in tallies), Counter())
    logger.info("%s rows: %s", f"{rows.total():,}", ", ".join(f"{count:,} from {name}" for name, count in rows.items()))
    job.tracker.metrics |= {metric: rows.total(), **{f"{metric}.{name}": rows[name] for name in rows}}
    return rows.total(), sum(users for _, users in tallies)


def publish(job: Job, as_of: int, *groups: Tables, only: Ids | None = None) -> None:
    """A group stays as it is if its first table is newer. With `only`, other users' rows stay."""
    with job.writing():
        job.workspace.check_no_erasure(job.run)
        tables: Tables = {}
        for group in filter(None, groups):
            span = job.table(first := next(iter(group))).span()
            if span and span[0] > as_of:
                what = {"recommendations": "lists", "related": "carousels"}.get(first, first)
                logger.info("The published %s are newer (%s) and stay.", what, clock.show(span[0]))
            elif only is not None or (span and span[1] > as_of):
                tables |= {name: _merged(job, name, rows, as_of, only) for name, rows in group.items()}
            else:
                tables |= group
        if tables:
            with job.stage("publish", f"Writing {', '.join(tables)} under {job.config.output}"):
                for name, rows in tables.items():
                    job.tracker.metrics[f"delta_version.{name}"] = job.table(name).replace(rows, as_of, job.run)
        clean(job)


def _merged(job: Job, name: str, rows: DataFrame, as_of: int, only: Ids | None) -> DataFrame:
    """The new rows and the published ones that stay: those refreshed at a later time, and those of other users."""
    published, rows = job.table(name).read(), stamped(rows, as_of)
    if published is None or published.dtypes != rows.dtypes or USER not in rows.columns:
        if only is None:
            return rows
        raise InputError(f"No table {name} with these columns is published. Run once without `refresh.users`.")
    staying = published.where(F.unix_micros(AS_OF) > as_of)
    rows = rows.join(staying.select(USER), USER, "left_anti").unionByName(staying)
    if only is None:
        return rows
    return rows.unionByName(of_users(published.where(F.unix_micros(AS_OF) <= as_of), only, wanted=False))
