"""All that is needed to make a list from a history. Using it takes no Spark."""

from dataclasses import dataclass, field
from typing import Any

from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Catalogue, Summary
from alsolike.engine.codec import stored
from alsolike.scoring.goal import Goal, GoalSettings
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer_chain import ScorerChain


@stored("origin", "settings matches users names")
@dataclass(frozen=True)
class RefreshSettings:
    """The settings with which the model's log was read, as far as a refresh from a partial log needs them."""

    settings: dict[str, Any] = field(default_factory=dict)
    matches: dict[str, Ids] = field(default_factory=dict)
    users: Ids | None = None
    """After such a refresh, the users of the partial log. By default, only they get lists."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """The events' columns for `user` and `item`."""

    @staticmethod
    def of(
        config: GoalSettings, names: dict[str, list[str]], goal: Goal, users: Ids | None = None
    ) -> "RefreshSettings":
        keys = set(GoalSettings.model_fields)
        settings = config.model_dump(mode="json", include=keys, exclude={"rules": {"exclude"}}, exclude_unset=True)
        return RefreshSettings(settings | {"target": goal.targets}, goal.matches, users, names)


@dataclass(frozen=True)
class FittedModel:
    models: list[dict[str, Any]]
    """The fallback chain, as the config gave it."""
    id_types: dict[str, str]
    """The SQL types of `user` and `item`."""
    k: int
    recommender: ScorerChain
    catalogue: Catalogue
    summary: Summary
    """The summary of the log that it serves. The ages of events are counted from its `newest`."""
    rules: Rules
    origin: RefreshSettings = field(default_factory=RefreshSettings)
