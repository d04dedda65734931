"""The config sections of the jobs that judge lists, and the rules that name a table."""

from typing import Annotated, Literal

from pydantic import Field

from alsolike.data.columns import ITEM, USER
from alsolike.data.policy import Policy
from alsolike.evaluation.folds import Split
from alsolike.evaluation.slices import AnySlicing
from alsolike.models.base import AnyModel
from alsolike.models.space import Range
from alsolike.settings import Duration, OneOrMore, Settings
from alsolike.store.lists import ListSource, VectorSource
from alsolike.store.sources import Source

Accuracy = Literal["ndcg", "map", "recall", "precision", "hit_rate", "mrr"]


class Exclusions(Source):
    user: str = USER
    """The column of user ids."""
    item: str = ITEM
    """The column of item ids."""


class RuleSettings(Policy):
    exclude: Exclusions | None = None
    """A table of users and items that they must never be recommended. Backtests ignore it, as it describes today."""


class Evaluation(Settings):
    k: Annotated[list[Annotated[int, Field(ge=1, le=10_000)]], OneOrMore] = Field([], max_length=20)
    """The lengths at which lists are judged. Defaults to the top-level `k`."""
    metric: Accuracy = "ndcg"
    """What decides between models, at the first of those lengths."""
    lists: dict[str, ListSource] = {}
    """Other tables of lists for `evaluate` and `report`, by the name to show."""
    slices: Annotated[list[AnySlicing], OneOrMore] = Field(["activity", "popularity"], validate_default=True)
    """Each is `activity`, `popularity`, `user.COLUMN`, `item.COLUMN`, or a slicing's settings."""
    vectors: VectorSource | None = None
    """The reference embedding for the latent metrics."""
    fit_vectors: bool | None = None
    """Whether to fit factors for that purpose if there are no `vectors`. By default all jobs but `evaluate` do."""


class Backtest(Split):
    models: Annotated[list[AnyModel], OneOrMore] = Field([], max_length=50)
    """Defaults to the top-level `model`. The baselines are always added."""
    budget: Duration | None = None
    """A model that takes longer than this over all folds is stopped and left out. The baselines are exempt."""


class Tuning(Settings):
    trials: int = Field(30, ge=1, le=100_000)
    """The number of trials, including those of an earlier, interrupted search."""
    time: Duration | None = None
    """No trial starts once the trials together have taken this long."""
    folds: int = Field(2, ge=1, le=100)
    """How many horizons the search sees. One more, the last, is kept for the report."""
    space: dict[str, Range | Annotated[list[object], Field(min_length=1)]] = {}
    """Config keys, each with a list of choices or `{low, high, log}`. Defaults to the model's own space."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Decides the order of the search."""
    write_to: str = "tuned.yaml"
    """The local file for the best config."""


class Reporting(Settings):
    examples: int = Field(300, ge=0, le=5000)
    """How many users can be browsed."""
    title: str | None = None
    """The column of `items` to show. Defaults to one named title, name or description."""
    histories_in_mlflow: bool = False
    """Whether MLflow's copy has the examples too."""
