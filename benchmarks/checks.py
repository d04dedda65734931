"""Speed counts only at equal results."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable
from threadpoolctl import threadpool_limits

from alsolike.dataset.block import Block
from alsolike.engine import codec
from alsolike.engine.transport import unwrap
from alsolike.kernels.dot_products import row_norms
from alsolike.kernels.sparse import row_numbers
from alsolike.scoring.factors import Factors
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer_chain import ScorerChain

PAIR = ["user_id", "item_id"]


def lists_in(run: Path) -> pa.Table:
    """Ours, or a peer's."""
    files = DeltaTable(run / "out/recommendations").file_uris() if (run / "out").exists() else run / "lists"
    types = {"user_id": "int64", "item_id": "int64", "rank": "int32", "score": "float64"}
    return pq.read_table(files, schema=pa.schema(types))  # null where a peer has no such column


def unseen_truth(log: Path) -> pa.Table:
    later, earlier = (pq.read_table(log / name, columns=PAIR) for name in ("held_out.parquet", "events"))
    warm = later.filter(pc.is_in(later["user_id"], earlier["user_id"].unique()))
    return earlier.join(warm.group_by(PAIR).aggregate([]), PAIR, join_type="right anti")


def recall(lists: pa.Table, truth: pa.Table) -> float:
    """The mean over users."""
    hits = lists.select(PAIR).join(truth, PAIR, join_type="inner").group_by("user_id").aggregate([([], "count_all")])
    wanted = truth.group_by("user_id").aggregate([("item_id", "count")])
    both = hits.join(wanted, "user_id")
    return float(np.sum(both["count_all"].to_numpy() / both["item_id_count"].to_numpy()) / len(wanted))


def share_of_equal_scores(ours: pa.Table, theirs: pa.Table) -> float:
    """Of the peer's rows, those whose score we have at the same user and rank. Tied items may differ."""
    both = theirs.join(ours, ["user_id", "rank"], left_suffix="_theirs")
    return float(np.isclose(both["score"].to_numpy(), both["score_theirs"].to_numpy(), rtol=1e-4).mean())


def _stored(run: Path, users: int) -> tuple[ScorerChain, Block]:
    """The model, and some users in the order of their hashes, which is a random sample."""
    recommender, *_ = codec.read(next(run.glob("out/_alsolike/models/*/model.bin")))
    block = unwrap(pq.read_table(min(run.glob("out/_alsolike/logs/*/blocks/*.parquet")))["parcel"][0].as_buffer())
    return recommender, next(block.split(users))


def worst_shortfall(run: Path, k: int, users: int = 200) -> float:
    """How far a published item's score is below the true one at its rank, by brute force in float64; relative."""
    recommender, block = _stored(run, users)
    factors = recommender.scorers["als"]
    scores = np.zeros((len(block), block.item_count))
    scores[:, factors.items] = factors.user_vectors(block).astype(np.float64) @ factors.vectors.T
    scores[row_numbers(block.offsets), block.item] = -np.inf
    best = -np.sort(np.partition(-scores, k, axis=1)[:, :k])
    user_ids, item_ids = block.users.typed(pa.int64()), recommender.items.typed(pa.int64())
    rows = lists_in(run).filter(pc.field("user_id").isin(user_ids))
    user, item = pc.index_in(rows["user_id"], user_ids).to_numpy(), pc.index_in(rows["item_id"], item_ids).to_numpy()
    found = np.full(best.shape, -np.inf)
    found[user, rows["rank"].to_numpy() - 1] = scores[user, item]
    return float((np.abs(best - found) / best[:, :1]).max())


def top_k_microseconds(run: Path, k: int, users: int = 3000) -> tuple[float, float]:
    """Per user on one core: with the fitted vectors, and with the same directions at equal norm."""
    recommender, block = _stored(run, users)
    fitted = recommender.scorers["als"]
    assert isinstance(fitted, Factors)
    queries, unit = fitted.user_vectors(block), fitted.vectors / np.maximum(fitted.norms, 1e-30)[:, None]
    allowed, times = Rules(np.ones(block.item_count, np.float32), block.kinds).allowed(block), []
    for vectors in (fitted.vectors, fitted.vectors, unit):  # the first round loads the kernels
        factors = replace(fitted, vectors=vectors, norms=row_norms(vectors), fold_in=lambda *_: queries)
        with threadpool_limits(1):
            start = time.perf_counter()
            factors.top(block, k, allowed)
            times.append(1e6 * (time.perf_counter() - start) / len(block))
    return times[1], times[2]
