"""What a job has besides the `Config`: its output, guards, export, clean-up, tracking and Spark settings."""

import hashlib
import os
from datetime import date, timedelta
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from alsolike.config.config import Config
from alsolike.errors import register_secrets
from alsolike.io.artifacts import Retention
from alsolike.io.sources.attributes import UserSource
from alsolike.io.sources.source import Source
from alsolike.io.stores.settings import Export
from alsolike.io.tracking import Tracking
from alsolike.settings import Duration, Settings, as_list

_MOST_CLOSED_DAYS = 366


SparkValue = Annotated[str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)]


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
    """A run fails if it has fewer users than this share of the published tables' users. 0 turns this guard off."""
    events: float = Field(0.6, ge=0, lt=1)
    """A run fails if the latest day has fewer events than this share of the usual number. The threshold is lower for
    an erratic log. 0 turns off all guards on daily events."""
    tables: float = Field(0.75, ge=0, lt=1)
    """A run fails if `items`, `users` or `rules.exclude` shrinks below this share of its earlier rows. 0 is off."""
    lists: float = Field(0.5, ge=0, lt=1)
    """A run fails if list length or eligible items fall below this share of the published figure. 0 is off."""
    stalled: Duration = timedelta(hours=36)
    """Without `--as-of`, how long the source may go without new events; longer if the log has quiet days."""
    closed: Annotated[list[date], BeforeValidator(_each_date)] = []
    """Dates, or spans such as `2025-12-24..2026-01-02`, that will be quiet in a way that the log does not predict."""


class Refresh(Settings):
    model: str | None = Field(None, pattern=r"^(runs:/\w+|models:/[\w.-]+(@[\w-]+|/\d+))$")
    """A stored model as `runs:/ID`, `models:/NAME@ALIAS` or `models:/NAME/VERSION`. Defaults to the newest."""
    users: UserSource | None = None
    """A source with a column of user ids. `recommend` then replaces only their rows."""


class IdTypeSettings(Settings):
    user: Literal["string", "long"] | None = None
    """The type of `user_id` in the output. Defaults to the published table's, or else the source's."""
    item: Literal["string", "long"] | None = None
    """The type of `item_id` in the output. Defaults to the published table's, or else the source's."""


class JobConfig(Config):
    output: str = Field(min_length=1)
    """The folder for the tables, on any file system that Spark writes."""
    catalog: str | None = Field(None, pattern=r"^\w+(\.\w+)?$")
    """A database, as `name` or `catalog.name`, in which the tables are also registered."""
    wide: bool = False
    """Whether to write `recommendations_wide` too: one row per user, as EvalRS takes them."""
    explain: bool = False
    """Whether `recommendations` gets the columns `reason` and `because`: why each item is there, fit to show."""
    id_types: IdTypeSettings = IdTypeSettings()
    """The types of the id columns in the output."""
    guards: Guards = Guards()
    """Checks that fail a run before it publishes tables that look wrong."""
    refresh: Refresh = Refresh()
    """The model that `recommend` uses, and the users that it is limited to."""
    export: Export = Export()
    """The Redis or PostgreSQL server that `export` copies the published lists to."""
    keep: Retention = Retention()
    """How long earlier lists, models, prepared logs and versions of tables stay under `output`."""
    mlflow: Tracking = Tracking()
    """How runs are tracked. The store is `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the working folder."""
    spark: dict[str, SparkValue] = {}
    """Spark settings, such as `spark.master`. Local mode needs none."""

    @property
    def sources(self) -> list[Source | None]:
        return [*super().sources, self.refresh.users]

    @property
    def reads_catalog(self) -> bool:
        return bool(self.catalog) or super().reads_catalog

    @property
    def config_hash(self) -> str:
        """A hash of the config without `guards`, `export`, `spark` and `mlflow`."""
        described = self.model_dump_json(exclude={"guards", "export", "spark", "mlflow"}, exclude_unset=True)
        return hashlib.sha256(described.encode()).hexdigest()

    @property
    def filters(self) -> dict[str, str]:
        """Each side table's `where`, hashed because it may contain user ids."""
        tables = {"items": self.items, "users": self.users, "rules.exclude": self.rules.exclude}
        found = {name: table.where for name, table in tables.items() if table and table.where}
        return {name: hashlib.sha256(where.encode()).hexdigest() for name, where in found.items()}

    def register_secrets(self) -> None:
        register_secrets(os.environ, self.spark, *(source.options for source in self.sources if source))
