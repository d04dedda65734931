"""Item and user attributes as features. They are encoded once, so that all windows and blocks agree."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alsolike.dataset.attribute_encoding import is_categorical, labels, numbers, times, tokens
from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.names import is_among
from alsolike.engine.codec import stored
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, moved

MOST_CATEGORIES = 32
"""The most that a categorical split in `kernels.trees` can tell apart."""
_MOST_COLUMNS = 12


@stored("code", "form commonest")
@dataclass(frozen=True)
class ColumnEncoder:
    """How a column is encoded: as a number, as a time, or as its value's position among the most common values."""

    form: str
    commonest: list[str]
    """Empty for times, and for numeric columns with many distinct values."""

    @staticmethod
    def of(column: pa.Array) -> "ColumnEncoder | None":
        """None if the column would make no useful feature."""
        text = labels(column).drop_null()
        counts = pc.value_counts(text)
        if len(counts) < 2:
            return None
        ranked = pa.table(counts.flatten(), ["value", "count"]).sort_by(
            [("count", "descending"), ("value", "ascending")]
        )
        commonest = ranked[:MOST_CATEGORIES]
        if (values := numbers(column)) is not None:
            if not is_categorical(values):
                return ColumnEncoder("number", commonest["value"].to_pylist() if len(counts) <= MOST_CATEGORIES else [])
        elif times(column) is not None:
            return ColumnEncoder("time", [])
        covers_most = 2 * pc.sum(commonest["count"]).as_py() > len(text) and len(counts) < len(text) / 2
        return ColumnEncoder("category", commonest["value"].to_pylist()) if covers_most else None

    def __call__(self, column: pa.Array) -> Array:
        """float64, with NaN for a missing value."""
        if self.form == "category":
            places = pc.index_in(labels(column), pa.array(self.commonest, pa.large_string()))
            return places.cast(pa.float64()).to_numpy(zero_copy_only=False)
        values = (times if self.form == "time" else numbers)(column, least_share=0)
        return np.full(len(column), np.nan) if values is None else values


@stored("attribute_codes", "items tokens users")
@dataclass(frozen=True)
class AttributeFeatures:
    items: dict[str, tuple[str, Array]]
    """Each column's form, and float64[items]."""
    tokens: dict[str, tuple[CsrMatrix, int]]
    users: dict[str, ColumnEncoder]

    @staticmethod
    def of(log: Log, left_out: Collection[str]) -> "AttributeFeatures":
        def usable(table: pa.Table | None) -> dict[str, pa.Array]:
            names = [] if table is None else [name for name in table.column_names if not is_among(name, left_out)]
            return {name: table[name].combine_chunks() for name in names}  # type: ignore[index]

        def user_codes(block: Block) -> dict[str, ColumnEncoder]:
            codes = {name: ColumnEncoder.of(column) for name, column in usable(block.attributes).items()}
            return dict([(name, code) for name, code in codes.items() if code][:_MOST_COLUMNS])

        items: dict[str, tuple[str, Array]] = {}
        bags: dict[str, tuple[CsrMatrix, int]] = {}
        for name, column in usable(log.catalogue.attributes).items():
            if len(items) < _MOST_COLUMNS and (code := ColumnEncoder.of(column)):
                items[name] = code.form, code(column)
            if len(bags) < _MOST_COLUMNS:
                rows, width = tokens(column)
                rows = rows.where(np.bincount(rows.columns, minlength=width)[rows.columns] > 1)
                if len(rows.columns) and width > 1:
                    bags[name] = rows, width
        # A block is a random sample of users.
        users = log.blocks.map(user_codes).collect()[0] if log.summary.user_columns else {}
        return AttributeFeatures(items, bags, users)

    def renumbered(self, new_numbers: Array, item_count: int) -> "AttributeFeatures":
        items = {
            name: (form, moved(values, new_numbers, item_count, np.nan)) for name, (form, values) in self.items.items()
        }
        bags = {name: (rows.moved(new_numbers, item_count), width) for name, (rows, width) in self.tokens.items()}
        return replace(self, items=items, tokens=bags)
