"""The one layout of a stored model, for jobs and for `Fitted.save`.

`model.bin` is the tuple (recommender, catalogue, summary, rules, origin), and the manifest has the rest of the
`FittedModel`. A snapshot stores only the first of those, as `recommender.bin`, and so did the jobs of format 1.
"""

from typing import TYPE_CHECKING, Any, Protocol

from alsolike.ranking.fitted_model import FittedModel
from alsolike.scoring.scorer_chain import ScorerChain

if TYPE_CHECKING:
    from alsolike.io.artifacts import Artifact


class Readable(Protocol):
    """An artifact, whether Spark or `alsolike.online` reads it."""

    def manifest(self) -> dict[str, Any]: ...

    def has_value(self, name: str) -> bool: ...

    def read_value(self, name: str) -> Any: ...


def write_model(artifact: "Artifact", model: FittedModel) -> dict[str, Any]:
    """Returns the manifest with which to complete the artifact."""
    artifact.write_value("model", (model.recommender, model.catalogue, model.summary, model.rules, model.origin))
    return {"models": model.models, "id_types": model.id_types, "k": model.k, "events": model.summary.events}


def read_model(artifact: Readable) -> FittedModel:
    manifest = artifact.manifest()
    return FittedModel(manifest["models"], manifest["id_types"], manifest["k"], *artifact.read_value("model"))


def read_recommender(artifact: Readable) -> ScorerChain:
    return artifact.read_value("recommender") if artifact.has_value("recommender") else artifact.read_value("model")[0]


def replace_recommender(artifact: "Artifact", recommender: ScorerChain) -> None:
    if artifact.has_value("recommender"):
        artifact.replace_value("recommender", recommender)
    else:
        artifact.replace_value("model", (recommender, *artifact.read_value("model")[1:]))
