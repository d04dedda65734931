"""Nearest items by cosine: exact search on small catalogues, a Faiss IVF index on large ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges
from alsolike.engine.codec import packable
from alsolike.engine.shards import Shards
from alsolike.kernels.dot_products import top_by_dot_product
from alsolike.kernels.heaps import NO_ITEM, Ranked, drain, empty_heaps
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import sorted_sets
from alsolike.settings import Settings

RECALL_AT = 20
SAMPLE = 1000

_QUERIES_PER_TASK = 25_000
_MOST_PROBED = 0.15  # probing costs several times a matrix product, so above this share exact search is as fast
_MARGIN = 0.3  # the share of the allowed misses that is kept in reserve for sampling error


@packable("index")
@dataclass(frozen=True)
class Index:
    vectors: Array
    """Unit vectors of all items."""
    among: Array
    """int32: the sorted numbers of the items that a search can return."""
    lists: Array | None = None
    """The serialised Faiss index, or None for exact search."""
    probes: int = 0
    recall: float = 1.0
    """Recall against exact search, on items that were not used to tune `probes`."""

    def top(self, queries: Array, k: int) -> Ranked:
        """The k nearest neighbours of each item in `queries`, excluding the item itself."""
        if self.lists is None:
            heaps, ones = empty_heaps(len(queries), k), np.ones(len(self.vectors), np.float32)
            themselves, among = sorted_sets(np.arange(len(queries)), queries, len(queries)), self.among
            top_by_dot_product(self.vectors[queries], self.vectors[among], ones[among], among, ones, themselves, heaps)
            return drain(heaps)
        import faiss  # only large catalogues need it

        return self.probed(faiss.deserialize_index(self.lists), queries, k)

    def probed(self, ivf: Any, queries: Array, k: int) -> Ranked:
        ivf.nprobe = self.probes
        with threadpool_limits(1):
            scores, rows = ivf.search(self.vectors[queries], k + 1)
        items = np.where((rows < 0) | (self.among[rows] == queries[:, None]), NO_ITEM, self.among[rows])
        order = np.lexsort((items, -scores, items == NO_ITEM), axis=1)[:, :k]
        items = np.take_along_axis(items, order, 1)
        return Ranked(items, np.where(items == NO_ITEM, 0, np.take_along_axis(scores, order, 1)))

    def on_executors(self, log: Log, queries: Array, k: int) -> Shards[tuple[Array, Array, Array]]:
        """`top` in parallel. Each shard is (a slice of the queries, their neighbours, the cosines), in order."""
        shared, tasks = log.blocks.share((self, queries)), len(queries) // _QUERIES_PER_TASK + 1
        ranges = Ranges(np.arange(tasks + 1) * len(queries) // tasks)

        def part(number: int) -> tuple[Array, Array, Array]:
            index, queries = shared.value
            return (part_queries := queries[slice(*ranges.bounds(number))]), *index.top(part_queries, k)

        return ranges.each(log).map(part)

    def collected(self, log: Log, queries: Array, k: int) -> Ranked:
        _, items, scores = zip(*self.on_executors(log, queries, k).collect(), strict=True)
        return Ranked(np.concatenate(items), np.concatenate(scores))


class IndexSearch(Settings):
    exact_up_to: int = Field(50_000, ge=0)
    """Up to this many items, neighbours are found by exact search, whose cost is quadratic in the number of items."""
    recall: float = Field(0.95, gt=0, le=1)
    """With more items, the share of the exact top 20 that the approximate index must find. If such an index would be no
    faster, the search stays exact."""

    def index(self, vectors: Array, among: Array) -> Index:
        exact = Index(vectors, among.astype(np.int32))
        if len(among) <= max(self.exact_up_to, 2 * SAMPLE):
            return exact
        import faiss

        ivf: Any = faiss.index_factory(
            vectors.shape[1], f"IVF{int(np.sqrt(len(among)))},Flat", faiss.METRIC_INNER_PRODUCT
        )
        ivf.cp.max_points_per_centroid = 64
        with threadpool_limits(1):  # so that the lists do not depend on the host's cores
            ivf.train(vectors[among])
            ivf.add(vectors[among])
        tuning, validation = among[:SAMPLE], among[SAMPLE : 2 * SAMPLE]  # items are in the order of their hashes
        truths, index = [exact.top(sample, RECALL_AT) for sample in (tuning, validation)], replace(exact, probes=1)
        while index.probes <= _MOST_PROBED * ivf.nlist:
            if recall(index.probed(ivf, tuning, RECALL_AT), truths[0]) >= 1 - (1 - self.recall) * (1 - _MARGIN):
                found = recall(index.probed(ivf, validation, RECALL_AT), truths[1])
                return replace(index, lists=faiss.serialize_index(ivf), recall=found) if found >= self.recall else exact
            index = replace(index, probes=index.probes * 4 // 3 + 1)
        return exact


def recall(found: Ranked, exact: Ranked) -> float:
    """A tie with the last exact neighbour counts as a hit, because listings with the same title share a vector."""
    return float(np.mean((found.items != NO_ITEM) & (found.scores >= exact.scores[:, -1:] - 1e-6)))
