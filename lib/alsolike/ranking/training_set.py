"""The second stage's training data: past candidates, their features, and which of them were hits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.ids import Ids
from alsolike.engine.codec import packable
from alsolike.kernels.hashing import draws
from alsolike.kernels.histories import order_in_time
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, entries_of, look_up, offsets_of, row_numbers
from alsolike.ranking.first_stage import Candidates

VALIDATION_DEPTH = 10
"""Fixed, so that changing `k` does not change which model is chosen."""
DISCOUNTS = 1 / np.log2(np.arange(VALIDATION_DEPTH) + 2)
MISS = -1
_BY_QUERY = ("hashes", "window", "wanted", "baselines", "truth_sizes")
_BY_ROW = ("features", "gain", "draw", "drawn", "listed", "hits")


@packable("training_set")
@dataclass(frozen=True)
class TrainingSet:
    """A query is a user, or a carousel's trigger, in one window. Query q has the rows offsets[q]:offsets[q + 1]."""

    offsets: Array
    hashes: Array
    """The hash of each query's id."""
    window: Array
    """Each query's window, from 1 for the latest."""
    wanted: Array
    """Each query's total gain, including that of ground-truth items that are not among its rows."""
    names: list[str]
    features: Array
    """float32[names, rows]."""
    gain: Array
    """What a row is worth at the top of a list; 0 if it is not a hit."""
    draw: Array
    """A random number for each row, decided by its ids."""
    drawn: Array
    """bool[rows]: the items that were sampled as random negatives."""
    listed: dict[str, Array]
    """bool[rows] by candidate model: the rows that it proposed. The rest are random or ground-truth items."""
    hits: Array | None = None
    """For each row, MISS or twice its item's number, plus 1 if that was new to the user. Carousels have none."""
    baselines: dict[str, Array] = field(default_factory=dict)
    """Each baseline's lists, encoded like `hits`, as [ranks, queries]."""
    truth_sizes: dict[str, Array] = field(default_factory=dict)
    """Each query's number of ground-truth items, for `all` and for each part."""

    @staticmethod
    def of(
        items: Ids,
        block: Block,
        candidates: Candidates,
        window: int,
        gain: Array,
        wanted: Array,
        drawn: Sequence[CsrMatrix],
    ) -> "TrainingSet":
        pairs, features = candidates.pairs, candidates.features
        queries, names = (block.users.hashes, np.full(len(block), window), wanted), list(features)
        draw = draws(block.users.hashes[row_numbers(pairs.offsets)] + items.hashes[pairs.columns], window)
        listed = {name: ranks > 0 for name, ranks in candidates.ranks.items()}
        rows = (
            np.array([column() for column in features.values()], np.float32),
            gain.astype(np.float32),
            draw.astype(np.float32),
            look_up(drawn[0], pairs, len(items)) > 0 if drawn else np.zeros(len(gain), bool),
        )
        return TrainingSet(pairs.offsets, *queries, names, *rows, listed)

    @staticmethod
    def joined(parts: "Sequence[TrainingSet]") -> "TrainingSet | None":
        if not parts:
            return None

        offsets = offsets_of(np.concatenate([np.diff(part.offsets) for part in parts]))
        joined = {
            name: _map_arrays(lambda *arrays: np.concatenate(arrays, axis=-1), *(getattr(part, name) for part in parts))
            for name in (*_BY_QUERY, *_BY_ROW)
        }
        return TrainingSet(offsets=offsets, names=parts[0].names, **joined)

    @property
    def proposed(self) -> Array:
        return np.any(list(self.listed.values()), axis=0)

    @property
    def query(self) -> Array:
        return row_numbers(self.offsets)

    def column(self, name: str) -> Array:
        return self.features[self.names.index(name)]

    def per_query(self, amounts: Array) -> Array:
        return np.bincount(self.query, amounts, len(self.hashes))

    def where(self, keep: Array) -> "TrainingSet":
        """Only the rows marked in bool[rows]."""
        return self if keep.all() else self._with_rows(np.flatnonzero(keep), offsets_of(keep)[self.offsets])

    def take(self, queries: Array) -> "TrainingSet":
        """Only the queries marked in bool[queries]."""
        offsets, rows = entries_of(self.offsets, np.flatnonzero(queries))
        by_query = {name: _map_arrays(lambda values: values[..., queries], getattr(self, name)) for name in _BY_QUERY}
        return replace(self._with_rows(rows, offsets), **by_query)

    def keeping(self, names: Sequence[str]) -> "TrainingSet":
        return replace(self, names=list(names), features=self.features[[self.names.index(name) for name in names]])

    def without(self, models: Sequence[str]) -> "TrainingSet":
        """The training set as it would be without these candidate models."""
        gone = {f"{kind}.{name}" for name in models for kind in ("score", "share", "rank")}
        listed = {name: rows for name, rows in self.listed.items() if name not in models}
        training_set = replace(self.keeping([name for name in self.names if name not in gone]), listed=listed)
        return training_set.where(training_set.proposed)

    def recall(self) -> dict[str, float]:
        """For each candidate model and their union: the share of a query's gain that it retrieves, on average."""
        listed = self.listed | {"all sources": self.proposed}
        return {name: float(np.mean(self.per_query(self.gain * rows) / self.wanted)) for name, rows in listed.items()}

    def ndcg(self, scores: Array) -> Array:
        """Each query's discounted gain in the top ten, which for users is NDCG@10."""
        places = ranks_in_query(scores, self.offsets)
        return self.per_query(self.gain * np.append(DISCOUNTS, 0)[np.minimum(places, VALIDATION_DEPTH)])

    @property
    def late(self) -> Array:
        """bool[queries]: the queries in the validation windows."""
        return is_validation_window(self.window, self.window.max(initial=0))

    @property
    def can_validate(self) -> bool:
        """Needs two windows. Within one, a model could learn which items turned out popular and seem to predict."""
        return bool(self.late.any() and not self.late.all())

    def ndcg_of(self, model: str) -> Array:
        """`quality` for a candidate model's own list."""
        return replace(self, gain=self.gain * self.listed[model]).ndcg(self.column(f"rank.{model}"))

    def _with_rows(self, rows: Array, offsets: Array) -> "TrainingSet":
        by_row = {name: _map_arrays(lambda values: values.take(rows, axis=-1), getattr(self, name)) for name in _BY_ROW}
        return replace(self, offsets=offsets, **by_row)


def _map_arrays(function: Callable[..., Array], *values: Any) -> Any:
    """Applies the function to arrays, or key by key to dicts of arrays."""
    if not isinstance(values[0], dict):
        return None if values[0] is None else function(*values)
    return {key: _map_arrays(function, *(value[key] for value in values)) for key in values[0]}


def is_validation_window(window: Any, windows: int) -> Any:
    """Whether the window is in the latest third, on which a second stage is validated."""
    return window <= np.ceil(windows / 3)


def inverse_ideal_dcg(truth_sizes: Array) -> Array:
    """What a hit at rank 1 adds to NDCG, for users with this many ground-truth items: 1 / ideal DCG."""
    return 1 / np.cumsum(DISCOUNTS)[np.minimum(truth_sizes, VALIDATION_DEPTH) - 1]


def ranks_in_query(scores: Array, offsets: Array) -> Array:
    """Each row's rank within its query, from 0 for the highest score."""
    positions, places = np.arange(len(scores)), np.empty(len(scores), np.int64)
    places[order_in_time(offsets, -scores, positions)] = positions - offsets[:-1].repeat(np.diff(offsets))
    return places
