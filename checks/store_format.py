"""Stores a tiny output and a saved model of the current format for the tests: python checks/store_format.py

Once a format has been released its file must stay as it is. Raise `FORMAT` instead.
"""

import contextlib
import gzip
import os
import random
import tarfile
import tempfile
from pathlib import Path

from ruamel.yaml import YAML

import alsolike
from alsolike.cli import main
from alsolike.io.artifact_layout import FORMAT

SOURCES = ("events", "items", "users")
# Between them, the models store every kind of scorer.
CONFIG = """\
events: {path: events.csv, lookback: 25d}
items: {path: items.csv}
users: {path: users.csv}
output: out
k: 4
repeats: false
value_type: rating
model: auto
fallback:
- type: two_stage
  windows: 2
  rankers: [{trees: 2, stop_early: false}]
  weights: {share.popular: 1}
  candidates:
  - popular
  - buy_again
  - cooccurrence
  - {type: als, rank: 2, iterations: 2}
  - {type: mf, rank: 2}
  - {type: prod2vec, rank: 2, epochs: 2}
  - {type: hybrid, rank: 2, epochs: 2}
  - {type: popular, segment: side}
  - {type: popular, within: kind}
related: {bought_together: {}}
vectors: {model: {type: prod2vec, rank: 2, epochs: 2}}
"""


def write_sources() -> None:
    draw, users, items = random.Random(0), range(60), range(30)
    events = [
        f"u{user},{int(draw.random() ** 2 * len(items))},2024-01-{draw.randint(1, 28):02},{draw.randint(1, 5)}"
        for user in users
        for _ in range(8)
    ]
    Path("events.csv").write_text("\n".join(["user_id,item_id,timestamp,value", *events]))
    Path("items.csv").write_text("\n".join(["item_id,kind", *(f"{item},{'abc'[item % 3]}" for item in items)]))
    Path("users.csv").write_text("\n".join(["user_id,side", *(f"u{user},{'lr'[user % 2]}" for user in users)]))


def save_model() -> None:
    """The config's models under every kind of rule, and their lists."""
    spark, config = alsolike.start_spark(), YAML(typ="safe").load(CONFIG)
    events, items, users = (spark.read.csv(f"{Path.cwd()}/{name}.csv", header=True) for name in SOURCES)
    rules = {"eligible": "item_id != '3'", "pin": ["5"], "at_most": {"kind": 2}, "diversity": {}}
    keys = {key: config[key] for key in ("k", "repeats", "value_type")} | {"confidence": {"release": {}}}
    data = alsolike.read(events, items=items, users=users, lookback="25d", rules=rules, **keys)
    (fitted := data.fit(config["model"], config["fallback"])).save(Path.cwd() / "model")
    fitted.recommend().toPandas().to_csv("lists.csv", index=False)


def store(name: str, *paths: str) -> None:
    target = Path(__file__).resolve().parents[1] / f"tests/stored/{name}-{FORMAT}.tar.gz"
    with gzip.open(target, "wb") as file, tarfile.open(fileobj=file, mode="w") as archive:
        for path in paths:
            archive.add(path, filter=without_checksums)
    print(f"Wrote {target}: {target.stat().st_size:,} bytes")


def without_checksums(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if entry.name.endswith(".crc") else entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        write_sources()
        Path("conf.yaml").write_text(CONFIG)
        if status := main(["run", "conf.yaml"]) or main(["vectors", "conf.yaml"]):
            raise SystemExit(status)
        save_model()
        store("format", "conf.yaml", *(f"{name}.csv" for name in SOURCES), "out")
        store("saved", "model", "lists.csv")
