"""What can be asked of a model, in Python and over HTTP alike, and the limits on it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    GetPydanticSchema,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    WithJsonSchema,
    model_validator,
)
from pydantic_core.core_schema import custom_error_schema

from alsolike.dataset.given_ids import Id, as_values
from alsolike.errors import InputError
from alsolike.settings import Settings

LONGEST_LIST = 10_000
MOST_IDS = 10_000
"""In a history, in `exclude`, or to rank."""
LARGEST_CART = 1_000
_MOST_COLUMNS, _MOST_VALUES, _LONGEST_TEXT = 20, 1_000, 1_000
_LARGEST_NUMBER = 2**63


class RequestError(InputError):
    """A request that is well formed, and that this model cannot answer."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(f"In `{field}`, {message}")
        self.field = field


def _plain(given: Any) -> Any:
    """NumPy's and pandas' values as Python's, and their NaN and NaT as None."""
    if isinstance(given, np.generic):
        given = (given.astype("datetime64[us]") if isinstance(given, np.datetime64) else given).item()
    return None if isinstance(given, float | datetime) and given != given else given


def _values(given: Any) -> Any:
    return [] if given is None else as_values(given)


def _event(given: Any) -> Any:
    return dict(given) if isinstance(given, Mapping) else given if isinstance(given, Event) else {"item_id": given}


def _condition(given: Any) -> Any:
    return given if isinstance(given, dict | Condition) else {"any_of": given}


def _one_or_more(element: Any, most: int | None, optional: bool = False) -> tuple[Any, BeforeValidator]:
    """The annotations of a list that may be written as its only element or, if optional, as None."""
    limits = Field(max_length=most, fail_fast=True)
    written = Annotated[list[element], limits] | element
    if optional:
        return limits, BeforeValidator(_values, json_schema_input_type=written | None)
    return limits, BeforeValidator(as_values, json_schema_input_type=written)


def _or_else(message: str) -> GetPydanticSchema:
    """One error for a union, instead of one for each of its members."""
    return GetPydanticSchema(
        lambda source, schema_of: custom_error_schema(schema_of(source), "wrong_value", custom_error_message=message)
    )


Text = Annotated[StrictStr, Field(max_length=_LONGEST_TEXT)]
Number = Annotated[StrictInt, Field(gt=-_LARGEST_NUMBER, lt=_LARGEST_NUMBER)] | StrictFloat
_NUMBER_OR_TEXT = f"a finite number of 64 bits, or valid text of at most {_LONGEST_TEXT:,} characters"
Value = Annotated[StrictBool | Number | Text, _or_else(f"give true, false, {_NUMBER_OR_TEXT}"), BeforeValidator(_plain)]
Values = Annotated[list[Value], *_one_or_more(Value, _MOST_VALUES)]
Bound = Annotated[Number | Text | None, _or_else(f"give {_NUMBER_OR_TEXT}"), BeforeValidator(_plain)]
Length = Annotated[Annotated[StrictInt, Field(ge=1, le=LONGEST_LIST)] | None, BeforeValidator(_plain)]
Kind = Annotated[str, Field(max_length=_LONGEST_TEXT)]
Time = Annotated[datetime, WithJsonSchema({"type": ["string", "number"], "examples": ["2024-05-01T12:30:00Z"]})]


class Event(Settings):
    item_id: Id
    timestamp: Annotated[Time | None, BeforeValidator(_plain)] = None
    """ISO 8601, or Unix time. Defaults to just now. Without a zone it is in the config's `timezone`."""
    event: Annotated[Kind | None, BeforeValidator(_plain, json_schema_input_type=Kind | float | None)] = None
    """The kind of event. Defaults to the target."""
    value: Annotated[Annotated[StrictFloat, Field(ge=-1e30, le=1e30)] | None, BeforeValidator(_plain)] = None


class Condition(Settings):
    """On one column of `items`. A value or a list alone is short for `any_of`."""

    any_of: Values | None = None
    none_of: Values | None = None
    at_least: Bound = None
    """A number, or a date as text. An item without a value fails."""
    at_most: Bound = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if all(part is None for part in vars(self).values()):
            raise ValueError("give a value, a list, or one of `any_of`, `none_of`, `at_least` and `at_most`.")
        return self


EventOrId = Annotated[Event, BeforeValidator(_event, json_schema_input_type=Event | Id)]
ConditionOrValues = Annotated[Condition, BeforeValidator(_condition, json_schema_input_type=Condition | Values)]


class Request(Settings):
    exclude: Annotated[list[Id], *_one_or_more(Id, MOST_IDS, optional=True)] = []
    """Items to leave out."""
    where: dict[Text, ConditionOrValues] | None = Field(None, max_length=_MOST_COLUMNS)
    """Conditions on the columns of `items`, all of which an item must meet."""


class UserRequest(Request):
    user: Id | None = None
    history: Annotated[list[EventOrId], *_one_or_more(EventOrId, MOST_IDS, optional=True)] = []
    """Events after the user's stored ones, oldest first."""
    user_attributes: dict[Text, Value | None] | None = Field(None, max_length=100)
    """Values for the columns of `users`, such as a visitor's country. They override the stored ones."""


class Recommend(UserRequest):
    k: Length = None
    """Defaults to the config's."""
    explain: StrictBool | None = None
    """Whether rows get reasons. Defaults to the config's `explain`."""


class Rank(UserRequest):
    items: Annotated[list[Id], *_one_or_more(Id, MOST_IDS)]
    k: Length = None
    """Defaults to all of `items`."""


class Related(Request):
    items: Annotated[list[Id], *_one_or_more(Id, LARGEST_CART)]
    """One item, or a cart, oldest first."""
    carousel: Text | None = None
    """Needed if there are several."""
    k: Length = None
    """Defaults to the carousel's."""


class Stock(Settings):
    sold_out: Annotated[list[Id], *_one_or_more(Id, None, optional=True)] = []
    """Items that are never listed."""
    restocked: Annotated[list[Id], *_one_or_more(Id, None, optional=True)] = []
    """Items that may be in users' lists although they failed `rules.eligible` in the run."""
