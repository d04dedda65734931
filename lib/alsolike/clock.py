"""Inside alsolike a time is a whole number of microseconds since 1970, UTC."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from alsolike.errors import InputError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def micros(duration: timedelta) -> int:
    return duration // timedelta(microseconds=1)


def now() -> int:
    return micros(datetime.now(UTC) - _EPOCH)


def to_datetime(moment: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(moment))


def show(moment: int) -> str:
    """ISO 8601, which `parse` reads back exactly."""
    return to_datetime(moment).isoformat().replace("+00:00", "Z")


def parse(text: str, zone: str = "UTC") -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is not a time. Write it like 2024-01-31 or 2024-01-31T18:00:00Z.") from None
    return micros(moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)) - _EPOCH)


def check_past(as_of: int) -> None:
    if as_of > now():
        raise InputError(f"as_of {show(as_of)} is in the future. Give an earlier time, or leave it out.")
