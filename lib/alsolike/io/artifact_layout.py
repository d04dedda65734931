"""The names and manifests of artifacts, which jobs and `alsolike.online` both read. It needs no Spark."""

import json
import re
import secrets
from collections.abc import Mapping
from typing import Any, Literal

from alsolike import clock
from alsolike.errors import InputError

FORMAT = 2
ArtifactKind = Literal[
    "logs",
    "models",
    "lists",
    "carousels",
    "list_snapshots",
    "carousel_snapshots",
    "choices",
    "trials",
    "saved",
    "checkpoints",
]

RECOMMENDATIONS, RELATED_TABLE = "recommendations", "related"
SNAPSHOTS: dict[str, ArtifactKind] = {RECOMMENDATIONS: "list_snapshots", RELATED_TABLE: "carousel_snapshots"}
"""By table, the artifact that its rows can be made from again. See `jobs.publishing.snapshots`."""

MANIFEST = "manifest.json"
ROLLED_BACK = "rolled-back"
ERASURES = "erasures"
RUN = re.compile(r"\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{6}")
FOLDER_NAME = re.compile(rf"(?P<run>{RUN.pattern})_(?P<as_of>-?\d+)")
PARTITION = re.compile(r"[^/]+/part-[^/]+")


class DamagedArtifact(InputError):
    def __init__(self, path: str, fault: str = "is damaged or cut short") -> None:
        super().__init__(f"{path} {fault}. Delete that artifact's folder, and run the job that wrote it again.")


class _Manifest(dict[str, Any]):
    path = ""

    def __missing__(self, key: str) -> Any:
        raise DamagedArtifact(self.path, f"is damaged: it has no {key!r}")


def parse_manifest(text: str, folder: str) -> dict[str, Any]:
    path = f"{folder}/{MANIFEST}"
    try:
        manifest = _Manifest(json.loads(text))
    except (ValueError, TypeError):
        raise DamagedArtifact(path) from None
    manifest.path = path
    if not isinstance(manifest["format"], int):
        raise DamagedArtifact(path)
    check_format(manifest["format"], folder)
    return manifest


def check_partitions(folder: str, name: str, found: Mapping[str, int], manifest: Mapping[str, Any]) -> None:
    """Raises unless every partition of the shards `name` that the manifest lists was found, with its size."""
    listed = manifest.get("parcels") or found  # format 1 lists none
    if not isinstance(listed, dict):
        raise DamagedArtifact(f"{folder}/{MANIFEST}")
    for path in sorted({*found, *(path for path in listed if path.startswith(f"{name}/"))}) or [name]:
        if path not in found:
            raise DamagedArtifact(f"{folder}/{path}", "is missing")
        if not found[path] or found[path] != listed.get(path):
            raise DamagedArtifact(f"{folder}/{path}")


def has_shards(manifest: Mapping[str, Any], name: str) -> bool:
    return any(path.startswith(f"{name}/") for path in manifest.get("parcels", ()))


def check_format(found: int, place: str) -> None:
    if found > FORMAT:
        raise InputError(f"{place} was written by a newer alsolike. Upgrade this one.")


def new_run_id(started: int | None = None) -> str:
    """Sorts by time."""
    return f"{clock.to_datetime(started or clock.now()):%Y%m%dT%H%M%S.%fZ}-{secrets.token_hex(3)}"


def started_at(run: str) -> int:
    return clock.parse(run.partition("-")[0])


def is_same_run(first: str, second: str) -> bool:
    """By their start times, which is all that `erase` keeps of a run's id when it rewrites an artifact."""
    return first.partition("-")[0] == second.partition("-")[0]
