"""One writer at a time for the tables of an output, on any file system whose listings are current.

To take the lock, a job writes a claim file and then looks for others. If there is one, it withdraws and tries again,
so two never both go ahead. That needs no atomic rename, which object stores lack.
"""

import hashlib
import logging
import os
import random
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from alsolike.errors import InputError
from alsolike.io.files import Files, escape_glob

logger = logging.getLogger(__name__)

LEASE_SECONDS = 60
"""A claim that has not been renewed for this long belongs to a dead job."""

_RENEWAL_SECONDS = 5
_LONGEST_WAIT_SECONDS = 3600
_CLAIM = re.compile(r"claim-(?P<machine>[0-9a-f]{12})-(?P<process>\d+)-[0-9a-f]{8}")
_held: dict[tuple[str, int], str] = {}
_renewing = threading.Lock()


@contextmanager
def writing(files: Files, output: str) -> Iterator[None]:
    """Waits for the lock. It is reentrant: a nested call checks that the lock is still held."""
    if _key(files, output) in _held:
        check_claim(files, output)
        yield
    else:
        with claiming(files, output):
            yield


@contextmanager
def claiming(files: Files, output: str) -> Iterator[None]:
    """Waits for the lock under a new claim. An earlier claim that was lost is still lost afterwards."""
    key, done = _key(files, output), threading.Event()
    claim, earlier = f"{key[0]}/claim-{_machine()}-{os.getpid()}-{secrets.token_hex(4)}", _held.get(key)

    def renew() -> None:
        while not done.wait(_RENEWAL_SECONDS):
            with _renewing, suppress(Exception):  # the next renewal may succeed
                start = time.time()
                if files.exists(claim):
                    files.touch(claim)
                if time.time() - start > LEASE_SECONDS / 2:  # it may have been taken away between the two
                    files.delete(claim)

    renewal = threading.Thread(target=renew, daemon=True)
    try:
        _wait_for_turn(files, claim, output)
        renewal.start()
        _held[key] = claim
        yield
    finally:
        _held.pop(key, None)
        if earlier:
            _held[key] = earlier
        done.set()
        if renewal.is_alive():
            renewal.join()
        with suppress(Exception):  # it lapses, and the job's own error matters more
            files.delete(claim)


def has_claim(files: Files, output: str) -> bool:
    with _renewing:
        return files.exists(_held[_key(files, output)])


def check_claim(files: Files, output: str) -> None:
    if not has_claim(files, output):
        raise lost(output)


def lost(output: str) -> InputError:
    return InputError(f"This job stood still for so long that another took over {output}. Run it again.")


def _key(files: Files, output: str) -> tuple[str, int]:
    return f"{files.absolute(output)}/_alsolike/claims", threading.get_ident()


def _wait_for_turn(files: Files, claim: str, output: str) -> None:
    deadline, announced = time.monotonic() + _LONGEST_WAIT_SECONDS, False
    while _is_contested(files, claim):
        files.delete(claim)
        if time.monotonic() > deadline:
            raise InputError(f"Another job has been writing under {output} for an hour. Run this one after it.")
        if not announced:
            logger.info("Waiting for another job that is writing under %s", output)
        announced = True
        time.sleep(random.uniform(0.2, 2))


def _is_contested(files: Files, claim: str) -> bool:
    """Makes the claim, and clears away dead ones. Ages go by the file system's clock, as hosts' clocks differ."""
    files.touch(claim)
    folder, _, own = claim.rpartition("/")
    claims, contested = files.changed_at(f"{escape_glob(folder)}/claim-*"), False
    now = claims.pop(own)
    for name, renewed in claims.items():
        if found := _CLAIM.fullmatch(name):
            has_ended = found["machine"] == _machine() and not _is_running(int(found["process"]))
            if has_ended or now - renewed > LEASE_SECONDS * 1_000_000:
                files.delete(f"{folder}/{name}")
            else:
                contested = True
    return contested


def _is_running(process: int) -> bool:
    """/proc may hide other users' processes. Signal 0 is never delivered."""
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _machine() -> str:
    """The same only for processes that share their process ids."""
    try:
        place = socket.gethostname() + Path("/proc/sys/kernel/random/boot_id").read_text()
        return hashlib.sha256((place + os.readlink("/proc/self/ns/pid")).encode()).hexdigest()[:12]
    except OSError:
        return secrets.token_hex(6)
