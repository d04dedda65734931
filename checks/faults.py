"""Breaks a night's run in many ways, and checks what a reader sees: python checks/faults.py FOLDER [FAULT ...]

Each trial starts from a copy of last night's output. After the fault, another Delta reader must find each table
wholly old or wholly new, and a rerun must give the undisturbed tables. FOLDER remembers the trials that are done.
Filling the disk mounts a small tmpfs, which needs root.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from processes import BIN, ROOT, environment, members, running, wait_for
from tabulate import tabulate

from alsolike.cli import main

OLD, BETWEEN, NEW = "2024-01-29", "2024-01-30", "2024-01-31"
TABLES = ("recommendations", "popular", "related")
CONFIG = {"model": "cooccurrence", "repeats": False, "related": {"bought_together": {}}}


class Trial:
    def __init__(self, home: Path, name: str) -> None:
        self.home, self.folder, self.random = home, home / name, random.Random(name)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.output, self.conf = self.folder / "out", self.folder / "conf.yaml"
        self.output.mkdir(parents=True)
        places = {"events": {"path": str(home / "events.parquet")}, "output": str(self.output)}
        self.conf.write_text(json.dumps(places | CONFIG | {"limits": {"events_per_block": 20_000}}))

    def restore(self) -> None:
        shutil.copytree(self.home / "old/out", self.output, dirs_exist_ok=True)

    def run_here(self, as_of: str = NEW) -> int:
        """On this process's Spark session, which saves starting one."""
        with (self.folder / "here.log").open("a") as log, redirect_stderr(log):
            if (status := main(["run", str(self.conf), "--as-of", as_of])) == 130:
                raise KeyboardInterrupt  # which is no outcome of the trial
            return status

    def start(self, *options: str, as_of: str = NEW) -> AbstractContextManager[subprocess.Popen[bytes]]:
        command = [ROOT / "spark-submit.sh" if options else BIN / "alsolike", "run", self.conf, "--as-of", as_of]
        variables = environment(MLFLOW_TRACKING_URI=os.environ["MLFLOW_TRACKING_URI"])
        return running([*command, *options], self.folder / f"{as_of}.log", variables)

    def reach(self, words: str) -> float:
        wait_for(lambda: words in (self.folder / f"{NEW}.log").read_text())
        return time.monotonic()

    def sees(self) -> str:
        """For each table, the state that it equals in every row."""
        states = ({state: rows(self.home / state / "out" / name) for state in ("old", "new")} for name in TABLES)
        found = zip(states, (rows(self.output / name) for name in TABLES), strict=True)
        return " ".join(next((state for state in known if known[state] == now), "BROKEN") for known, now in found)


def rows(table: Path) -> list[tuple[object, ...]]:
    return sorted(tuple(row.values()) for row in DeltaTable(table).to_pyarrow_table(engine="datafusion").to_pylist())


def set_up(home: Path) -> None:
    """The log, both undisturbed outputs, and how long the run's parts take."""
    draw, size = np.random.default_rng(0), 60_000
    times = np.datetime64("2024-01-01", "us") + draw.integers(30 * 86_400, size=size) * np.timedelta64(1, "s")
    items = (draw.random(size) ** 2 * 1000).astype(int)
    events = pa.table({"user_id": draw.integers(3000, size=size), "item_id": items, "timestamp": times})
    pq.write_table(events, home / "events.parquet")
    assert Trial(home, "old").run_here(OLD) == 0
    (new := Trial(home, "new")).restore()
    with new.start() as process:
        reading, writing, done = (new.reach(words) for words in ("Reading the log", "Writing ", "publish took"))
        assert process.wait() == 0
    (home / "seconds.json").write_text(json.dumps({"Reading the log": done - reading, "Writing ": done - writing}))


