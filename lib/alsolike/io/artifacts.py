"""What one job leaves for the next, under `output/_alsolike`.

Each artifact is a folder, named after its run and its `as_of`. Its manifest is written last and marks it complete,
so no job ever reads half of one.
"""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, cast

from pyspark.sql import SparkSession

from alsolike import clock
from alsolike.engine.on_spark import OnSpark, on_spark
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.io.artifact_layout import (
    ERASURES,
    FOLDER_NAME,
    FORMAT,
    MANIFEST,
    PARTITION,
    ROLLED_BACK,
    RUN,
    SNAPSHOTS,
    ArtifactKind,
    DamagedArtifact,
    check_partitions,
    new_run_id,
    parse_manifest,
    started_at,
)
from alsolike.io.files import Files, escape_glob
from alsolike.settings import Duration, Settings

_UNFINISHED = "erasing"
_LONGEST_JOB = timedelta(days=1)
_PAYLOAD_COLUMNS = "key long, parcel binary"
_ONE_PARTITION_A_FILE = {"maxRecordsPerFile": "1", "compression": "none", "parquet.enable.dictionary": "false"}


class Retention(Settings):
    lists: Duration = timedelta(days=30)
    """How long after their horizon earlier lists stay available to `evaluate`, counted from when they were made.
    A table that has not been written for this long, such as `predicted_ratings`, loses the users who have no list."""
    models: Duration = timedelta(days=30)
    """How long earlier models and `tune`'s trials stay. A model's age restarts when `refresh.model` selects it."""
    choice: Duration = timedelta(days=30)
    """How long `auto` reuses its choice of model, measured by `as_of`. A change to the config ends that sooner."""
    logs: Duration = timedelta(days=2)
    """How long earlier prepared logs stay. Unless this is set, one that was published stays as long as its tables'
    `versions`, so that `serve` and `show` can follow a rollback."""
    versions: Duration = timedelta(days=7)
    """How long a table's version stays after it is replaced, for `rollback` and for readers that are under way.
    Delta counts it in whole hours."""
    report: Duration = timedelta(days=30)
    """How long `report.html` stays, which shows some users' histories."""

    @property
    def snapshots(self) -> timedelta:
        """A snapshot holds on to its log and its model, so it must not outlast what the user allows for those."""
        return min(self.versions, self.models, self.logs if "logs" in self.model_fields_set else self.versions)


def _erasures(files: Files, root: str) -> list[str]:
    return list(filter(RUN.fullmatch, files.changed_at(f"{escape_glob(root)}/{ERASURES}/*")))


def last_erasure(files: Files, output: str) -> str:
    return max(_erasures(files, f"{output}/_alsolike"), default="")


def _check_no_erasure(files: Files, root: str, run: str) -> None:
    if any(erasure > run for erasure in _erasures(files, root)):
        raise InputError(
            "Users were erased while this job ran, and it may have read their events, so it published nothing. "
            "Run it again, starting with `prepare`."
        )


