"""The stock, in a file that all workers follow."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from alsolike.errors import InputError
from alsolike.online.requests import RequestError, Stock
from alsolike.online.server.bodies import BODY, Refusal, parsed


class StockFile:
    def __init__(self, scratch: Path, path: Path | None = None) -> None:
        """`scratch` is a folder that the workers share. Without a `path`, the stock lasts as long as that folder."""
        self._path, self._last_good = path or scratch / "stock.json", scratch / "last-good-stock.json"
        self._is_optional = path is None

    def version(self) -> tuple[int, ...]:
        """Cheap enough to look at for each request."""
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def read(self) -> Stock:
        if self._is_optional and not self._path.exists():
            return Stock()
        try:
            stock = parsed(Stock, text := self._path.read_bytes())
        except (OSError, RequestError) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) else str(error).removeprefix(f"In `{BODY}`, ")
            raise InputError(
                f"The stock {self._path} cannot be used: {cause} It should hold JSON such as "
                '{"sold_out": ["22697"]}, or {} for no changes.'
            ) from None
        with suppress(OSError):  # a full disk must not hold back a good stock
            _replace(self._last_good, text)
        return stock

    def last_good(self) -> Stock | None:
        """What any worker last read. This one may have started since, or have missed that version."""
        with suppress(OSError):
            return parsed(Stock, self._last_good.read_bytes())
        return None

    def write(self, stock: Stock) -> None:
        try:
            _replace(self._path.resolve(), stock.model_dump_json().encode())
        except OSError as error:
            raise Refusal(409, "--stock", f"the server cannot replace its stock file: {error.strerror}.") from None


def _replace(path: Path, text: bytes) -> None:
    partial = path.with_name(f".{path.name}.{uuid4().hex}")
    try:
        partial.write_bytes(text)
        with suppress(FileNotFoundError):
            shutil.copymode(path, partial)
        # The kernel's own times are too coarse to tell two quick writes apart, and it reuses inodes.
        os.utime(partial, ns=(time.time_ns(),) * 2)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
