"""What every job has: its config, Spark, the output folder and a tracker."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from pydantic import BeforeValidator, Field
from pyspark.sql import functions as F

from alsolike.data.columns import AS_OF, RANK
from alsolike.engine.checkpoints import FOLDER_SETTING
from alsolike.errors import InputError, conceal
from alsolike.pipeline.nightly_settings import Guards, Refresh
from alsolike.pipeline.work import Task, Work
from alsolike.store.files import Files
from alsolike.store.inputs import IdTypeSettings
from alsolike.store.locks import writing
from alsolike.store.session import open_session, session_settings
from alsolike.store.sources import Source
from alsolike.store.tables import Table
from alsolike.store.tracking import Tracker, Tracking
from alsolike.store.workspace import Retention, Workspace, new_run_id

logger = logging.getLogger(__name__)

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

    def conceal_secrets(self) -> None:
        conceal(os.environ, self.spark, *(source.options for source in self.sources if source))


@dataclass(frozen=True)
class Job(Work):
    config: Config
    tracker: Tracker
    run: str

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(self.spark, self.config.output)

    def table(self, name: str) -> Table:
        return Table.under(self.spark, self.config.output, name, self.config.catalog)

    @cached_property
    def published(self) -> tuple[int, int] | None:
        """The `as_of` of the tables that this job found, and how many users had a list."""
        if (lists := self.table("recommendations").read()) is not None:
            found = lists.where(F.col(RANK) == 1).agg(F.unix_micros(F.min(AS_OF)), F.count("*")).collect()[0]
            return (found[0], found[1]) if found[1] else None
        return None if (as_of := self.table("related").as_of()) is None else (as_of, 0)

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
        for source in filter(None, config.sources):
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
