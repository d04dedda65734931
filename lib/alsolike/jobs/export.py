"""export: copy the published lists and carousels to Redis or PostgreSQL."""

import logging
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from pyspark.sql import DataFrame

from alsolike import clock
from alsolike.errors import InputError, input_error_in, redacted, root_cause
from alsolike.io.artifacts import last_erasure
from alsolike.io.delta.history import newest_version
from alsolike.io.files import Files
from alsolike.io.stores.loading import TABLES, load
from alsolike.io.stores.settings import REDIS_SCHEMES
from alsolike.io.stores.store import Owner, Store
from alsolike.jobs.job import Job

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Snapshot:
    """The published tables, pinned to their versions at one moment."""

    tables: dict[str, DataFrame]
    as_of: str
    erasure: str


def export(job: Job, to: str | None = None) -> None:
    """`--as-of` changes nothing, so after a backfill the store gets the tables that stayed published."""
    settings = job.config.export.with_url(to)
    if settings.to is None:
        raise InputError("No store is named. Give --to redis://... or --to postgresql://..., or set `export.to`.")
    to_sort = set[str]()
    while True:
        (store := open_store(settings.to, settings.prefix)).check()
        with job.writing():  # so no job is between two tables, and a later generation never has earlier rows
            snapshot = _snapshot(job)
            store.begin(_owner(job), settings.take_over)
        with job.tracker.stage("export", f"Copying {', '.join(snapshot.tables)} to {store}"), _cleaning_up(store):
            counts, scattered = _load(job, snapshot, store, to_sort)
            if not scattered:
                with job.writing():
                    _check_no_erasure(job, snapshot)
                    store.switch(counts, snapshot.as_of)
                break
        logger.info("The rows of %s are out of order. Starting again, with a sort.", ", ".join(sorted(scattered)))
        to_sort |= scattered
    job.tracker.metrics |= {f"export.lists.{name}": count for name, count in counts.items()}
    listed = ", ".join(f"{count:,} in {name}" for name, count in sorted(counts.items())) or "none"
    print(f"{store} has the lists as of {snapshot.as_of}, under the prefix {store.prefix}: {listed}.")


def export_again(job: Job) -> None:
    """Makes the config's store, if it names one, follow a job that has changed the published tables."""
    if job.config.export.to is None or all(job.table(name).read() is None for name in TABLES):
        return
    try:
        export(job)
    except Exception as error:
        cause = input_error_in(error) or f"{root_cause(error)}."
        raise InputError(
            f"The tables are changed, but the store may still have the earlier lists. {cause} "
            "Then run `alsolike export`."
        ) from error


def open_store(url: str, prefix: str) -> Store:
    """Imports only the client that is needed."""
    if url.partition(":")[0] in REDIS_SCHEMES:
        from alsolike.io.stores.redis import RedisStore

        return RedisStore(url, prefix)
    from alsolike.io.stores.postgres import PostgresStore

    return PostgresStore(url, prefix)


def _snapshot(job: Job) -> _Snapshot:
    files, tables, as_of = Files(job.spark), {}, None
    for name in TABLES:
        table = job.table(name)
        if table.read() is not None and (version := newest_version(files, table.path)) is not None:
            tables[name] = table.version(version)
            job.tracker.metrics[f"delta_version.{name}"] = version
            if as_of is None:
                as_of = table.note().get("as_of") or table.as_of()
    if as_of is None:
        raise InputError(f"No lists are published under {job.config.output}. Run `recommend` or `related` first.")
    return _Snapshot(tables, clock.show(as_of), last_erasure(files, job.config.output))


def _owner(job: Job) -> Owner:
    """The path tells an output from its copy, and a random key from one that has the same path on another host."""
    files = Files(job.spark)
    output = files.absolute(job.config.output)
    if not files.exists(path := f"{output}/_alsolike/export-key"):
        files.write_text(path, secrets.token_hex(8))
    return Owner(f"{files.read_text(path)} {urlsplit(output).path}", redacted(output))


def _load(job: Job, snapshot: _Snapshot, store: Store, to_sort: set[str]) -> tuple[Counter[str], set[str]]:
    try:
        return load(store, snapshot.tables, to_sort)
    except Exception:
        _check_no_erasure(job, snapshot)  # which deletes the files that were being read
        raise


def _check_no_erasure(job: Job, snapshot: _Snapshot) -> None:
    if last_erasure(Files(job.spark), job.config.output) != snapshot.erasure:
        raise InputError("Users were erased while this export ran, so it changed nothing. Run it again.")


@contextmanager
def _cleaning_up(store: Store) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with suppress(InputError):  # the next export cleans up, and the first error matters more
            store.clean_up()
        raise
    try:
        store.clean_up()
    except InputError as error:
        raise InputError(f"Lists that readers no longer see could not be deleted. {error} Export again.") from None