@dataclass(frozen=True)
class Artifact:
    spark: SparkSession
    files: Files
    folder: str
    run: str
    as_of: int

    def write_value(self, name: str, value: Any) -> None:
        self.files.write_value(f"{self.folder}/{name}.bin", value)

    def read_value(self, name: str) -> Any:
        return self.files.read_value(max(self._value_files(name), default=f"{self.folder}/{name}.bin"))

    def has_value(self, name: str) -> bool:
        return bool(self._value_files(name))

    def replace_value(self, name: str, value: Any) -> None:
        """For a complete artifact. The new file's name sorts later, so readers always find a whole one."""
        earlier = self._value_files(name)
        self.files.write_value(partial := f"{self.folder}/{name}.partial", value)
        self.files.rename(partial, f"{self.folder}/{name}.bin-{new_run_id()}")
        for path in earlier:
            self.files.delete(path)

    def _value_files(self, name: str) -> list[str]:
        return list(self.files.glob(f"{escape_glob(self.folder)}/{name}.bin*"))

    def write_shards(self, name: str, shards: Shards[Any]) -> None:
        try:
            payloads = on_spark(shards).payloads(checksummed=True)
            payloads.write.options(**_ONE_PARTITION_A_FILE).parquet(f"{self.folder}/{name}")
        except Exception:
            with suppress(Exception):  # an erasure may have deleted the folder while tasks kept writing
                self.delete()
            raise

    def read_shards(self, name: str, count: int | None = None) -> Shards[Any]:
        check_partitions(self.folder, name, self._partition_sizes(name), self.manifest())
        payloads = self.spark.read.schema(_PAYLOAD_COLUMNS).parquet(escape_glob(f"{self.folder}/{name}"))
        return OnSpark.of_payloads(payloads, count)

    def readable_shards(self) -> Shards[Any]:
        """Every partition that can be read, even of an incomplete or damaged artifact."""
        paths = [escape_glob(file.path) for file in self.files.walk(self.folder) if file.path.endswith(".parquet")]
        reader = self.spark.read.schema(_PAYLOAD_COLUMNS).options(ignoreCorruptFiles=True, ignoreMissingFiles=True)
        return OnSpark.of_payloads(reader.parquet(*paths), None)

    def _partition_sizes(self, name: str = "*") -> dict[str, int]:
        folders = self.files.glob(f"{escape_glob(self.folder)}/{name}")
        found = (file for folder in folders for file in self.files.walk(folder))
        sizes = {file.path.removeprefix(f"{self.folder}/"): file.size for file in found}
        return {path: size for path, size in sizes.items() if PARTITION.fullmatch(path)}

    def complete(self, manifest: dict[str, Any]) -> None:
        self._write_manifest({"format": FORMAT, "as_of": clock.show(self.as_of), **manifest})
        try:  # only now, as an erasure that begins later finds a complete artifact
            _check_no_erasure(self.files, self.folder.rsplit("/", 2)[0], self.run)
        except InputError:
            self.delete()
            raise

    def complete_as(self, original: "Artifact", **changes: Any) -> None:
        if self.files.exists(f"{original.folder}/{ROLLED_BACK}"):
            self.mark_rolled_back()
        self._write_manifest(original.manifest() | changes)

    def _write_manifest(self, manifest: dict[str, Any]) -> None:
        listed = {"parcels": self._partition_sizes()}
        self.files.write_text(f"{self.folder}/{MANIFEST}", json.dumps({**manifest, **listed}, indent=1))

    def manifest(self) -> dict[str, Any]:
        path = f"{self.folder}/{MANIFEST}"
        try:
            return parse_manifest(self.files.read_text(path), self.folder)
        except Exception as error:
            if isinstance(error, ValueError) or re.search("ChecksumException|EOFException", str(error)):
                raise DamagedArtifact(path) from None
            raise

    @property
    def name(self) -> str:
        return self.folder.rpartition("/")[2]

    @property
    def kind(self) -> ArtifactKind:
        return cast(ArtifactKind, self.folder.split("/")[-2])

    @property
    def started(self) -> int:
        return started_at(self.run)

    def mark_rolled_back(self) -> None:
        self.files.touch(f"{self.folder}/{ROLLED_BACK}")

    def mark_chosen(self, reference: str) -> None:
        self.files.touch(f"{self.folder}/chosen-{_digest(reference)}")

    def last_chosen(self, reference: str | None = None) -> int:
        """When it was last chosen by this reference, or by any; 0 if never."""
        marks = self.files.changed_at(f"{escape_glob(self.folder)}/chosen-{_digest(reference) if reference else '*'}")
        return max(marks.values(), default=0)

    def delete(self) -> None:
        """The manifest goes first, so that no job reads what is left."""
        self.files.delete(f"{self.folder}/{MANIFEST}")
        self.files.delete(self.folder)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Workspace:
    def __init__(self, spark: SparkSession, output: str) -> None:
        self._spark, self._files = spark, Files(spark)
        self.output = self._files.absolute(output)
        self._root = f"{self.output}/_alsolike"

    def begin(self, kind: ArtifactKind, run: str, as_of: int) -> Artifact:
        return Artifact(self._spark, self._files, f"{self._root}/{kind}/{run}_{as_of}", run, as_of)

    def named(self, kind: ArtifactKind, name: str) -> Artifact:
        """Raises if it is gone."""
        if found := [artifact for artifact in self.artifacts(kind, rolled_back=True) if artifact.name == name]:
            return found[0]
        raise DamagedArtifact(f"{self._root}/{kind}/{name}", "is missing")

    def artifacts(self, kind: ArtifactKind, rolled_back: bool = False) -> list[Artifact]:
        """The complete artifacts, oldest run first. With `rolled_back`, also those that were rolled back."""
        marks = self._files.glob(f"{escape_glob(self._root)}/{kind}/*/{{{MANIFEST},{ROLLED_BACK}}}")
        found = {(path.split("/")[-2], path.split("/")[-1]) for path in marks}
        complete = [name for name, mark in found if mark == MANIFEST]
        return self._parsed(kind, [name for name in complete if rolled_back or (name, ROLLED_BACK) not in found])

    def all_artifacts(self, kind: ArtifactKind) -> list[Artifact]:
        """Complete and incomplete ones."""
        return self._parsed(kind, list(self._files.changed_at(f"{escape_glob(self._root)}/{kind}/*")))

    def clean_up(self, kind: ArtifactKind, after: timedelta, current: Callable[[], list[Artifact]]) -> None:
        """Deletes artifacts that were started, and last chosen, more than `after` ago.

        Among `current()`, which is lazy because it reads the tables, the last written and the latest `as_of` are kept.
        So is whatever a snapshot uses. An incomplete artifact may belong to a running job, and stays at least a day.
        """
        complete = self.artifacts(kind, rolled_back=True)

        def is_old(artifact: Artifact) -> bool:
            before = clock.now() - clock.micros(after if artifact in complete else max(after, _LONGEST_JOB))
            return artifact.started < before and artifact.last_chosen() < before

        if old := list(filter(is_old, self.all_artifacts(kind))):
            artifacts = current()
            needed = {each.name for each in artifacts[-1:] + sorted(artifacts, key=lambda each: each.as_of)[-1:]}
            needed |= self._used_by_snapshots(kind)
            for artifact in old:
                if artifact.name not in needed:
                    artifact.delete()

    def _used_by_snapshots(self, kind: ArtifactKind) -> set[str]:
        used = set()
        for snapshot in (each for own in SNAPSHOTS.values() for each in self.artifacts(own, rolled_back=True)):
            with suppress(DamagedArtifact):
                used.add(snapshot.manifest()["uses"].get(kind, ""))
        return used

    def begin_erasure(self) -> str:
        """From now on, runs that started before the returned id can neither complete an artifact nor publish."""
        earlier = _erasures(self._files, self._root)
        self._files.touch(f"{self._root}/{ERASURES}/{(erasure := new_run_id())}")
        for name in earlier:
            self._files.delete(f"{self._root}/{ERASURES}/{name}")
        return erasure

    def being_erased(self, users: list[str]) -> set[str]:
        """The users, among these, whose erasure was interrupted."""
        marks = self._files.changed_at(f"{escape_glob(self._root)}/{_UNFINISHED}/*")
        return {user for user in users if _digest(user) in marks}

    def mark_being_erased(self, users: list[str], ended: bool = False) -> None:
        for user in users:
            (self._files.delete if ended else self._files.touch)(f"{self._root}/{_UNFINISHED}/{_digest(user)}")

    def check_no_erasure(self, run: str) -> None:
        _check_no_erasure(self._files, self._root, run)

    def _parsed(self, kind: ArtifactKind, folder_names: list[str]) -> list[Artifact]:
        matches = filter(None, map(FOLDER_NAME.fullmatch, sorted(folder_names)))
        return [self.begin(kind, match["run"], int(match["as_of"])) for match in matches]
