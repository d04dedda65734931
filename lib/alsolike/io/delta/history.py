"""A Delta table's history, and which of our publishings each of its versions holds."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from delta import DeltaTable
from pyspark.sql import Row, SparkSession
from pyspark.sql import functions as F

from alsolike import clock
from alsolike.io.files import Files, escape_glob

Note = dict[str, Any]
"""The user metadata of our commits: `run`, and maybe `as_of` and `before`, the version to roll back to."""

_MAINTENANCE = {"OPTIMIZE", "REORG", "VACUUM START", "VACUUM END"}
_CHANGES_OF_ROWS = {"DELETE", "UPDATE", "MERGE"}
_LOG_FILE = re.compile(r"\d{20}\.(json|checkpoint\..*)")


@dataclass(frozen=True)
class Commit:
    version: int
    time: int
    operation: str
    parameters: dict[str, str | None]
    note: Note
    """Empty if another program made it."""

    @property
    def is_routine(self) -> bool:
        """Ours, or one that only moves rows between files."""
        return bool(self.note) or self.operation in _MAINTENANCE

    @property
    def keeps_properties(self) -> bool:
        return self.is_routine or self.operation in _CHANGES_OF_ROWS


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


def note_at(history: list[Commit], version: float = float("inf")) -> Note:
    """The note of our commit that wrote that version's rows, or {} if it has expired. Follows others' RESTOREs."""
    for commit in history:
        if commit.version <= version:
            if commit.note:
                return commit.note
            if commit.operation == "RESTORE":
                version = _restored(commit, history)
    return {}


@lru_cache(maxsize=32)
def _commits(spark: SparkSession, table: str, _listing: tuple[tuple[str, int], ...]) -> list[Commit]:
    columns = "version", F.unix_micros("timestamp"), "operation", "operationParameters", "userMetadata"
    rows: list[Row] = DeltaTable.forPath(spark, table).history().select(*columns).collect()
    return [Commit(row[0], row[1], row[2], row[3] or {}, _note(row[4])) for row in rows]


def _note(text: str | None) -> Note:
    with suppress(ValueError):
        note = json.loads(text or "")
        if isinstance(note, dict) and "run" in note:
            return {"before": None, **note}
    return {}


def _restored(restore: Commit, history: list[Commit]) -> int:
    """The version that a RESTORE brought back, or -1 if that cannot be told."""
    with suppress(ValueError):
        if version := restore.parameters.get("version"):
            return int(version)
        moment = datetime.fromisoformat(restore.parameters.get("timestamp") or "")
        time = clock.parse(moment.replace(tzinfo=moment.tzinfo or UTC).isoformat())
        return next((each.version for each in history if each.version < restore.version and each.time <= time), -1)
    return -1
