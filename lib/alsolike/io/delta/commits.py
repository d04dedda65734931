"""Committing to a Delta table so that the writer's lock holds at the commit, and not only before it.

Delta refuses a commit if another came while its rows were written. That leaves a stall between the check of the lock
and the start of the write. So each write carries, as Delta's transaction version, the number after the table's
version at that check: Delta skips it if any job of ours has written since.
"""

import json
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from delta import DeltaTable
from pyspark.sql import DataFrame, SparkSession

from alsolike import clock
from alsolike.dataset.columns import USER
from alsolike.errors import InputError
from alsolike.io.artifacts import last_erasure
from alsolike.io.delta import history, locks, vacuum
from alsolike.io.delta.notes import Note, note_at
from alsolike.io.files import Files, escape_glob
from alsolike.spark.session import spark_conf_overrides

logger = logging.getLogger(__name__)

NO_STATISTICS = {"delta.dataSkippingNumIndexedCols": "0"}
"""Column statistics would copy user ids into Delta's log. Rows are in hash order, so they would not help anyway."""

_ATTEMPTS = 4
_PURGING = "alsolike.purging"
_LAST_COMMIT = "spark.databricks.delta.lastCommitVersionInSession"
_USER_METADATA = "spark.databricks.delta.commitInfo.userMetadata"
_CONFLICT = re.compile(r"Concurrent\w+Exception|(Metadata|Protocol)ChangedException|DELTA_CONCURRENT|DELTA_PATH_EXISTS")
# A checkpoint follows this very commit, and names no file that has left the table.
_CHECKPOINT_NOW = {"delta.checkpointInterval": "1", "delta.deletedFileRetentionDuration": "interval 0 seconds"}


@dataclass(frozen=True)
class Committer:
    spark: SparkSession
    files: Files
    table: str

    def write(self, rows: DataFrame, note: Note, options: dict[str, str], partitions: list[str]) -> int:
        def save(newest: int | None) -> None:
            writer = rows.write.options(userMetadata=json.dumps({"before": newest} | note), **options)
            if newest is None:
                writer.options(**NO_STATISTICS).save(self.table, "delta", "errorifexists")
            else:
                fenced = writer.options(txnAppId="alsolike", txnVersion=newest + 1)
                fenced.save(self.table, "delta", "overwrite", partitions or None)

        return self._commit(save)

    def restore(self, version: int, note: Note) -> int:
        return self._command(lambda: DeltaTable.forPath(self.spark, self.table).restoreToVersion(version), note)

    def cluster_by(self, columns: list[str], note: Note) -> None:
        names = ", ".join(f"`{column}`" for column in columns)
        self._command(partial(self.spark.sql, f"ALTER TABLE {vacuum.in_sql(self.table)} CLUSTER BY ({names})"), note)

    def purge(self, note: Note) -> None:
        """Leaves nothing on disk but the current rows. Writes that are under way fail, whoever makes them."""
        found = vacuum.expired_files(self.spark, self.files, self.table, timedelta(0))
        commits = history.commits(self.spark, self.files, self.table)
        before = vacuum.properties(self.spark, self.table)
        # A real change of properties makes Delta refuse the writes that began earlier, so their files can go.
        self._alter({_PURGING: str(clock.now())}, note)
        self._alter({_PURGING: None}, note)
        if found:
            vacuum.vacuum(self.spark, self.files, self.table, found, timedelta(0), writes_ended=True)
        for folder in self.files.glob(f"{escape_glob(self.table)}/{USER}=*"):
            if not any(self.files.walk(folder)):
                self.files.delete(folder)
        # Statistics and others' predicates put ids into the log.
        is_whole = bool(commits) and commits[-1].version == 0
        if not (is_whole and all(each.is_routine for each in commits) and NO_STATISTICS.items() <= before.items()):
            earlier = list(self.files.walk(f"{self.table}/_delta_log"))
            try:
                checkpoint = self._alter(dict(_CHECKPOINT_NOW), note)
            finally:
                self._alter({key: before.get(key) for key in _CHECKPOINT_NOW}, note)
            vacuum.expire_log(self.files, self.table, earlier, checkpoint)

    def _alter(self, properties: dict[str, str | None], note: Note) -> int:
        """A value of None removes that property. Returns the last version."""
        given = [f"'{key}' = '{value}'" for key, value in properties.items() if value is not None]
        removed = [f"'{key}'" for key, value in properties.items() if value is None]
        clauses = {"SET TBLPROPERTIES": given, "UNSET TBLPROPERTIES IF EXISTS": removed}
        statements = [
            f"ALTER TABLE {vacuum.in_sql(self.table)} {clause} ({', '.join(parts)})"
            for clause, parts in clauses.items()
            if parts
        ]
        return max(self._command(partial(self.spark.sql, statement), note) for statement in statements)

    def _command(self, command: Callable[[], object], note: Note) -> int:
        def noted(_: int | None) -> None:
            with spark_conf_overrides(self.spark, vacuum.OLD_VERSIONS | {_USER_METADATA: json.dumps(note)}):
                command()

        return self._commit(noted)

    def _commit(self, change: Callable[[int | None], None]) -> int:
        """`change` is given the newest version. It is tried again if another program's commit gets in its way."""
        output = self.table.rpartition("/")[0]
        with locks.writing(self.files, output):
            for _ in range(_ATTEMPTS):
                newest, erasure = history.newest_version(self.files, self.table), last_erasure(self.files, output)
                locks.check_claim(self.files, output)
                self.spark.conf.unset(_LAST_COMMIT)
                version = None
                try:
                    change(newest)
                    if committed := self.spark.conf.get(_LAST_COMMIT, None):  # else Delta skipped it
                        version = int(committed)
                except Exception as error:
                    if locks.has_claim(self.files, output) and not _CONFLICT.search(f"{error!r} {error}"):
                        raise
                if not locks.has_claim(self.files, output):
                    with locks.claiming(self.files, output):
                        self._undo(version, newest, erased=last_erasure(self.files, output) != erasure)
                    raise locks.lost(output)
                if version is not None:
                    return version
                logger.info("Another program changed %s meanwhile. Trying again.", self.table)
        raise InputError(f"Other programs keep changing {self.table}, so it was not written. Run this job again.")

    def _undo(self, version: int | None, expected_after: int | None, erased: bool) -> None:
        """After losing the lock, undoes what Delta cannot refuse: a RESTORE, a new table, and written files."""
        if history.newest_version(self.files, self.table) is None:
            if erased:
                delete_uncommitted(self.files, self.table)
            return
        commits = history.commits(self.spark, self.files, self.table)
        if version is not None and version == commits[0].version:
            if any(each.note for each in commits[1:] if expected_after is None or each.version > expected_after):
                self.restore(version - 1, note_at(commits, version - 1))
            elif erased and expected_after is None:
                self.write(self.spark.read.load(self.table, "delta").limit(0), {"run": ""}, {}, [])
        if erased:
            self.purge(note_at(history.commits(self.spark, self.files, self.table)) | {"before": None})


def delete_uncommitted(files: Files, table: str, before: int = vacuum.END_OF_TIME) -> None:
    """Deletes the data files of a table whose first write never committed, which VACUUM cannot do without a log."""
    for file in vacuum.data_files(files, table):
        if file.changed_at < before and vacuum.is_delta_file(files, table, file.path):
            files.delete(file.path)
