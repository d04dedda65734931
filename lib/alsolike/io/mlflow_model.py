"""A stored model as an MLflow model, which `alsolike.online.pyfunc` loads. It holds only the model's location."""

import re
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

from alsolike.errors import redacted


@dataclass(frozen=True)
class MlflowModel:
    output: str
    name: str
    """Of its folder in `_alsolike/models`."""
    item_type: Literal["long", "string"]

    def save(self, folder: str) -> None:
        from mlflow import pyfunc
        from mlflow.models import ModelSignature
        from mlflow.types.schema import AnyType, Array, ColSpec, DataType, ParamSchema, ParamSpec, Schema

        # MLflow would refuse a number in a column of text, and a row that leaves out an Array. But unless one column
        # is an Array, it reads the dict {"history": [1, 2]} as two rows.
        inputs = {"user_id": AnyType(), "history": AnyType(), "exclude": Array(AnyType())}
        outputs = {
            "item_ids": Array(DataType[self.item_type]),
            "scores": Array(DataType.double),
            "sources": Array(DataType.string),
            "known_user": DataType.boolean,
        }
        pyfunc.save_model(
            folder,
            loader_module="alsolike.online.pyfunc",
            model_config={
                "output": _without_credentials(self.output),
                "model": self.name,
                "item_type": self.item_type,
                "storage_options": {},
                "poll_seconds": 5,
            },
            signature=ModelSignature(
                Schema([ColSpec(kind, name, required=False) for name, kind in inputs.items()]),
                Schema([ColSpec(kind, name) for name, kind in outputs.items()]),
                ParamSchema([ParamSpec("k", DataType.long, None)]),
            ),
            input_example={"history": []},
            pip_requirements=[_requirement()],
        )


def _without_credentials(output: str) -> str:
    """Azure's `container@` is a part of the address."""
    container = found[0] if (found := re.match(r"abfss?://[\w-]+@", output)) else ""
    return container + redacted(output.removeprefix(container))


def _requirement() -> str:
    try:
        return f"alsolike=={metadata.version('alsolike')}"
    except metadata.PackageNotFoundError:  # as when it is only on PYTHONPATH
        return "alsolike"
