"""Files on any file system that Spark reads."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from alsolike.engine import codec


def literal(path: str) -> str:
    """The path as a glob that matches only itself."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


class Files:
    def __init__(self, spark: SparkSession) -> None:
        self._path_class = spark._jvm.org.apache.hadoop.fs.Path  # type: ignore[union-attr]
        self._hadoop_settings = spark._jsparkSession.sessionState().newHadoopConf()

    def absolute(self, path: str) -> str:
        system, hadoop_path = self._locate(path)
        return str(system.makeQualified(hadoop_path).toString())

    def exists(self, path: str) -> bool:
        system, hadoop_path = self._locate(path)
        return bool(system.exists(hadoop_path))

    def is_file(self, path: str) -> bool:
        system, hadoop_path = self._locate(path)
        return bool(system.isFile(hadoop_path))

    def glob(self, pattern: str) -> Iterator[str]:
        system, hadoop_path = self._locate(pattern)
        return (str(status.getPath().toString()) for status in system.globStatus(hadoop_path) or [])

    def first_data_file(self, pattern: str) -> str | None:
        """At or below what the pattern matches. Like Spark, it skips names that start with _ or a dot."""
        for path in self.glob(pattern):
            if self.is_file(path):
                return path
            if found := self.first_data_file(f"{literal(path)}/[^_.]*"):
                return found
        return None

    def delete(self, path: str) -> None:
        system, hadoop_path = self._locate(path)
        system.delete(hadoop_path, True)

    def write_text(self, path: str, text: str) -> None:
        """The file appears whole or not at all."""
        system, partial = self._locate(f"{path}.partial")
        stream = system.create(partial)
        stream.write(bytearray(text.encode()))
        stream.close()
        if not system.rename(partial, self._path_class(path)):
            raise OSError(f"Could not write {path}")

    def read_text(self, path: str) -> str:
        system, hadoop_path = self._locate(path)
        stream = system.open(hadoop_path)
        try:
            return bytes(stream.readAllBytes()).decode()
        finally:
            stream.close()

    def write_value(self, path: str, value: Any) -> None:
        system, hadoop_path = self._locate(path)
        with tempfile.TemporaryDirectory() as scratch:
            codec.write(value, local := Path(scratch) / "value")
            system.copyFromLocalFile(True, self._path_class(str(local)), hadoop_path)

    def read_value(self, path: str) -> Any:
        system, hadoop_path = self._locate(path)
        with tempfile.TemporaryDirectory() as scratch:
            system.copyToLocalFile(False, hadoop_path, self._path_class(str(local := Path(scratch) / "value")), True)
            return codec.read(local)

    def _locate(self, path: str) -> tuple[Any, Any]:
        hadoop_path = self._path_class(path)
        return hadoop_path.getFileSystem(self._hadoop_settings), hadoop_path
