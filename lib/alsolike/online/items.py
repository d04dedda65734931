"""The catalogue, as requests see it: ids, and conditions on attributes."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from alsolike import clock
from alsolike.dataset.attribute_encoding import ColumnTokeniser, labels, named_sets, numbers, times
from alsolike.dataset.ids import Ids
from alsolike.dataset.item_groups import column, inherited
from alsolike.dataset.log import Catalogue
from alsolike.dataset.names import find_name
from alsolike.errors import InputError, suggest
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, group, row_numbers
from alsolike.online.answers import ItemId
from alsolike.online.requests import Condition, RequestError

_WHOLE_NUMBERS = re.compile(r"(tiny|small|big)?int|decimal\(\d+,0\)")
_PLAIN = ColumnTokeniser("")


def column_named(names: Sequence[str], wanted: str, table: str, field: str) -> str:
    with suppress(InputError):  # it could be either of two
        if name := wanted if wanted in names else find_name(names, wanted):
            return name
    remedy = suggest(wanted, names) if names else f"The run had no `{table}` with attributes."
    raise RequestError(field, f"`{table}` has no column {wanted[:100]!r}. {remedy}")


class Items:
    def __init__(self, catalogue: Catalogue, id_type: str) -> None:
        self.catalogue, self._has_numeric_ids = catalogue, bool(_WHOLE_NUMBERS.fullmatch(id_type))
        # Each column is indexed when a condition first names it.
        self._by_value: dict[str, tuple[Ids, CsrMatrix]] = {}
        self._amounts: dict[tuple[str, bool], Array | None] = {}

    def __len__(self) -> int:
        return len(self.catalogue.ids)

    def numbers(self, ids: Sequence[str]) -> Array:
        """int32: each id's number, or -1."""
        return self.catalogue.ids.numbers_of(ids) if ids else np.empty(0, np.int32)

    def ids(self, items: Array) -> list[ItemId]:
        texts = self.catalogue.ids.text.take(items).to_pylist()
        return list(map(int, texts)) if self._has_numeric_ids else texts

    def typed(self, text: str) -> ItemId:
        """For an id that the catalogue may lack."""
        with suppress(ValueError):
            if self._has_numeric_ids and str(int(text)) == text:
                return int(text)
        return text

    def meeting(self, where: Mapping[str, Condition]) -> Array:
        """bool[items]."""
        meets = np.ones(len(self), bool)
        for wanted, condition in where.items():
            name = column_named(self.catalogue.names, wanted, "items", "where")
            if condition.any_of is not None:
                meets &= self._having(name, condition.any_of)
            if condition.none_of:
                meets &= ~self._having(name, condition.none_of)
            for bound, compare in [(condition.at_least, np.greater_equal), (condition.at_most, np.less_equal)]:
                if bound is not None:
                    meets &= compare(*self._comparable(name, bound))
        return meets

    def _having(self, name: str, values: Sequence[Any]) -> Array:
        """Ignoring case. An item with a list of values, or with text like `a|b`, has each of them."""
        if name not in self._by_value:
            sets, names = named_sets(_PLAIN.tokens(inherited(self.catalogue, name)), len(self))
            offsets, order = group(sets.columns, len(names))
            self._by_value[name] = names, CsrMatrix(offsets, row_numbers(sets.offsets)[order], sets.values)
        names, holders = self._by_value[name]
        texts = pa.array([str(value).replace("|", "\0") for value in values], pa.large_string())
        found = names.numbers_of([token for _, tokens in _PLAIN.tokens(texts) for token in tokens.to_pylist()])
        having = np.zeros(len(self), bool)
        having[holders.take(found[found >= 0]).columns] = True
        # 5 is also written 5.0, and true is also written 1.
        if (given := [value for value in values if not isinstance(value, str)]) and (
            amounts := self._amounts_of(name, dated=False)
        ) is not None:
            having |= np.isin(amounts, np.array(given, np.float64))
        return having

    def _comparable(self, name: str, bound: float | str) -> tuple[Array, float]:
        """The column and the bound, both as numbers or both as times."""
        if isinstance(bound, str) and (amount := numbers(pa.array([bound]))) is not None:
            bound = float(amount[0])
        if (amounts := self._amounts_of(name, dated=isinstance(bound, str))) is None:
            wanted = "dates" if isinstance(bound, str) else "numbers"
            raise RequestError(f"where.{name}", f"the bound {bound!r} needs a column of {wanted}.")
        try:
            return amounts, clock.parse(bound) if isinstance(bound, str) else bound
        except InputError as error:
            raise RequestError(f"where.{name}", str(error)) from None

    def _amounts_of(self, name: str, dated: bool) -> Array | None:
        if (name, dated) not in self._amounts:
            values = column(self.catalogue, name)
            # By way of text, or a float32's 9.99 would not be at least 9.99.
            values = labels(values) if pa.types.is_float32(values.type) else values
            is_empty = len(values) == values.null_count
            self._amounts[name, dated] = (
                np.full(len(self), np.nan) if is_empty else (times if dated else numbers)(values)
            )
        return self._amounts[name, dated]
