"""The config sections for unattended runs."""

from datetime import date, timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from alsolike.settings import Duration, Settings, as_list
from alsolike.store.inputs import UserSource

_MOST_CLOSED_DAYS = 366


def _each_date(given: Any) -> Any:
    dates = []
    for part in as_list(given) or []:
        if not isinstance(part, str) or ".." not in part:
            dates.append(part)
            continue
        first, last = (date.fromisoformat(end.strip()) for end in part.split("..", 1))
        if not 0 <= (last - first).days < _MOST_CLOSED_DAYS:
            raise ValueError(f"{part} must run forwards, over at most {_MOST_CLOSED_DAYS} days.")
        dates += [first + timedelta(days) for days in range((last - first).days + 1)]
    return dates


class Guards(Settings):
    users: float = Field(0.5, ge=0, lt=1)
    """The least share of the published number of users that a run must have. 0 turns this guard off."""
    events: float = Field(0.6, ge=0, lt=1)
    """The least share of its usual events that the latest day must have; less if the log is erratic. 0 turns off
    all guards on the events' days."""
    tables: float = Field(0.75, ge=0, lt=1)
    """The least share of their earlier rows that `items`, `users` and `rules.exclude` must have. 0 is off."""
    lists: float = Field(0.5, ge=0, lt=1)
    """The least share of their published length and of their eligible items that lists must keep. 0 is off."""
    stalled: Duration = timedelta(hours=36)
    """Without `--as-of`, how long the source may go without new events; longer if the log has quiet days."""
    closed: Annotated[list[date], BeforeValidator(_each_date)] = []
    """Dates, or spans such as `2025-12-24..2026-01-02`, that will be quiet although the log does not show it."""


class Refresh(Settings):
    model: str | None = Field(None, pattern=r"^(runs:/\w+|models:/[\w.-]+(@[\w-]+|/\d+))$")
    """A stored model as `runs:/ID`, `models:/NAME@ALIAS` or `models:/NAME/VERSION`. Defaults to the newest."""
    users: UserSource | None = None
    """A source with a column of user ids. `recommend` then replaces only their rows."""
