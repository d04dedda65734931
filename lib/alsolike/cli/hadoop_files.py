"""An output folder as `alsolike.online` reads it, on any file system that the config's Spark reaches."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from py4j.protocol import Py4JJavaError

from alsolike.config.job_config import JobConfig
from alsolike.errors import InputError, register_secrets, root_cause
from alsolike.io.delta import history
from alsolike.io.delta.notes import Commit
from alsolike.io.files import Files
from alsolike.spark.session import open_session, session_settings

_FEW_RETRIES = {"spark.hadoop.fs.s3a.attempts.maximum": "1", "spark.hadoop.fs.s3a.retry.limit": "1"}
"""S3A's own defaults suit a job, but would keep a person waiting for minutes if the store is out of reach."""


class HadoopFiles:
    def __init__(self, config: JobConfig, verbose: bool) -> None:
        config.register_secrets()
        register_secrets(settings := session_settings(_FEW_RETRIES | config.spark, verbose, reads_catalog=False))
        self._spark = open_session(settings)
        self._files = Files(self._spark)
        try:
            self.root, self._copies = self._files.absolute(config.output), Path()
            self._files.exists(self.root)  # the first request
        except Py4JJavaError as error:
            raise InputError(
                f"{config.output} cannot be read: {root_cause(error)}. Check `output`, and the address and the "
                "credentials under `spark`."
            ) from None

    def names(self, folder: str) -> list[str]:
        return sorted(self._files.entries(path)) if self._files.exists(path := f"{self.root}/{folder}") else []

    def sizes(self, folder: str) -> dict[str, int]:
        found = self._files.walk(path) if self._files.exists(path := f"{self.root}/{folder}") else ()
        return {file.path.removeprefix(f"{path}/"): file.size for file in found}

    def commits(self, table: str) -> list[Commit]:
        return history.commits(self._spark, self._files, f"{self.root}/{table}")

    def local(self, path: str) -> Path:
        if not (copy := self._copies / path).exists():
            self._files.download(f"{self.root}/{path}", copy)
        return copy

    @contextmanager
    def loading(self) -> Iterator[None]:
        with tempfile.TemporaryDirectory() as folder:  # a mapping outlives its file
            self._copies = Path(folder)
            yield
