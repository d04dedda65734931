"""Which models make up a Recommender, and fitting them."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from alsolike.dataset.log import Log
from alsolike.models.base import AnyModel, Model, check_labels
from alsolike.models.mf import Mf
from alsolike.models.popular import Popular
from alsolike.ranking.auto import Auto
from alsolike.ranking.reranking import Reranking
from alsolike.ranking.similarity import fit_similarity
from alsolike.scoring.goal import Goal
from alsolike.scoring.lists import CommonList
from alsolike.scoring.recommender import ScorerChain
from alsolike.scoring.scorer import Scorer
from alsolike.scoring.segments import UserSegments
from alsolike.settings import OneOrMore, Settings


class ModelSettings(Settings):
    model: AnyModel = Auto(type="auto")
    """One model: its type alone, or its settings. `auto` chooses by backtesting."""
    fallback: Annotated[list[AnyModel], OneOrMore] = Field([], max_length=20)
    """Models that fill short lists, in turn. The last is always `popular`, which is added if it is not named."""

    @model_validator(mode="after")
    def _labels_differ(self) -> Self:
        check_labels(self.sequence)
        return self

    @property
    def sequence(self) -> list[Model]:
        models = [self.model, *self.fallback]
        return models if models[-1].lists_everything else [*models, Popular()]

    def described_models(self) -> list[dict[str, Any]]:
        """The sequence as it was given, since a model's `confidence` overrides only the keys that it names."""
        return [{"type": model.type, **model.model_dump(mode="json", exclude_unset=True)} for model in self.sequence]

    def with_model(self, model: Model) -> "ModelSettings":
        """Another model before the same fallbacks, less those that it makes pointless."""
        fallback = [] if model.lists_everything else [other for other in self.fallback if other.label != model.label]
        return ModelSettings(model=model, fallback=fallback)

    @property
    def needs_spark(self) -> bool:
        return any(model.needs_spark for model in self.sequence)


def check_models(chain: ModelSettings, log: Log, goal: Goal) -> None:
    for model in chain.sequence:
        model.check(log, goal)
        model.check_size(log, goal)


def fit_models(chain: ModelSettings, log: Log, goal: Goal) -> ScorerChain:
    check_models(chain, log, goal)
    models, log = chain.sequence, goal.for_fitting(log)

    def fit_plain(log: Log) -> dict[str, Scorer]:
        return {model.label: model.fit(log, goal) for model in models if not model.has_stages}

    plain = fit_plain(log) if chain.needs_spark else log.apply(fit_plain)
    *sources, last = (
        (model.label, model.fit(log, goal) if model.has_stages else plain[model.label]) for model in models
    )
    scorers = _with_cold_start(dict(sources), last, models[-1] in [chain.model, *chain.fallback])
    return ScorerChain(log.catalogue.ids, scorers, None if isinstance(chain.model, Mf) else fit_similarity(log, goal))


def _with_cold_start(sources: dict[str, Scorer], last: tuple[str, Scorer], keep_last: bool) -> dict[str, Scorer]:
    """Users without events get the popular lists that are among the candidates: by segment, then of everyone."""
    stages = [scorer.first for scorer in sources.values() if isinstance(scorer, Reranking)]
    candidates = [pair for stage in stages for pair in stage.sources.items()]
    segments = {
        name: scorer
        for name, scorer in candidates
        if isinstance(scorer, UserSegments) and name not in (*sources, last[0])
    }
    everyones = [scorer for _, scorer in candidates if isinstance(scorer, CommonList) and scorer.lists_new_items]
    return sources | segments | {last[0]: everyones[0] if everyones and not keep_last else last[1]}
