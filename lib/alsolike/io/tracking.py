"""Each job is one MLflow run. Tracking never fails a job: the lists matter more than their record."""

import logging
import os
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field

from alsolike.errors import InputError, redacted
from alsolike.io.mlflow_model import MlflowModel
from alsolike.io.run_record import RunRecord
from alsolike.settings import Settings

logger = logging.getLogger(__name__)

T = TypeVar("T")

MODEL_TAG = "alsolike.model"
_MODEL_FOLDER = "model"
"""Among the files of a run that registers a model. The model itself stays under `output`."""
MODEL_CARD = f"{_MODEL_FOLDER}/manifest.json"

_PATIENCE_SECONDS = 10
_NOT_THERE = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")
_MAY_BE_SECRET = re.compile(r"^spark\.|\.options\.")
_HARMLESS = re.compile(r"\.(master|memory|memoryOverhead|cores|instances|partitions|enabled|sep|encoding)$")
_LONGEST_PARAMETER = 500
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_CONFIGURE_LOGGING": "false",
    "MLFLOW_UV_AUTO_DETECT": "false",  # or a model would take along the working folder's uv.lock and pyproject.toml
}


class Tracking(Settings):
    experiment: str = "alsolike"
    """The MLflow experiment, which is created if need be."""
    register_as: str | None = Field(None, pattern=r"^[\w.-]+$")
    """A name in the model registry, under which each trained model becomes a version."""


class MlflowUnreachable(Exception):
    """MLflow gave no answer."""


class Tracker(RunRecord):
    """Gathers a run's record, and sends it at the end. MLflow loads meanwhile, as that takes seconds."""

    def __init__(self, settings: Tracking, job: str, run: str, config: Mapping[str, Any]) -> None:
        super().__init__(tags={"alsolike.job": job, "alsolike.run": run})
        self._parameters, self._register_as = dict(_flattened(config)), settings.register_as
        self.model: MlflowModel | None = None
        """The one that this job trained."""
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        store = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path('mlflow.db').resolve()}"
        # A new SQLite store takes a while to set up, but cannot be out of reach.
        self._timeout = None if store.startswith("sqlite:") else _PATIENCE_SECONDS
        self._started = _in_background(_start_run, store, settings.experiment, job, round(time.time() * 1000))

    def nested(self, name: str, parameters: Mapping[str, Any], metrics: Mapping[str, float]) -> None:
        """Records a finished run inside this one, at once."""

        def record(client: Any, run: Any) -> None:
            tags = {"mlflow.parentRunId": run.run_id}
            child = client.create_run(run.experiment_id, tags=tags, run_name=name).info.run_id
            _send(client, child, metrics, dict(_flattened(parameters)), {})
            client.set_terminated(child)

        with _or_warn("This run is not in MLflow"):
            self._call(record)

    def finish(self, succeeded: bool) -> None:
        def record(client: Any, run: Any) -> None:
            _send(client, run.run_id, self.metrics, self._parameters, self.tags)
            for name, text in self.texts.items():
                client.log_text(run.run_id, text, name)
            client.set_terminated(run.run_id, "FINISHED" if succeeded else "FAILED")
            if succeeded:
                logger.info("Recorded as MLflow run %s in %s", run.run_id, redacted(client.tracking_uri))

        with _or_warn("This run is not in MLflow"):
            self._call(record)
            if succeeded and self._register_as and self.model:
                self._register(self.model, self._register_as)

    def _register(self, model: MlflowModel, name: str) -> None:
        # The version comes last, as its creation may start a deployment. `refresh.model` needs only the version.
        with _or_warn("`mlflow.pyfunc` will not be able to load this model"), tempfile.TemporaryDirectory() as folder:
            model.save(folder)
            self._call(lambda client, run: client.log_artifacts(run.run_id, folder, _MODEL_FOLDER))
        with _or_warn(f"The model is not registered as {name}"):
            self._call(lambda client, run: _create_version(client, run, name))

    def model_of(self, reference: str) -> str:
        """The folder of the model that `runs:/ID`, `models:/NAME@ALIAS` or `models:/NAME/VERSION` stands for."""

        def look_up(client: Any, _: Any) -> str | None:
            scheme, _, run_id = reference.partition(":/")
            if scheme == "models":
                by = client.get_model_version_by_alias if "@" in run_id else client.get_model_version
                run_id = by(*re.split("[@/]", run_id)).run_id
            return client.get_run(run_id).data.tags.get(MODEL_TAG)

        try:
            folder = self._call(look_up)
        except Exception as error:
            if getattr(error, "error_code", None) not in _NOT_THERE:
                raise MlflowUnreachable(redacted(str(error))[:300]) from None
            raise InputError(f"MLflow does not know {reference}: {error}. Check `refresh.model`.") from None
        if not folder:
            raise InputError(f"{reference} has no model. Name a run of `train` or `run` in `refresh.model`.")
        return folder

    def _call(self, function: Callable[[Any, Any], T]) -> T:
        """Calls MLflow with a timeout. After one timeout, all later calls fail at once."""
        try:
            return _in_background(function, *self._started.result(self._timeout)).result(self._timeout)
        except TimeoutError:
            self._started = Future()
            self._started.set_exception(error := MlflowUnreachable(f"no answer within {self._timeout} s"))
            raise error from None


def _in_background(function: Callable[..., T], *arguments: Any) -> "Future[T]":
    """On a thread that the process does not wait for when it ends."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


@contextmanager
def _or_warn(consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger.warning("%s: %s", consequence, redacted(str(error))[:300])


def _create_version(client: Any, run: Any, name: str) -> None:
    try:
        client.create_registered_model(name)
    except Exception as error:
        if getattr(error, "error_code", None) != "RESOURCE_ALREADY_EXISTS":
            raise
    source = f"{run.artifact_uri}/{_MODEL_FOLDER}"
    logger.info("Registered as models:/%s/%s", name, client.create_model_version(name, source, run.run_id).version)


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


def _start_run(store: str, experiment: str, name: str, started_at: int) -> tuple[Any, Any]:
    for chatty in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    from mlflow import MlflowClient

    client = MlflowClient(store)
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
