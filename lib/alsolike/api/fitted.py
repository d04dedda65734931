"""A fitted recommender, with the histories that it makes lists from."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from os import PathLike
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession

from alsolike import clock
from alsolike.api.calls import check_frame, plain_errors
from alsolike.api.sessions import active_session
from alsolike.config.config import LONGEST_LIST
from alsolike.dataset.columns import ITEM, RANK, SCORE, USER
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.signals import Signals
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.io.artifacts import Workspace, new_run_id
from alsolike.io.frames import IdTypes, long_form, popular_rows, with_scores
from alsolike.io.model_artifact import read_model, write_model
from alsolike.io.sources.columns import quoted, require_id_column
from alsolike.ranking.fitted_model import FittedModel
from alsolike.ranking.reranking import training_report_of
from alsolike.reasons.explainer import Explainer
from alsolike.scoring.user_lists import UserLists


@dataclass(frozen=True)
class Fitted:
    """The result of `Dataset.fit` and `load`."""

    spark: SparkSession
    model: FittedModel
    log: Log
    """The histories to score, with each user's excluded items."""

    def __repr__(self) -> str:
        return f"<Fitted: {', then '.join(self.model.recommender.scorers)}, as of {clock.show(self.log.summary.as_of)}>"

    @property
    def settings(self) -> dict[str, Any]:
        """The model's settings, in the form of a config's `model`. For `auto`, those that it chose."""
        return getattr(self.model.recommender.scorers[self.model.recommender.name], "settings", self.model.models[0])

    @property
    def importance(self) -> dict[str, float]:
        """For `auto` and `two_stage`, each feature's share of the importance, largest first."""
        findings = training_report_of(self.model.recommender)
        return findings.top_features(len(findings.importance))

    @property
    def signals(self) -> Signals:
        """What each kind of event, and its values, were taken to mean."""
        return self.model.rules.signals

    @plain_errors()
    def recommend(
        self, k: int | None = None, users: DataFrame | None = None, user: str = USER, explain: bool = False
    ) -> DataFrame:
        """user_id, rank, item_id, score and source: for all users of the log, or those in the column `user` of `users`.

        With `explain`, the column `reason` has the kind of reason, such as `regular` or `goes_with`, and `because` has
        the history items that it names.
        """
        only = self.model.origin.users
        if users is not None:
            only = Ids.encode(users.select(self._column(users, user, "user")).distinct().toArrow().column(0))[0]
        lists = self.packed_lists(k, explain, None if only is None else self.log.of_users(only))
        return long_form(lists, self.log.catalogue.ids, self.id_types, explain)

    def packed_lists(self, k: int | None = None, explain: bool = False, part: Log | None = None) -> Shards[UserLists]:
        """The lists of all users of `log`, or of a `part` of it, as arrays on the executors."""
        recommender, rules, log, k = self.model.recommender, self.model.rules, part or self.log, self._length(k)
        if explain:
            return self._explainer.recommend(recommender, log, rules, k).keep()
        return recommender.recommend(log, rules, k).keep()

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer.fit(self.log, self.model.recommender, self.model.rules)

    @plain_errors()
    def popular(self, k: int | None = None) -> DataFrame:
        """segment, rank, item_id and score: the lists for users who are not in the log."""
        popular = self.model.recommender.for_cold_users
        return popular_rows(self.spark, popular, self.model.rules, self.id_types, self._length(k))

    @plain_errors()
    def score(
        self, pairs: DataFrame, user: str = USER, item: str = ITEM, score: str = SCORE, rank: str = RANK, k: int = 0
    ) -> DataFrame:
        """Adds the column `score` to the pairs: the model's score before any boost, or for `mf` the rating.

        It is null for a user or an item that the log lacks. With `k`, the column `rank` has the item's place in the
        user's top k, or null.
        """
        ids = self._column(pairs, user, "user"), self._column(pairs, item, "item")
        names = [score, rank] if k else [score]
        if taken := {name.lower() for name in names} & {name.lower() for name in pairs.columns}:
            raise InputError(f"The DataFrame already has a column {taken.pop()!r}. Drop it, or choose another name.")
        return with_scores(pairs, ids, names, self.model.recommender, self.log, self.model.rules, k and self._length(k))

    @plain_errors()
    def save(self, folder: str | PathLike[str]) -> None:
        """Writes the model and all users' histories to any file system that Spark writes, over an earlier save."""
        workspace = Workspace(self.spark, str(folder))
        earlier, artifact = workspace.artifacts("saved"), workspace.begin("saved", new_run_id(), self.log.summary.as_of)
        artifact.write_shards("blocks", self.log.blocks)
        artifact.complete(write_model(artifact, self.model))
        for old in earlier:
            old.delete()

    @cached_property
    def id_types(self) -> IdTypes:
        return IdTypes.named(self.model.id_types)

    def _column(self, frame: DataFrame, name: str, key: str) -> Column:
        names = [name, *(self.model.origin.names.get(key, []) if name in (USER, ITEM) else [])]
        return quoted(require_id_column(check_frame(frame, f"{key}s"), names, key, "The DataFrame"))

    def _length(self, k: int | None) -> int:
        """By default the `k` that the log was read with."""
        if k is None:
            return self.model.k
        if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= k <= LONGEST_LIST:
            raise InputError(f"`k` must be a whole number from 1 to {LONGEST_LIST:,}, not {k!r}.")
        return int(k)


@plain_errors()
def load(folder: str | PathLike[str], spark: SparkSession | None = None) -> Fitted:
    """Loads the model that `Fitted.save` wrote to this folder."""
    spark = active_session(spark)
    if not (artifacts := Workspace(spark, str(folder)).artifacts("saved")):
        raise InputError(f"No model was saved in {folder}. Name the folder that `save` was given.")
    model = read_model(artifacts[-1])
    blocks = artifacts[-1].read_shards("blocks", len(model.summary.block_users)).keep()
    return Fitted(spark, model, Log(blocks, model.catalogue, model.summary))
