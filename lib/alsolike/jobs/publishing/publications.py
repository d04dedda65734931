"""What is known of the published tables: the counts that the run which wrote them left in `_alsolike/published`.

A table's last commit names that run, so a rollback brings back the earlier counts too. They hold no ids.
"""

import json
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from itertools import pairwise
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.sql import functions as F

from alsolike import clock
from alsolike.dataset.columns import CAROUSEL, ITEM, RELATED
from alsolike.dataset.log import Log
from alsolike.dataset.source_stats import SourceStats
from alsolike.io.artifact_layout import RECOMMENDATIONS, RELATED_TABLE, new_run_id
from alsolike.io.artifacts import Artifact, Workspace
from alsolike.io.delta.tables import Table
from alsolike.io.files import Files, escape_glob
from alsolike.jobs.publishing.list_stats import ListStats


@dataclass(frozen=True)
class Publication:
    as_of: int
    """When the table was last replaced as a whole."""
    run: str = ""
    source: SourceStats | None = None
    inputs: str | None = None
    """A hash of the config's sources."""
    lists: dict[str, ListStats] = field(default_factory=dict)
    """The counts of `recommendations`, or of each carousel."""
    config: str | None = None
    """A hash of the whole config."""
    unchanged: list[int] = field(default_factory=list)
    """When it was published with these events and this config: the first time, and once for each later day."""
    superseded: list[tuple[int, str]] = field(default_factory=list)
    """Each `as_of` that has replaced a later one, with the run that read its log."""
    read_by: str = ""
    """The run that read its log."""
    filters: dict[str, str] = field(default_factory=dict)
    """A hash of each side table's `where`, if it has one."""

    def is_ahead_by_mistake(self, as_of: int) -> bool:
        """Whether it is later than `as_of` only because outlier times were taken for the log's end."""
        source = self.source
        return bool(source and source.newest < as_of and source.newest < source.last == self.as_of - 1)

    def supersedes(self, artifact: Artifact) -> bool:
        return any(artifact.as_of > as_of and artifact.run < run for as_of, run in self.superseded)


def stored_log(artifact: Artifact) -> Log:
    catalogue, summary = artifact.read_value("index")
    return Log(artifact.read_shards("blocks", len(summary.block_users)).keep(), catalogue, summary)


def read_publication(table: Table) -> Publication | None:
    files, run = Files(table.spark), table.note().get("run")
    if not run or not files.exists(path := f"{_folder(table)}/{run}.json"):
        return None
    try:
        found: dict[str, Any] = json.loads(files.read_text(path))
        found["source"] = found["source"] and SourceStats(**found["source"])
        found["lists"] = {name: ListStats(**stats) for name, stats in found["lists"].items()}
        return Publication(**found)
    except (ValueError, KeyError, TypeError, Py4JJavaError):
        return None  # it is damaged, so the table is counted instead


def infer_publication(table: Table, workspace: Workspace) -> Publication | None:
    """Rebuilds a missing record from the table's rows, and from its prepared log if that is still stored."""
    if (rows := table.read()) is None or (as_of := table.as_of()) is None:
        return None
    name, run, lists = table.path.rpartition("/")[2], table.note().get("run", ""), {}
    if name == RECOMMENDATIONS:
        lists = ListStats.of_table(rows, F.lit(name), ITEM)
    elif name == RELATED_TABLE:
        lists = ListStats.of_table(rows, F.col(CAROUSEL), RELATED)
    if logs := [log for log in workspace.artifacts("logs") if log.as_of == as_of and (not run or log.run <= run)]:
        return Publication(as_of, run, SourceStats.of(stored_log(logs[-1])), logs[-1].manifest()["inputs"], lists)
    return Publication(as_of, run, lists=lists)


def write_publication(table: Table, new: Publication, before: Publication | None, keep: timedelta) -> None:
    """Call it before the table's commit. Like its table version, a record stays for `keep` after it is replaced."""
    files, folder, expired = Files(table.spark), _folder(table), new_run_id(clock.now() - clock.micros(keep))
    for name, successor in pairwise(sorted(files.changed_at(f"{escape_glob(folder)}/*"))):
        if successor < expired and not (before and name == f"{before.run}.json"):
            files.delete(f"{folder}/{name}")
    files.write_text(f"{folder}/{new.run}.json", json.dumps(asdict(new)))


def _folder(table: Table) -> str:
    output, _, name = table.path.rpartition("/")
    return f"{output}/_alsolike/published/{name}"
