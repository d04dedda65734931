"""The settings that the jobs and the Python API share."""

import hashlib
import json
from typing import Any

from pydantic import Field

from alsolike.carousels.presets import Carousels
from alsolike.config.sections import Evaluation, RatingSettings, UserRuleSettings, VectorSettings
from alsolike.evaluation.comparison import Backtest
from alsolike.evaluation.report import Reporting
from alsolike.evaluation.tuning import Tuning
from alsolike.io.sources.inputs import InputSettings
from alsolike.io.sources.source import Source
from alsolike.models.mf import Mf
from alsolike.ranking.fallback_chain import ModelSettings
from alsolike.scoring.goal import GoalSettings

LONGEST_LIST = 10_000


class Config(ModelSettings, GoalSettings, InputSettings):
    k: int = Field(10, ge=1, le=LONGEST_LIST)
    """The length of each list."""
    rules: UserRuleSettings = UserRuleSettings()
    """Business rules, for users' lists and for carousels."""
    related: Carousels = {}
    """Carousels by name, such as `{bought_together: {}}`."""
    evaluation: Evaluation = Evaluation()
    """The metrics, slices and list lengths, for every job that evaluates lists."""
    vectors: VectorSettings = VectorSettings()
    """The embedding model for `vectors` and `search`, and the tables derived from its vectors."""
    backtest: Backtest = Backtest()
    """The models and folds of `backtest` and `report`."""
    tune: Tuning = Tuning()
    """The hyperparameter search that `tune` runs."""
    report: Reporting = Reporting()
    """What the report shows."""
    ratings: RatingSettings = RatingSettings()
    """The predictors, split and pairs of `ratings`."""

    def described(self) -> dict[str, Any]:
        """The settings that determine which events are read."""
        ignored = {"ignored": self.ignored_kinds} if self.ignored_kinds else {}
        return self.model_dump(mode="json", include=set(InputSettings.model_fields), exclude_unset=True) | ignored

    @property
    def inputs_hash(self) -> str:
        """A hash, because the sources' options may hold credentials."""
        return hashlib.sha256(json.dumps(self.described(), sort_keys=True).encode()).hexdigest()

    @property
    def predicts_ratings(self) -> bool:
        return isinstance(self.model, Mf) or "ratings" in self.model_fields_set

    @property
    def ks(self) -> list[int]:
        return list(dict.fromkeys(self.evaluation.k)) or [self.k]

    @property
    def sources(self) -> list[Source | None]:
        return [
            *super().sources,
            *self.evaluation.lists.values(),
            *self.vectors.sources,
            self.evaluation.vectors,
            self.rules.exclude,
            self.ratings.pairs,
        ]
