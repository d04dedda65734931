"""What all calls of the API share: their arguments become settings, and their failures InputErrors."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from alsolike import clock
from alsolike.engine.query_logs import without_query_logs
from alsolike.errors import InputError, input_error_in
from alsolike.models.base import Model
from alsolike.pipeline.work import Task
from alsolike.settings import Settings, validated

Time = str | date
"""ISO text, a date or a datetime. Without a zone it is in the Spark session's."""


@dataclass
class Untracked:
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, Any] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)

    def nested(self, name: str, parameters: Mapping[str, Any], metrics: Mapping[str, float]) -> None:
        pass


@contextmanager
def plain_errors() -> Iterator[None]:
    """A refusal inside a Spark task would otherwise arrive at the end of pages of stack trace."""
    try:
        with without_query_logs():
            yield
    except InputError:
        raise
    except Exception as error:
        if message := input_error_in(error):
            raise InputError(message) from None
        raise


def task_of(given: Mapping[str, Any]) -> Task:
    if "timezone" in given:
        raise InputError("From Python, times are in the Spark session's zone. Set spark.sql.session.timeZone instead.")
    task = validated(Task, given, "The arguments")
    if files := [source.path for source in task.sources if source and source.path]:
        raise InputError(f"From Python, a source is a DataFrame or a table. Open {files[0]} with spark.read.")
    return task


def changed(task: Task, **changes: Any) -> Task:
    """A dict changes the keys that it names of a section. None changes nothing."""
    given = _given(task)
    for key, value in changes.items():
        if isinstance(value, dict) and key != "model" and isinstance(section := given.get(key), Settings):
            value = _given(section) | value
        given |= {} if value is None else {key: value}
    return task_of(given)


def _given(section: Settings) -> dict[str, Any]:
    return {key: getattr(section, key) for key in section.model_fields_set}


def model_settings(task: Task, model: Any, keys: Mapping[str, Any]) -> Any:
    """`"als", rank=32` is `{"type": "als", "rank": 32}`."""
    if isinstance(model, Model):
        model = {"type": model.type, **_given(model)}
    model = task.described_models()[0] if model is None else {"type": model} if isinstance(model, str) else model
    return model | dict(keys) if isinstance(model, dict) else model


def moment(spark: SparkSession, time: Time) -> int:
    text = time.isoformat() if isinstance(time, date) else str(time)
    clock.parse(text)  # Spark would take more, such as a year alone
    if (found := spark.range(1).select(F.unix_micros(F.lit(text).try_cast("timestamp"))).collect()[0][0]) is None:
        raise InputError(f"{text!r} is not a time. Write it like 2024-01-31 or 2024-01-31T18:00:00Z.")
    return int(found)


def check_frame(given: object, name: str) -> DataFrame:
    if not isinstance(given, DataFrame):
        raise InputError(f"`{name}` must be a Spark DataFrame, not {type(given).__name__}. Use spark.createDataFrame.")
    return given
