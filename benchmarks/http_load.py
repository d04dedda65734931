"""Requests a second of `alsolike serve` on one core, beside those of an empty handler on the same framework and server.

python benchmarks/http_load.py CONF USER...
"""

import json
import os
import re
import selectors
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import psutil

_CONNECTIONS = 8
_LENGTH = re.compile(rb"content-length: (\d+)")


@dataclass(frozen=True)
class Rate:
    per_second: float
    server_load: float
    """The share of its core that the server used. Well below 1, the client or another program was the limit."""
    client_load: float


def request_rates(conf: Path, users: Sequence[str | int], seconds: float = 10, k: int = 10) -> dict[str, Rate]:
    """For `alsolike` and for `empty`. The servers run in the config's folder. It needs Linux and two cores."""
    bodies = [json.dumps({"user": user, "k": k}).encode() for user in users]
    head = (
        b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    )
    requests, rates = [head % len(body) + body for body in bodies], {}
    commands = {
        "alsolike": ["-m", "alsolike", "serve", str(conf.resolve()), "--port"],
        "empty": [str(Path(__file__).resolve()), "--empty"],
    }
    client_core, server_core, *_ = sorted(os.sched_getaffinity(0))
    for name, command in commands.items():
        with _serving(command, conf.parent, server_core) as (port, server), _pinned(client_core):
            _drive(port, server, requests, 1)
            rates[name] = _drive(port, server, requests, seconds)
    return rates


@contextmanager
def _pinned(core: int) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def _serving(command: list[str], folder: Path, core: int) -> Iterator[tuple[int, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = {name: value for name, value in os.environ.items() if name != "ALSOLIKE_TOKEN"}
    with _pinned(core):  # the child inherits it
        process = subprocess.Popen([sys.executable, *command, str(port)], cwd=folder, env=variables)
    try:
        while not _is_open(port):
            if process.poll() is not None:
                raise RuntimeError(f"{command} ended before it listened")
            time.sleep(0.1)
        yield port, psutil.Process(process.pid)
    finally:
        process.terminate()
        process.wait()


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _drive(port: int, server: psutil.Process, requests: list[bytes], seconds: float) -> Rate:
    """Plain sockets, each with one request under way. An HTTP library would be slower than the empty handler."""
    following, answered = cycle(requests), 0
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        start, server_start, client_start = time.perf_counter(), sum(server.cpu_times()[:2]), time.process_time()
        for _ in range(_CONNECTIONS):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(connection, selectors.EVENT_READ, bytearray())
            connection.sendall(next(following))
        while (elapsed := time.perf_counter() - start) < seconds:
            for (connection, _, _, received), _ in selector.select():
                received += (more := connection.recv(1 << 16))
                head, has_ended, body = received.partition(b"\r\n\r\n")
                if not more or (has_ended and not head.startswith(b"HTTP/1.1 200")):
                    raise RuntimeError(f"A request failed: {bytes(received)!r}")
                if has_ended and len(body) == int(_LENGTH.search(head)[1]):
                    answered += 1
                    received.clear()
                    connection.sendall(next(following))
        used = sum(server.cpu_times()[:2]) - server_start, time.process_time() - client_start
    return Rate(answered / elapsed, used[0] / elapsed, used[1] / elapsed)


def _serve_empty(port: int) -> None:
    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    from alsolike.cli.serve import uvicorn_config

    async def empty(request):
        await request.body()
        return JSONResponse({"items": []})

    config = uvicorn_config(lambda: Starlette(routes=[Route("/recommend", empty, methods=["POST"])]))
    config.port = port
    uvicorn.Server(config).run()


if __name__ == "__main__":
    if sys.argv[1] == "--empty":
        _serve_empty(int(sys.argv[2]))
    else:
        for name, rate in request_rates(Path(sys.argv[1]), sys.argv[2:]).items():
            loads = f"{rate.server_load:.0%} of the server's core, {rate.client_load:.0%} of the client's"
            print(f"{name}: {rate.per_second:,.0f} requests a second, with {loads}")
