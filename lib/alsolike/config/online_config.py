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
        given = {name: self.spark.get(f"spark.hadoop.fs.s3a.{key}") for key, name in _S3A.items()}
        options = {name: str(value) for name, value in given.items() if value is not None}
        if "://" not in (endpoint := options.get("AWS_ENDPOINT_URL", "://")):
            is_plain = str(self.spark.get("spark.hadoop.fs.s3a.connection.ssl.enabled")).lower() == "false"
            options["AWS_ENDPOINT_URL"] = f"{'http' if is_plain else 'https'}://{endpoint}"
        return options


def load_online_config(path: Path, overrides: Sequence[str] = ()) -> OnlineConfig:
    given = read_config(path, overrides)
    return validated(OnlineConfig, {key: given[key] for key in OnlineConfig.model_fields if given.get(key)}, str(path))
