"""serve: answer requests over HTTP, from whatever was published last."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn
from starlette.applications import Starlette
from uvicorn.supervisors import Multiprocess

from alsolike import online
from alsolike.cli.command import start_logging
from alsolike.config.online_config import OnlineConfig, load_online_config
from alsolike.engine.blas import one_thread
from alsolike.errors import InputError
from alsolike.online.server.access import TOKEN_VARIABLE, Access
from alsolike.online.server.app import application
from alsolike.online.server.live_model import LiveModel, described
from alsolike.online.server.metrics import FOLDER_VARIABLE, Metrics
from alsolike.online.server.stock_file import StockFile

logger = logging.getLogger(__name__)

_RESTART_SECONDS = 5


def serve(arguments: Namespace) -> None:
    for option, least, most in [("port", 0, 65_535), ("workers", 1, 1_024), ("poll", 0.01, 86_400)]:
        if not least <= getattr(arguments, option) <= most:
            raise InputError(f"--{option} must be from {least} to {most}.")
    config, access = load_online_config(arguments.conf, arguments.set), Access(os.environ.get(TOKEN_VARIABLE))
    # Uvicorn raises the signal again once it has answered what was under way. The scratch folder must still go.
    usual_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        with _bound(arguments.host, arguments.port, access) as listener, TemporaryDirectory("", "alsolike-") as scratch:
            stock_file = StockFile(Path(scratch), arguments.stock)
            stock_file.read()
            worker = _Worker(config, access, stock_file, arguments.poll, Path(scratch), arguments.verbose)
            _run(worker, listener, arguments.workers)
    finally:
        signal.signal(signal.SIGTERM, usual_handler)


@dataclass(frozen=True)
class _Worker:
    """All that a process needs to start answering."""

    config: OnlineConfig
    access: Access
    stock_file: StockFile
    poll_seconds: float
    scratch: Path
    verbose: bool

    def load(self, metrics: Metrics) -> LiveModel:
        one_thread()  # for good: as in a Spark task, so that scores round as they do there
        return LiveModel(online.load(self.config.output, self.config.storage_options), self.stock_file, metrics)

    def start_as_child(self) -> Starlette:
        start_logging(self.verbose)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        gc.freeze()  # the imports, which each later collection would otherwise scan
        try:
            return application(self.load(Metrics(self.scratch)), self.access, self.poll_seconds)
        except InputError as error:  # the other workers still have the last good model, and must go on
            logger.warning("A worker cannot start, and will try again. %s", error)
            time.sleep(_RESTART_SECONDS)
            sys.exit(1)


def _run(worker: _Worker, listener: socket.socket, workers: int) -> None:
    if workers == 1:
        live = _open(worker, listener)
        uvicorn.Server(uvicorn_config(lambda: application(live, worker.access, worker.poll_seconds))).run([listener])
        return
    _open(worker, listener)  # here first, so that a fault gives one message, and kernels are compiled once
    gc.collect()
    os.environ[FOLDER_VARIABLE] = str(worker.scratch)
    Multiprocess(uvicorn_config(worker.start_as_child, workers), [listener]).run()


def _open(worker: _Worker, listener: socket.socket) -> LiveModel:
    live, (host, port) = worker.load(Metrics()), listener.getsockname()[:2]
    with _explaining(host, port):
        listener.listen()
    logger.info("Serving %s, at http://%s:%s", described(live.model), f"[{host}]" if ":" in host else host, port)
    return live


def uvicorn_config(make_app: Callable[[], Starlette], workers: int = 1) -> uvicorn.Config:
    return uvicorn.Config(
        make_app,
        factory=True,
        workers=workers,
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than load balancers keep an idle connection, or they would reuse a closed one
        timeout_graceful_shutdown=20,
        timeout_worker_healthcheck=60,  # on a busy host, a worker's imports take longer than the default
    )


def _bound(host: str, port: int, access: Access) -> socket.socket:
    """It does not listen yet, so that the port is closed until there is a model."""
    with _explaining(host, port):
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda each: each[0])  # IPv4, if the name has both
        access.check_address(str(address[0]))
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    return listener


@contextmanager
def _explaining(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not a host's name")
        raise InputError(
            f"Cannot listen on port {port} of {host!r}: {cause}. Choose another --port or --host."
        ) from None


def _end_with_parent() -> None:
    """If the parent is killed outright, its workers would keep the port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
