"""Items and tokens as unit vectors: similarity, arithmetic and search."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Catalogue
from alsolike.dataset.vocabulary import Metadata, Vocabulary
from alsolike.engine.codec import packable
from alsolike.errors import InputError, suggest
from alsolike.kernels.dot_products import unit, weighted_means
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, row_numbers, sorted_sets
from alsolike.models.embedding import Embedding

_PAIRS_AT_ONCE = 100_000


@packable("space")
@dataclass(frozen=True)
class EmbeddingSpace:
    items: Ids
    vectors: Array
    """float32[items, length]. A row of zeros means that the item has no vector."""
    tokens: Ids
    token_vectors: Array

    @staticmethod
    def of(catalogue: Catalogue, vocabulary: Vocabulary, parts: Sequence[tuple[Embedding, float]]) -> "EmbeddingSpace":
        """Concatenates weighted embeddings, so that a cosine is the weighted mean of the cosines in each.

        If an embedding has no token vectors, a token's vector is the mean of the items that have the token.
        """
        bags, items, tokens = vocabulary.bags(catalogue.attributes, len(catalogue.ids)), [], []
        items_by_token = sorted_sets(bags.columns, row_numbers(bags.offsets), len(vocabulary.names))
        for part, weight in parts:
            vectors, scale = unit(part.items), np.float32(np.sqrt(weight))
            items.append(vectors * scale)
            tokens.append(unit(weighted_means(items_by_token, vectors) if part.tokens is None else part.tokens) * scale)
        return EmbeddingSpace(catalogue.ids, unit(np.hstack(items)), vocabulary.names, unit(np.hstack(tokens)))

    @property
    def present(self) -> Array:
        """bool[items]: which items have a vector."""
        return np.asarray(self.vectors.any(axis=1))

    def numbers(self, ids: pa.Array | pa.ChunkedArray) -> Array:
        """Each id's item number, or -1 if it has no vector."""
        distinct, positions = Ids.encode(ids)
        found = self.items.find(distinct)
        return np.append(np.where(self.present[found], found, -1), -1)[positions]

    def similarity(self, first: pa.Array | pa.ChunkedArray, second: pa.Array | pa.ChunkedArray) -> Array:
        """The cosine of each pair of ids, or NaN if one has no vector."""
        left, right = self.numbers(first), self.numbers(second)
        cosines, known = np.full(len(left), np.nan), np.flatnonzero((left >= 0) & (right >= 0))
        for pairs in np.array_split(known, len(known) // _PAIRS_AT_ONCE + 1):
            cosines[pairs] = np.einsum("ij,ij->i", self.vectors[left[pairs]], self.vectors[right[pairs]]).clip(-1, 1)
        return cosines

    def search(
        self, items: Sequence[str] = (), plus: Sequence[str] = (), minus: Sequence[str] = (), k: int = 10
    ) -> list[tuple[str, float]]:
        """The other items nearest to the sum of these items and tokens, with their cosines."""
        numbers = self.numbers(pa.array(items, pa.string()))
        if (numbers < 0).any():
            example = self.items.text[int(self.present.argmax())].as_py()
            raise InputError(f"The item {items[int(numbers.argmin())]!r} has no vector. Ids look like {example!r}.")
        query = self.vectors[numbers].sum(axis=0) + sum(map(self.token, plus)) - sum(map(self.token, minus))
        if (length := np.linalg.norm(query)) < 1e-4:
            raise InputError("There is nothing to search for. Give an item or a token that the others do not cancel.")
        cosines, others = self.vectors @ (query / length), np.setdiff1d(np.flatnonzero(self.present), numbers)
        best = others[np.argsort(-cosines[others], kind="stable")[:k]]
        return list(zip(self.items.text.take(best).to_pylist(), cosines[best].tolist(), strict=True))

    def token(self, term: str) -> Array:
        """Looks `term` up as a word or `column=value`, then as a value of any column, then as several words."""
        term, names = term.strip().lower(), self.tokens.text
        for matches in (pc.equal(names, term), pc.ends_with(names, f"={term}")):
            if len(rows := np.flatnonzero(matches.to_numpy(zero_copy_only=False))):
                return unit(self.token_vectors[rows].sum(axis=0, keepdims=True))[0]
        if len(words := term.split()) > 1 and "=" not in term:
            return unit(np.sum([self.token(word) for word in words], axis=0, keepdims=True))[0]
        remedy = suggest(term, names.to_pylist()) if len(names) else "Tokens come from the columns of `items`."
        raise InputError(f"There is no token {term!r}. {remedy}")


def vocabulary_of(catalogue: Catalogue, learnt: Embedding | None, known: Array) -> Vocabulary:
    """The model's vocabulary or, if it has none, one built from all columns of `items`."""
    if learnt and learnt.vocabulary:
        return learnt.vocabulary
    return Metadata().vocabulary(catalogue.attributes, catalogue.names, known)


def members_of(groups: Array) -> CsrMatrix:
    """The items of each group, from groups[items] where -1 is none."""
    grouped = np.flatnonzero(groups >= 0)
    return sorted_sets(groups[grouped], grouped, int(groups.max(initial=0)) + 1)
