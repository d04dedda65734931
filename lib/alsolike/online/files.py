"""An output folder on a local disk or an object store, read without Java."""

import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

import pyarrow.fs

from alsolike.errors import InputError, redacted, register_secrets, root_cause
from alsolike.folders import cache_folder
from alsolike.io.artifact_layout import DamagedArtifact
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
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_COMMIT = re.compile(r"\d{20}\.json")
_FILES_AT_ONCE, _BYTES_PER_REQUEST = 16, 1 << 25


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
    if not (prefix := re.match(r"file:(//(localhost(?=/))?)?", output)):
        return None if re.match(r"\w+:/", output) else Path(output).absolute()
    # Hadoop writes a path into a URL as it is, and `Path.as_uri` escapes it.
    literal, unescaped = (Path(path).absolute() for path in (output[prefix.end() :], unquote(output[prefix.end() :])))
    return unescaped if unescaped.exists() and not literal.exists() else literal


class ArrowFiles:
    def __init__(self, output: str, storage_options: Mapping[str, str] | None = None) -> None:
        options = {name.upper(): str(value) for name, value in (storage_options or {}).items() if value}
        register_secrets(os.environ, options)
        if unknown := set(options) - set(_S3_OPTIONS):
            raise InputError(f"`storage_options` has no key {unknown.pop()!r}. Choose from: {', '.join(_S3_OPTIONS)}.")
        self._fetched, self._remedy = set[Path](), ""
        self._unseen_bucket: str | None = None
        if folder := local_folder(output):
            self.root, self._copies = str(folder), None
            self._system, self._path = pyarrow.fs.LocalFileSystem(), self.root
            return
        self.root = re.sub(r"^s3[an]:", "s3:", re.sub(r"(?<![:/])/+", "/", output).rstrip("/"))
        options = _with_environment(options)
        place = f"{options.get('AWS_ENDPOINT_URL')} {self.root}"
        self._copies = cache_folder() / "online" / hashlib.sha256(place.encode()).hexdigest()[:16]
        with self._reading():
            self._system, self._path = self._connect(options)

    def _connect(self, options: Mapping[str, str]) -> tuple[Any, str]:
        if (scheme := self.root.partition(":")[0]) not in _SCHEMES:
            raise InputError(
                f"{redacted(self.root)} cannot be read without Java. Copy the output to a folder, or to one of "
                f"{', '.join(f'{each}://' for each in _SCHEMES)}."
            )
        if scheme != "s3":
            return pyarrow.fs.FileSystem.from_uri(self.root)
        if not (found := re.fullmatch(r"s3://(([\w.-]+)(/.*)?)", self.root)):
            raise InputError(
                f"{redacted(self.root)} is not like s3://bucket/folder. Keys belong in the environment, or in "
                "`storage_options`."
            )
        self._unseen_bucket, self._remedy = found[2], f" Check {', '.join(_S3_OPTIONS)}."
        return pyarrow.fs.S3FileSystem(**{_S3_OPTIONS[name]: value for name, value in options.items()}), found[1]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise InputError(redacted(f"{self.root} cannot be read: {root_cause(error)}.") + self._remedy) from None

    def names(self, folder: str) -> list[str]:
        return sorted(entry.base_name for entry in self._entries(folder, recursive=False))

    def sizes(self, folder: str) -> dict[str, int]:
        start = f"{self._path}/{folder}/"
        return {one.path.removeprefix(start): one.size for one in self._entries(folder, recursive=True) if one.is_file}

    def _entries(self, folder: str, recursive: bool) -> list[Any]:
        with self._reading():
            entries = self._system.get_file_info(pyarrow.fs.FileSelector(f"{self._path}/{folder}", True, recursive))
        if bucket := self._unseen_bucket:  # a missing one is listed like a missing folder
            with suppress(OSError):  # a policy may allow only the folder
                if not entries and self._system.get_file_info(bucket).type == pyarrow.fs.FileType.NotFound:
                    raise InputError(f"There is no bucket {bucket!r}. Check its name, and AWS_ENDPOINT_URL.")
            self._unseen_bucket = None
        return entries

    def commits(self, table: str) -> list[Commit]:
        """Not by `deltalake`, which has other rules for credentials, and finds none if the path has a # or a ?."""
        log = f"{table}/_delta_log"
        paths = [f"{log}/{name}" for name in reversed(self.names(log)) if _COMMIT.fullmatch(name)]
        with self._reading(), ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            return list(filter(None, pool.map(self._commit, paths)))

    def _commit(self, path: str) -> Commit | None:
        try:
            with self._system.open_input_stream(f"{self._path}/{path}") as file:
                actions = map(json.loads, filter(bytes.strip, file.read().splitlines()))
            info = next((action["commitInfo"] for action in actions if "commitInfo" in action), dict[str, Any]())
        except FileNotFoundError:  # it has just expired
            return None
        except ValueError:
            raise InputError(f"{redacted(self.root)}/{path} is damaged or cut short. Restore it from a copy.") from None
        return Commit(
            int(Path(path).stem),
            info.get("timestamp", 0) * 1000,
            info.get("operation", ""),
            info.get("operationParameters") or {},
            parse_note(info.get("userMetadata")),
        )

    def local(self, path: str) -> Path:
        if self._copies is None:
            return Path(self.root, path)
        self._fetched.add(copy := self._copies / path)
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            partial = self._copies / "partial"
            pyarrow.fs.copy_files(
                f"{self._path}/{path}", partial, source_filesystem=self._system, chunk_size=_BYTES_PER_REQUEST
            )
            partial.rename(copy)
        return copy

    @contextmanager
    def loading(self) -> Iterator[None]:
        """A host's processes share one copy of each file. Afterwards only the copies that this load used are left."""
        if self._copies is None:
            yield
            return
        with _locked(self._copies) as lock:
            self._fetched = {lock}
            try:
                yield
            except DamagedArtifact:
                self._fetched = {lock}  # it may be only the copy that is damaged
                raise
            finally:
                for path in sorted(self._copies.rglob("*"), reverse=True):
                    if path.is_file() and path not in self._fetched:
                        path.unlink()
                    elif path.is_dir() and not any(path.iterdir()):
                        path.rmdir()


def _with_environment(options: Mapping[str, str]) -> dict[str, str]:
    """Credentials come from one place: another key's session token would be refused."""
    ignored = _CREDENTIALS if "AWS_ACCESS_KEY_ID" in options else ()
    return {name: os.environ[name] for name in _S3_OPTIONS if os.environ.get(name) and name not in ignored} | {
        **options
    }


@contextmanager
def _locked(folder: Path) -> Iterator[Path]:
    """Yields the lock's file. Only its owner can open the folder, as it holds users' histories."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise InputError(f"The model cannot be downloaded: {error}. Set XDG_CACHE_HOME to a writable folder.") from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield Path(lock.name)
