"""A fitted ranker."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from alsolike.engine.codec import stored
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import offsets_of, row_numbers
from alsolike.kernels.trees import Forest, sum_of_trees

_CATEGORICAL, _DEFAULT_LEFT, _SAW_NAN = 1, 2, 8  # the bits of LightGBM's `decision_type`


@stored("trees", "learner stored count weight importance")
@dataclass(frozen=True)
class Trees:
    learner: str
    stored: Array
    """uint8: the model in the boosting library's own format, not a pickle."""
    count: int
    weight: float
    importance: Array
    """Each feature's share of the gain."""

    def __call__(self, features: Array) -> Array:
        """float32[names, rows] -> what the trees add to the blend. A task has one core."""
        if self.learner == "catboost":
            return self._catboost.predict(features.T, prediction_type="RawFormulaVal", thread_count=1)
        return sum_of_trees(self._forest, features)

    @cached_property
    def _catboost(self) -> Any:
        from catboost import CatBoost

        return CatBoost().load_model(blob=self.stored.tobytes())

    @cached_property
    def _forest(self) -> Forest:
        """Parses LightGBM's text format. Its own `predict` gives the same numbers, but would dominate scoring time."""
        texts = self.stored.tobytes().decode().partition("end of trees")[0].split("\nTree=")[1:]
        trees = [dict(line.split("=") for line in text.splitlines() if "=" in line) for text in texts]

        def all_of(key: str, dtype: type) -> Array:
            return np.array([number for tree in trees for number in tree.get(key, "").split()], dtype)

        sizes = all_of("num_leaves", np.int64)
        offsets, first_leaves = offsets_of(sizes - 1), offsets_of(sizes)
        tree, decision, exact = row_numbers(offsets), all_of("decision_type", np.int32), all_of("threshold", np.float64)

        def global_numbers(children: Array, tree: Array) -> Array:
            return np.where(children < 0, children - first_leaves[tree], children + offsets[tree]).astype(np.int32)

        categories = np.zeros(len(tree), np.uint32)
        categories[decision & _CATEGORICAL > 0] = all_of("cat_threshold", np.uint32)  # one word holds all our codes
        return Forest(
            offsets=offsets,
            roots=global_numbers(np.where(sizes > 1, 0, ~0), np.arange(len(sizes))),
            feature=all_of("split_feature", np.int32),
            threshold=_rounded_down(exact),
            nan_goes_left=np.where(decision & _SAW_NAN, decision & _DEFAULT_LEFT > 0, exact >= 0),
            categories=categories,
            left=global_numbers(all_of("left_child", np.int32), tree),
            right=global_numbers(all_of("right_child", np.int32), tree),
            leaves=all_of("leaf_value", np.float64),
        )


def _rounded_down(thresholds: Array) -> Array:
    """To float32, so that every float32 stays on its side."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32("-inf")), nearest)
