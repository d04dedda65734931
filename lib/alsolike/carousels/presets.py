"""A carousel's settings, and the presets that fill in what they leave out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from alsolike.carousels.evaluation import CarouselTruth
from alsolike.cooccurrence.scopes import Scope
from alsolike.dataset.columns import BASKET
from alsolike.dataset.log import Log
from alsolike.dataset.names import find_name, is_among, require_name
from alsolike.embeddings.cosine_filter import CosineFilter
from alsolike.errors import InputError, suggest
from alsolike.models.base import AnyModel, Model, check_labels
from alsolike.models.cooccurrence import Cooccurrence, Cross, SomeKinds
from alsolike.models.popular import Popular
from alsolike.models.similar_attributes import SimilarAttributes
from alsolike.ranking.learning import SecondStageSettings
from alsolike.scoring.goal import Goal, check_kinds_count, check_kinds_occur
from alsolike.scoring.rule_settings import RuleSettings
from alsolike.settings import OneOrMore, Settings, as_list

Preset = Literal["view_to_purchase", "bought_together", "same_seller", "similar"]


def _cooccurrence_by_default(given: Any) -> Any:
    return {"type": "cooccurrence", **given} if isinstance(given, dict) else given


CarouselStep = Annotated[AnyModel, BeforeValidator(_cooccurrence_by_default)]


class Carousel(Settings):
    preset: Preset | None = None
    """The preset that supplies the defaults. Defaults to the carousel's name; a carousel that is not named after a
    preset needs `preset` or `model`."""
    k: int | None = Field(None, ge=1, le=10_000)
    """The length of each list. Defaults to the top-level `k`."""
    model: CarouselStep | None = None
    """The first model of the carousel's fallback chain. Without a `type`, or with the same type as the preset's model,
    it overrides only the keys that it gives."""
    fallback: Annotated[Annotated[list[CarouselStep], Field(max_length=20)] | None, OneOrMore] = None
    """Models that fill short lists, in place of the preset's. The last is always `popular`, within `same` if set."""
    views: SomeKinds = None
    """For `view_to_purchase`, the kinds of event that lead to a purchase. Defaults to all that are not targets."""
    same: str | None = None
    """A column of `items` whose value every related item must share. `same_seller` defaults to seller."""
    category: str | None = None
    """The column of `items` for the presets' fallback "popular in the category". Defaults to `category`, if present."""
    rules: RuleSettings = RuleSettings()
    """Overrides the top-level `rules`, key by key."""
    alike: CosineFilter | None = None
    """Filters the related items by the cosine similarity of their vectors to the trigger's."""
    ranker: SecondStageSettings | None = None
    """Set to `{}` to use the carousel's models as candidate models, and rank their items by purchase probability."""
    judge: Scope | None = None
    """The ground truth for Recall@k: which purchases count as following from a trigger. Defaults to the same user's
    later purchases; for `bought_together`, to those in the same basket."""

    def named(self, name: str) -> Self:
        if self.preset or name in _PRESETS:
            return self if self.preset else self.model_copy(update={"preset": name})
        if self.model is None:
            raise ValueError(f"the carousel {name!r} needs a `preset` or a `model`. {suggest(name, _PRESETS)}")
        return self

    def plan(self, name: str, log: Log, goal: Goal, k: int) -> "CarouselPlan":
        """Resolves the preset for this log. Raises InputError for settings that cannot work."""
        key, columns = f"related.{name}", log.catalogue.names
        check_kinds_occur(f"{key}.views", self.views or [], log)
        check_kinds_count(f"{key}.views", self.views or [], goal)
        same = self.same or ("seller" if self.preset == "same_seller" else None)
        same = same and require_name(columns, same, "items", f"{key}.same")
        category = require_name(columns, self.category, "items", f"{key}.category") if self.category else None
        (first, *rest), truth_scope = _PRESETS[self.preset or "similar"](self, log, goal)
        if not same and (category := category or find_name(columns, "category")):
            rest.append(Popular(within=category))
        if self.model is not None:
            changes = {field: getattr(self.model, field) for field in self.model.model_fields_set}
            first = first.model_copy(update=changes) if self.preset and self.model.type == first.type else self.model
        steps = [first, *(rest if self.fallback is None else self.fallback)]
        steps = [step.model_copy(update={"same": same}) if same and hasattr(step, "same") else step for step in steps]
        if steps[-1].label != (last := Popular(within=same)).label:
            steps.append(last)
        try:
            check_labels(steps)
        except ValueError as error:
            raise InputError(f"In `{key}`, {error}") from None
        if any(step.has_stages for step in steps):
            raise InputError(f"`{key}` cannot use `auto` or `two_stage`. Give it `ranker: {{}}` instead.")
        if self.ranker:
            self.ranker.check_columns(log, f"{key}.ranker")
        for step in steps:
            step.check(log, goal)
        if self.alike:
            self.alike.model_for(log).check(log, goal)
        truth_scope = CarouselTruth(self.judge or truth_scope.scope, truth_scope.triggers)
        # All of a list's items share the column `same`, so a top-level quota on it is meant for other lists.
        quotas = {
            column: most for column, most in goal.rule_settings.at_most.items() if not is_among(column, [same or ""])
        }
        rule_settings = goal.rule_settings.model_copy(update={"at_most": quotas}).overridden(self.rules)
        return CarouselPlan(name, self.k or k, steps, same, rule_settings, truth_scope, self.ranker, self.alike)


