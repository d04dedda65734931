"""A fitted recommender, with the histories that it makes lists from."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from os import PathLike
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession

from alsolike import clock
from alsolike.api.calls import check_frame, plain_errors
from alsolike.api.sessions import active_session
from alsolike.data.columns import ITEM, RANK, SCORE, USER
from alsolike.data.goal import Goal, GoalSettings
from alsolike.data.ids import Ids
from alsolike.data.log import Log
from alsolike.data.signals import Signals
from alsolike.engine.codec import packable
from alsolike.errors import InputError
from alsolike.pipeline import choices, refresh
from alsolike.pipeline.recommend import popular_rows
from alsolike.pipeline.work import LONGEST_LIST, Task
from alsolike.scoring.given_pairs import with_scores
from alsolike.scoring.recommender import Recommender
from alsolike.scoring.rules import Rules
from alsolike.scoring.user_lists import IdTypes, long_form
from alsolike.store.names import quoted, require_id_column
from alsolike.store.workspace import Workspace, new_run_id


@packable("origin")
@dataclass(frozen=True)
class Origin:
    """What a refresh with a part of the log needs of the settings that the model's log was read with."""

    settings: dict[str, Any] = field(default_factory=dict)
    matches: dict[str, Ids] = field(default_factory=dict)
    users: Ids | None = None
    """After such a refresh, those of the part. Only they get lists by default."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """The events' columns for `user` and `item`."""

    @staticmethod
    def of(task: Task, goal: Goal, users: Ids | None = None) -> "Origin":
        keys = set(GoalSettings.model_fields)
        settings = task.model_dump(mode="json", include=keys, exclude={"rules": {"exclude"}}, exclude_unset=True)
        return Origin(settings | {"target": goal.targets}, goal.matches, users, task.conventions.names)


@dataclass(frozen=True)
class Fitted:
    """What `Dataset.fit` and `load` give."""

    _spark: SparkSession
    _recommender: Recommender
    _models: list[dict[str, Any]]
    _log: Log
    _rules: Rules
    _types: IdTypes
    _k: int
    _origin: Origin = field(default_factory=Origin)

    def __repr__(self) -> str:
        return f"<Fitted: {', then '.join(self._recommender.sources)}, as of {clock.show(self._log.summary.as_of)}>"

    @property
    def settings(self) -> dict[str, Any]:
        """As a config's `model`. For `auto`, what it chose."""
        return getattr(self._recommender.sources[self._recommender.name], "settings", self._models[0])

    @property
    def importance(self) -> dict[str, float]:
        """For `auto` and `two_stage`, each feature's share in the order of the lists, largest first."""
        findings = choices.findings_of(self._recommender)
        return findings.leading(len(findings.importance))

    @property
    def signals(self) -> Signals:
        """What each kind of event, and its values, were taken to mean."""
        return self._rules.signals

    @plain_errors()
    def recommend(
        self, k: int | None = None, users: DataFrame | None = None, user: str = USER, explain: bool = False
    ) -> DataFrame:
        """user_id, rank, item_id, score and source: for all users of the log, or those in the column `user` of `users`.

        With `explain`, the column `because` has the history items that add most to each score.
        """
        log = self._log if self._origin.users is None else self._log.of_users(self._origin.users)
        if users is not None:
            log = self._log.of_users(
                Ids.encode(users.select(self._column(users, user, "user")).distinct().toArrow().column(0))[0]
            )
        lists = self._recommender.recommend(log, self._rules, self._length(k), explain).keep()
        return long_form(lists, log.catalogue.ids, self._types, explain)

    @plain_errors()
    def popular(self, k: int | None = None) -> DataFrame:
        """segment, rank, item_id and score: the lists for users who are not in the log."""
        return popular_rows(self._spark, self._recommender.for_newcomers, self._rules, self._types, self._length(k))

    @plain_errors()
    def score(
        self, pairs: DataFrame, user: str = USER, item: str = ITEM, score: str = SCORE, rank: str = RANK, k: int = 0
    ) -> DataFrame:
        """The pairs with the column `score`: that of the model's lists, before any boost. For `mf`, the rating.

        It is null for a user or an item that the log lacks. With `k`, the column `rank` has the item's place in the
        user's top k, or null.
        """
        ids = self._column(pairs, user, "user"), self._column(pairs, item, "item")
        names = [score, rank] if k else [score]
        if taken := {name.lower() for name in names} & {name.lower() for name in pairs.columns}:
            raise InputError(f"The DataFrame already has a column {taken.pop()!r}. Drop it, or choose another name.")
        return with_scores(pairs, ids, names, self._recommender, self._log, self._rules, k and self._length(k))

    @plain_errors()
    def save(self, folder: str | PathLike[str]) -> None:
        """The model and all users' histories, on any file system that Spark writes. It replaces an earlier save."""
        workspace = Workspace(self._spark, str(folder))
        earlier, step = workspace.steps("saved"), workspace.begin("saved", new_run_id(), self._log.summary.as_of)
        step.write_shards("blocks", self._log.blocks)
        step.write_value(
            "model", (self._recommender, self._log.catalogue, self._log.summary, self._rules, self._origin)
        )
        step.complete({"models": self._models, "id_types": self._types.names(), "k": self._k})
        for old in earlier:
            old.delete()

    def basis_for(self, log: Log) -> tuple[Log, IdTypes, Origin]:
        """What the model was made from, which must not be later than this log."""
        if log.summary.dated and self._log.summary.as_of > log.summary.as_of:
            raise InputError(
                f"The model is as of {clock.show(self._log.summary.as_of)}, which is later than the log's "
                f"{clock.show(log.summary.as_of)}. Fit one on this log."
            )
        return self._log, self._types, self._origin

    def moved_to(self, log: Log, goal: Goal, types: IdTypes, task: Task, only: Ids | None = None) -> "Fitted":
        """See `Dataset.refresh`. With `only`, a few events must not pass for what is popular, so the counts stay."""
        recommender = self._recommender.on(log.catalogue.ids)
        if only is None:
            recommender = refresh.recounted(recommender, self._models, log, goal)
        recommender, rules = refresh.with_similarity(recommender, log, goal), Rules.of(log, goal)
        return replace(
            self, _recommender=recommender, _log=log, _rules=rules, _types=types, _origin=Origin.of(task, goal, only)
        )

    def _column(self, frame: DataFrame, name: str, key: str) -> Column:
        names = [name, *(self._origin.names.get(key, []) if name in (USER, ITEM) else [])]
        return quoted(require_id_column(check_frame(frame, f"{key}s"), names, key, "The DataFrame"))

    def _length(self, k: int | None) -> int:
        """By default the `k` that the log was read with."""
        if k is None:
            return self._k
        if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= k <= LONGEST_LIST:
            raise InputError(f"`k` must be a whole number from 1 to {LONGEST_LIST:,}, not {k!r}.")
        return int(k)


@plain_errors()
def load(folder: str | PathLike[str], spark: SparkSession | None = None) -> Fitted:
    """What `Fitted.save` wrote."""
    spark = active_session(spark)
    if not (steps := Workspace(spark, str(folder)).steps("saved")):
        raise InputError(f"No model was saved in {folder}. Name the folder that `save` was given.")
    manifest = steps[-1].manifest()
    recommender, catalogue, summary, rules, *origin = steps[-1].read_value("model")
    log = Log(steps[-1].read_shards("blocks", len(summary.block_users)).keep(), catalogue, summary)
    return Fitted(
        spark, recommender, manifest["models"], log, rules, IdTypes.named(manifest["id_types"]), manifest["k"], *origin
    )