@contextmanager
def kill_driver(trial: Trial, number: int) -> Iterator[str]:
    """SIGKILL for Python and the JVM. Every other one falls within the writing of the tables."""
    since, seconds = list(json.loads((trial.home / "seconds.json").read_text()).items())[number % 2]
    while True:
        shutil.rmtree(trial.output)
        trial.restore()
        with trial.start() as process:
            start = trial.reach(since)
            with suppress(subprocess.TimeoutExpired):
                assert process.wait(trial.random.uniform(0, seconds)) == 0
        if process.returncode:
            break
        seconds = time.monotonic() - start  # it ended first, as the machine is less busy now
    yield "killed"


@contextmanager
def kill_executor(trial: Trial, number: int) -> Iterator[str]:
    trial.restore()
    with trial.start("--master", "local-cluster[2,1,1024]") as process:
        trial.reach(["Storing the log", "Fitting", "Finding the top", "Storing the lists", "Writing "][number % 5])
        time.sleep(trial.random.uniform(0, 1))
        executors = [member for member, command in members(process).items() if "ExecutorBackend" in command]
        os.kill(trial.random.choice(executors), signal.SIGKILL)
        status = process.wait()
    yield "failed" if status else "succeeded"


@contextmanager
def fill_disk(trial: Trial, number: int) -> Iterator[str]:
    """Leaves from none to nearly all of the room that the run needs."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", trial.output], check=True)
    try:
        trial.restore()
        new, old = (
            sum(file.stat().st_blocks for file in (trial.home / state / "out").rglob("*.*")) for state in ("new", "old")
        )
        room = int((new - old) * 512 * [0, 0.3, 0.6, 0.85, 0.95][number % 5])
        (filler := trial.output / "filler").write_bytes(bytes(shutil.disk_usage(trial.output).free - room))
        status = trial.run_here()
        filler.unlink()
        yield "failed" if status else "succeeded"
    finally:
        subprocess.run(["umount", "--lazy", trial.output], check=True)


@contextmanager
def run_twice(trial: Trial, _: int) -> Iterator[str]:
    """Tonight's run, and a late one for an earlier time."""
    trial.restore()
    with trial.start() as first, trial.start(as_of=BETWEEN) as second:
        statuses = first.wait(), second.wait()
    waited = any("Waiting for another" in log.read_text() for log in trial.folder.glob("*.log"))
    yield "failed" if any(statuses) else f"succeeded{', one waited' * waited}"


FAULTS: dict[str, tuple[Callable[[Trial, int], AbstractContextManager[str]], int]] = {
    "disk": (fill_disk, 5),
    "twice": (run_twice, 2),
    "driver": (kill_driver, 20),
    "executor": (kill_executor, 5),
}


def outcome(home: Path, fault: str, number: int) -> list[str]:
    if not (record := home / f"{fault}-{number}.json").exists():
        trial = Trial(home, f"{fault}-{number}")
        with FAULTS[fault][0](trial, number) as fate:
            seen = trial.sees()
            rerun = "right" if trial.run_here() == 0 and trial.sees() == "new new new" else "BROKEN"
        record.write_text(json.dumps([fault, fate, seen, rerun]))
        print(number, record.read_text(), flush=True)
    return json.loads(record.read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("faults", nargs="*", metavar="FAULT", help=f"of {', '.join(FAULTS)}; all by default")
    arguments = parser.parse_args()
    home, mark = arguments.folder.resolve(), arguments.folder / ".alsolike-faults"
    if unknown := set(arguments.faults) - set(FAULTS):
        parser.error(f"unknown faults: {unknown}")
    if not mark.exists() and home.exists() and any(home.iterdir()):
        parser.error(f"{home} holds other files")
    home.mkdir(parents=True, exist_ok=True)
    mark.touch()
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{home / 'mlflow.db'}"
    if not (home / "seconds.json").exists():
        set_up(home)
    trials = sorted((number, fault) for fault in arguments.faults or FAULTS for number in range(FAULTS[fault][1]))
    found = Counter(tuple(outcome(home, fault, number)) for number, fault in trials)
    headers = ["fault", "the job", ", ".join(TABLES), "rerun", "trials"]
    print(tabulate([[*case, count] for case, count in sorted(found.items())], headers, "github"))
    raise SystemExit(any("BROKEN" in " ".join(case) for case in found))
