"""`read` and `Dataset`: an event log that is read once, to fit, evaluate and tune models on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from alsolike import clock
from alsolike.api.backtest import build_report, evaluate_last_fold, run_backtest
from alsolike.api.calls import Time, model_settings, parse_config, parse_time, plain_errors, updated_config
from alsolike.api.evaluation import evaluate_tables
from alsolike.api.fitted import Fitted
from alsolike.api.ratings import IMPLIED_CHOICES, PREDICTED, compare_predictors, open_pairs, rating_labels
from alsolike.api.related import carousel_plans, make_carousel
from alsolike.api.rules import log_and_check_rules, log_with_exclusions, profiles_for, with_matching_items
from alsolike.api.sessions import active_session
from alsolike.api.training import train_models
from alsolike.api.tuning import Tuned, check_space, run_search
from alsolike.api.vectors import Vectors
from alsolike.config.config import Config
from alsolike.dataset.exclusions import with_exclusions_of
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.merging import is_partial, merged, users_of
from alsolike.dataset.ratings import rating_range
from alsolike.dataset.text_embedding import with_text_vectors
from alsolike.dataset.text_vectors import TextVectors
from alsolike.errors import InputError
from alsolike.io.frames import carousel_rows
from alsolike.io.metric_frames import labels_of, metrics_frame
from alsolike.io.run_record import RunRecord
from alsolike.io.sources.events import EventSource
from alsolike.io.sources.inputs import Prepared, read_log
from alsolike.ranking.fitted_model import FittedModel, RefreshSettings
from alsolike.ranking.refreshing import with_counts_refitted, with_similarity
from alsolike.scoring.goal import Goal, resolve_goal
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer_chain import ScorerChain
from alsolike.settings import as_list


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
    time = None if as_of is None else parse_time(spark, as_of)
    return Dataset.read(parse_config({"events": sources, **keys}), spark, time, RunRecord()).embedded()


@dataclass(frozen=True)
class Dataset:
    """The result of `read`. Its methods return DataFrames with the same columns as the jobs' tables."""

    config: Config
    spark: SparkSession
    prepared: Prepared
    record: RunRecord
    _original: "Dataset | None" = None
    """If a call has overridden config keys: the dataset as it was read, whose goal is reused."""
    _matches: dict[str, Ids] = field(default_factory=dict)
    """The items that match each rule's SQL condition, from a stored model. Used if the config has no `items`."""

    @staticmethod
    def read(config: Config, spark: SparkSession, as_of: int | None, record: RunRecord) -> "Dataset":
        """Any text vectors are left pending: see `embedded`."""
        if config.embed:
            config.embed.encoder()  # refuses a wrong model before the long read
        with record.stage("prepare", "Reading the log"):
            prepared = read_log(config, spark, as_of, config.limits.events_per_block, config.ignored_kinds)
        record_input(record, prepared)
        return Dataset(config, spark, prepared, record)

    def __repr__(self) -> str:
        summary = self.log.summary
        counts = f"{summary.events:,} events, {summary.users:,} users, {self.log.known_items.sum():,} items"
        return f"<Dataset: {counts}, as of {clock.show(summary.as_of)}>"

    @property
    def dropped(self) -> dict[str, int]:
        """How many rows were left out, by reason."""
        return self.prepared.dropped

    @plain_errors()
    def before(self, time: Time) -> "Dataset":
        """The dataset as of an earlier time, without reading the log again."""
        if (as_of := parse_time(self.spark, time)) > self.log.summary.as_of:
            raise InputError(f"The log was read as of {clock.show(self.log.summary.as_of)}. Give an earlier time.")
        return self.as_at(as_of)

    @plain_errors()
    def fit(self, model: Any = None, fallback: Any = None, previous: Fitted | None = None, **keys: Any) -> Fitted:
        """`fit()` fits `auto`; `fit("als", rank=32)` fits that model with those settings.

        ALS with `warm_start` starts from the vectors of `previous`.
        """
        chain = updated_config(self.config, model=model_settings(self.config, model, keys), fallback=fallback)
        log = self._scoring_log  # first, so that bad rules are refused before the fit
        trained = train_models(self, chain, lambda: previous.model.recommender if previous else None)
        return self.fitted(trained, log)

    @plain_errors()
    def refresh(self, fitted: Fitted) -> Fitted:
        """Applies a fitted model to this log without retraining. Popularity is recounted if this is the whole log.

        A log of only some users or only the newest events is merged with the model's own log. Settings that were not
        passed to `read` are then taken from the model.
        """
        model, summary, config = fitted.model, self.log.summary, self.config
        if summary.dated and model.summary.as_of > summary.as_of:
            raise InputError(
                f"The model is as of {clock.show(model.summary.as_of)}, which is later than the log's "
                f"{clock.show(summary.as_of)}. Fit one on this log."
            )
        if not is_partial(self.log, fitted.log):
            log = self._scoring_log
            return self.fitted(replace(self.refresh_model(model.recommender, model.models), k=model.k), log)
        inherited = {key: value for key, value in model.origin.settings.items() if key not in config.model_fields_set}
        config = updated_config(config, **inherited)
        log = merged(self.log, fitted.log, config.limits.events_per_block)
        prepared = replace(self.prepared, log=log, id_types=fitted.id_types.widened_for(self.prepared.id_types))
        combined = Dataset(config, self.spark, prepared, self.record, _matches=model.origin.matches)
        log = combined._scoring_log if config.rules.exclude else with_exclusions_of(fitted.log, combined._scoring_log)
        # A partial log would skew popularity, so the stored counts are kept.
        recommender = with_similarity(model.recommender.on(log.catalogue.ids), combined.log, combined.goal_with_rules)
        refreshed = combined.fitted_model(recommender, model.models, users_of(self.log))
        return combined.fitted(replace(refreshed, k=model.k), log)

    @plain_errors()
    def related(self, carousels: Any = None, **keys: Any) -> DataFrame:
        """Each item's top k: `related("bought_together", k=5)`, or several carousels as the config's `related`."""
        if keys and not isinstance(carousels, str):
            raise InputError(f"Name one carousel to which {', '.join(keys)} belong, as in related('similar', k=5).")
        data = self._with_config(related={carousels: keys} if keys else carousels)
        data = data if data.config.related else self._with_config(related="similar")
        frames = (
            carousel_rows(plan.name, make_carousel(data, plan)[0], self.log, self.prepared.id_types)
            for plan in carousel_plans(data.config, self.log, data.goal_with_rules)
        )
        return reduce(lambda first, second: first.union(second), frames)

    @plain_errors()
    def evaluate(self, lists: DataFrame | Mapping[str, Any], as_of: Time, **keys: Any) -> DataFrame:
        """`metrics` of lists that were made at `as_of`, beside the baselines'. `keys` are those of `evaluation`."""
        named = dict(lists) if isinstance(lists, Mapping) else {"lists": lists}
        data, time = self._with_config(evaluation={"lists": named, **keys}), parse_time(self.spark, as_of)
        evaluated = evaluate_tables(data, time)
        return metrics_frame(self.spark, labels_of("evaluate", evaluated.goal), {time: evaluated.measured.metrics})

    @plain_errors()
    def backtest(self, models: Any = None, **keys: Any) -> DataFrame:
        """`metrics` of each model and the baselines at past cut-offs. `keys` are those of `backtest`."""
        data = self._with_config(backtest=keys | ({"models": models} if models else {}))
        results = run_backtest(data)
        rows = {
            time: [*measured.metrics, *results.carousel_metrics[time]] for time, measured in results.by_time.items()
        }
        return metrics_frame(self.spark, labels_of(data.config.backtest.split, results.goal), rows)

    @plain_errors()
    def tune(self, model: Any = None, **keys: Any) -> Tuned:
        """Searches the model's settings on past horizons. `keys` are those of `tune`."""
        data = self._with_config(model=model, tune=keys)
        check_space(data.config)
        return Tuned.of(self.spark, run_search(data))

    @plain_errors()
    def report(self, models: Any = None, **keys: Any) -> str:
        """An HTML page on the log, the models in the last horizon, and some users. `keys` are those of `report`."""
        data = self._with_config(backtest={"models": models} if models else None, report=keys)
        return build_report(data.config, evaluate_last_fold(data)).html(with_examples=True)

    @plain_errors()
    def vectors(self, model: Any = None, **keys: Any) -> Vectors:
        """Item vectors, and tables derived from them. `keys` are those of `vectors`."""
        return Vectors.of(self._with_config(vectors=keys | ({"model": model} if model else {})))

    @plain_errors()
    def ratings(self, **keys: Any) -> dict[str, DataFrame]:
        """`metrics` of predictors of `value`, and `predicted_ratings` of any `pairs`. `keys` are those of `ratings`."""
        data = replace(self, config=updated_config(self.config, ratings=keys, **IMPLIED_CHOICES))
        found = compare_predictors(data, rating_range(self.log, data.goal.targets), open_pairs(data.config, self.spark))
        metrics = {found.outcome.as_of: found.outcome.errors.metrics()}
        tables = {"metrics": metrics_frame(self.spark, rating_labels(data.config), metrics)}
        return tables if found.predicted is None else tables | {PREDICTED: found.predicted}

    # What follows is for the jobs and the other modules of this package.

    @property
    def log(self) -> Log:
        return self.prepared.log

    @cached_property
    def goal(self) -> Goal:
        """Resolved lazily, because it may demand `repeats`, which `ratings` does not need."""
        return self._original.goal if self._original else resolve_goal(self.config, self.log)

    @cached_property
    def goal_with_rules(self) -> Goal:
        """The goal with the items that match the rules' SQL conditions. If there are any, this reads `items`."""
        return with_matching_items(self, replace(self.goal, matches=self._matches))

    @cached_property
    def rules(self) -> Rules:
        return Rules.of(self.log, self.goal_with_rules)

    def embedded(self, earlier: TextVectors | None = None) -> "Dataset":
        """With the vectors that `items.embed` asks for, which are taken from `earlier` where they can be."""
        if not (settings := self.config.embed):
            return self
        with self.record.stage("embed", "Embedding the items' texts"):
            log = with_text_vectors(self.log, settings.encoder(), self.config.limits, earlier)
        return replace(self, prepared=replace(self.prepared, log=log), _original=self)

    def as_at(self, as_of: int) -> "Dataset":
        return Dataset(self.config, self.spark, replace(self.prepared, log=self.log.as_at(as_of)), self.record)

    def fitted_model(
        self, recommender: ScorerChain, models: list[dict[str, Any]], users: Ids | None = None
    ) -> FittedModel:
        """Bundles a recommender with this log's catalogue and rules. It must use this log's item index."""
        config, log, types = self.config, self.log, self.prepared.id_types.names()
        origin = RefreshSettings.of(config, config.conventions.names, self.goal_with_rules, users)
        return FittedModel(models, types, config.k, recommender, log.catalogue, log.summary, self.rules, origin)

    def fitted(self, model: FittedModel, log: Log) -> Fitted:
        """`log` is this one with the users' exclusions."""
        return Fitted(self.spark, model, log, profiles_for(self, model.recommender))

    def refresh_model(self, recommender: ScorerChain, models: list[dict[str, Any]]) -> FittedModel:
        """Like `fitted_model`, for a recommender that was fitted on an earlier log. Recounts popularity."""
        log, goal = self.log, self.goal_with_rules
        with self.record.stage("count", "Counting popularity in the newer log"):
            recommender = with_similarity(
                with_counts_refitted(recommender.on(log.catalogue.ids), models, log, goal), log, goal
            )
        return self.fitted_model(recommender, models)

    @cached_property
    def _scoring_log(self) -> Log:
        log_and_check_rules(self)
        return log_with_exclusions(self)

    def _with_config(self, **changes: Any) -> "Dataset":
        return replace(self, config=updated_config(self.config, **changes), _original=self)


def record_input(record: RunRecord, prepared: Prepared) -> None:
    summary = prepared.log.summary
    record.tags["alsolike.as_of"] = clock.show(summary.as_of)
    record.metrics |= {
        "input.rows": prepared.rows_read,
        "input.events": summary.events,
        "input.users": summary.users,
        "input.items": int(prepared.log.known_items.sum()),
        **{f"input.dropped.{reason}": count for reason, count in prepared.dropped.items()},
        **{f"input.kept.{found.reason}": found.count for found in prepared.duplicates_and_returns},
    }
