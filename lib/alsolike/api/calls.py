"""Helpers for all API calls: they turn arguments into settings, and failures into InputErrors."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from alsolike import clock
from alsolike.config.config import Config
from alsolike.engine.query_logs import without_query_logs
from alsolike.errors import InputError, input_error_in
from alsolike.models.base import Model
from alsolike.settings import Settings, validated

Time = str | date
"""ISO text, a date or a datetime. Without a zone it is in the Spark session's."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """Re-raises an input error from a Spark task on its own, instead of under pages of stack trace."""
    try:
        with without_query_logs():
            yield
    except InputError:
        raise
    except Exception as error:
        if message := input_error_in(error):
            raise InputError(message) from None
        raise


def parse_config(given: Mapping[str, Any]) -> Config:
    if "timezone" in given:
        raise InputError("From Python, times are in the Spark session's zone. Set spark.sql.session.timeZone instead.")
    config = validated(Config, given, "The arguments")
    if files := [source.path for source in config.sources if source and source.path]:
        raise InputError(f"From Python, a source is a DataFrame or a table. Open {files[0]} with spark.read.")
    return config


def updated_config(config: Config, **changes: Any) -> Config:
    """A dict value updates only the given keys of that section. A value of None is ignored."""
    given = _given(config)
    for key, value in changes.items():
        if isinstance(value, dict) and key != "model" and isinstance(section := given.get(key), Settings):
            value = _given(section) | value
        given |= {} if value is None else {key: value}
    return parse_config(given)


def _given(section: Settings) -> dict[str, Any]:
    return {key: getattr(section, key) for key in section.model_fields_set}


def model_settings(config: Config, model: Any, keys: Mapping[str, Any]) -> Any:
    """`"als", rank=32` is `{"type": "als", "rank": 32}`."""
    if isinstance(model, Model):
        model = {"type": model.type, **_given(model)}
    model = config.described_models()[0] if model is None else {"type": model} if isinstance(model, str) else model
    return model | dict(keys) if isinstance(model, dict) else model


def parse_time(spark: SparkSession, time: Time) -> int:
    text = time.isoformat() if isinstance(time, date) else str(time)
    clock.parse(text)  # stricter than Spark, which would accept a year alone
    if (found := spark.range(1).select(F.unix_micros(F.lit(text).try_cast("timestamp"))).collect()[0][0]) is None:
        raise InputError(f"{text!r} is not a time. Write it like 2024-01-31 or 2024-01-31T18:00:00Z.")
    return int(found)


def check_frame(given: object, name: str) -> DataFrame:
    if not isinstance(given, DataFrame):
        raise InputError(f"`{name}` must be a Spark DataFrame, not {type(given).__name__}. Use spark.createDataFrame.")
    return given
