"""Times single calls of `alsolike.online` in a fresh process, and prints JSON: one_user.py OUTPUT IDS START_TIME."""

import json
import sys
import time
from pathlib import Path

import psutil

from alsolike import online
from measure import milliseconds

ids = json.loads(Path(sys.argv[2]).read_text())
users, items = ids["users"], ids["items"]
model = online.load(sys.argv[1])
assert len(model.recommend(users[0], k=10)) == 10
first = time.time() - float(sys.argv[3])

calls = {
    "known user": lambda n: model.recommend(users[n], k=10),
    "known user and 5 clicks": lambda n: model.recommend(users[n], items[n : n + 5], k=10),
    "visitor with 5 clicks": lambda n: model.recommend(history=items[n : n + 5], k=10),
    "unknown user": lambda n: model.recommend(f"visitor {n}", k=10),
    "rank 100 items": lambda n: model.rank(items[n : n + 100], users[n]),
}
found = {name: milliseconds(call, len(users)) for name, call in calls.items()}
memory = psutil.Process().memory_info()
print(json.dumps({"first": first, "calls": found, "private": memory.rss - memory.shared, "mapped": memory.shared}))
