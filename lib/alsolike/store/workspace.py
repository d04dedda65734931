"""What one job leaves for the next, under `output/_alsolike`.

Each step writes into a folder of its own, named after its run and its `as_of`. The step exists once its manifest
does, which is written last, so no job ever reads half of one.
"""

import hashlib
import json
import re
import secrets
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from pyspark.sql import SparkSession

from alsolike import clock
from alsolike.engine.on_spark import OnSpark, on_spark
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.settings import Duration, Settings
from alsolike.store.files import Files, literal

FORMAT = 2
Kind = Literal["logs", "models", "lists", "carousels", "choices", "trials", "saved", "checkpoints"]

_MANIFEST = "manifest.json"
_ERASURES = "erasures"
_LONGEST_JOB = timedelta(days=1)
_RUN = re.compile(r"\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{6}")
_FOLDER_NAME = re.compile(rf"(?P<run>{_RUN.pattern})_(?P<as_of>-?\d+)")
_ONE_PARCEL_A_FILE = {"maxRecordsPerFile": "1", "compression": "none", "parquet.enable.dictionary": "false"}


class Retention(Settings):
    lists: Duration = timedelta(days=30)
    """How long after their horizon earlier lists stay available to `evaluate`, counted from when they were made.
    A table that has not been written for this long, such as `predicted_ratings`, loses the users who have no list."""
    models: Duration = timedelta(days=30)
    """How long earlier models and `tune`'s trials stay. For a model, from when `refresh.model` last chose it."""
    choice: Duration = timedelta(days=30)
    """How long `auto` uses its choice again, counted in `as_of`, unless the config changes."""
    logs: Duration = timedelta(days=2)
    """How long earlier prepared logs stay."""
    versions: Duration = timedelta(days=7)
    """How long a table's version stays after it is replaced, for `rollback` and for readers that are under way."""
    report: Duration = timedelta(days=30)
    """How long `report.html` stays, which shows some users' histories."""


def check_format(found: int, place: str) -> None:
    if found > FORMAT:
        raise InputError(f"{place} was written by a newer alsolike. Upgrade this one.")


def new_run_id(started: int | None = None) -> str:
    """Sorts by time."""
    return f"{clock.to_datetime(started or clock.now()):%Y%m%dT%H%M%S.%fZ}-{secrets.token_hex(3)}"


def _erasures(files: Files, root: str) -> list[str]:
    return list(filter(_RUN.fullmatch, files.changed_at(f"{literal(root)}/{_ERASURES}/*")))


def _check_no_erasure(files: Files, root: str, run: str) -> None:
    if any(erasure > run for erasure in _erasures(files, root)):
        raise InputError(
            "Users were erased while this job ran, and it may have read their events, so it published nothing. "
            "Run it again, starting with `prepare`."
        )


