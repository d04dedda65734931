"""The Spark session that the API works on."""

from collections.abc import Mapping

from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from alsolike.errors import InputError
from alsolike.spark import session


def start_spark(settings: Mapping[str, str] | None = None) -> SparkSession:
    """Returns the running session unchanged, or starts one with Delta, the jobs' defaults and these settings."""
    if not (running := _running()):
        return session.start_spark(dict(settings or {}))
    if settings:
        raise InputError("A Spark session is running already. Leave the settings out, or restart Python.")
    return running


def active_session(spark: SparkSession | None = None) -> SparkSession:
    if not (spark := spark or _running()):
        raise InputError("No Spark session is running. Start your own, or call alsolike.start_spark().")
    if not hasattr(spark, "_jsc"):
        raise InputError("alsolike needs a classic Spark session, and this one is of Spark Connect.")
    return spark


def _running() -> SparkSession | None:
    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None
