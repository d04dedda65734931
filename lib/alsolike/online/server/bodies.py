"""The JSON that the server reads, and the error with which it refuses a request."""

import json
import math
from typing import Any

from pydantic import ValidationError

from alsolike.online.requests import RequestError
from alsolike.settings import Section

LARGEST_BODY, LARGEST_STOCK = 2 << 20, 16 << 20
BODY = "body"
"""The field of an error that concerns no single key."""
_MOST_DIGITS = 1_000


class Refusal(RequestError):
    """A request that is refused with another status than 422."""

    def __init__(self, status: int, field: str, message: str) -> None:
        super().__init__(field, message)
        self.status = status


def parsed(kind: type[Section], text: bytes) -> Section:
    """Python's parser lets NaN and lone surrogates through, so that validation can name their field."""
    try:
        given = json.loads(text, parse_int=_whole_number, parse_constant=_infinite, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise Refusal(400, BODY, "the JSON is nested too deeply.") from None
    except ValueError as error:
        raise Refusal(400, BODY, f"the text is not JSON in UTF-8: {error}.") from None
    if not isinstance(given, dict):
        raise RequestError(BODY, f"give a JSON object. Its keys may be {', '.join(kind.model_fields)}.")
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        raise _named(error.errors()[0]) from None


def _whole_number(digits: str) -> float:
    """`int` would refuse a huge one here, where its field is unknown. As a float it is infinite, and fails later."""
    return int(digits) if len(digits) <= _MOST_DIGITS else float(digits)


def _infinite(_: str) -> float:
    """Also for NaN, which validation would take for pandas' missing value."""
    return math.inf


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise RequestError(key, "the key is given twice.")
        found[key] = value
    return found


def _named(problem: Any) -> RequestError:
    message, given = problem["msg"].removeprefix("Value error, "), problem["input"]
    path = [part for part in problem["loc"] if part != "[key]"]
    if isinstance(given, dict):  # `Settings` reports an unknown key at the object that holds it
        path += [key for key in given if message.startswith(f"unknown key {key!r}")]
    message = "this key is required" if problem["type"] == "missing" else message[0].lower() + message[1:]
    return RequestError(".".join(str(part)[:100] for part in path) or BODY, message + "." * (message[-1] not in ".?"))
