"""The few keys of a config that `show` and `serve` read. The whole config would need pyspark."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from alsolike.config.yaml_file import read_config
from alsolike.settings import Settings, validated

_S3A = {
    "access.key": "AWS_ACCESS_KEY_ID",
    "secret.key": "AWS_SECRET_ACCESS_KEY",
    "session.token": "AWS_SESSION_TOKEN",
    "endpoint.region": "AWS_REGION",
    "endpoint": "AWS_ENDPOINT_URL",
}


class OnlineConfig(Settings):
    output: str = Field(min_length=1)
    timezone: str = "UTC"
    report: dict[str, Any] = {}
    rules: dict[str, Any] = {}
    spark: dict[str, Any] = {}

    @property
    def storage_options(self) -> dict[str, str]:
        """The settings for S3 that the jobs use, by the names that `online.load` takes."""
        options = {name: value for key, name in _S3A.items() if (value := self._s3a(key))}
        if "://" not in (endpoint := options.get("AWS_ENDPOINT_URL", "://")):
            is_plain = self._s3a("connection.ssl.enabled").lower() == "false"
            options["AWS_ENDPOINT_URL"] = f"{'http' if is_plain else 'https'}://{endpoint}"
        return options

    def _s3a(self, key: str) -> str:
        """As in Hadoop, the setting for the output's bucket comes before the one for all buckets."""
        bucket = self.output.partition("://")[2].partition("/")[0]
        values = (self.spark.get(f"spark.hadoop.fs.s3a.{scope}{key}") for scope in (f"bucket.{bucket}.", ""))
        return next((str(value) for value in values if value is not None), "")


def load_online_config(path: Path, overrides: Sequence[str] = ()) -> OnlineConfig:
    given = read_config(path, overrides)
    return validated(OnlineConfig, {key: given[key] for key in OnlineConfig.model_fields if given.get(key)}, str(path))
