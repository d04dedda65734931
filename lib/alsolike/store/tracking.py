"""Each job is one MLflow run. Tracking never fails a job: the lists matter more than their record."""

import logging
import os
import re
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alsolike.errors import redacted
from alsolike.settings import Settings

logger = logging.getLogger(__name__)

_MAY_BE_SECRET = re.compile(r"^spark\.|\.options\.")
_HARMLESS = re.compile(r"\.(master|memory|memoryOverhead|cores|instances|partitions|enabled|sep|encoding)$")
_LONGEST_PARAMETER = 500
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_CONFIGURE_LOGGING": "false",
}


class Tracking(Settings):
    experiment: str = "alsolike"
    """The MLflow experiment, which is created if need be."""


class Tracker:
    """Gathers a run's record, and sends it at the end. MLflow loads meanwhile, as that takes seconds."""

    def __init__(self, settings: Tracking, job: str, run: str, config: Mapping[str, Any]) -> None:
        self.metrics: dict[str, float] = {}
        self.tags: dict[str, Any] = {"alsolike.job": job, "alsolike.run": run}
        self.texts: dict[str, str] = {}
        self._parameters = dict(_flattened(config))
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        background = ThreadPoolExecutor(1)
        self._started = background.submit(_start_run, settings.experiment, job, round(time.time() * 1000))
        background.shutdown(wait=False)

    def nested(self, name: str, parameters: Mapping[str, Any], metrics: Mapping[str, float]) -> None:
        """Records a finished run inside this one, at once."""
        with _or_warn():
            client, run = self._started.result()
            tags = {"mlflow.parentRunId": run.run_id}
            child = client.create_run(run.experiment_id, tags=tags, run_name=name).info.run_id
            _send(client, child, metrics, dict(_flattened(parameters)), {})
            client.set_terminated(child)

    def finish(self, succeeded: bool) -> None:
        with _or_warn():
            client, run = self._started.result()
            _send(client, run.run_id, self.metrics, self._parameters, self.tags)
            for name, text in self.texts.items():
                client.log_text(run.run_id, text, name)
            client.set_terminated(run.run_id, "FINISHED" if succeeded else "FAILED")
            if succeeded:
                logger.info("Recorded as MLflow run %s in %s", run.run_id, client.tracking_uri)


@contextmanager
def _or_warn() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger.warning("This run is not in MLflow: %s", redacted(str(error))[:300])


def _send(
    client: Any, run_id: str, metrics: Mapping[str, float], parameters: Mapping[str, str], tags: Mapping[str, Any]
) -> None:
    from mlflow.entities import Metric, Param, RunTag

    now = round(time.time() * 1000)
    client.log_batch(
        run_id,
        [Metric(re.sub(r"[^\w.-]+", "_", name), value, now, 0) for name, value in metrics.items()],
        [Param(re.sub(r"[^\w.-]+", "_", name), value) for name, value in parameters.items()],
        [RunTag(name, redacted(str(value))) for name, value in tags.items()],
    )


def _start_run(experiment: str, name: str, started_at: int) -> tuple[Any, Any]:
    for chatty in ("mlflow", "alembic"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    from mlflow import MlflowClient

    client = MlflowClient(os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path('mlflow.db').resolve()}")
    found = client.get_experiment_by_name(experiment)
    experiment_id = found.experiment_id if found else client.create_experiment(experiment)
    return client, client.create_run(experiment_id, started_at, run_name=name).info


def _flattened(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, list) and any(isinstance(part, Mapping) for part in value):
        value = value[0] if len(value) == 1 else dict(enumerate(value))
    if isinstance(value, Mapping):
        for name, part in value.items():
            yield from _flattened(part, f"{key}.{name}" if key else str(name))
    elif value is not None:
        hidden = _MAY_BE_SECRET.search(key) and not _HARMLESS.search(key)
        yield key, "***" if hidden else redacted(str(value))[:_LONGEST_PARAMETER]
