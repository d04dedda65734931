"""An output folder as `alsolike.online` reads it, on any file system that the config's Spark reaches."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alsolike.config.job_config import JobConfig
from alsolike.errors import register_secrets
from alsolike.io.delta import history
from alsolike.io.delta.notes import Commit
from alsolike.io.files import Files
from alsolike.spark.session import open_session, session_settings


class HadoopFiles:
    def __init__(self, config: JobConfig, verbose: bool) -> None:
        config.register_secrets()
        register_secrets(settings := session_settings(config.spark, verbose, reads_catalog=False))
        self._spark = open_session(settings)
        self._files = Files(self._spark)
        self.root, self._copies = self._files.absolute(config.output), Path()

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
