"""Reads artifacts by mapping their files into memory, so that a host's processes share one copy."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from alsolike.dataset.block import Block
from alsolike.dataset.ids import Ids
from alsolike.engine import codec
from alsolike.errors import InputError
from alsolike.io.artifact_layout import (
    FOLDER_NAME,
    MANIFEST,
    PARTITION,
    ROLLED_BACK,
    ArtifactKind,
    DamagedArtifact,
    check_partitions,
    parse_manifest,
    started_at,
)
from alsolike.online.files import OutputFiles
from alsolike.scoring.user_lists import UserLists

Part = TypeVar("Part", Block, UserLists)

_LONGEST_PAGE_HEADER = 1 << 14


@dataclass(frozen=True)
class StoredArtifact:
    files: OutputFiles
    kind: ArtifactKind
    name: str

    @staticmethod
    def all(files: OutputFiles, kind: ArtifactKind) -> "list[StoredArtifact]":
        """Complete or not, oldest run first."""
        names = filter(FOLDER_NAME.fullmatch, files.names(f"_alsolike/{kind}"))
        return [StoredArtifact(files, kind, name) for name in names]

    @property
    def run(self) -> str:
        return self.name.partition("_")[0]

    @property
    def as_of(self) -> int:
        return int(self.name.partition("_")[2])

    @property
    def started(self) -> int:
        return started_at(self.run)

    @property
    def folder(self) -> str:
        return f"{self.files.root}/{self._path}"

    @property
    def is_complete(self) -> bool:
        return MANIFEST in self._sizes

    @property
    def is_rolled_back(self) -> bool:
        return ROLLED_BACK in self._sizes

    def manifest(self) -> dict[str, Any]:
        if not self.is_complete:
            raise DamagedArtifact(f"{self.folder}/{MANIFEST}", "is missing")
        return parse_manifest(self._local(MANIFEST).read_text(errors="replace"), self.folder)

    def used(self, kind: ArtifactKind) -> "StoredArtifact":
        """For a snapshot, the artifact that holds its part of that kind, which may be itself."""
        name = self.manifest()["uses"].get(kind)
        return StoredArtifact(self.files, kind, name) if name else self

    def has_value(self, name: str) -> bool:
        return any(path.startswith(f"{name}.bin") for path in self._sizes)

    def read_value(self, name: str) -> Any:
        if not (path := max((path for path in self._sizes if path.startswith(f"{name}.bin")), default=None)):
            raise DamagedArtifact(f"{self.folder}/{name}.bin", "is missing")
        try:
            return codec.read(self._local(path))
        except InputError:
            raise DamagedArtifact(f"{self.folder}/{path}") from None

    def read_shards(self, name: str) -> "MappedShards[Any]":
        found = {path: size for path, size in self._sizes.items() if PARTITION.fullmatch(path)}
        found = {path: size for path, size in found.items() if path.startswith(f"{name}/")}
        check_partitions(self.folder, name, found, self.manifest())
        payloads = (_Payload.of(self._local(path), f"{self.folder}/{path}") for path in found)
        return MappedShards([payload for payload in payloads if payload and len(payload.value.users)])

    @property
    def _path(self) -> str:
        return f"_alsolike/{self.kind}/{self.name}"

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return self.files.sizes(self._path)

    def _local(self, path: str) -> Path:
        return self.files.local(f"{self._path}/{path}")


@dataclass
class _Payload:
    """The one value of a partition's file. Its arrays are read-only and unaligned, so kernels get copies of parts."""

    path: Path
    place: str
    start: int
    data: np.ndarray[Any, Any]
    value: Any
    is_checked: bool = False

    @staticmethod
    def of(path: Path, place: str) -> "_Payload | None":
        """Parquet's readers would copy it. Uncompressed, it lies whole at the end of its column, after its length."""
        try:
            if not (footer := pq.read_metadata(path)).num_rows:
                return None
            column = footer.row_group(0).column(footer.schema.names.index("parcel"))
            with pa.memory_map(str(path)) as file:  # unlike Python's mappings, this one keeps no file descriptor
                whole = np.frombuffer(file.read_buffer(), np.uint8)
            first, stop = column.data_page_offset, column.data_page_offset + column.total_compressed_size
            header = whole[first : first + _LONGEST_PAGE_HEADER].tobytes()
            starts = (at for at in range(4, len(header)) if header[at : at + 8] in (codec.MAGIC, codec.CHECKSUMMED))
            start = next(
                first + at for at in starts if int.from_bytes(header[at - 4 : at], "little") == stop - first - at
            )
            return _Payload(path, place, start, whole[start:stop], codec.decode_unchecked(whole[start:stop]))
        except (InputError, ValueError, OSError, StopIteration):
            raise DamagedArtifact(place) from None

    def checked(self) -> Any:
        if not self.is_checked:
            try:
                codec.check_file(self.path, self.start, self.start + len(self.data))
            except InputError:
                raise DamagedArtifact(self.place) from None
            self.is_checked = True
        return self.value


class MappedShards(Generic[Part]):
    """Blocks or lists, each for a range of hashes. Finding one user reads a few pages."""

    def __init__(self, payloads: list[_Payload]) -> None:
        self._payloads = sorted(payloads, key=lambda payload: payload.value.users.hashes[0])
        self._firsts = [int(payload.value.users.hashes[0]) for payload in self._payloads]

    def check(self) -> None:
        """Checks every file now. Otherwise each is checked when it is first used, and must still exist then."""
        for payload in self._payloads:
            payload.checked()

    def find(self, text: str, hashed: int) -> tuple[Part, int] | None:
        """The part that has this id, and its row there."""
        if (number := bisect_right(self._firsts, hashed) - 1) < 0:
            return None
        part = self._payloads[number].checked()
        users: Ids = part.users
        # np.searchsorted would first copy the array, to align it.
        for row in range(bisect_left(users.hashes, np.uint64(hashed)), len(users)):
            if users.hashes[row] != hashed:
                break
            if users.text[row].as_py() == text:
                return part, row
        return None

    def largest(self) -> Part | None:
        """A copy of the largest part."""
        payload = max(self._payloads, key=lambda payload: len(payload.data), default=None)
        return codec.decode(payload.data.copy()) if payload else None
