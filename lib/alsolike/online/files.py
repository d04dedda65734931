"""An output folder on a local disk or an object store, read without Java."""

import fcntl
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import pyarrow.fs
from deltalake import DeltaTable

from alsolike.errors import InputError, redacted, register_secrets
from alsolike.folders import cache_folder
from alsolike.io.delta.notes import Commit, parse_note

_S3_OPTIONS = {
    "AWS_ACCESS_KEY_ID": "access_key",
    "AWS_SECRET_ACCESS_KEY": "secret_key",
    "AWS_SESSION_TOKEN": "session_token",
    "AWS_REGION": "region",
    "AWS_ENDPOINT_URL": "endpoint_override",
}
"""The variables that AWS's own tools read, with Arrow's name for each."""
_SCHEMES = ("s3", "gs", "abfs", "abfss")


class OutputFiles(Protocol):
    """Paths are relative to `root`."""

    @property
    def root(self) -> str: ...

    def names(self, folder: str) -> list[str]:
        """Sorted, and empty if the folder is missing."""

    def sizes(self, folder: str) -> dict[str, int]:
        """Of all files below the folder, by their paths within it."""

    def commits(self, table: str) -> list[Commit]:
        """Newest first."""

    def local(self, path: str) -> Path:
        """The file, or a copy on this host. Call it within `loading`."""

    def loading(self) -> AbstractContextManager[None]: ...


def local_folder(output: str) -> Path | None:
    """None for a URL of another file system."""
    path = re.sub(r"^file:(//)?", "", output)
    return None if re.match(r"\w+:/", path) else Path(path).absolute()


class ArrowFiles:
    def __init__(self, output: str, storage_options: Mapping[str, str] | None = None) -> None:
        self._options, self._fetched = (
            {name.upper(): value for name, value in (storage_options or {}).items()},
            set[Path](),
        )
        register_secrets(os.environ, self._options)
        if unknown := set(self._options) - set(_S3_OPTIONS):
            raise InputError(f"`storage_options` has no key {unknown.pop()!r}. Choose from: {', '.join(_S3_OPTIONS)}.")
        if folder := local_folder(output):
            self.root, self._copies = str(folder), None
            self._system, self._path = pyarrow.fs.LocalFileSystem(), self.root
            return
        self.root = re.sub(r"^s3[an]:", "s3:", output.rstrip("/"))
        self._copies = cache_folder() / "online" / hashlib.sha256(self.root.encode()).hexdigest()[:16]
        self._system, self._path = self._connect()

    def _connect(self) -> tuple[Any, str]:
        if (scheme := urlsplit(self.root).scheme) not in _SCHEMES:
            raise InputError(
                f"{redacted(self.root)} cannot be read without Java. Copy the output to a folder, or to one of "
                f"{', '.join(f'{each}://' for each in _SCHEMES)}."
            )
        if scheme != "s3":
            return pyarrow.fs.FileSystem.from_uri(self.root)
        given = {name: os.environ[name] for name in _S3_OPTIONS if name in os.environ} | self._options
        if given.get("AWS_ENDPOINT_URL", "").startswith("http:"):
            self._options["AWS_ALLOW_HTTP"] = "true"
        arguments = {_S3_OPTIONS[name]: value for name, value in given.items()}
        return pyarrow.fs.S3FileSystem(**arguments), self.root.removeprefix("s3://")

    def names(self, folder: str) -> list[str]:
        return sorted(entry.base_name for entry in self._entries(folder, recursive=False))

    def sizes(self, folder: str) -> dict[str, int]:
        start = f"{self._path}/{folder}/"
        return {one.path.removeprefix(start): one.size for one in self._entries(folder, recursive=True) if one.is_file}

    def _entries(self, folder: str, recursive: bool) -> list[Any]:
        try:
            return self._system.get_file_info(pyarrow.fs.FileSelector(f"{self._path}/{folder}", True, recursive))
        except OSError as error:
            raise InputError(redacted(f"{self.root} cannot be read: {error}")) from None

    def commits(self, table: str) -> list[Commit]:
        place = f"{self.root}/{table}" if self._copies else Path(self.root, table).as_uri()
        return [
            Commit(
                each["version"],
                each.get("timestamp", 0) * 1000,
                each.get("operation", ""),
                each.get("operationParameters") or {},
                parse_note(each.get("userMetadata")),
            )
            for each in DeltaTable(place, storage_options=self._options or None).history()
        ]

    def local(self, path: str) -> Path:
        if self._copies is None:
            return Path(self.root, path)
        self._fetched.add(copy := self._copies / path)
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            partial = self._copies / "partial"
            pyarrow.fs.copy_files(f"{self._path}/{path}", str(partial), source_filesystem=self._system)
            partial.rename(copy)
        return copy

    @contextmanager
    def loading(self) -> Iterator[None]:
        """A host's processes share one copy of each file. Afterwards only the copies that this load used are left."""
        if self._copies is None:
            yield
            return
        self._copies.mkdir(0o700, parents=True, exist_ok=True)
        with (self._copies / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._fetched = {Path(lock.name)}
            try:
                yield
            except InputError:
                self._fetched = {Path(lock.name)}  # a download may have been damaged
                raise
            finally:
                for path in sorted(self._copies.rglob("*"), reverse=True):
                    if path.is_file() and path not in self._fetched:
                        path.unlink()
                    elif path.is_dir() and not any(path.iterdir()):
                        path.rmdir()
