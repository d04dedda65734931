"""A carousel's settings, and the presets that fill in what they leave out."""

from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field

from alsolike.carousels.association import Association
from alsolike.carousels.evaluation import CarouselTruth
from alsolike.carousels.pair_model import PairModel
from alsolike.carousels.plan import BY_SAME_USERS, CarouselPlan, basket_window, window_if_dated
from alsolike.carousels.substitutes import Substitutes
from alsolike.cooccurrence.scopes import Scope
from alsolike.dataset.log import Log
from alsolike.dataset.names import is_among, require_name
from alsolike.embeddings.cosine_filter import CosineFilter
from alsolike.errors import InputError, suggest
from alsolike.models.base import AnyModel, Model, check_labels
from alsolike.models.cooccurrence import Cooccurrence, Cross, SomeKinds
from alsolike.models.popular import Popular
from alsolike.ranking.learning import SecondStageSettings
from alsolike.scoring.goal import Goal, check_kinds_count, check_kinds_occur
from alsolike.scoring.rule_settings import CarouselRuleSettings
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
    """The first model of the carousel's fallback chain. With the type of the preset's model, it overrides only the
    keys that it gives. Without a `type` it is `cooccurrence`, on the preset's pairs."""
    fallback: Annotated[Annotated[list[CarouselStep], Field(max_length=20)] | None, OneOrMore] = None
    """Models that fill short lists, in place of the preset's. The last is always `popular`, within `same` if set."""
    views: SomeKinds = None
    """For `view_to_purchase`, the kinds of event that lead to a purchase. Defaults to all that are not targets."""
    same: str | None = None
    """A column of `items` whose value every related item must share. `same_seller` defaults to seller."""
    category: str | None = None
    """The column of `items` for the fallback "popular in the category". Defaults to the finest categories."""
    rules: CarouselRuleSettings = CarouselRuleSettings()
    """Overrides the top-level `rules`, key by key, and adds those that compare an item with the trigger."""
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

    def plan(self, name: str, log: Log, goal: Goal, k: int) -> CarouselPlan:
        """Resolves the preset for this log. Raises InputError for settings that cannot work."""
        key, columns, k = f"related.{name}", log.catalogue.names, self.k or k
        check_kinds_occur(f"{key}.views", self.views or [], log)
        check_kinds_count(f"{key}.views", self.views or [], goal)
        same = self.same or ("seller" if self.preset == "same_seller" else None)
        same = same and require_name(columns, same, "items", f"{key}.same")
        given = [require_name(columns, self.category, "items", f"{key}.category")] if self.category else None
        categories = [] if same else given or log.catalogue.roles.categories[::-1][:2]
        preset = _PRESETS[self.preset or "similar"](self, log, goal)
        steps = [_adjusted(step, same, k) for step in self._steps(preset, categories, given is not None)]
        last = Popular(within=same)
        if steps[0].label == last.label:  # it fills every list
            steps = steps[:1]
        elif steps[-1].label != last.label:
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
        truth_scope = CarouselTruth(self.judge or preset.truth.scope, preset.truth.triggers)
        # All of a list's items share the column `same`, so a top-level quota on it is meant for other lists.
        quotas = {
            column: most for column, most in goal.rule_settings.at_most.items() if not is_among(column, [same or ""])
        }
        rule_settings = goal.rule_settings.model_copy(update={"at_most": quotas}).overridden(self.rules)
        category = next(iter(categories), None)
        plan = CarouselPlan(
            name, k, steps, same, category, rule_settings, self.rules, steps[0], truth_scope, self.ranker, self.alike
        )
        if self.rules.differs or self.rules.relative:
            plan.pair_rules(log, log.known_items)  # refuses their columns before anything is fitted
        return plan

    def _steps(self, preset: "_Preset", categories: list[str], category_given: bool) -> list[Model]:
        first, *rest = preset.steps
        if self.model is not None:
            changes = {field: getattr(self.model, field) for field in self.model.model_fields_set}
            own = [step for step in (first, preset.counts) if self.preset and step.type == self.model.type]
            chosen = own[0].model_copy(update=changes) if own else self.model
            if chosen.type != first.type:
                rest.insert(0, first.model_copy(update={"name": None}) if first.label == chosen.label else first)
            first = chosen
        if self.fallback is not None:
            return [first, *self.fallback]
        # The best sellers of an item's category are its substitutes.
        if self.preset != "bought_together" or category_given:
            rest += [Popular(within=category) for category in categories]
        return [first, *(step for step in rest if step.label != first.label)]


def _adjusted(step: Model, same: str | None, k: int) -> Model:
    changes: dict[str, Any] = {"same": same} if same and hasattr(step, "same") else {}
    if isinstance(step, PairModel) and "neighbours" not in step.model_fields_set:
        changes["neighbours"] = min(max(_FEWEST_NEIGHBOURS, 2 * k), 10_000)
    return step.model_copy(update=changes)


_FEWEST_NEIGHBOURS = 60
_LARGEST_BASKET = 200
_LATER_EVENTS = Scope(window="all", direction="forward")


class _Preset(NamedTuple):
    steps: list[Model]
    counts: Cooccurrence
    """The first step if the carousel's `model` gives keys of co-occurrence."""
    truth: CarouselTruth


def _view_to_purchase(carousel: Carousel, log: Log, goal: Goal) -> _Preset:
    views = carousel.views or goal.other_kinds(log)
    if not views:
        raise InputError(
            "`view_to_purchase` needs views, and every positive event of the log is a target. Add them to `events`, "
            "or use the preset `similar`."
        )
    keys: Any = {"name": "bought_after_viewing", "window": max(goal.horizon, timedelta(days=7)), "direction": "forward"}
    steps = [Association(trigger=views, result=goal.targets, **keys), *_similar(carousel, log, goal).steps]
    counts = Cooccurrence(cross=[Cross(trigger=views, result=goal.targets)], **keys)
    return _Preset(steps, counts, CarouselTruth(_LATER_EVENTS, views))


def _bought_together(_: Carousel, log: Log, goal: Goal) -> _Preset:
    basket = basket_window(log)
    keys: Any = {"trigger": goal.targets, "result": goal.targets, "substitutes": False, "longest": _LARGEST_BASKET}
    steps: list[Model] = [Association(name="bought_together", window=basket, **keys)]
    if basket != "all":
        steps.append(Association(name=BY_SAME_USERS, window=window_if_dated(log, 10), **keys))
    counts = Cooccurrence(name="bought_together", cross=[Cross(trigger=goal.targets)], window=basket)
    return _Preset(steps, counts, CarouselTruth(Scope(window=basket), goal.targets))


def _similar(_: Carousel, log: Log, goal: Goal) -> _Preset:
    counts = Cooccurrence(name="had_together", window=window_if_dated(log, 10))
    first = Substitutes() if log.catalogue.names else Substitutes(name=counts.name)
    return _Preset([first], counts, CarouselTruth(_LATER_EVENTS, None))


_PRESETS: dict[str, Callable[[Carousel, Log, Goal], _Preset]] = {
    "view_to_purchase": _view_to_purchase,
    "bought_together": _bought_together,
    "same_seller": _similar,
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
