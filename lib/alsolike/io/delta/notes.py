"""Which of our publishings a version of a Delta table holds. It needs no Spark."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from alsolike import clock

Note = dict[str, Any]
"""The user metadata of our commits: `run`, and maybe `as_of` and `before`, the version to roll back to."""

_MAINTENANCE = {"OPTIMIZE", "REORG", "VACUUM START", "VACUUM END"}
_CHANGES_OF_ROWS = {"DELETE", "UPDATE", "MERGE"}


@dataclass(frozen=True)
class Commit:
    version: int
    time: int
    operation: str
    parameters: dict[str, str | None]
    note: Note
    """Empty if another program made it."""

    @property
    def is_routine(self) -> bool:
        """Ours, or one that only moves rows between files."""
        return bool(self.note) or self.operation in _MAINTENANCE

    @property
    def keeps_properties(self) -> bool:
        return self.is_routine or self.operation in _CHANGES_OF_ROWS


def note_at(history: list[Commit], version: float = float("inf")) -> Note:
    """The note of our commit that wrote that version's rows, or {} if it has expired. Follows others' RESTOREs."""
    for commit in history:
        if commit.version <= version:
            if commit.note:
                return commit.note
            if commit.operation == "RESTORE":
                version = _restored(commit, history)
    return {}


def parse_note(text: str | None) -> Note:
    with suppress(ValueError):
        note = json.loads(text or "")
        if isinstance(note, dict) and "run" in note:
            return {"before": None, **note}
    return {}


def _restored(restore: Commit, history: list[Commit]) -> int:
    """The version that a RESTORE brought back, or -1 if that cannot be told."""
    with suppress(ValueError):
        if version := restore.parameters.get("version"):
            return int(version)
        moment = datetime.fromisoformat(restore.parameters.get("timestamp") or "")
        time = clock.parse(moment.replace(tzinfo=moment.tzinfo or UTC).isoformat())
        return next((each.version for each in history if each.version < restore.version and each.time <= time), -1)
    return -1
