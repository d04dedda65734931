"""Files on any file system that Spark reads."""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from alsolike.engine import codec
from alsolike.errors import InputError

T = TypeVar("T")
U = TypeVar("U")

WITHOUT_CHECKSUMS = {"fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem", "fs.file.impl.disable.cache": "true"}
"""Options with which Hadoop opens a local file that has a colon in its name. Uploads fail under them."""

_FILES_AT_ONCE = 16


def escape_glob(path: str) -> str:
    """The path as a glob that matches only itself."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


def in_parallel(function: Callable[[T], U], given: Iterable[T]) -> list[U]:
    """On threads, because an object store is slow per request but serves many at once."""
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        return list(pool.map(function, given))


class File(NamedTuple):
    path: str
    size: int
    changed_at: int


class Files:
    def __init__(self, spark: SparkSession, options: Mapping[str, object] | None = None) -> None:
        self._apache = spark._jvm.org.apache  # type: ignore[union-attr]
        self._path_class = self._apache.hadoop.fs.Path
        self._glob_class = self._apache.hadoop.fs.GlobPattern
        self._hadoop_settings = spark._jsparkSession.sessionState().newHadoopConf()
        for key, value in (options or {}).items():
            self._hadoop_settings.set(key, str(value))

    def absolute(self, path: str) -> str:
        system, hadoop_path = self._locate(path)
        return str(system.makeQualified(hadoop_path).toString())

    def exists(self, path: str) -> bool:
        system, hadoop_path = self._locate(path)
        return bool(system.exists(hadoop_path))

    def is_file(self, path: str) -> bool:
        system, hadoop_path = self._locate(path)
        return bool(system.isFile(hadoop_path))

    def size(self, path: str) -> int:
        system, hadoop_path = self._locate(path)
        return int(system.getFileStatus(hadoop_path).getLen())

    def glob(self, pattern: str) -> Iterator[str]:
        system, hadoop_path = self._locate(pattern)
        return (str(status.getPath().toString()) for status in system.globStatus(hadoop_path) or [])

    def changed_at(self, pattern: str) -> dict[str, int]:
        """The names that match, each with its time of change by the file system's clock."""
        system, hadoop_path = self._locate(pattern)
        found = system.globStatus(hadoop_path) or []
        return {str(status.getPath().getName()): int(status.getModificationTime()) * 1000 for status in found}

    def walk(self, path: str) -> Iterator[File]:
        """All files at or below the path, hidden ones too."""
        system, hadoop_path = self._locate(path)
        for status in system.listStatus(hadoop_path):
            found = str(status.getPath().toString())
            if status.isDirectory():
                try:
                    yield from self.walk(found)
                except Py4JJavaError as error:  # a store may still list a folder that has just been emptied
                    if "FileNotFoundException" not in str(error):
                        raise
            else:
                yield File(found, int(status.getLen()), int(status.getModificationTime()) * 1000)

    def entries(self, folder: str) -> dict[str, int | None]:
        """Each name in it, with its size, or None for a folder."""
        system, hadoop_path = self._locate(folder)
        found = system.listStatus(hadoop_path)
        return {str(one.getPath().getName()): None if one.isDirectory() else int(one.getLen()) for one in found}

    def expanded(self, glob: str) -> list[str]:
        """The globs that result from expanding braces that span folders."""
        return list(self._apache.hadoop.fs.GlobExpander.expand(glob))

    def matches(self, name: str, glob: str) -> bool:
        return bool(self._glob_class(glob).matches(name))

    def touch(self, path: str) -> None:
        """Writes an empty file."""
        system, hadoop_path = self._locate(path)
        system.create(hadoop_path).close()

    def delete(self, path: str) -> None:
        system, hadoop_path = self._locate(path)
        system.delete(hadoop_path, True)

    def write_text(self, path: str, text: str) -> None:
        """The file appears whole or not at all."""
        system, partial = self._locate(f"{path}.partial")
        stream = system.create(partial)
        stream.write(bytearray(text.encode()))
        stream.close()
        self.rename(f"{path}.partial", path)

    def rename(self, path: str, new_path: str) -> None:
        """`new_path` must not exist."""
        system, hadoop_path = self._locate(path)
        if not system.rename(hadoop_path, self._path_class(new_path)):
            raise OSError(f"Could not write {new_path}")

    def read_text(self, path: str) -> str:
        system, hadoop_path = self._locate(path)
        with closing(system.open(hadoop_path)) as stream:
            return bytes(stream.readAllBytes()).decode()

    def is_compressed(self, path: str) -> bool:
        return self._codecs.getCodec(self._locate(path)[1]) is not None

    def head(self, path: str, size: int) -> bytes:
        """The first bytes, decompressed if the file's name says so."""
        with closing(self._decompressed(path)) as stream:
            return self._bytes(stream, size)

    def part(self, path: str, start: int, size: int) -> bytes:
        system, hadoop_path = self._locate(path)
        with closing(system.open(hadoop_path)) as stream:
            stream.seek(start)
            return self._bytes(stream, size)

    def download(self, path: str, local: Path) -> None:
        """Decompressed if the file's name says so."""
        system, hadoop_path = self._locate(f"file:{local}")
        self._apache.hadoop.io.IOUtils.copyBytes(self._decompressed(path), system.create(hadoop_path), 1 << 16, True)

    def upload(self, local: Path, path: str) -> None:
        """Moves a file or a folder."""
        system, hadoop_path = self._locate(path)
        system.copyFromLocalFile(True, self._path_class(f"file://{local}"), hadoop_path)

    def write_value(self, path: str, value: Any) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            codec.write(value, local := Path(scratch) / "value", checksummed=True)
            self.upload(local, path)

    def read_value(self, path: str) -> Any:
        system, hadoop_path = self._locate(path)
        with tempfile.TemporaryDirectory() as scratch:
            local = Path(scratch) / "value"
            try:
                system.copyToLocalFile(False, hadoop_path, self._path_class(str(local)), True)
                return codec.read(local)
            except (InputError, Py4JJavaError) as error:
                if isinstance(error, InputError) or re.search("(Checksum|EOF)Exception", str(error)):
                    raise InputError(f"{path} {codec.DAMAGED}") from error
                raise

    @cached_property
    def _codecs(self) -> Any:
        return self._apache.hadoop.io.compress.CompressionCodecFactory(self._hadoop_settings)

    @cached_property
    def _commons(self) -> Any:
        return self._apache.commons.io.IOUtils, self._apache.commons.io.input.BoundedInputStream

    def _decompressed(self, path: str) -> Any:
        system, hadoop_path = self._locate(path)
        stream, compression = system.open(hadoop_path), self._codecs.getCodec(hadoop_path)
        return compression.createInputStream(stream) if compression else stream

    def _bytes(self, stream: Any, size: int) -> bytes:
        """By way of text, because Py4J converts bytes one at a time."""
        utilities, bounded = self._commons
        return str(utilities.toString(bounded(stream, size), "ISO-8859-1")).encode("latin-1")

    def _locate(self, path: str) -> tuple[Any, Any]:
        hadoop_path = self._path_class(f"./{path}" if re.match(r"[^/]*:(?!/)", path) else path)
        return hadoop_path.getFileSystem(self._hadoop_settings), hadoop_path
