"""One user's top 10 from `alsolike.online`, beside `implicit`'s, on one core. Run nothing else meanwhile."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from bench import ALS, Bench, main
from http_load import request_rates

USERS = 2000

_HERE = Path(__file__).parent
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def on_one_core(*command: object) -> str:
    words = ["taskset", "-c", "0", sys.executable, *map(str, command)]
    return subprocess.check_output(words, text=True, env=os.environ | _ONE_THREAD)


def sampled_ids(bench: Bench, log: Path) -> Path:
    """Users drawn evenly, and items drawn by their popularity."""
    events, random = pq.read_table(log / "events", columns=["user_id", "item_id"]), np.random.default_rng(0)
    users = random.permutation(events["user_id"].unique().to_numpy())[:USERS]
    items = random.choice(events["item_id"].to_numpy(), len(users) + 100)
    (path := bench.work / "ids.json").write_text(json.dumps({"users": users.tolist(), "items": items.tolist()}))
    return path


def report(name: str, output: Path, ids: Path, peer: list[float]) -> None:
    for _ in range(2):  # the first may compile kernels
        found: dict[str, Any] = json.loads(on_one_core(_HERE / "one_user.py", output, ids, time.time()))
    for call, (median, slowest) in found["calls"].items():
        print(f"  {name}, {call}: median {median:.2f} ms ({peer[0] / median:.1f}x), 99th percentile {slowest:.2f} ms")
    memory = f"{found['private'] / 2**20:.0f} MiB of its own and {found['mapped'] / 2**20:.0f} MiB mapped"
    print(f"  {name}: first answer {found['first']:.1f} s after the process starts; {memory}", flush=True)

    (conf := output.with_name("online.yaml")).write_text(json.dumps({"output": str(output)}))
    users = json.loads(ids.read_text())["users"]
    for user in users[:2]:
        start = time.perf_counter()
        subprocess.check_output([sys.executable, "-m", "alsolike", "show", conf, "--user", str(user)])
    print(f"  {name}: `show` takes {time.perf_counter() - start:.1f} s", flush=True)
    rates = request_rates(conf, users)
    shown = (f"{who} {rate.per_second:,.0f} (its core {rate.server_load:.0%} busy)" for who, rate in rates.items())
    print(f"  {name}: HTTP requests a second: {', '.join(shown)}", flush=True)


def one_user(bench: Bench) -> None:
    ids = sampled_ids(bench, log := bench.log("music"))
    runs = {name: bench.ours(name, log, 10, model) for name, model in [("als", ALS), ("auto", {"type": "auto"})]}
    peer = json.loads(on_one_core(_HERE / "peers/implicit_one_user.py", log / "events", ids))
    print(f"  implicit: median {peer[0]:.2f} ms, 99th percentile {peer[1]:.2f} ms", flush=True)
    for name, run in runs.items():
        report(name, run.folder / "out", ids, peer)


if __name__ == "__main__":
    main(__doc__, {"one_user": one_user})
