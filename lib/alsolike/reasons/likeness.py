"""Which items the catalogue says are alike: those of one type of product, and those with much the same title."""

import numpy as np
import pyarrow.compute as pc

from alsolike.dataset.attribute_encoding import ColumnTokeniser, group_numbers, idf_weighted, named_sets
from alsolike.dataset.item_groups import inherited
from alsolike.dataset.log import Catalogue
from alsolike.dataset.titles import titles_of
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, joined, sorted_sets

ALIKE = 0.75
_HEAVIEST_WORD = 0.7  # its square is below ALIKE, so one shared word is never enough


def likeness_vectors(catalogue: Catalogue, types: Array | None) -> CsrMatrix:
    """[items, tokens]. Two items are alike if the dot product of their rows is at least ALIKE."""
    count = len(catalogue.ids)
    types = np.full(count, -1, np.int32) if types is None else types
    by_type = sorted_sets(np.flatnonzero(types >= 0), types[types >= 0], count)
    if not (catalogue.names and (title := catalogue.roles.title)):
        return by_type
    words, texts = named_sets(ColumnTokeniser(title, ngrams=1).tokens(inherited(catalogue, title)), count)
    # A year or a size says nothing of what a thing is.
    words = words.where(pc.match_substring_regex(texts.text, r"\pL").to_numpy(zero_copy_only=False)[words.columns])
    weights = np.minimum(idf_weighted(words, np.bincount(words.columns), count).values, np.float32(_HEAVIEST_WORD))
    return joined([by_type, CsrMatrix(words.offsets, words.columns + np.int32(types.max() + 1), weights)])


def name_numbers(catalogue: Catalogue) -> Array:
    """int32[items]: equal for items that a customer cannot tell apart by their titles."""
    own = -1 - np.arange(len(catalogue.ids), dtype=np.int32)
    if (titles := titles_of(catalogue)) is None:
        return own
    groups = group_numbers(pc.utf8_lower(titles))
    return np.where(groups >= 0, groups, own).astype(np.int32)
