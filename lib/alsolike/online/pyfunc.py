"""What `mlflow.pyfunc.load_model` returns for a registered model. See `io.mlflow_model` for its signature."""

import logging
import threading
import time
from collections.abc import Mapping
from typing import Any, Literal

import pandas as pd
from mlflow.exceptions import MlflowException
from pandas.api.types import is_list_like
from pydantic import Field

from alsolike.errors import InputError
from alsolike.online.answers import Answer
from alsolike.online.model import OnlineModel, load
from alsolike.settings import Settings, validated

logger = logging.getLogger(__name__)

_ARGUMENTS = {"user_id": "user", "history": "history", "exclude": "exclude"}
"""By column, the argument of `recommend`."""


class PredictionError(InputError, MlflowException):  # type: ignore[misc]
    """MLflow's server passes on only the messages of its own errors."""


class ModelConfig(Settings):
    output: str
    model: str
    item_type: Literal["long", "string"]
    """As in the signature."""
    storage_options: dict[str, str] = {}
    poll_seconds: float = Field(ge=0)
    """How long a run, a rollback or an erasure may go unnoticed."""


class PyfuncModel:
    def __init__(self, config: ModelConfig) -> None:
        self._poll_seconds, self._polled, self._polling = config.poll_seconds, time.monotonic(), threading.Lock()
        self._model = load(config.output, config.storage_options, config.model)
        self._typed = int if config.item_type == "long" else str

    def predict(self, model_input: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """One row for each input row, with its index."""
        try:
            model, k, rows = self.get_raw_model(), (params or {}).get("k"), _rows(model_input)
            answers = [_recommend(model, row, k) for row in rows.to_dict("records")]
        except InputError as error:
            raise PredictionError.invalid_parameter_value(str(error)) from None
        columns = {
            "item_ids": [[self._typed(row.item_id) for row in answer] for answer in answers],
            "scores": [[row.score for row in answer] for answer in answers],
            "sources": [[row.source for row in answer] for answer in answers],
            "known_user": [answer.known_user for answer in answers],
        }
        return pd.DataFrame(columns, rows.index)

    def get_raw_model(self) -> OnlineModel:
        """With the histories and rules that are published now."""
        if time.monotonic() - self._polled >= self._poll_seconds and self._polling.acquire(blocking=False):
            try:  # other threads answer meanwhile
                self._model = _refreshed(self._model)
            finally:
                self._polled = time.monotonic()
                self._polling.release()
        return self._model


def _refreshed(model: OnlineModel) -> OnlineModel:
    """If the folder cannot be read, or clean-up has deleted the model, what was loaded still answers."""
    for refresh in (model.latest, model.without_erased):
        try:
            return refresh()
        except InputError as error:
            logger.warning("Keeping the model that was loaded: %s", error)
    return model


def _rows(given: pd.DataFrame) -> pd.DataFrame:
    """MLflow makes one row of any dict, even of a dict of columns such as {"user_id": [1, 2]}."""
    if not {"user_id", "history"} & set(given.columns):  # MLflow has dropped the columns it does not know
        raise InputError("The input needs a column `user_id`, a column `history`, or both.")
    if len(given) != 1 or not _holds_columns(given.iloc[0]):
        return given
    try:
        return pd.DataFrame({name: list(values) for name, values in given.iloc[0].items()}, dtype=object)
    except (TypeError, ValueError):
        raise InputError("In a dict of columns, each needs a list of the same length.") from None


def _holds_columns(row: "pd.Series[Any]") -> bool:
    events = history if is_list_like(history := row.get("history")) else []
    return is_list_like(row.get("user_id")) or any(is_list_like(one) and not isinstance(one, Mapping) for one in events)


def _recommend(model: OnlineModel, row: Mapping[str, Any], k: int | None) -> Answer:
    given = {_ARGUMENTS[name]: value for name, value in row.items() if pd.isna(value) is not True}
    return model.recommend(**given, k=k, explain=False)


def _load_pyfunc(_folder: str, model_config: Mapping[str, Any]) -> PyfuncModel:
    """MLflow calls it by this name."""
    return PyfuncModel(validated(ModelConfig, dict(model_config), "`model_config`"))
