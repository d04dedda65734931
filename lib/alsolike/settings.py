"""The base of every config section, and the units that they share."""

import ast
import inspect
import re
from datetime import timedelta
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, ValidationError, model_validator

from alsolike.errors import InputError, suggest

_UNIT_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}
_LONGEST_SECONDS = 1_000 * 365 * 86_400


class Settings(BaseModel):
    """Frozen, and strict about unknown keys. A field's docstring is its entry in the config reference."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys_and_booleans(cls, given: Any) -> Any:
        for key, value in given.items() if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
            if isinstance(value, bool) and cls.model_fields[key].annotation in (int, float, int | None, float | None):
                raise ValueError(f"in `{key}`, a number is needed, not {str(value).lower()}.")
        return given


@cache
def field_docs(section: type[Settings]) -> dict[str, str]:
    """The docstring of each field. pydantic would read them at import, which takes a third of a second."""
    found: dict[str, str] = {}
    for owner in reversed(section.__mro__):
        body = ast.parse(inspect.getsource(owner)).body[0] if issubclass(owner, Settings) else None
        for field, doc in pairwise(getattr(body, "body", [])):
            match field, doc:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = " ".join(text.split())
    return {name: found.get(name, "") for name in section.model_fields}


def parse_duration(given: Any) -> timedelta:
    if isinstance(given, timedelta):
        return given
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([wdhms])", str(given).strip())
    if not match or not 1 <= (seconds := float(match[1]) * _UNIT_SECONDS[match[2]]) <= _LONGEST_SECONDS:
        raise ValueError(f"{given!r} is not a duration. Write a positive number and a unit: 90s, 30m, 2h, 14d or 4w.")
    return timedelta(seconds=round(seconds))


def format_duration(duration: timedelta) -> str:
    seconds = round(duration.total_seconds())
    unit = next(unit for unit in "dhms" if seconds % _UNIT_SECONDS[unit] == 0)
    return f"{seconds // _UNIT_SECONDS[unit]}{unit}"


def as_list(given: Any) -> Any:
    return given if given is None or isinstance(given, list | tuple) else [given]


Duration = Annotated[timedelta, BeforeValidator(parse_duration), PlainSerializer(format_duration, when_used="json")]
OneOrMore = BeforeValidator(as_list)

Section = TypeVar("Section", bound=Settings)


def validated(section: type[Section], given: Any, origin: str) -> Section:
    try:
        return section.model_validate(given)
    except ValidationError as error:
        raise InputError(f"{origin}: " + " ".join(map(_error_message, error.errors()))) from None


def overridden(section: Any, key: list[str], value: Any) -> Any:
    """Raw settings with one nested key changed."""
    if not key:
        return value
    first, *rest = key
    if isinstance(section, list):
        if not first.isdigit() or int(first) >= len(section):
            raise InputError(f"A key needs a position from 0 to {len(section) - 1} in a list, not {first!r}.")
        return [overridden(part, rest, value) if number == int(first) else part for number, part in enumerate(section)]
    if not isinstance(section, dict):
        section = {"type": section} if isinstance(section, str) else {}
    return section | {first: overridden(section.get(first), rest, value)}


def _error_message(problem: Any) -> str:
    key = ".".join(str(part) for part in problem["loc"] if part != 0 and str(part).replace("_", "").isalnum())
    message = "this key is required" if problem["type"] == "missing" else problem["msg"].removeprefix("Value error, ")
    return (f"in `{key}`, " if key else "") + message[0].lower() + message[1:] + ("" if message[-1] in ".?" else ".")
