"""Fits a model and extracts its item vectors."""

from typing import Annotated

import numpy as np
from pydantic import AfterValidator

from alsolike.dataset.log import Log
from alsolike.kernels.sparse import moved
from alsolike.models.als import Als
from alsolike.models.base import MODELS, AnyModel, Model
from alsolike.models.embedding import Embedding, EmbeddingModel
from alsolike.models.mf import Mf
from alsolike.models.prod2vec import MetaProd2Vec, Prod2Vec
from alsolike.scoring.goal import Goal
from alsolike.scoring.rated_factors import OFFSETS
from alsolike.settings import Settings

_WITH_VECTORS = (EmbeddingModel, Als, Mf)


def _has_vectors(model: Model) -> Model:
    if not isinstance(model, _WITH_VECTORS):
        names = ", ".join(name for name, kind in sorted(MODELS.items()) if issubclass(kind, _WITH_VECTORS))
        raise ValueError(f"`{model.type}` has no vectors. Choose from: {names}.")
    return model


class EmbeddingSettings(Settings):
    model: Annotated[AnyModel, AfterValidator(_has_vectors)] | None = None
    """The model that learns the vectors. Defaults to `meta_prod2vec` if `items` has attributes, or else `prod2vec`."""

    def model_for(self, log: Log) -> Model:
        return self.model or (MetaProd2Vec() if log.catalogue.names else Prod2Vec())

    def embedding(self, log: Log, goal: Goal) -> Embedding:
        model = self.model_for(log)
        model.check(log, goal)
        model.check_size(log, goal)

        def learn(log: Log) -> Embedding:
            if isinstance(model, EmbeddingModel):
                return model.embed(log, goal)
            assert isinstance(model, Als | Mf)
            factors = model.fit(log, goal)
            vectors = np.ascontiguousarray(factors.vectors[:, OFFSETS * isinstance(model, Mf) :])
            return Embedding(moved(vectors, factors.items, log.item_count))

        return learn(log) if model.needs_spark else log.apply(learn)
