"""Real Redis and PostgreSQL servers, each on a free loopback port and in a folder of its own."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import redis

PASSWORD = "hunter2-of-the-store"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def program(name):
    """Debian keeps PostgreSQL's programs off the PATH."""
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
    assert found, f"{name} is missing. On Debian: apt-get install redis-server postgresql"
    return str(found)


@contextmanager
def redis_server(*options):
    """Yields its URL."""
    port = free_port()
    url = f"redis://:{PASSWORD}@127.0.0.1:{port}/0"
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    command += ["--requirepass", PASSWORD, *options]
    with tempfile.TemporaryDirectory() as folder, _serving(command, folder, lambda: redis.from_url(url).ping()):
        yield url


@contextmanager
def postgres_server(*settings):
    """Yields its URL. PostgreSQL refuses to run as root."""
    port, user = free_port(), "nobody" if os.getuid() == 0 else None
    url = f"postgresql://shop:{PASSWORD}@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
            shutil.chown(Path(folder) / "password", user)
        options = "-D data -U shop --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run([program("initdb"), *options.split()], cwd=folder, user=user, check=True, capture_output=True)
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        command += [f"--{setting}" for setting in settings]
        with _serving(command, folder, lambda: psycopg.connect(url).close(), user):
            yield url


@contextmanager
def _serving(command, folder, connect, user=None):
    with (log := Path(folder) / "log").open("w") as file:
        process = subprocess.Popen(command, cwd=folder, user=user, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + 60
        while True:
            try:
                connect()
                break
            except (redis.ConnectionError, psycopg.OperationalError):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
        yield
    finally:
        process.send_signal(signal.SIGINT)
        process.wait()
