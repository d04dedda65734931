"""Ids as a caller writes them: text or whole numbers, alone or in any kind of list."""

import re
import reprlib
from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Integral
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

from alsolike.dataset.ids import LONGEST_ID_BYTES, WHOLE_NUMBER_AS_FLOAT

_LARGEST_EXACT_FLOAT = 2**53


def _as_text(given: Any) -> Any:
    given = format(given, "f") if isinstance(given, Decimal) else given
    if isinstance(given, str):
        return re.sub(WHOLE_NUMBER_AS_FLOAT, r"\1", given) if given.endswith("0") else given
    is_whole_float = isinstance(given, float) and given.is_integer() and abs(given) < _LARGEST_EXACT_FLOAT
    if isinstance(given, bool) or not (isinstance(given, Integral) or is_whole_float):
        raise ValueError(f"an id is text or a whole number, not {reprlib.repr(given)}.")
    return str(int(given))


def as_values(given: Any) -> Any:
    """A list from an array, a set or a Series, or from one value."""
    if hasattr(given, "columns"):
        raise ValueError("give a list, or one column of the table.")
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping) else [given]


_TEXT_SCHEMA = {"type": "string", "minLength": 1, "maxLength": LONGEST_ID_BYTES}
Id = Annotated[
    str,
    Field(min_length=1, max_length=LONGEST_ID_BYTES),
    BeforeValidator(_as_text),
    WithJsonSchema({"anyOf": [_TEXT_SCHEMA, {"type": "integer"}]}),
]
IdList = Annotated[list[Id], BeforeValidator(as_values)]
