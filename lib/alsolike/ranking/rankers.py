"""Boosted trees that correct the blend's score."""

import importlib.util
import tempfile
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from alsolike.kernels.jit import Array
from alsolike.ranking.blend import log_softmax
from alsolike.ranking.training_set import TrainingSet
from alsolike.ranking.trees import Trees
from alsolike.settings import Settings

BASE = "blend"
"""The feature from which boosting starts."""
RANDOM_RATIO = 20
_CATEGORIES = ("item.category.", "user.category.")
_PATIENCE = 30
_LONGEST_QUERY = 10_000  # LightGBM's limit


class Ranker(Settings):
    learner: Literal["lightgbm", "catboost"] = "lightgbm"
    """The boosting library. `catboost` needs `alsolike[catboost]`."""
    objective: Literal["lambdarank", "classifier"] = "lambdarank"
    """`lambdarank` optimises the order of each user's candidates. `classifier` predicts each candidate's probability of
    being a hit."""
    negatives: Literal["candidates", "random"] = "candidates"
    """The negative examples: the `candidates` that were not hits, or `random` items from the whole catalogue."""
    ratio: float | None = Field(None, gt=0, le=1000)
    """The maximum number of negatives for each positive. Defaults to all candidates, or to 20 random items."""
    trees: int = Field(200, ge=1, le=10_000)
    """The maximum number of trees."""
    stop_early: bool = True
    """Whether to choose the number of trees by early stopping on held-out users."""
    leaves: int = Field(16, ge=2, le=1024)
    """The maximum number of leaves in each tree."""
    learning_rate: float = Field(0.05, gt=0, le=1)
    """The factor by which each tree's output is scaled."""
    weight: float = Field(1, gt=0)
    """This ranker's weight when several are averaged."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The random seed for sampling rows and features."""

    @model_validator(mode="after")
    def _is_installed(self) -> Self:
        if not importlib.util.find_spec(self.learner):
            raise ValueError(f"{self.learner} is not installed. Install it, here and for the executors.")
        return self

    def examples(self, training_set: TrainingSet, reranked: Array) -> TrainingSet:
        """The training rows, from the queries that have a positive."""
        hit, at_random = training_set.gain > 0, self.negatives == "random"
        positives, negatives = (hit, training_set.drawn & ~hit) if at_random else (hit & reranked, reranked & ~hit)
        negatives = negatives & (training_set.per_query(positives) > 0)[training_set.query]
        if ratio := self.ratio or (RANDOM_RATIO if at_random else None):
            share = ratio * positives.sum() / max(int(negatives.sum()), 1)
            negatives &= (training_set.draw + self.seed * 0.618) % 1 < share
        training_set = training_set.where(positives | negatives)
        sizes = np.diff(training_set.offsets)
        return training_set.take((sizes > 0) & (sizes <= _LONGEST_QUERY))

    def fit(self, examples: TrainingSet, trees: int, held_out: TrainingSet | None = None) -> Trees:
        """With `held_out`, it stops at the number of trees that does best there."""
        train = _train_catboost if self.learner == "catboost" else _train_lightgbm
        stored, count, gains = train(self, examples, trees, held_out)
        importance = np.asarray(gains, np.float64) / max(np.sum(gains), 1e-30)
        return Trees(self.learner, np.frombuffer(stored, np.uint8), count, self.weight, importance)


def _initial_scores(training_set: TrainingSet) -> Array:
    """The blend's log-odds given each query's number of positives, so that no tree is spent on predicting that."""
    chances = (
        np.exp(log_softmax(training_set.column(BASE), training_set.offsets))
        * training_set.per_query(training_set.gain > 0)[training_set.query]
    )
    return np.log(np.maximum(chances, 1e-12))


def _row_weights(training_set: TrainingSet) -> Array:
    """Weights under which users with a large ground truth count no more than others."""
    positives = training_set.per_query(training_set.gain > 0)
    mean_gain = (training_set.per_query(training_set.gain) / np.maximum(positives, 1))[training_set.query]
    return np.where(training_set.gain > 0, training_set.gain, mean_gain) / mean_gain.mean()


def _train_lightgbm(
    ranker: Ranker, examples: TrainingSet, trees: int, held_out: TrainingSet | None
) -> tuple[bytes, int, Any]:
    import lightgbm  # slow to import, and most jobs need none

    listwise = ranker.objective == "lambdarank"

    def dataset(training_set: TrainingSet, reference: Any = None) -> Any:
        return lightgbm.Dataset(
            training_set.features.T,
            label=training_set.gain > 0,
            weight=None if listwise else _row_weights(training_set),
            group=np.diff(training_set.offsets),
            init_score=training_set.column(BASE) if listwise else _initial_scores(training_set),
            categorical_feature=[
                number for number, name in enumerate(training_set.names) if name.startswith(_CATEGORIES)
            ],
            reference=reference,
        )

    settings: dict[str, Any] = {"objective": "lambdarank" if listwise else "binary", "seed": ranker.seed}
    settings |= {"verbosity": -1, "num_leaves": ranker.leaves, "learning_rate": ranker.learning_rate, "max_bin": 63}
    settings |= {"bin_construct_sample_cnt": 30_000, "enable_bundle": False}
    settings |= {"min_data_in_leaf": 100, "lambda_l2": 30, "feature_fraction": 0.4, "extra_trees": True}
    settings |= {"metric": "ndcg" if listwise else "binary_logloss", "eval_at": [20]}
    settings |= {"deterministic": True, "force_col_wise": True}  # the same trees with any number of threads
    training, early_stopping = dataset(examples), {}
    if held_out is not None:
        early_stopping = {
            "valid_sets": [dataset(held_out, training)],
            "callbacks": [lightgbm.early_stopping(_PATIENCE, verbose=False)],
        }
    booster = lightgbm.train(settings, training, trees, **early_stopping)  # type: ignore[arg-type]
    count = booster.best_iteration or booster.num_trees()
    return booster.model_to_string(count).encode(), count, booster.feature_importance("gain", count)


def _train_catboost(
    ranker: Ranker, examples: TrainingSet, trees: int, held_out: TrainingSet | None
) -> tuple[bytes, int, Any]:
    from catboost import CatBoost, Pool

    listwise = ranker.objective == "lambdarank"

    def pool(training_set: TrainingSet) -> Any:
        how = {"group_id": training_set.query} if listwise else {"weight": _row_weights(training_set)}
        start = training_set.column(BASE) if listwise else _initial_scores(training_set)
        return Pool(training_set.features.T, (training_set.gain > 0).astype(np.float32), baseline=start, **how)

    settings: dict[str, Any] = {
        "loss_function": "LambdaMart" if listwise else "Logloss",
        "iterations": trees,
        "random_seed": ranker.seed,
    }
    settings |= {"depth": max(1, (ranker.leaves - 1).bit_length()), "learning_rate": ranker.learning_rate}
    settings |= {"border_count": 63, "l2_leaf_reg": 30, "verbose": False, "allow_writing_files": False}
    model = CatBoost(settings)
    early_stopping = {} if held_out is None else {"eval_set": pool(held_out), "early_stopping_rounds": _PATIENCE}
    model.fit(pool(examples), **early_stopping)
    with tempfile.TemporaryDirectory() as scratch:
        model.save_model(str(path := Path(scratch) / "model"))
        return path.read_bytes(), model.tree_count_, model.get_feature_importance(type="PredictionValuesChange")
