"""`implicit`'s ALS from the file to every user's unseen top k: implicit_als.py EVENTS K [REGULARISATION]."""

import sys
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

events, k = pq.read_table(sys.argv[1], columns=["user_id", "item_id"]), int(sys.argv[2])
(user, user_ids), (item, item_ids) = (pd.factorize(column.to_numpy()) for column in events.columns)
confidence = sparse.csr_matrix((np.ones(len(user), np.float32), (user, item)))
confidence.data = 1 + 10 * np.log2(1 + confidence.data)
del events, user, item

start = time.perf_counter()
with threadpool_limits(1, "blas"):  # as its docs ask: the fit has threads of its own
    regularisation = float(sys.argv[3]) if len(sys.argv) > 3 else 10.0
    model = AlternatingLeastSquares(factors=64, iterations=10, regularization=regularisation, random_state=0)
    model.fit(confidence, show_progress=False)
print(f"fit took {time.perf_counter() - start:.1f} s", flush=True)

items, scores = model.recommend(np.arange(len(user_ids)), confidence, N=k)
ranks = np.tile(np.arange(1, k + 1, dtype=np.int32), len(user_ids))
lists = {"user_id": np.repeat(user_ids, k), "rank": ranks, "item_id": item_ids[items.ravel()], "score": scores.ravel()}
pq.write_table(pa.table(lists), "lists")
