"""A Delta table's history."""

import re
from functools import lru_cache

from delta import DeltaTable
from pyspark.sql import Row, SparkSession
from pyspark.sql import functions as F

from alsolike.io.delta.notes import Commit, parse_note
from alsolike.io.files import Files, escape_glob

_LOG_FILE = re.compile(r"\d{20}\.(json|checkpoint\..*)")


def log_files(files: Files, table: str) -> dict[str, int]:
    """The names of its commits and checkpoints, with their times. Unlike Delta's history, this costs no Spark job."""
    found = files.changed_at(f"{escape_glob(table)}/_delta_log/0*")
    return {name: found[name] for name in sorted(found) if _LOG_FILE.fullmatch(name)}


def newest_version(files: Files, table: str) -> int | None:
    return max((int(name[:20]) for name in log_files(files, table)), default=None)


def commits(spark: SparkSession, files: Files, table: str) -> list[Commit]:
    """The commits that have not expired, newest first."""
    listing = tuple(entry for entry in log_files(files, table).items() if ".checkpoint." not in entry[0])
    return _commits(spark, table, listing) if listing else []


@lru_cache(maxsize=32)
def _commits(spark: SparkSession, table: str, _listing: tuple[tuple[str, int], ...]) -> list[Commit]:
    columns = "version", F.unix_micros("timestamp"), "operation", "operationParameters", "userMetadata"
    rows: list[Row] = DeltaTable.forPath(spark, table).history().select(*columns).collect()
    return [Commit(row[0], row[1], row[2], row[3] or {}, parse_note(row[4])) for row in rows]
