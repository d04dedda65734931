"""Intrinsic evaluation of item vectors. Each metric is a mean cosine, returned with its number of items."""

import numpy as np

from alsolike.embeddings.space import members_of
from alsolike.kernels.dot_products import unit, weighted_means, weighted_sums
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix

Figures = dict[str, tuple[float, int]]


def random_pair_cosine(vectors: Array) -> Figures:
    """The mean cosine of two random items, which the other metrics should exceed."""
    count, total = int(vectors.any(axis=1).sum()), vectors.sum(axis=0, dtype=np.float64)
    return {"cosine_at_random": (float(total @ total - count) / (count * (count - 1)), count)} if count > 1 else {}


def within_products(vectors: Array, products: Array) -> Figures:
    """An item's cosine to the centroid of its product's other items, and to each of them. -1 is no product."""
    products = np.where(vectors.any(axis=1), products, -1)
    members = members_of(products)
    others = np.where(products >= 0, np.diff(members.offsets)[products] - 1, 0)
    items = np.flatnonzero(others)
    own, rest = vectors[items], weighted_sums(members, vectors)[products[items]] - vectors[items]
    return _mean("cosine_to_product", own, unit(rest)) | _mean("cosine_within_product", own, rest / others[items, None])


def to_metadata(vectors: Array, bags: CsrMatrix, tokens: Array, evaluated: Array) -> Figures:
    """The cosine of an item to the mean of its tokens' vectors, over the items in bool[items] `evaluated`."""
    items = np.flatnonzero(evaluated & vectors.any(axis=1) & (np.diff(bags.offsets) > 0))
    return _mean("cosine_to_metadata", vectors[items], unit(weighted_means(bags.take(items), tokens)))


def _mean(name: str, left: Array, right: Array) -> Figures:
    return {name: (float(np.einsum("ij,ij->i", left, right).mean(dtype=np.float64)), len(left))} if len(left) else {}
