"""Times `implicit`'s `recommend` for single users, and prints JSON: implicit_one_user.py EVENTS IDS."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse

sys.path.insert(0, str(Path(__file__).parents[1]))
from measure import milliseconds

events = pq.read_table(sys.argv[1], columns=["user_id", "item_id"])
(user, user_ids), (item, _) = (pd.factorize(column.to_numpy()) for column in events.columns)
confidence = sparse.csr_matrix((np.ones(len(user), np.float32), (user, item)))
confidence.data = 1 + 10 * np.log2(1 + confidence.data)

# It scores every item whatever the vectors are, so one iteration is enough for timing.
model = AlternatingLeastSquares(factors=64, iterations=1, regularization=10.0, random_state=0, num_threads=1)
model.fit(confidence, show_progress=False)

users = pd.Index(user_ids).get_indexer(json.loads(Path(sys.argv[2]).read_text())["users"])
rows = [confidence[user] for user in users]
print(json.dumps(milliseconds(lambda n: model.recommend(users[n], rows[n], N=10), len(users))))
