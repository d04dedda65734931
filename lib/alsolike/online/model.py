"""`load`, and the model that it returns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa

from alsolike import clock
from alsolike.dataset.block import Block
from alsolike.dataset.ids import Ids
from alsolike.errors import InputError, redacted
from alsolike.io.artifact_layout import RECOMMENDATIONS, RELATED_TABLE
from alsolike.online import histories
from alsolike.online.answers import Answer, ItemId
from alsolike.online.carousels import Carousels
from alsolike.online.files import ArrowFiles, OutputFiles
from alsolike.online.filters import FilteredRules
from alsolike.online.published import Opener, Version, last_erasure, published_runs, version_of
from alsolike.online.requests import Rank, Recommend, Related, RequestError, Stock
from alsolike.online.users import UserModel
from alsolike.scoring.rules import Rules
from alsolike.settings import validated

ItemIds = ItemId | Iterable[ItemId]
History = Iterable[ItemId | Mapping[str, Any]]


def load(
    folder: str | PathLike[str], storage_options: Mapping[str, str] | None = None, model: str | None = None
) -> "OnlineModel":
    """Loads what the last run published in its `output`, or what `Fitted.save` wrote.

    The folder may be a URL such as `s3://bucket/out`. `storage_options` overrides the variables `AWS_ACCESS_KEY_ID`,
    `AWS_ENDPOINT_URL` and so on. `model` names a folder in `_alsolike/models`, to use instead of the published one.
    """
    return Source(ArrowFiles(str(folder), storage_options), model).load()


@dataclass(frozen=True)
class Source:
    files: OutputFiles
    model: str | None = None
    tables: tuple[str, ...] = (RECOMMENDATIONS, RELATED_TABLE)
    lazily: bool = False
    has_exclusions: bool = True
    """See `Opener` for these two."""

    def load(self, runs: Mapping[str, str] | None = None) -> "OnlineModel":
        """What these runs published, by table, or else what is published now."""
        version = version_of(self.files)
        try:
            return self._load(version, runs)
        except (InputError, OSError) as error:
            if version != version_of(self.files):  # a job may have deleted a file meanwhile
                return self.load(runs)
            if isinstance(error, InputError):
                raise
            raise InputError(redacted(f"{self.files.root} cannot be read: {error}")) from None

    def _load(self, version: Version, runs: Mapping[str, str] | None) -> "OnlineModel":
        runs = published_runs(self.files) if runs is None else runs
        opener = Opener(self.files, self.lazily, self.has_exclusions)
        wanted = {table: run for table, run in runs.items() if table in self.tables}
        stored = opener.stored_model(self.model) if self.model else None
        with self.files.loading():
            layers = opener.layers(wanted[RECOMMENDATIONS]) if RECOMMENDATIONS in wanted else []
            carousels = opener.carousels(wanted[RELATED_TABLE]) if RELATED_TABLE in wanted else None
            if stored:
                layers = opener.with_model(stored, layers)
            elif not runs:
                layers = [opener.saved()]
        return OnlineModel(self, version, runs, layers, carousels)


@dataclass(eq=False, repr=False)
class OnlineModel:
    """Makes lists from one publication. Threads may share it."""

    source: Source
    _version: Version
    runs: Mapping[str, str]
    """By table, the run that published it."""
    layers: list[UserModel]
    """One, and before it one for each `refresh.users` since."""
    _carousels: Carousels | None
    stock: Stock = field(default_factory=Stock)

    def __post_init__(self) -> None:
        self.use_stock(self.stock)

    def __repr__(self) -> str:
        parts = [", then ".join(layer.recommender.scorers) for layer in self.layers[-1:]] + self.carousels
        return f"<OnlineModel: {'; '.join(parts)}, as of {self.as_of:%Y-%m-%dT%H:%M:%SZ}>"

    @property
    def as_of(self) -> datetime:
        return clock.to_datetime((self.layers[-1] if self.layers else self.published_carousels).summary.as_of)

    @property
    def carousels(self) -> list[str]:
        return list(self._carousels.by_name) if self._carousels else []

    @property
    def published_carousels(self) -> Carousels:
        if self._carousels is None:
            raise RequestError("carousel", "none is published. Add `related` to the config, and run again.")
        return self._carousels

    @property
    def explains(self) -> bool:
        """Whether the run stored what reasons need. If not, each call with `explain=True` reads a part of the log."""
        return bool(self.layers) and all(layer.explainer for layer in self.layers)

    def recommend(
        self,
        user: ItemId | None = None,
        history: History | None = None,
        k: int | None = None,
        *,
        exclude: ItemIds | None = None,
        where: Mapping[str, Any] | None = None,
        user_attributes: Mapping[str, Any] | None = None,
        explain: bool | None = None,
    ) -> Answer:
        """The top k for a user's stored events, for a `history`, or for both. With neither, the popular list."""
        return self._ask(Recommend, locals())

    def rank(
        self,
        items: ItemIds,
        user: ItemId | None = None,
        history: History | None = None,
        k: int | None = None,
        *,
        exclude: ItemIds | None = None,
        where: Mapping[str, Any] | None = None,
        user_attributes: Mapping[str, Any] | None = None,
    ) -> Answer:
        """These items, best first. Those that `recommend` would never list come last, and then unknown ids."""
        return self._ask(Rank, locals())

    def related(
        self,
        items: ItemIds,
        carousel: str | None = None,
        k: int | None = None,
        *,
        exclude: ItemIds | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> Answer:
        """The carousel of one item, or of a whole cart."""
        return self._ask(Related, locals())

    def set_stock(self, sold_out: ItemIds | None = None, restocked: ItemIds | None = None) -> None:
        """States how the stock differs from the run's. It replaces the last call's statement."""
        self.use_stock(validated(Stock, {"sold_out": sold_out, "restocked": restocked}, "The arguments"))

    def use_stock(self, stock: Stock) -> None:
        filters = [FilteredRules(layer.rules, layer.items, stock) for layer in self.layers]
        if carousels := self._carousels:
            filters.append(FilteredRules(Rules(np.ones(len(carousels.items), np.float32), []), carousels.items, stock))
        self.stock, self._filters = stock, filters

    def answer(self, request: Recommend | Rank | Related) -> Answer:
        if isinstance(request, Related):
            return self.published_carousels.related(request, self._filters[-1].where(request.where))
        number, user, stored = self.find(request.user)
        layer, rules = self.layers[number], self._filters[number].where(request.where)
        if isinstance(request, Rank):
            return layer.rank(request, user, stored, rules)
        return layer.recommend(request, user, stored, rules)

    def find(self, text: str | None) -> tuple[int, Ids, Block | None]:
        """The number of the layer that lists for this user, their id, and their stored history."""
        if not self.layers:
            raise RequestError("user", "only carousels are published. Run `alsolike recommend` for users' lists.")
        user = histories.ANONYMOUS if text is None else Ids.encode(pa.array([text], pa.large_string()))[0]
        number = next((number for number, layer in enumerate(self.layers) if layer.lists_for(user)), -1)
        stored = histories.stored_block(self.layers[number].histories, user)
        return number if stored else len(self.layers) - 1, user, stored

    def latest(self) -> "OnlineModel":
        """This model if nothing has been published, rolled back or erased since. Else the new one, with this stock."""
        if (version := version_of(self.source.files)) == self._version:
            return self
        if version[0] == self._version[0] and self.runs and published_runs(self.source.files) == self.runs:
            self._version = version  # as after an OPTIMIZE
            return self
        return self._with_stock(self.source.load())

    def without_erased(self) -> "OnlineModel":
        """For when `latest` fails: the same publication, without the users that were erased since it was loaded."""
        if (erasure := last_erasure(self.source.files)) == self._version[0]:
            return self
        try:
            model = self._with_stock(self.source.load(self.runs))
        except InputError:  # it cannot be told who was erased, so nobody is known any longer
            layers = [layer.without_users() for layer in self.layers[-1:]]
            model = replace(self, layers=layers, runs={})
        model._version = (erasure,)
        return model

    def _with_stock(self, model: "OnlineModel") -> "OnlineModel":
        model.use_stock(self.stock)
        return model

    def _ask(self, kind: type[Recommend | Rank | Related], arguments: dict[str, Any]) -> Answer:
        given = {name: value for name, value in arguments.items() if name != "self" and value is not None}
        return self.answer(validated(kind, given, "The request"))
