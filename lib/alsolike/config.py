"""Loading a config file. Its sections are declared beside the code that they steer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from alsolike.errors import InputError
from alsolike.pipeline.job import Config

_LARGEST_FILE_BYTES = 1 << 20


def load_config(path: Path, overrides: Sequence[str] = ()) -> Config:
    """`overrides` are `key=value`, with dots in a nested key and YAML as the value."""
    if not path.is_file():
        raise InputError(f"There is no config file at {path}.")
    if path.stat().st_size > _LARGEST_FILE_BYTES:
        raise InputError(f"{path} is over 1 MiB, which is too large for a config. Is it the log?")
    given = _parsed(path.read_bytes(), str(path))
    if not isinstance(given, dict):
        raise InputError(f"{path} is not a config. It needs at least the keys `events` and `output`.")
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"--set {override} lacks a value. Write --set key=value.")
        # Spark's own keys have dots in them.
        parts = key.split(".", 1) if key.startswith("spark.") else key.split(".")
        given = _with(given, parts, _parsed(value, f"--set {key}"))
    try:
        return Config.model_validate(given)
    except ValidationError as error:
        raise InputError(f"{path}: " + " ".join(map(_explained, error.errors()))) from None


def _parsed(text: bytes | str, origin: str) -> Any:
    try:
        # YAML 1.2, in which `no` is text and a key cannot silently override its twin.
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        cause = " ".join(str(error).partition("To suppress")[0].split())
        raise InputError(f"{origin} is not valid YAML: {cause}") from None


def _with(section: Any, key: list[str], value: Any) -> Any:
    if not key:
        return value
    first, *rest = key
    if isinstance(section, list):
        if not first.isdigit() or int(first) >= len(section):
            raise InputError(f"--set needs a position from 0 to {len(section) - 1} in a list, not {first!r}.")
        return [_with(part, rest, value) if number == int(first) else part for number, part in enumerate(section)]
    if not isinstance(section, dict):
        section = {"type": section} if isinstance(section, str) else {}
    return section | {first: _with(section.get(first), rest, value)}


def _explained(problem: Any) -> str:
    key = ".".join(str(part) for part in problem["loc"] if part != 0 and str(part).replace("_", "").isalnum())
    message = "this key is required" if problem["type"] == "missing" else problem["msg"].removeprefix("Value error, ")
    return (f"in `{key}`, " if key else "") + message[0].lower() + message[1:] + ("" if message[-1] in ".?" else ".")
