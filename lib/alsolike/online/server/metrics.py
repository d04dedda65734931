"""What Prometheus scrapes. No label holds anything that a caller sent."""

import os
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
"""If it is set when a process starts, prometheus_client keeps that process's numbers in a file there."""
PUBLICATION, STOCK = "publication", "stock"
_BUCKETS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5]


class Metrics:
    def __init__(self, folder: Path | None = None) -> None:
        """`folder` is the one in `FOLDER_VARIABLE`, if there are several workers."""
        self._folder, self._registry = folder, CollectorRegistry()
        own = None if folder else self._registry
        if folder:
            multiprocess.MultiProcessCollector(self._registry, str(folder))
        self._requests = Counter("alsolike_requests", "Requests answered.", ["path", "status"], registry=own)
        self._seconds = Histogram(
            "alsolike_request_seconds", "Time to answer.", ["path"], buckets=_BUCKETS, registry=own
        )
        self.switches = Counter("alsolike_switches", "Changes of model, summed over the workers.", registry=own)
        self.as_of = Gauge(
            "alsolike_as_of_timestamp_seconds", "The oldest as_of in use.", multiprocess_mode="livemin", registry=own
        )
        self.failing = Gauge(
            "alsolike_failing", "1 while the latest is unusable.", ["part"], multiprocess_mode="livemax", registry=own
        )
        self.failing.labels(PUBLICATION).set(0)

    def count(self, path: str, status: int, seconds: float) -> None:
        self._requests.labels(path, status).inc()
        self._seconds.labels(path).observe(seconds)

    def text(self) -> bytes:
        for path in self._folder.glob("gauge_livemin_*.db") if self._folder else ():
            try:
                os.kill(worker := int(path.stem.rpartition("_")[2]), 0)
            except OSError:  # its counts stay, but its gauges would be stuck
                multiprocess.mark_process_dead(worker, str(self._folder))
        return generate_latest(self._registry)
