"""What every job has: its config, Spark, the output folder and a tracker."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Annotated

from pydantic import BeforeValidator, Field

from alsolike.engine.checkpoints import FOLDER_SETTING
from alsolike.errors import InputError, conceal
from alsolike.pipeline.nightly_settings import Guards, Refresh
from alsolike.pipeline.publications import RECOMMENDATIONS, RELATED_TABLE, Publication, counted, recorded
from alsolike.pipeline.work import Task, Work
from alsolike.store.files import Files
from alsolike.store.inputs import IdTypeSettings
from alsolike.store.locks import writing
from alsolike.store.session import open_session, session_settings
from alsolike.store.sources import Source
from alsolike.store.tables import Table
from alsolike.store.tracking import Tracker, Tracking
from alsolike.store.workspace import Kind, Retention, Step, Workspace, new_run_id

logger = logging.getLogger(__name__)

_WITHOUT_SOURCES = ("rollback", "clean", "erase")

SparkValue = Annotated[str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)]


class Config(Task):
    output: str = Field(min_length=1)
    """The folder for the tables, on any file system that Spark writes."""
    catalog: str | None = Field(None, pattern=r"^\w+(\.\w+)?$")
    """A database, as `name` or `catalog.name`, in which the tables are also registered."""
    wide: bool = False
    """Whether to write `recommendations_wide` too: one row per user, as EvalRS takes them."""
    explain: bool = False
    """Whether `recommendations` gets the column `because`: the history items that add most to each row's score."""
    id_types: IdTypeSettings = IdTypeSettings()
    """The types of the id columns in the output."""
    guards: Guards = Guards()
    """What stops a job from replacing the published tables."""
    refresh: Refresh = Refresh()
    """The model that `recommend` uses, and the users that it is limited to."""
    keep: Retention = Retention()
    """How long earlier lists, models, prepared logs and versions of tables stay under `output`."""
    mlflow: Tracking = Tracking()
    """How runs are tracked. The store is `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the working folder."""
    spark: dict[str, SparkValue] = {}
    """Spark settings, such as `spark.master`. Local mode needs none."""

    @property
    def sources(self) -> list[Source | None]:
        return [*super().sources, self.refresh.users]

    @property
    def reads_catalog(self) -> bool:
        return bool(self.catalog) or super().reads_catalog

    @property
    def whole_hash(self) -> str:
        """Of all but how the job is guarded and run."""
        described = self.model_dump_json(exclude={"guards", "spark", "mlflow"}, exclude_unset=True)
        return hashlib.sha256(described.encode()).hexdigest()

    @property
    def filters(self) -> dict[str, str]:
        """A hash of each side table's `where`, as that may name users."""
        tables = {"items": self.items, "users": self.users, "rules.exclude": self.rules.exclude}
        found = {name: table.where for name, table in tables.items() if table and table.where}
        return {name: hashlib.sha256(where.encode()).hexdigest() for name, where in found.items()}

    def conceal_secrets(self) -> None:
        conceal(os.environ, self.spark, *(source.options for source in self.sources if source))


@dataclass(frozen=True)
class Job(Work):
    config: Config
    tracker: Tracker
    run: str
    _published: dict[str, Publication | None] = field(default_factory=dict, init=False)

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(self.spark, self.config.output)

    def table(self, name: str) -> Table:
        return Table.under(self.spark, self.config.output, name, self.config.catalog)

    def published(self, name: str) -> Publication | None:
        """That table, as this job first found it."""
        if name not in self._published:
            self._published[name] = recorded(self.table(name)) or counted(self.table(name), self.workspace)
        return self._published[name]

    @cached_property
    def last_published(self) -> str:
        """The name of the lists' table or of the carousels', whichever was written later."""
        if newest := self._newest_record():
            return newest[0]
        return RELATED_TABLE if self.table(RECOMMENDATIONS).read() is None else RECOMMENDATIONS

    def _newest_record(self) -> tuple[str, Publication] | None:
        records = ((name, found) for name in (RECOMMENDATIONS, RELATED_TABLE) if (found := recorded(self.table(name))))
        return max(records, key=lambda named: named[1].run, default=None)

    def current_steps(self, kind: Kind) -> list[Step]:
        """Without those of a later `as_of` that the published tables have since gone back on."""
        steps = self.workspace.steps(kind)
        newest = self._newest_record() if steps else None
        return [step for step in steps if not (newest and newest[1].supersedes(step))]

    def steps_as_of(self, kind: Kind, as_of: int) -> list[Step]:
        """A night that was rolled back is found only if no other has that `as_of`."""
        found = (
            [step for step in self.workspace.steps(kind, undone) if step.as_of == as_of] for undone in (False, True)
        )
        return next(filter(None, found), [])

    def clean_up(self, kind: Kind, after: timedelta) -> None:
        self.workspace.clean_up(kind, after, lambda: self.current_steps(kind))

    def writing(self) -> AbstractContextManager[None]:
        """Inside, no other job changes the tables."""
        return writing(Files(self.spark), self.config.output)


@contextmanager
def started(name: str, config: Config, as_of: int | None, verbose: bool = False) -> Iterator[Job]:
    config.conceal_secrets()
    conceal(settings := session_settings(config.spark, verbose, config.reads_catalog))
    run, succeeded = new_run_id(), False
    tracker = Tracker(config.mlflow, name, run, config.model_dump(mode="json"))
    try:
        logger.info("Starting Spark")
        spark = open_session(settings)
        if Files(spark).is_file(config.output):
            raise InputError(f"`output` names the file {config.output}. It must be a folder.")
        for source in filter(None, [] if name in _WITHOUT_SOURCES else config.sources):
            source.check_apart_from(spark, config.output)
        job = Job(config, spark, as_of, tracker, run)
        checkpoints = job.workspace.begin("checkpoints", run, 0)
        spark.conf.set(FOLDER_SETTING, checkpoints.folder)
        yield job
        if Files(spark).exists(checkpoints.folder):
            checkpoints.delete()
        succeeded = True
    finally:
        tracker.finish(succeeded)
