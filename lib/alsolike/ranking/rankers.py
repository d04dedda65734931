"""Boosted trees that correct the blend's score."""

import importlib.util
import tempfile
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from alsolike.kernels.jit import Array
from alsolike.ranking.blend import log_shares
from alsolike.ranking.lessons import Lesson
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
    """CatBoost needs the extra of that name."""
    objective: Literal["lambdarank", "classifier"] = "lambdarank"
    """The order within a user's candidates, or each candidate's chance."""
    negatives: Literal["candidates", "random"] = "candidates"
    """The candidates that were not had, or items drawn from the whole catalogue."""
    ratio: float | None = Field(None, gt=0, le=1000)
    """The most negatives for each positive. Defaults to all candidates, or 20 random items."""
    trees: int = Field(200, ge=1, le=10_000)
    """The most trees."""
    stop_early: bool = True
    """Whether the number of trees is the one that does best on held-out users."""
    leaves: int = Field(16, ge=2, le=1024)
    """Of each tree."""
    learning_rate: float = Field(0.05, gt=0, le=1)
    """The share of each tree's correction that is taken."""
    weight: float = Field(1, gt=0)
    """Its say in the ensemble."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Decides which rows and features each tree sees."""

    @model_validator(mode="after")
    def _is_installed(self) -> Self:
        if not importlib.util.find_spec(self.learner):
            raise ValueError(f"{self.learner} is not installed. Install it, here and for the executors.")
        return self

    def examples(self, lesson: Lesson, reranked: Array) -> Lesson:
        """The rows to learn from, of the queries that have a positive."""
        had, at_random = lesson.gain > 0, self.negatives == "random"
        positives, negatives = (had, lesson.drawn & ~had) if at_random else (had & reranked, reranked & ~had)
        negatives = negatives & (lesson.per_query(positives) > 0)[lesson.query]
        if ratio := self.ratio or (RANDOM_RATIO if at_random else None):
            negatives &= (lesson.draw + self.seed * 0.618) % 1 < ratio * positives.sum() / max(negatives.sum(), 1)
        lesson = lesson.where(positives | negatives)
        sizes = np.diff(lesson.offsets)
        return lesson.take((sizes > 0) & (sizes <= _LONGEST_QUERY))

    def fit(self, examples: Lesson, trees: int, held_out: Lesson | None = None) -> Trees:
        """With `held_out`, it stops at the number of trees that does best there."""
        train = _train_catboost if self.learner == "catboost" else _train_lightgbm
        stored, count, gains = train(self, examples, trees, held_out)
        importance = np.asarray(gains, np.float64) / max(np.sum(gains), 1e-30)
        return Trees(self.learner, np.frombuffer(stored, np.uint8), count, self.weight, importance)


def _start(lesson: Lesson) -> Array:
    """The blend's log-odds, given how many of a query's rows were had, so that no tree is spent on predicting that."""
    chances = np.exp(log_shares(lesson.column(BASE), lesson.offsets)) * lesson.per_query(lesson.gain > 0)[lesson.query]
    return np.log(np.maximum(chances, 1e-12))


def _row_weights(lesson: Lesson) -> Array:
    """Users with much to find count no more than others."""
    positives = lesson.per_query(lesson.gain > 0)
    usual = (lesson.per_query(lesson.gain) / np.maximum(positives, 1))[lesson.query]
    return np.where(lesson.gain > 0, lesson.gain, usual) / usual.mean()


def _train_lightgbm(ranker: Ranker, examples: Lesson, trees: int, held_out: Lesson | None) -> tuple[bytes, int, Any]:
    import lightgbm  # slow to import, and most jobs need none

    ranks = ranker.objective == "lambdarank"

    def dataset(lesson: Lesson, reference: Any = None) -> Any:
        return lightgbm.Dataset(
            lesson.features.T,
            label=lesson.gain > 0,
            weight=None if ranks else _row_weights(lesson),
            group=np.diff(lesson.offsets),
            init_score=lesson.column(BASE) if ranks else _start(lesson),
            categorical_feature=[number for number, name in enumerate(lesson.names) if name.startswith(_CATEGORIES)],
            reference=reference,
        )

    settings: dict[str, Any] = {"objective": "lambdarank" if ranks else "binary", "seed": ranker.seed, "verbosity": -1}
    settings |= {"num_leaves": ranker.leaves, "learning_rate": ranker.learning_rate, "max_bin": 63}
    settings |= {"bin_construct_sample_cnt": 30_000, "enable_bundle": False}
    settings |= {"min_data_in_leaf": 100, "lambda_l2": 30, "feature_fraction": 0.4, "extra_trees": True}
    settings |= {"metric": "ndcg" if ranks else "binary_logloss", "eval_at": [20]}
    settings |= {"deterministic": True, "force_col_wise": True}  # whatever the number of threads
    training, checks = dataset(examples), {}
    if held_out is not None:
        checks = {
            "valid_sets": [dataset(held_out, training)],
            "callbacks": [lightgbm.early_stopping(_PATIENCE, verbose=False)],
        }
    booster = lightgbm.train(settings, training, trees, **checks)  # type: ignore[arg-type]
    count = booster.best_iteration or booster.num_trees()
    return booster.model_to_string(count).encode(), count, booster.feature_importance("gain", count)


def _train_catboost(ranker: Ranker, examples: Lesson, trees: int, held_out: Lesson | None) -> tuple[bytes, int, Any]:
    from catboost import CatBoost, Pool

    ranks = ranker.objective == "lambdarank"

    def pool(lesson: Lesson) -> Any:
        how = {"group_id": lesson.query} if ranks else {"weight": _row_weights(lesson)}
        start = lesson.column(BASE) if ranks else _start(lesson)
        return Pool(lesson.features.T, (lesson.gain > 0).astype(np.float32), baseline=start, **how)

    settings: dict[str, Any] = {
        "loss_function": "LambdaMart" if ranks else "Logloss",
        "iterations": trees,
        "random_seed": ranker.seed,
    }
    settings |= {"depth": max(1, (ranker.leaves - 1).bit_length()), "learning_rate": ranker.learning_rate}
    settings |= {"border_count": 63, "l2_leaf_reg": 30, "verbose": False, "allow_writing_files": False}
    model = CatBoost(settings)
    model.fit(
        pool(examples), **({} if held_out is None else {"eval_set": pool(held_out), "early_stopping_rounds": _PATIENCE})
    )
    with tempfile.TemporaryDirectory() as scratch:
        model.save_model(str(path := Path(scratch) / "model"))
        return path.read_bytes(), model.tree_count_, model.get_feature_importance(type="PredictionValuesChange")
