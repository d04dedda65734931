"""Deleting what a Delta table no longer needs.

Plain VACUUM deletes every file that the table does not list: people's own, and those of a write about to commit.
So it is only ever shown the files that are in Delta's log, or an inventory of those that are safe to delete.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from urllib.parse import unquote

import pyarrow as pa
from delta import DeltaTable
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from alsolike import clock
from alsolike.errors import InputError
from alsolike.io.delta.history import log_files
from alsolike.io.files import File, Files, escape_glob
from alsolike.spark.session import spark_conf_overrides

END_OF_TIME = 2**62
OLD_VERSIONS = {"spark.databricks.delta.vacuum.enforceTimeTravelWithinDeletedFileRetentionDuration": "false"}
"""Delta refuses versions that its own retention may have deleted. Ours is `keep.versions`."""

LONGEST_WRITE = timedelta(days=1)
_MOST_LISTED = 1000  # by a dry run
_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_DELTA_NAME = re.compile(rf"(part|cdc)-\d{{5,}}-{_UUID}[-.]c\d{{3,}}(\.\w+)?\.parquet|deletion_vector_{_UUID}\.bin")
_MAY_HOLD_ROWS = re.compile(r"[^_.][^.]*|[^_.].*\.parquet")
_SETTINGS = {
    "spark.databricks.delta.retentionDurationCheck.enabled": "false",
    "spark.databricks.delta.vacuum.retentionWindowIgnore.enabled": "false",
    "spark.databricks.delta.vacuum.lite.enabled": "false",
    "spark.databricks.delta.vacuum.logging.enabled": "false",  # two commits for each
    # Lists of files are small, and each of these would cost jobs.
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
}


def moment_before(age: timedelta) -> int:
    """An age of zero covers every file, even if the file system's clock is ahead of ours."""
    return clock.now() - clock.micros(age) if age else END_OF_TIME


def in_sql(table: str) -> str:
    """Delta's parser takes no parameters."""
    return f"delta.`{table.replace('`', '``')}`"


def data_files(files: Files, table: str) -> list[File]:
    """The files in the table's folder that Delta may have written."""
    found = (file for entry in _entries(files, table) for file in files.walk(entry))
    return [file for file in found if _is_data(_name(file.path))]


def expired_files(spark: SparkSession, files: Files, table: str, after: timedelta) -> list[File]:
    """The data files older than `after` that had left the table by then. If none is that old, no Spark job runs."""
    before = moment_before(after)
    if not (old := [file for file in data_files(files, table) if file.changed_at < before]):
        return []
    rows = None
    if _last_change(files, table) >= before:
        with spark_conf_overrides(spark, OLD_VERSIONS), suppress(PySparkException):  # that version has expired
            rows = spark.read.load(table, "delta", timestampAsOf=clock.show(before))
    needed = {_name(unquote(path)) for path in (rows or spark.read.load(table, "delta")).inputFiles()}
    return [file for file in old if _name(file.path) not in needed]


def vacuum(
    spark: SparkSession, files: Files, table: str, found: list[File], after: timedelta, writes_ended: bool = False
) -> None:
    """Deletes the files in `found` that left the table more than `after` ago, or belong to failed writes.

    A file that the log does not know may be part of a write that will yet commit, unless it is a day old.
    """
    # Delta counts in whole hours.
    hours = 0 if _last_change(files, table) < moment_before(after) else math.ceil(after / timedelta(hours=1))
    dead = moment_before(timedelta(0) if writes_ended else LONGEST_WRITE)
    prefix = int(properties(spark, table).get("delta.randomPrefixLength", 2)) if _has_folders(found, table) else 2
    safe = {file.path for file in found if file.changed_at < dead and is_delta_file(files, table, file.path, prefix)}
    with spark_conf_overrides(spark, _SETTINGS):
        if others := [file.path for file in found if file.path not in safe]:
            try:
                spark.sql(f"VACUUM {in_sql(table)} LITE RETAIN {hours} HOURS")
            except Exception as error:
                if "DELTA_CANNOT_VACUUM_LITE" not in str(error):
                    raise
                safe |= _known(spark, table, others)  # commits have expired, but a checkpoint names their files
        if safe:
            with _inventory(spark, sorted(safe)) as inventory:
                spark.sql(f"VACUUM {in_sql(table)} {inventory} RETAIN {hours} HOURS")


def is_delta_file(files: Files, table: str, path: str, prefix_length: int = 2) -> bool:
    """Whether it is named and placed as Delta would. Spark names its exports likewise, but marks their folders."""
    folder, _, name = path.removeprefix(f"{table}/").rpartition("/")
    places = rf"(_change_data/)?(([^/]+=[^/]*/)*|[A-Za-z0-9]{{2}}/|[A-Za-z0-9]{{{prefix_length}}}/)"
    if not _DELTA_NAME.fullmatch(name) or not re.fullmatch(places, folder and f"{folder}/"):
        return False
    top = f"{table}/{folder.partition('/')[0]}"
    return not folder or not (files.exists(f"{top}/_SUCCESS") or files.exists(f"{top}/_delta_log"))


def properties(spark: SparkSession, table: str) -> Mapping[str, str]:
    return DeltaTable.forPath(spark, table).detail().collect()[0]["properties"]


def expire_log(files: Files, table: str, earlier: list[File], checkpoint: int) -> None:
    """Deletes the log's files from before a checkpoint, oldest first, as Delta does once they are days old."""
    last = f"{table}/_delta_log/_last_checkpoint"
    if not files.exists(last) or json.loads(files.read_text(last))["version"] < checkpoint:
        raise InputError(f"Delta wrote no checkpoint of {table}, so its log may still name the users. Erase again.")
    for path in sorted(file.path for file in earlier):
        if re.match(r"\.?\d{20}\.", _name(path)) or "/_delta_log/_sidecars/" in path:
            files.delete(path)


def _known(spark: SparkSession, table: str, paths: list[str]) -> set[str]:
    """The paths that the table holds or recently held: those that VACUUM would not treat as untracked."""
    stray = set()
    for start in range(0, len(paths), _MOST_LISTED):
        with _inventory(spark, paths[start : start + _MOST_LISTED]) as inventory:
            stray |= {_name(row["path"]) for row in spark.sql(f"VACUUM {in_sql(table)} {inventory} DRY RUN").collect()}
    stray |= set(map(unquote, stray))
    return {path for path in paths if _name(path) not in stray}


@contextmanager
def _inventory(spark: SparkSession, paths: list[str]) -> Iterator[str]:
    """The clause that limits VACUUM to these files, whatever their age."""
    zeros, view = [0] * len(paths), f"alsolike_inventory_{clock.now()}"
    listing = pa.table({"path": paths, "length": zeros, "isDir": [False] * len(paths), "modificationTime": zeros})
    spark.createDataFrame(listing).coalesce(1).createTempView(view)
    try:
        yield f"USING INVENTORY (SELECT * FROM {view})"
    finally:
        spark.catalog.dropTempView(view)


def _entries(files: Files, table: str) -> list[str]:
    return [path for path in files.glob(f"{escape_glob(table)}/*") if _name(path) != "_delta_log"]


def _is_data(name: str) -> bool:
    return bool(_DELTA_NAME.fullmatch(name) or _MAY_HOLD_ROWS.fullmatch(name))


def _has_folders(found: list[File], table: str) -> bool:
    return any("/" in file.path.removeprefix(f"{table}/") for file in found)


def _last_change(files: Files, table: str) -> int:
    return max(log_files(files, table).values())


def _name(path: str) -> str:
    return path.rpartition("/")[2]
