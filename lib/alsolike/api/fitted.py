"""A fitted recommender, with the histories that it makes lists from."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import StringType

from alsolike import clock
from alsolike.api.calls import check_frame, plain_errors
from alsolike.api.sessions import active_session
from alsolike.config.config import LONGEST_LIST
from alsolike.dataset.block import Block
from alsolike.dataset.columns import ITEM, RANK, SCORE, USER
from alsolike.dataset.given_ids import IdList
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.signals import Signals
from alsolike.engine.on_spark import OnSpark
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.io.artifact_layout import has_shards, new_run_id
from alsolike.io.artifacts import Workspace
from alsolike.io.frames import IdTypes, long_form, popular_rows, with_scores
from alsolike.io.model_artifact import read_model, write_model
from alsolike.io.sources.columns import quoted, require_id_column
from alsolike.ranking.fitted_model import FittedModel
from alsolike.ranking.reranking import training_report_of
from alsolike.reasons.explainer import Explainer
from alsolike.scoring.scorer_chain import ScorerChain
from alsolike.scoring.user_lists import UserLists
from alsolike.settings import Settings, validated

Users = DataFrame | Iterable[str | int]


class _UserList(Settings):
    users: IdList


@dataclass(frozen=True)
class Fitted:
    """The result of `Dataset.fit` and `load`."""

    spark: SparkSession
    model: FittedModel
    log: Log
    """The histories to score, with each user's excluded items."""
    profiles: Shards[Block] | None = None
    """See `dataset.user_profiles`."""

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
        self, k: int | None = None, users: Users | None = None, user: str = USER, explain: bool = False
    ) -> DataFrame:
        """user_id, rank, item_id, score and source: for all users of the log, or for `users`.

        `users` is a list of ids, or a DataFrame with them in the column `user`. One who is not in the log gets their
        segment's list, or the popular one. With `explain`, the column `reason` has the kind of reason, such as
        `regular` or `goes_with`, and `because` has the history items that it names.
        """
        if users is None:
            return self.recommend_known(k, self.model.origin.users, explain)
        wanted = self.user_ids(users, user)
        types, known = self._types_for(wanted), self.log.of_users(wanted)
        lists = self.packed_lists(k, explain, known)
        if len(unknown := _missing(wanted, lists.map(lambda part: part.users))):
            lists = lists.union(self._lists(self.model.recommender.for_cold_users, self._cold(unknown), k, explain))
        return long_form(lists, self.log.catalogue.ids, types, explain)

    @plain_errors()
    def recommend_known(self, k: int | None, users: Ids | None, explain: bool = False) -> DataFrame:
        lists = self.packed_lists(k, explain, None if users is None else self.log.of_users(users))
        return long_form(lists, self.log.catalogue.ids, self.id_types, explain)

    def user_ids(self, users: Users, column: str = USER) -> Ids:
        if isinstance(users, DataFrame):
            return Ids.encode(users.select(self._column(users, column, "user")).distinct().toArrow().column(0))[0]
        return Ids.encode(pa.array(validated(_UserList, {"users": users}, "The arguments").users, pa.string()))[0]

    def packed_lists(self, k: int | None = None, explain: bool = False, part: Log | None = None) -> Shards[UserLists]:
        """The lists of all users of `log`, or of a `part` of it, as arrays on the executors."""
        return self._lists(self.model.recommender, part or self.log, k, explain)

    def _lists(self, recommender: ScorerChain, log: Log, k: int | None, explain: bool) -> Shards[UserLists]:
        if explain:
            return self.explainer.recommend(recommender, log, self.model.rules, self._length(k)).keep()
        return recommender.recommend(log, self.model.rules, self._length(k)).keep()

    def _cold(self, users: Ids) -> Log:
        """These users without events, and with what the side tables say of them."""
        profiles = self.profiles and replace(self.log, blocks=self.profiles).of_users(users).blocks.keep()
        others = _missing(users, profiles.map(lambda block: block.users)) if profiles else users
        frame, items = self.spark.createDataFrame(pa.table({USER: others.text.cast(pa.string())})), self.log.item_count
        blocks = OnSpark.of_tables(frame).map(lambda table: Block.without_events(Ids.encode(table[USER])[0], items))
        return replace(self.log, blocks=blocks.union(profiles) if profiles else blocks)

    def _types_for(self, users: Ids) -> IdTypes:
        """A visitor's id, such as `guest`, need not fit the type of the log's."""
        try:
            users.typed(to_arrow_type(self.id_types.user))
        except InputError:
            return replace(self.id_types, user=StringType())
        return self.id_types

    @cached_property
    def explainer(self) -> Explainer:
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
        if self.profiles:
            artifact.write_shards("profiles", self.profiles)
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
    has_profiles = has_shards(artifacts[-1].manifest(), "profiles")
    profiles = artifacts[-1].read_shards("profiles").keep() if has_profiles else None
    return Fitted(spark, model, Log(blocks, model.catalogue, model.summary), profiles)


def _missing(wanted: Ids, found: Shards[Ids]) -> Ids:
    parts = found.collect()
    return wanted[np.flatnonzero(Ids.merge(parts)[0].find(wanted) < 0)] if parts else wanted
