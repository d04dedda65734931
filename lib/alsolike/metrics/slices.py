"""Slices: groups of users, or of ground-truth items, for which metrics are reported separately."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field, model_validator

from alsolike.dataset.attribute_encoding import column_of
from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.engine.codec import packable
from alsolike.errors import InputError
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, row_numbers, sorted_sets
from alsolike.metrics.ground_truth import HeldOutUsers
from alsolike.settings import Settings

MOST_GROUPS = 1000
_KEY = "evaluation.slices"
_NONE = "(none)"
_ROUND_NUMBERS = [float(f"{digit}e{power}") for power in range(-2, 13) for digit in (1, 2, 5)]


@packable("groups")
@dataclass(frozen=True)
class Groups:
    """Row r of `members` lists the groups of user or item r."""

    names: list[str]
    members: CsrMatrix

    @staticmethod
    def of(
        column: pa.Array | pa.ChunkedArray, bins: list[float] | None, only: list[str] | None, slicing: str
    ) -> "Groups":
        """One group per value, or per bin for numbers that have bins or fractions. A list is in several groups."""
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        size, rows = len(column), np.arange(len(column))
        if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            empty, values = np.flatnonzero(pc.list_value_length(column).fill_null(0).to_numpy() == 0), column.flatten()
            rows = np.r_[pc.list_parent_indices(column).to_numpy(), empty]
            column = pa.concat_arrays([values, pa.nulls(len(empty), values.type)])
        _check_flat(column, slicing)
        if bins or pa.types.is_floating(column.type) or getattr(column.type, "scale", 0) > 0:
            column = _binned(column, bins or _ROUND_NUMBERS, slicing)
        labels = column.cast(pa.large_string()).fill_null(_NONE)
        if only:
            wanted = pc.is_in(labels, pa.array(only, pa.large_string())).to_numpy(zero_copy_only=False)
            rows, labels = rows[wanted], labels.filter(wanted)
        encoded = pc.dictionary_encode(labels)
        check_size(slicing, len(encoded.dictionary))
        return Groups(encoded.dictionary.to_pylist(), sorted_sets(rows, encoded.indices.to_numpy(), size))

    def of_rows(self, rows: Array) -> tuple[Array, Array]:
        """(position in `rows`, group) for every group of each of these rows."""
        taken = self.members.take(rows)
        return row_numbers(taken.offsets), taken.columns


@dataclass(frozen=True)
class Sliced:
    """Row r is user[r] as a member of group[r], with the part of their ground truth that is in that group."""

    names: list[str]
    user: Array
    group: Array
    truth: CsrMatrix | None
    """None if it is each user's whole truth."""


@packable("slicer")
@dataclass(frozen=True)
class Slicer:
    name: str
    attribute: str | None
    bins: list[float] | None
    only: list[str] | None
    item_groups: Groups | None

    def user_groups(self, block: Block) -> Groups:
        events = pa.array(np.diff(block.offsets))
        column = events if self.attribute is None else column_of(block.attributes, self.attribute, "users", _KEY)
        return Groups.of(column, self.bins, self.only, self.name)

    def slice(self, held_out: HeldOutUsers) -> Sliced:
        if self.item_groups is None:
            groups = self.user_groups(held_out.past)
            return Sliced(groups.names, *groups.of_rows(np.arange(len(held_out.past))), None)
        names, truth = self.item_groups.names, held_out.truth
        entry, group = self.item_groups.of_rows(truth.columns)
        pairs, row = np.unique(
            row_numbers(truth.offsets)[entry].astype(np.int64) * len(names) + group, return_inverse=True
        )
        return Sliced(names, *np.divmod(pairs, len(names)), sorted_sets(row, truth.columns[entry], len(pairs)))


class Slicing(Settings):
    user: str | None = None
    """Slices users by a column of `users`, or by `activity`: the user's number of earlier events."""
    item: str | None = None
    """Slices the ground truth by a column of `items`, or by `popularity`: the item's number of earlier events."""
    popularity_of: str | None = None
    """A column of `items`, such as the artist. Slices the ground truth by the number of earlier events on all items
    that have the same value."""
    bins: list[float] | None = Field(None, min_length=1, max_length=100)
    """For numeric values: the lower edge of each bin."""
    only: list[str] | None = Field(None, min_length=1)
    """The groups to report. Missing values are in the group `(none)`."""

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        if [self.user, self.item, self.popularity_of].count(None) != 2:
            raise ValueError("give one of `user`, `item` and `popularity_of`.")
        return self

    def slicer(self, past: Log) -> Slicer:
        events, attributes = past.summary.item_events, past.catalogue.attributes
        if self.user == "activity":
            return Slicer("activity", None, self.bins or [1, 100, 1000], self.only, None)
        if self.user is not None:
            return Slicer(f"user.{self.user}", self.user, self.bins, self.only, None)
        bins: list[float] | None
        if self.item == "popularity":
            name, column, bins = "popularity", pa.array(events), self.bins or [1, 10, 100, 1000]
        elif self.item is not None:
            name, column, bins = f"item.{self.item}", column_of(attributes, self.item, "items", _KEY), self.bins
        else:
            values = column_of(attributes, str(self.popularity_of), "items", _KEY)
            _check_flat(values, f"popularity_of.{self.popularity_of}")
            value = pc.dictionary_encode(values, null_encoding="encode").indices.to_numpy()
            column = pa.array(np.bincount(value, events)[value], mask=values.is_null().to_numpy(zero_copy_only=False))
            name, bins = f"popularity_of.{self.popularity_of}", self.bins or [1, 100, 1000, 10_000]
        return Slicer(name, None, None, None, Groups.of(column, bins, self.only, name))


def _shorthand(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    subject, _, column = {"activity": "user.activity", "popularity": "item.popularity"}.get(given, given).partition(".")
    if not column:
        raise ValueError(f"{given!r} is not a slicing. Write activity, popularity, user.COLUMN or item.COLUMN.")
    return {subject: column}


AnySlicing = Annotated[Slicing, BeforeValidator(_shorthand)]


def check_size(slicing: str, groups: int) -> None:
    if groups > MOST_GROUPS:
        raise InputError(f"The slicing {slicing} has over {MOST_GROUPS:,} groups. Give it `bins` or `only`.")


def _check_flat(column: pa.Array, slicing: str) -> None:
    if pa.types.is_nested(column.type):
        raise InputError(f"The slicing {slicing} cannot group by {column.type}. Choose a column of plain values.")


def _binned(column: pa.Array, bins: list[float], slicing: str) -> pa.Array:
    try:
        numbers = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"The slicing {slicing} has `bins`, but its values are not all numbers: {error}") from None
    edges = sorted(set(bins))
    names = [f"under {edges[0]:.15g}", *(f"{low:.15g} to under {high:.15g}" for low, high in pairwise(edges))]
    places = pa.array(np.searchsorted(edges, numbers, side="right"), mask=np.isnan(numbers))
    return pa.array([*names, f"{edges[-1]:.15g} and over"]).take(places)
