"""Reading a config file and `--set` as plain values. It needs no Spark."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from alsolike.errors import InputError
from alsolike.settings import overridden

_LARGEST_FILE_BYTES = 1 << 20
_MOST_VALUES = 100_000


def read_config(path: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """`overrides` are `key=value`, with dots in a nested key and YAML as the value."""
    if not path.is_file():
        raise InputError(f"There is no config file at {path}.")
    if path.stat().st_size > _LARGEST_FILE_BYTES:
        raise InputError(f"{path} is over 1 MiB, which is too large for a config. Is it the log?")
    given = _parsed(path.read_bytes(), str(path))
    if not isinstance(given, dict):
        raise InputError(f"{path} is not a config. It needs at least the keys `events` and `output`.")
    return with_overrides(given, overrides)


def with_overrides(given: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"--set {override} lacks a value. Write --set key=value.")
        # Spark's own keys have dots in them.
        parts = key.split(".", 1) if key.startswith("spark.") else key.split(".")
        given = overridden(given, parts, _parsed(value, f"--set {key}"))
    return given


def _parsed(text: bytes | str, origin: str) -> Any:
    try:
        # YAML 1.2, in which `no` is a string and a duplicate key is an error.
        parsed = YAML(typ="safe", pure=True).load(text)
    except RecursionError:
        raise InputError(f"{origin} is nested too deeply for a config.") from None
    except (YAMLError, ValueError) as error:
        cause = " ".join(str(error).partition("To suppress")[0].split())
        raise InputError(f"{origin} is not valid YAML: {cause}") from None
    values = [parsed]
    for value in values:  # an alias counts each time, as that is what validating it costs
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
        if len(values) > _MOST_VALUES:
            raise InputError(f"{origin} holds over {_MOST_VALUES:,} values, which is too many for a config.")
    return parsed
