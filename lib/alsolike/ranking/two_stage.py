from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.models.base import AnyModel, Model, check_labels
from alsolike.models.space import Space
from alsolike.ranking.first_stage import Coded, FirstStage
from alsolike.ranking.item_stats import BYTES_PER_ITEM
from alsolike.ranking.learning import Learning, Learnt
from alsolike.ranking.lessons import Lesson, is_late
from alsolike.ranking.reranking import Reranking
from alsolike.ranking.windows import user_lessons, windows_of
from alsolike.settings import OneOrMore

_MOST_ROWS = 8_000_000


class TwoStage(Learning, Model):
    """Candidates from several models, put in order by a blend and by rankers that learn from past horizons."""

    type: Literal["two_stage"] = "two_stage"
    candidates: Annotated[list[AnyModel], OneOrMore] = Field(
        ["popular", "buy_again", "cooccurrence"], min_length=1, max_length=30, validate_default=True
    )
    """Any models. Each proposes its `depth` best items."""

    @model_validator(mode="after")
    def _has_plain_sources(self) -> Self:
        check_labels(self.candidates)
        if any(model.has_stages for model in self.candidates):
            raise ValueError("`candidates` cannot hold `auto` or another `two_stage`.")
        if self.sample * sum(model.depth for model in self.candidates) > _MOST_ROWS:
            raise ValueError(
                f"`sample` times the candidates' `depth` is over {_MOST_ROWS:,}, which the driver would hold."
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

    def search_space(self, log: Log, goal: Goal) -> Space:
        return {"model.windows": [2, 4, 8], "model.rerank": [25, 50, 100], **self.weights_of_kinds(log, goal)}

    def fit(self, log: Log, goal: Goal) -> Reranking:
        if not self.needs_labels:
            return self.finished(log, self.coded(log, goal), self.learn(None))
        model = self.without_leaks(log, goal)
        coded = model.coded(log, goal)
        return model.finished(log, coded, model.learn(model.lesson(log, coded, model.needs_trial)))

    def coded(self, log: Log, goal: Goal) -> Coded:
        goal = replace(goal, confidence=goal.confidence.overridden(self.confidence))
        return Coded.of(log, goal, self.left_out(log, goal))

    def lesson(self, log: Log, coded: Coded, validates: bool = True) -> Lesson | None:
        windows, fit = windows_of(log, coded.goal, self.windows), partial(self._first_stage, coded=coded)
        users = self.sample // max(len(windows), 1) + 1
        lessons = partial(user_lessons, goal=coded.goal, fit=fit, users=users, random_items=self.random_items)
        makers = [
            partial(lessons, window=window, validates=validates and bool(is_late(window.number, len(windows))))
            for window in windows
        ]
        return Lesson.joined(log.collect_each(makers, in_tasks=not self.needs_spark))

    def finished(self, log: Log, coded: Coded, learnt: Learnt) -> Reranking:
        fit = partial(self._first_stage, coded=coded)
        first = fit(log) if self.needs_spark else log.apply(fit)
        return Reranking(first, learnt.second, learnt.findings, self.model_dump(mode="json", exclude_unset=True))

    def _first_stage(self, log: Log, coded: Coded) -> FirstStage:
        sources = {model.label: model.fit(coded.as_seen_by(model, log), coded.goal) for model in self.candidates}
        return FirstStage(sources, {model.label: model.depth for model in self.candidates}, *coded.context(log))
