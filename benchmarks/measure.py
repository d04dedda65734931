"""Time a whole process, and the peak memory of it and all its children."""

import contextlib
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Measurement:
    seconds: float
    gibibytes: float


def measure(command: list[str], folder: Path, environment: dict[str, str] | None = None) -> Measurement:
    """Run the command in the folder, with its output in `folder/log.txt`."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log.txt").open("w") as log:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        while process.returncode is None:
            peak = max(peak, _bytes_held(process.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout=2)
        seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError(f"{command} failed after {seconds:.0f} s: see {folder / 'log.txt'}")
    return Measurement(seconds, peak / 2**30)


def _bytes_held(pid: int) -> int:
    """Proportional set size, which counts a page that processes share once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total
