from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from alsolike.dataset.log import Log
from alsolike.models.base import AnyModel, Model, check_labels
from alsolike.models.space import SearchSpace
from alsolike.ranking.first_stage import FeatureSchema, FirstStage
from alsolike.ranking.item_stats import BYTES_PER_ITEM
from alsolike.ranking.learning import SecondStageSettings, TrainedSecondStage
from alsolike.ranking.reranking import Reranking
from alsolike.ranking.training_set import TrainingSet, is_validation_window
from alsolike.ranking.windows import user_training_sets, user_windows
from alsolike.scoring.goal import Goal
from alsolike.settings import OneOrMore

_MOST_ROWS = 8_000_000


class TwoStage(SecondStageSettings, Model):
    """Retrieves candidates with several models, then orders them with a blend and rankers trained on past horizons."""

    type: Literal["two_stage"] = "two_stage"
    candidates: Annotated[list[AnyModel], OneOrMore] = Field(
        ["popular", "buy_again", "cooccurrence"], min_length=1, max_length=30, validate_default=True
    )
    """The candidate models, of any single-stage type. Each proposes its `depth` best items."""

    @model_validator(mode="after")
    def _has_valid_candidates(self) -> Self:
        check_labels(self.candidates)
        if any(model.has_stages for model in self.candidates):
            raise ValueError("`candidates` cannot hold `auto` or another `two_stage`.")
        if self.sample * sum(model.depth for model in self.candidates) > _MOST_ROWS:
            raise ValueError(
                f"`sample` times the candidates' total `depth` is over {_MOST_ROWS:,} rows, too many for the driver."
            )
        return self

    @property
    def has_stages(self) -> bool:
        return True

    @property
    def needs_spark(self) -> bool:
        return any(model.needs_spark for model in self.candidates)

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        self.check_columns(log, self.label)
        for model in self.candidates:
            model.check(log, goal)

    def check_size(self, log: Log, goal: Goal) -> None:
        what = f"The features of {log.item_count:,} items"
        goal.limits.check_model_size(what, log.item_count * BYTES_PER_ITEM, "Name a single `model`, such as als")
        for model in self.candidates:
            model.check_size(log, goal)

    def search_space(self, log: Log, goal: Goal) -> SearchSpace:
        return {"model.windows": [2, 4, 8], "model.rerank": [25, 50, 100], **self.weights_of_kinds(log, goal)}

    def fit(self, log: Log, goal: Goal) -> Reranking:
        if not self.needs_labels:
            return self.fit_scorer(log, self.feature_schema(log, goal), self.learn(None))
        model = self.without_leaks(log, goal)
        schema = model.feature_schema(log, goal)
        return model.fit_scorer(log, schema, model.learn(model.training_set(log, schema, model.needs_validation)))

    def feature_schema(self, log: Log, goal: Goal, stored: FirstStage | None = None) -> FeatureSchema:
        """With `stored`, it reuses that first stage's extractor and attribute encoding."""
        goal = replace(goal, confidence=goal.confidence.overridden(self.confidence))
        if stored:
            return FeatureSchema(goal, stored.extractor, stored.codes, self.left_out(log, goal))
        return FeatureSchema.of(log, goal, self.left_out(log, goal))

    def training_set(self, log: Log, schema: FeatureSchema, validates: bool = True) -> TrainingSet | None:
        windows = user_windows(log, schema.goal, self.windows)
        fit = partial(self._first_stage, schema=schema)
        users = self.sample // max(len(windows), 1) + 1
        training_sets = partial(
            user_training_sets, goal=schema.goal, fit=fit, users=users, random_items=self.random_items
        )
        makers = [
            partial(
                training_sets,
                window=window,
                validates=validates and bool(is_validation_window(window.number, len(windows))),
            )
            for window in windows
        ]
        return TrainingSet.joined(log.collect_each(makers, in_tasks=not self.needs_spark))

    def fit_scorer(self, log: Log, schema: FeatureSchema, learnt: TrainedSecondStage) -> Reranking:
        fit = partial(self._first_stage, schema=schema)
        first = fit(log) if self.needs_spark else log.apply(fit)
        return Reranking(first, learnt.second, learnt.findings, self.model_dump(mode="json", exclude_unset=True))

    def _first_stage(self, log: Log, schema: FeatureSchema) -> FirstStage:
        scorers = {model.label: model.fit(schema.log_for(model, log), schema.goal) for model in self.candidates}
        return FirstStage(scorers, {model.label: model.depth for model in self.candidates}, *schema.context(log))