@dataclass(frozen=True)
class Step:
    spark: SparkSession
    files: Files
    folder: str
    run: str
    as_of: int

    def write_value(self, name: str, value: Any) -> None:
        self.files.write_value(f"{self.folder}/{name}.bin", value)

    def read_value(self, name: str) -> Any:
        return self.files.read_value(max(self._editions(name), default=f"{self.folder}/{name}.bin"))

    def replace_value(self, name: str, value: Any) -> None:
        """In a complete step. The new file has a later name, so there is a whole one at every moment."""
        earlier = self._editions(name)
        self.files.write_value(partial := f"{self.folder}/{name}.partial", value)
        self.files.rename(partial, f"{self.folder}/{name}.bin-{new_run_id()}")
        for path in earlier:
            self.files.delete(path)

    def _editions(self, name: str) -> list[str]:
        return list(self.files.glob(f"{literal(self.folder)}/{name}.bin*"))

    def write_shards(self, name: str, shards: Shards[Any]) -> None:
        on_spark(shards).parcels().write.options(**_ONE_PARCEL_A_FILE).parquet(f"{self.folder}/{name}")

    def read_shards(self, name: str, count: int | None = None) -> Shards[Any]:
        parcels = self.spark.read.schema("key long, parcel binary").parquet(literal(f"{self.folder}/{name}"))
        return OnSpark.of_parcels(parcels, count)

    def complete(self, manifest: dict[str, Any]) -> None:
        text = json.dumps({"format": FORMAT, "as_of": clock.show(self.as_of), **manifest}, indent=1)
        self.files.write_text(f"{self.folder}/{_MANIFEST}", text)
        try:  # only now, as an erasure that begins later finds a complete step
            _check_no_erasure(self.files, self.folder.rsplit("/", 2)[0], self.run)
        except InputError:
            self.delete()
            raise

    def complete_as(self, original: "Step") -> None:
        self.files.write_text(f"{self.folder}/{_MANIFEST}", json.dumps(original.manifest(), indent=1))

    def manifest(self) -> dict[str, Any]:
        manifest: dict[str, Any] = json.loads(self.files.read_text(f"{self.folder}/{_MANIFEST}"))
        check_format(manifest["format"], self.folder)
        return manifest

    @property
    def name(self) -> str:
        return self.folder.rpartition("/")[2]

    @property
    def started(self) -> int:
        return clock.parse(self.run.partition("-")[0])

    def mark_chosen(self, reference: str) -> None:
        self.files.touch(f"{self.folder}/chosen-{_digest(reference)}")

    def last_chosen(self, reference: str | None = None) -> int:
        """When it was last chosen by this reference, or by any; 0 if never."""
        marks = self.files.changed_at(f"{literal(self.folder)}/chosen-{_digest(reference) if reference else '*'}")
        return max(marks.values(), default=0)

    def delete(self) -> None:
        """The manifest goes first, so that no job reads what is left."""
        self.files.delete(f"{self.folder}/{_MANIFEST}")
        self.files.delete(self.folder)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Workspace:
    def __init__(self, spark: SparkSession, output: str) -> None:
        self._spark, self._files = spark, Files(spark)
        self._root = f"{self._files.absolute(output)}/_alsolike"

    def begin(self, kind: Kind, run: str, as_of: int) -> Step:
        return Step(self._spark, self._files, f"{self._root}/{kind}/{run}_{as_of}", run, as_of)

    def steps(self, kind: Kind) -> list[Step]:
        """The complete ones, in the order in which they were started."""
        manifests = self._files.glob(f"{literal(self._root)}/{kind}/*/{_MANIFEST}")
        return self._parsed(kind, [path.split("/")[-2] for path in manifests])

    def begun(self, kind: Kind) -> list[Step]:
        """Complete or not."""
        return self._parsed(kind, list(self._files.changed_at(f"{literal(self._root)}/{kind}/*")))

    def clean_up(self, kind: Kind, after: timedelta) -> None:
        """Deletes steps that were started and chosen longer ago. The last one and the one newest in time stay.

        An incomplete one may be a running job's, and stays for at least a day.
        """
        complete = self.steps(kind)
        needed = complete[-1:] + sorted(complete, key=lambda step: step.as_of)[-1:]
        for step in self.begun(kind):
            before = clock.now() - clock.micros(after if step in complete else max(after, _LONGEST_JOB))
            if step not in needed and step.started < before and step.last_chosen() < before:
                step.delete()

    def begin_erasure(self) -> str:
        """From now on, runs that started before the returned id can neither complete a step nor publish."""
        earlier = _erasures(self._files, self._root)
        self._files.touch(f"{self._root}/{_ERASURES}/{(erasure := new_run_id())}")
        for name in earlier:
            self._files.delete(f"{self._root}/{_ERASURES}/{name}")
        return erasure

    def check_no_erasure(self, run: str) -> None:
        _check_no_erasure(self._files, self._root, run)

    def _parsed(self, kind: Kind, folder_names: list[str]) -> list[Step]:
        matches = filter(None, map(_FOLDER_NAME.fullmatch, sorted(folder_names)))
        return [self.begin(kind, match["run"], int(match["as_of"])) for match in matches]
