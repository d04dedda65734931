"""Attributes as named tokens. The tokenisers are fitted once, and then apply to any rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import Field

from alsolike.dataset.attribute_encoding import ColumnTokeniser, named_sets
from alsolike.dataset.ids import Ids
from alsolike.dataset.names import is_among, require_name
from alsolike.engine.codec import stored
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix
from alsolike.settings import OneOrMore, Settings


@stored("vocabulary", "readings names")
@dataclass(frozen=True)
class Vocabulary:
    tokenisers: list[ColumnTokeniser]
    names: Ids

    def bags(self, table: pa.Table | None, height: int) -> CsrMatrix:
        """Each row's tokens. A column that the table lacks gives none."""
        sets, names = _tokenise(self.tokenisers, table, height)
        return sets.renumbered(self.names.find(names))


class Metadata(Settings):
    attributes: Annotated[list[str] | None, OneOrMore] = None
    """The columns of `items` to turn into tokens. Defaults to all; `[]` is none."""
    text: Annotated[list[str], OneOrMore] = []
    """Columns of `items` to split into words. Columns with mostly distinct values, such as titles, always are."""
    ngrams: int = Field(1, ge=1, le=4)
    """Sequences of up to this many words are tokens too."""
    min_token_count: int = Field(2, ge=1)
    """A token is used only if at least this many items, or users, have it."""

    def columns(self, names: Sequence[str], key: str) -> list[str]:
        """The configured columns, as the table spells them."""
        wanted = {"attributes": names if self.attributes is None else self.attributes, "text": self.text}
        found = (require_name(names, name, "items", f"{key}.{part}") for part in wanted for name in wanted[part])
        return list(dict.fromkeys(found))

    def vocabulary(self, table: pa.Table | None, columns: Sequence[str], counted: Array) -> Vocabulary:
        """Fitted on the rows marked in counted[rows]."""
        if table is None:
            return Vocabulary([], _tokenise([], None, 0)[1])
        table = table.select(columns).filter(counted)
        tokenisers = [
            ColumnTokeniser.of(name, table[name].combine_chunks(), is_among(name, self.text), self.ngrams)
            for name in columns
        ]
        sets, names = _tokenise(tokenisers, table, len(table))
        counts = np.bincount(sets.columns, minlength=len(names))
        return Vocabulary(tokenisers, names[np.flatnonzero(counts >= self.min_token_count)])


def _tokenise(tokenisers: list[ColumnTokeniser], table: pa.Table | None, height: int) -> tuple[CsrMatrix, Ids]:
    columns = {} if table is None else dict(zip(table.column_names, table.columns, strict=True))
    present = [reading for reading in tokenisers if reading.column in columns]
    return named_sets((part for each in present for part in each.tokens(columns[each.column].combine_chunks())), height)
