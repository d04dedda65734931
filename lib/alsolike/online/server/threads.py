"""Runs requests off the event loop, so that a slow one holds up neither health nor the others."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 0.025
_SPARE_THREADS = 4


class RequestThreads:
    """One thread does the work while it keeps up. Several would pass Python's lock back and forth at every kernel."""

    def __init__(self) -> None:
        self._main, self._spare = ThreadPoolExecutor(1, "request"), ThreadPoolExecutor(_SPARE_THREADS, "spare")

    async def run(self, work: Callable[[], T]) -> T:
        task = self._main.submit(work)
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await asyncio.wrap_future(task)
        except TimeoutError:  # only a task that has not started can be cancelled
            return await asyncio.wrap_future(self._spare.submit(work) if task.cancel() else task)
