"""Time a whole process, and the peak memory of it and all its children."""

import contextlib
import json
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Measurement:
    seconds: float
    gibibytes: float
    stages: dict[str, float]
    """From the lines `NAME took SECONDS s` of its output."""
    finished: bool = True

    @staticmethod
    def stored(folder: Path) -> "Measurement | None":
        path = folder / "measurement.json"
        return Measurement(**json.loads(path.read_text())) if path.exists() else None


def measure(command: list[str], folder: Path, limit: float = float("inf")) -> Measurement:
    """Run the command in the folder, which is emptied first, and stop it after `limit` seconds."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with (folder / "log.txt").open("w") as log:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        while process.returncode is None and time.perf_counter() - start < limit:
            peak = max(peak, _bytes_held(process.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout=2)
        seconds, finished = time.perf_counter() - start, process.returncode is not None
    if not finished:
        for member in _family(process.pid):
            member.kill()
    elif process.returncode:
        raise RuntimeError(f"{command} failed after {seconds:.0f} s: see {folder / 'log.txt'}")
    stages = re.findall(r"(\w+) took ([\d.]+) s", (folder / "log.txt").read_text())
    result = Measurement(seconds, peak / 2**30, {name: float(took) for name, took in stages}, finished)
    (folder / "measurement.json").write_text(json.dumps(asdict(result)))
    return result


def milliseconds(call: Callable[[int], object], count: int) -> tuple[float, float]:
    """The median and the 99th percentile of call(0), call(1) and so on, after one call that is not timed."""
    call(0)
    times = []
    for number in range(count):
        start = time.perf_counter()
        call(number)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times), statistics.quantiles(times, n=100)[-1]


def _family(pid: int) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def _bytes_held(pid: int) -> int:
    """Proportional set size, which counts a page that processes share once."""
    total = 0
    for process in _family(pid):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total
