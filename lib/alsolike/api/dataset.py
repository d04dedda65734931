"""A log that has been read once, and all that can be made of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from alsolike import clock
from alsolike.api.calls import Time, Untracked, changed, model_settings, moment, plain_errors, task_of
from alsolike.api.fitted import Fitted, Origin
from alsolike.api.results import Tuned, Vectors
from alsolike.api.sessions import active_session
from alsolike.data.exclusions import with_exclusions_of
from alsolike.data.goal import Goal
from alsolike.data.ids import Ids
from alsolike.data.log import Log
from alsolike.data.merging import is_partial, merged, users_of
from alsolike.data.ratings import rating_range
from alsolike.errors import InputError
from alsolike.pipeline import backtest, evaluate, judging, prepare, ratings, related, report, rules, tune
from alsolike.pipeline.work import Work
from alsolike.ranking.related import carousel_lists
from alsolike.scoring.rules import Rules
from alsolike.scoring.user_lists import IdTypes
from alsolike.settings import as_list
from alsolike.store.events import EventSource
from alsolike.store.inputs import Prepared


@plain_errors()
def read(events: Any, as_of: Time | None = None, spark: SparkSession | None = None, **keys: Any) -> "Dataset":
    """Cleans the events before `as_of`, and holds them on the executors.

    `events` is a DataFrame, a table's name, or a list of `{"table": frame, "kind": "view", ...}`. `keys` are those of
    a config (items, users, target, repeats, horizon, rules, ...) and of its `events` (user, item, time, value, ...).
    """
    columns = {key: keys.pop(key) for key in EventSource.model_fields if key in keys}
    sources = [columns | (one if isinstance(one, dict) else {"table": one}) for one in as_list(events) or [events]]
    frame = sources[0].get("table")
    spark = active_session(spark or (frame.sparkSession if isinstance(frame, DataFrame) else None))
    keys |= {section: {"table": keys[section]} for section in ("items", "users") if isinstance(keys.get(section), str)}
    time = None if as_of is None else moment(spark, as_of)
    work = Work(task_of({"events": sources, **keys}), spark, time, Untracked())
    return Dataset(work, prepare.read_log(work))


@dataclass(frozen=True)
class Dataset:
    """What `read` gives. Tables have the columns of those that the jobs write."""

    _work: Work
    _prepared: Prepared
    _matches: dict[str, Ids] = field(default_factory=dict)
    """Of rules' conditions, where there is no `items` to put them to."""

    def __repr__(self) -> str:
        summary = self._log.summary
        counts = f"{summary.events:,} events, {summary.users:,} users, {self._log.known_items.sum():,} items"
        return f"<Dataset: {counts}, as of {clock.show(summary.as_of)}>"

    @property
    def dropped(self) -> dict[str, int]:
        """How many rows were left out, by reason."""
        return self._prepared.dropped

    @plain_errors()
    def before(self, time: Time) -> "Dataset":
        """What `read` would have given then, without reading the log again."""
        if (as_of := moment(self._work.spark, time)) > self._log.summary.as_of:
            raise InputError(f"The log was read as of {clock.show(self._log.summary.as_of)}. Give an earlier time.")
        return Dataset(self._work, replace(self._prepared, log=self._log.as_at(as_of)))

    @plain_errors()
    def fit(self, model: Any = None, fallback: Any = None, **keys: Any) -> Fitted:
        """`fit()` is `auto`; `fit("als", rank=32)` is that model with those of its keys."""
        task = changed(self._work.config, model=model_settings(self._work.config, model, keys), fallback=fallback)
        log, goal = self._served
        applied, recommender = Rules.of(log, goal), task.fit(self._log, goal)
        return Fitted(
            self._work.spark,
            recommender,
            task.described_models(),
            log,
            applied,
            self._types,
            task.k,
            Origin.of(task, goal),
        )

    @plain_errors()
    def refresh(self, fitted: Fitted) -> Fitted:
        """That model for this log's users, without training. Popularity is counted again if this is the whole log.

        A log of only some users or only the newest events is added to the one that the model was fitted on, whose
        settings hold wherever this one was read with none.
        """
        (own, types, origin), task = fitted.basis_for(self._log), self._work.config
        if not is_partial(self._log, own):
            return fitted.moved_to(*self._served, self._types, task)
        task = changed(
            task, **{key: value for key, value in origin.settings.items() if key not in task.model_fields_set}
        )
        both = merged(self._log, own, task.limits.events_per_block)
        log, goal = Dataset(replace(self._work, config=task), replace(self._prepared, log=both), origin.matches)._served
        log = log if task.rules.exclude else with_exclusions_of(own, log)
        return fitted.moved_to(log, goal, types.holding(self._types), task, only=users_of(self._log))

    @plain_errors()
    def related(self, carousels: Any = None, **keys: Any) -> DataFrame:
        """Each item's top k: `related("bought_together", k=5)`, or several carousels as the config's `related`."""
        if keys and not isinstance(carousels, str):
            raise InputError(f"Name one carousel to which {', '.join(keys)} belong, as in related('similar', k=5).")
        work = self._with(related={carousels: keys} if keys else carousels)
        work = work if work.config.related else self._with(related="similar")
        log, goal = self._log, rules.with_matches(work, self._goal)
        frames = (
            related.carousel_rows(plan, carousel_lists(plan, log, goal).keep(), log, self._types)
            for plan in related.plans(work, log, goal)
        )
        return reduce(lambda first, second: first.union(second), frames)

    @plain_errors()
    def evaluate(self, lists: DataFrame | Mapping[str, Any], as_of: Time, **keys: Any) -> DataFrame:
        """`metrics` of lists that were made at `as_of`, beside the baselines'. `keys` are those of `evaluation`."""
        named = dict(lists) if isinstance(lists, Mapping) else {"lists": lists}
        work, time = self._with(evaluation={"lists": named, **keys}), moment(self._work.spark, as_of)
        judged = evaluate.judge_tables(work, self._prepared, time)
        return judging.metrics_frame(work, judging.labels_of("evaluate", judged.goal), {time: judged.measured.metrics})

    @plain_errors()
    def backtest(self, models: Any = None, **keys: Any) -> DataFrame:
        """`metrics` of each model and the baselines at past cut-offs. `keys` are those of `backtest`."""
        work = self._with(backtest=keys | ({"models": models} if models else {}))
        results = backtest.results_of(work, self._log, self._goal)
        rows = {time: [*measured.metrics, *results.carousels[time]] for time, measured in results.by_time.items()}
        return judging.metrics_frame(work, judging.labels_of(work.config.backtest.split, results.goal), rows)

    @plain_errors()
    def tune(self, model: Any = None, **keys: Any) -> Tuned:
        """Searches the model's settings on past horizons. `keys` are those of `tune`."""
        work = self._with(model=model, tune=keys)
        tune.check_space(work.config)
        return Tuned.of(work, tune.searched(work, self._log, self._goal, []))

    @plain_errors()
    def report(self, models: Any = None, **keys: Any) -> str:
        """An HTML page on the log, the models in the last horizon, and some users. `keys` are those of `report`."""
        work = self._with(backtest={"models": models} if models else None, report=keys)
        return report.page_of(work, report.last_fold(work, self._log, self._goal)).html(with_examples=True)

    @plain_errors()
    def vectors(self, model: Any = None, **keys: Any) -> Vectors:
        """Item vectors, and what is made of them. `keys` are those of `vectors`."""
        work = self._with(vectors=keys | ({"model": model} if model else {}))
        return Vectors.of(work, self._log, self._goal, self._types.item)

    @plain_errors()
    def ratings(self, **keys: Any) -> dict[str, DataFrame]:
        """`metrics` of predictors of `value`, and `predicted_ratings` of any `pairs`. `keys` are those of `ratings`."""
        work = self._with(ratings=keys, **ratings.IMPLIED_CHOICES)
        goal = work.config.goal(self._log)
        found = ratings.compared(work, self._log, goal, rating_range(self._log, goal.targets), ratings.open_pairs(work))
        metrics = {found.outcome.as_of: found.outcome.errors.metrics()}
        tables = {"metrics": judging.metrics_frame(work, ratings.labels_of(work), metrics)}
        return tables if found.predicted is None else tables | {ratings.PREDICTED: found.predicted}

    @property
    def _log(self) -> Log:
        return self._prepared.log

    @property
    def _types(self) -> IdTypes:
        return self._prepared.id_types

    @cached_property
    def _goal(self) -> Goal:
        """On first use, as ratings need no choice about repeats."""
        return self._work.config.goal(self._log)

    @cached_property
    def _served(self) -> tuple[Log, Goal]:
        goal = rules.with_matches(self._work, replace(self._goal, matches=self._matches))
        rules.announce(self._work, self._log, goal)
        return rules.excluding(self._work, self._log), goal

    def _with(self, **changes: Any) -> Work:
        return replace(self._work, config=changed(self._work.config, **changes))
