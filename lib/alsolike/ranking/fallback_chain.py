"""The fallback chain: its settings, and fitting its models into a ScorerChain."""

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
from alsolike.scoring.scorer import Scorer
from alsolike.scoring.scorer_chain import ScorerChain
from alsolike.scoring.segments import UserSegments
from alsolike.settings import OneOrMore, Settings


class ModelSettings(Settings):
    model: AnyModel = Auto(type="auto")
    """The main model, as a type name or as its settings. `auto` chooses one by backtesting."""
    fallback: Annotated[list[AnyModel], OneOrMore] = Field([], max_length=20)
    """Models that fill short lists, in order. The last is always `popular`, which is added if it is not named."""

    @model_validator(mode="after")
    def _labels_differ(self) -> Self:
        check_labels(self.sequence)
        return self

    @property
    def sequence(self) -> list[Model]:
        models = [self.model, *self.fallback]
        return models if models[-1].lists_everything else [*models, Popular()]

    def described_models(self) -> list[dict[str, Any]]:
        """The chain with only the keys that were set, since a model's `confidence` overrides only those."""
        return [{"type": model.type, **model.model_dump(mode="json", exclude_unset=True)} for model in self.sequence]

    def with_model(self, model: Model) -> "ModelSettings":
        """The same chain with another main model, minus the fallbacks that it makes redundant."""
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
    *earlier, last = (
        (model.label, model.fit(log, goal) if model.has_stages else plain[model.label]) for model in models
    )
    scorers = _with_cold_start(dict(earlier), last, models[-1] in [chain.model, *chain.fallback])
    return ScorerChain(log.catalogue.ids, scorers, None if isinstance(chain.model, Mf) else fit_similarity(log, goal))


def _with_cold_start(earlier: dict[str, Scorer], last: tuple[str, Scorer], keep_last: bool) -> dict[str, Scorer]:
    """Adds fallbacks for cold users from the popularity candidate models: by segment first, then overall."""
    stages = [scorer.first for scorer in earlier.values() if isinstance(scorer, Reranking)]
    candidates = [pair for stage in stages for pair in stage.scorers.items()]
    taken = (*earlier, last[0])
    segments = {name: scorer for name, scorer in candidates if isinstance(scorer, UserSegments) and name not in taken}
    overall = [scorer for _, scorer in candidates if isinstance(scorer, CommonList) and scorer.lists_new_items]
    return earlier | segments | {last[0]: overall[0] if overall and not keep_last else last[1]}
