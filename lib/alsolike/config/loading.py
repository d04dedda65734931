"""Loading a config file. Its sections are declared beside the code that uses them."""

from collections.abc import Sequence
from pathlib import Path

from alsolike.config.job_config import JobConfig
from alsolike.config.yaml_file import read_config
from alsolike.settings import validated


def load_config(path: Path, overrides: Sequence[str] = ()) -> JobConfig:
    return validated(JobConfig, read_config(path, overrides), str(path))
