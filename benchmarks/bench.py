"""What the benchmarks share: a work folder, generated logs, and timed runs of alsolike."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from logs import SHAPES, generate
from measure import Measurement, measure

NO_DECAY = {"confidence": {"half_life": "none"}}  # the peers have none
ALS = {"type": "als", "rank": 64, "iterations": 10, "alpha": 10, **NO_DECAY}
WINDOW = {"type": "cooccurrence", "window": 5, "neighbours": 100, "history": 25, **NO_DECAY}
WINDOW |= {"per_user": None, "collapse": False}  # which the DataFrame code lacks
WHOLE = {"type": "cooccurrence", "window": "all", "similarity": "cosine", "history": 100_000, **NO_DECAY}

_PEERS = Path(__file__).with_name("peers")


@dataclass(frozen=True)
class Run:
    folder: Path
    measurement: Measurement

    def __str__(self) -> str:
        took = self.measurement
        stages = ", ".join(f"{name} {seconds:.0f}" for name, seconds in took.stages.items())
        return f"{'' if took.finished else 'stopped after '}{took.seconds:.0f} s, {took.gibibytes:.1f} GiB ({stages})"


@dataclass(frozen=True)
class Bench:
    work: Path
    scale: float
    reuse_peers: bool
    peer_limit: float
    replay_python: str

    def log(self, shape: str, scale: float = 1) -> Path:
        folder = self.work / f"logs/{shape}-{self.scale * scale:g}"
        generate(SHAPES[shape].scaled(self.scale * scale), folder)
        return folder

    def ours(self, name: str, log: Path, k: int, model: dict[str, Any], cpus: str = "", **config: Any) -> Run:
        """The whole `alsolike run`, with default settings, pinned to `cpus` if given."""
        folder = self.work / f"runs/{name}-{log.name}"
        config = {"events": {"path": str(log / "events")}, "output": "out", "k": k, "repeats": False, **config}
        config["damp_floods"] = model["type"] == "auto"  # the peers have no such step
        (path := self.work / "conf.yaml").write_text(json.dumps(config | {"model": model}))
        command = ["taskset", "-c", cpus] * bool(cpus) + [sys.executable, "-m", "alsolike", "run", str(path)]
        return self._reported(Run(folder, measure(command, folder)))

    def peer(self, name: str, script: str, log: Path, *arguments: object, python: str = sys.executable) -> Run:
        folder = self.work / f"runs/{name}-{log.name}"
        stored = Measurement.stored(folder) if self.reuse_peers else None
        command = [python, str(_PEERS / script), str(log / "events"), *map(str, arguments)]
        return self._reported(Run(folder, stored or measure(command, folder, self.peer_limit)))

    def warm_up(self) -> None:
        """Fetches the JARs, compiles the kernels and creates the MLflow store, as any first run does."""
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{self.work / 'mlflow.db'}"
        log = self.log("music", 0.002 / self.scale)
        self.ours("warm-up", log, 10, ALS, fallback=[WINDOW, "auto"], limits={"events_per_block": 50_000})

    def _reported(self, run: Run) -> Run:
        print(f"  {run.folder.name}: {run}", flush=True)
        return run


def main(description: str | None, cases: Mapping[str, Callable[[Bench], None]], warm_up: bool = True) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(cases)}; default: all")
    parser.add_argument("--scale", type=float, default=1, help="a factor on events, users and items")
    parser.add_argument("--work", type=Path, default=Path(__file__).with_name("work"), help="for logs and outputs")
    parser.add_argument("--reuse-peers", action="store_true", help="take a peer's earlier run from the work folder")
    parser.add_argument("--peer-limit", type=float, default=float("inf"), help="stop a peer after this many seconds")
    parser.add_argument("--replay-python", default=sys.executable, help="a Python that has replay-rec[spark]")
    given = parser.parse_args()
    if unknown := set(given.cases) - set(cases):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    bench = Bench(given.work.resolve(), given.scale, given.reuse_peers, given.peer_limit, given.replay_python)
    bench.work.mkdir(parents=True, exist_ok=True)
    if warm_up:
        bench.warm_up()
    for name in given.cases or cases:
        print(name, flush=True)
        cases[name](bench)
