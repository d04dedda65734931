"""Recommendations from an event log, on Spark. For the Python API start at `read`; for pyspark.ml, at `alsolike.ml`."""

import importlib
from typing import TYPE_CHECKING, Any

from alsolike.errors import InputError

if TYPE_CHECKING:
    from alsolike.api.dataset import Dataset, read
    from alsolike.api.demo_logs import demo_frames
    from alsolike.api.fitted import Fitted, load
    from alsolike.api.sessions import start_spark
    from alsolike.api.vectors import published_space

__all__ = ["Dataset", "Fitted", "InputError", "demo_frames", "load", "published_space", "read", "start_spark"]

_MODULES = {
    "Dataset": "api.dataset",
    "read": "api.dataset",
    "Fitted": "api.fitted",
    "load": "api.fitted",
    "published_space": "api.vectors",
    "demo_frames": "api.demo_logs",
    "start_spark": "api.sessions",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command answers --help without loading Spark."""
    if name not in _MODULES:
        raise AttributeError(f"module 'alsolike' has no attribute {name!r}")
    return getattr(importlib.import_module(f"alsolike.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
