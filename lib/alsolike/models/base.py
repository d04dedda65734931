"""A model is its settings and a way to fit them."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import timedelta
from importlib.metadata import entry_points
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BeforeValidator, Field, SerializeAsAny, field_serializer

from alsolike.dataset.confidence import Confidence, Weigher
from alsolike.dataset.log import Log
from alsolike.errors import suggest
from alsolike.models.space import Range, SearchSpace
from alsolike.scoring.goal import Goal, check_confidence, check_kinds_count
from alsolike.scoring.rules import PINNED
from alsolike.scoring.scorer import Scorer
from alsolike.settings import Settings

Typed = TypeVar("Typed", bound=Settings)

MODELS: "dict[str, type[Model]]" = {}
"""Model classes by `type`. Subclasses register themselves."""
ENTRY_POINTS = "alsolike.models"
_PLUGIN_NAMES: "dict[type[Model], str]" = {}
"""For each plug-in model, the import path or entry point by which a config named it."""


class Model(Settings, ABC):
    type: str
    """The type of model: one of those below, an import path such as `my_package.models:Favourites`, or the name of an
    entry point in the group `alsolike.models`."""
    name: str | None = Field(None, min_length=1, max_length=100)
    """The model's label in the column `source` and in metrics. Defaults to the type."""
    confidence: Confidence = Confidence()
    """Overrides the top-level `confidence`, key by key, for this model."""
    depth: int = Field(30, ge=1, le=10_000)
    """How many items it proposes as a candidate model, in a `two_stage` or in a carousel with a `ranker`."""

    half_life_in_horizons: ClassVar[float | None] = None
    """This model's value for `confidence.half_life: auto`. None turns time decay off."""
    weight_of_other_kinds: ClassVar[float] = 0.5
    """The default weight of an event that is not a target."""
    tunable: ClassVar[SearchSpace] = {}
    """The default search space of `tune` for the model's own keys."""

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        if not (field := cls.model_fields["type"]).is_required():
            taken = MODELS.get(field.default, cls)
            if (taken.__module__, taken.__name__) != (cls.__module__, cls.__name__):  # a notebook's cell may run again
                raise TypeError(f"{cls.__name__} needs a `type` of its own: {field.default!r} is {taken.__name__}'s.")
            MODELS[field.default] = cls

    @field_serializer("type")
    def _serialise_type(self, name: str) -> str:
        """Writes a plug-in's import path or entry point, so that a config from `tune` loads in another process."""
        return _PLUGIN_NAMES.get(self.__class__, name)

    @abstractmethod
    def fit(self, log: Log, goal: Goal) -> Scorer:
        """The log has only positive events, weighted by `weigher`. The scorer must be packable: see `engine.codec`."""

    def check(self, log: Log, goal: Goal) -> None:
        """Raises InputError for settings that cannot work on this log. Runs before any model is fitted."""
        check_confidence(f"{self.label}.confidence", self.confidence, log)
        weighted = (kind for kind in goal.signals.inferred_kinds if self.confidence.weights.get(kind))
        check_kinds_count(f"{self.label}.confidence.weights", weighted, goal)

    def check_size(self, log: Log, goal: Goal) -> None:
        """Raises InputError if the fitted model would be too large for the driver or a worker."""

    def search_space(self, log: Log, goal: Goal) -> SearchSpace:
        """What `tune` tries by default: the model's own keys, its half-life, and the weights of other kinds."""
        shortest = max(goal.horizon / 4, timedelta(seconds=1))
        space = self.tunable | {"confidence.half_life": Range(low=shortest, high=64 * goal.horizon)}
        return {f"model.{key}": choices for key, choices in space.items()} | self.weights_of_kinds(log, goal)

    def weights_of_kinds(self, log: Log, goal: Goal) -> SearchSpace:
        others = [kind for kind in goal.other_kinds(log) if "." not in kind]
        return {f"model.confidence.weights.{kind}": Range(low=0.01, high=2.0) for kind in others}

    @property
    def needs_spark(self) -> bool:
        """Whether `fit` uses DataFrames, and so cannot run inside one task."""
        return False

    @property
    def has_stages(self) -> bool:
        """Whether it is a two-stage model, whose `fit` starts its own tasks and trains on the driver."""
        return False

    @property
    def lists_everything(self) -> bool:
        """Whether it ranks every item for every user, and so can end a fallback chain."""
        return False

    @property
    def grouped_by(self) -> str | None:
        """The column of `items`, if any, whose value a recommended item must share with the trigger item."""
        return None

    @property
    def label(self) -> str:
        return self.name or self.type

    def weigher(self, log: Log, goal: Goal) -> Weigher:
        """The config's `confidence`, with this model's defaults."""
        return goal.weigher(log, self.confidence, self.half_life_in_horizons, self.weight_of_other_kinds)


def check_labels(models: Sequence[Model]) -> None:
    labels = [model.label for model in models]
    if len({*labels, PINNED}) <= len(labels):
        raise ValueError(f"the models {labels} need different labels, and not {PINNED!r}. Give one of them a `name`.")


def of_type(given: Any, classes: Mapping[str, type[Typed]], noun: str) -> Typed:
    """Validates settings as the class that their `type` names. `als` is short for `{type: als}`."""
    settings = given if isinstance(given, dict) else {"type": given}
    if "type" not in settings:
        raise ValueError(f"a {noun} needs a `type`. Choose from: {', '.join(classes)}.")
    if (name := str(settings["type"])) not in classes:
        raise ValueError(f"unknown {noun} {name!r}. {suggest(name, classes)}")
    return classes[name].model_validate(settings)


def _choose(given: Any) -> Model:
    if isinstance(given, Model):
        return given
    settings = given if isinstance(given, dict) else {"type": given}
    if (name := str(settings.get("type"))) not in MODELS and (plugin := _load_plugin(name)):
        return plugin.model_validate(settings | {"type": plugin.model_fields["type"].default})
    return of_type(settings, MODELS, "model")


def _load_plugin(name: str) -> type[Model] | None:
    """The class that an import path such as `my_package.models:Favourites` names, or an entry point."""
    paths = [name] if ":" in name else [point.value for point in entry_points(group=ENTRY_POINTS, name=name)]
    if not paths:
        return None
    try:
        found = pkgutil.resolve_name(paths[0])
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"the model {name!r} cannot be imported: {error}. Install its package.") from None
    if not (isinstance(found, type) and issubclass(found, Model)) or found.model_fields["type"].is_required():
        raise ValueError(f"{name!r} is not a subclass of alsolike.extending.Model with a `type` of its own.")
    _PLUGIN_NAMES[found] = name
    return found


AnyModel = Annotated[SerializeAsAny[Model], BeforeValidator(_choose)]
