"""What every job has: its config, Spark, the output folder and a tracker."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property

from pyspark.sql import SparkSession

from alsolike.api.dataset import Dataset
from alsolike.config.job_config import JobConfig
from alsolike.engine.checkpoints import FOLDER_SETTING
from alsolike.errors import InputError, register_secrets
from alsolike.io.artifact_layout import RECOMMENDATIONS, RELATED_TABLE, ArtifactKind, new_run_id
from alsolike.io.artifacts import Artifact, Workspace
from alsolike.io.delta.locks import writing
from alsolike.io.delta.tables import Table
from alsolike.io.files import Files
from alsolike.io.tracking import Tracker
from alsolike.jobs.publishing.publications import Publication, infer_publication, read_publication
from alsolike.spark.session import open_session, session_settings

logger = logging.getLogger(__name__)

_WITHOUT_SOURCES = ("rollback", "clean", "erase", "export")


@dataclass(frozen=True)
class Job:
    config: JobConfig
    spark: SparkSession
    as_of: int | None
    tracker: Tracker
    run: str
    _published: dict[str, Publication | None] = field(default_factory=dict, init=False)

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(self.spark, self.config.output)

    def read(self) -> Dataset:
        return Dataset.read(self.config, self.spark, self.as_of, self.tracker)

    def embedded(self, data: Dataset) -> Dataset:
        """With text vectors, for a job that fits or stores. Those of the newest prepared log are reused."""
        earlier = None
        for artifact in self.workspace.artifacts("logs", rolled_back=True)[-1:] if self.config.embed else []:
            with suppress(InputError):  # a damaged log only costs the time to embed again
                earlier = artifact.read_value("index")[0].text
        return data.embedded(earlier)

    def table(self, name: str) -> Table:
        return Table.under(self.spark, self.config.output, name, self.config.catalog)

    def published(self, name: str) -> Publication | None:
        """The record of a published table, as it was when this job first looked."""
        if name not in self._published:
            self._published[name] = read_publication(self.table(name)) or infer_publication(
                self.table(name), self.workspace
            )
        return self._published[name]

    @cached_property
    def last_published(self) -> str:
        """The name of the lists' table or of the carousels', whichever was written later."""
        if newest := self._newest_record():
            return newest[0]
        return RELATED_TABLE if self.table(RECOMMENDATIONS).read() is None else RECOMMENDATIONS

    def _newest_record(self) -> tuple[str, Publication] | None:
        records = (
            (name, found) for name in (RECOMMENDATIONS, RELATED_TABLE) if (found := read_publication(self.table(name)))
        )
        return max(records, key=lambda named: named[1].run, default=None)

    def current_artifacts(self, kind: ArtifactKind) -> list[Artifact]:
        """The complete artifacts, except those superseded by a later run that published an earlier `as_of`."""
        artifacts = self.workspace.artifacts(kind)
        newest = self._newest_record() if artifacts else None
        return [artifact for artifact in artifacts if not (newest and newest[1].supersedes(artifact))]

    def artifacts_as_of(self, kind: ArtifactKind, as_of: int) -> list[Artifact]:
        """Rolled-back artifacts are returned only if no others have that `as_of`."""
        for rolled_back in (False, True):
            if found := [each for each in self.workspace.artifacts(kind, rolled_back) if each.as_of == as_of]:
                return found
        return []

    def clean_up(self, kind: ArtifactKind, after: timedelta) -> None:
        self.workspace.clean_up(kind, after, lambda: self.current_artifacts(kind))

    def writing(self) -> AbstractContextManager[None]:
        """Takes the lock on `output`, so that no other job changes the tables."""
        return writing(Files(self.spark), self.config.output)


@contextmanager
def start_job(name: str, config: JobConfig, as_of: int | None, verbose: bool = False) -> Iterator[Job]:
    config.register_secrets()
    register_secrets(settings := session_settings(config.spark, verbose, config.reads_catalog))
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