@dataclass(frozen=True)
class CarouselPlan:
    name: str
    k: int
    steps: list[Model]
    same: str | None
    rule_settings: RuleSettings
    truth_scope: CarouselTruth
    ranker: SecondStageSettings | None
    alike: CosineFilter | None = None

    @property
    def baselines(self) -> "dict[str, CarouselPlan]":
        """Best sellers, overall and by category, and the items that most often followed the trigger. Same rules."""
        scope, last = self.truth_scope.scope.model_dump() | {"longest": _BASELINE_HISTORY}, Popular(within=self.same)
        cross = [Cross(trigger=None if self.truth_scope.triggers is None else list(self.truth_scope.triggers))]
        counts = Cooccurrence(name="most_often_together", similarity="count", cross=cross, same=self.same, **scope)
        within = [step for step in self.steps[:-1] if isinstance(step, Popular) and step.within]
        steps: list[list[Model]] = [[last], *([step, last] for step in [*within[:1], counts])]
        return {each[0].label: replace(self, steps=each, ranker=None, alike=None) for each in steps}


_BASELINE_HISTORY = 200
_LATER_EVENTS = Scope(window="all", direction="forward")


def _window_if_dated(log: Log, window: Any) -> Any:
    return window if log.summary.dated else "all"


def _view_to_purchase(carousel: Carousel, log: Log, goal: Goal) -> tuple[list[Model], CarouselTruth]:
    views = carousel.views or goal.other_kinds(log)
    if not views:
        raise InputError(
            "`view_to_purchase` needs views, and every positive event of the log is a target. Add them to `events`, "
            "or use the preset `similar`."
        )
    purchases = Cross(trigger=views, result=goal.targets)
    window = max(goal.horizon, timedelta(days=7))
    steps: list[Model] = [
        Cooccurrence(name="bought_after_viewing", cross=[purchases], window=window, direction="forward"),
        Cooccurrence(name="viewed_together", cross=[Cross(trigger=views, result=views)]),
    ]
    return steps, CarouselTruth(_LATER_EVENTS, views)


def _bought_together(_: Carousel, log: Log, goal: Goal) -> tuple[list[Model], CarouselTruth]:
    purchases = [Cross(trigger=goal.targets)]
    basket = "basket" if BASKET in log.summary.extras else _window_if_dated(log, "session")
    steps: list[Model] = [
        Cooccurrence(name="bought_together", cross=purchases, window=basket),
        Cooccurrence(name="bought_by_same_users", cross=purchases, window=_window_if_dated(log, 10)),
    ]
    return steps, CarouselTruth(Scope(window=basket), goal.targets)


def _same_seller(_: Carousel, log: Log, goal: Goal) -> tuple[list[Model], CarouselTruth]:
    return [Cooccurrence(name="had_together", window=_window_if_dated(log, 10))], CarouselTruth(_LATER_EVENTS, None)


def _similar(carousel: Carousel, log: Log, goal: Goal) -> tuple[list[Model], CarouselTruth]:
    steps, truth_scope = _same_seller(carousel, log, goal)
    return [*steps, SimilarAttributes()] if log.catalogue.names else steps, truth_scope


_PRESETS: dict[str, Callable[[Carousel, Log, Goal], tuple[list[Model], CarouselTruth]]] = {
    "view_to_purchase": _view_to_purchase,
    "bought_together": _bought_together,
    "same_seller": _same_seller,
    "similar": _similar,
}


def _with_presets(given: dict[str, Carousel]) -> dict[str, Carousel]:
    return {name: carousel.named(name) for name, carousel in given.items()}


def _expand_shorthand(given: Any) -> Any:
    """`[similar]` and `{similar: null}` are `{similar: {}}`."""
    if isinstance(given, str | list) and all(isinstance(name, str) for name in as_list(given)):
        given = dict.fromkeys(as_list(given))
    return {name: {} if value is None else value for name, value in given.items()} if isinstance(given, dict) else given


Carousels = Annotated[
    dict[str, Carousel], Field(max_length=50), BeforeValidator(_expand_shorthand), AfterValidator(_with_presets)
]
