"""The model that answers now, kept up with what is published and with the stock."""

import gc
import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from alsolike.errors import InputError
from alsolike.online.model import OnlineModel
from alsolike.online.published import Version, version_of
from alsolike.online.requests import Condition, Stock
from alsolike.online.server.metrics import PUBLICATION, STOCK, Metrics
from alsolike.online.server.stock_file import StockFile
from alsolike.online.server.warm_up import warm_up

logger = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 4, 60
_MOST_FILTERS = 64


class LiveModel:
    def __init__(self, model: OnlineModel, stock_file: StockFile, metrics: Metrics) -> None:
        """Raises `InputError` if the model cannot answer."""
        self.model, self.stock_file, self.metrics = model, stock_file, metrics
        self.problems: dict[str, str] = {}
        """Why the latest publication, or the latest stock, is not in use."""
        self._lock = threading.Lock()
        self._stock_version: tuple[int, ...] | None = None
        self._filters: dict[tuple[str, bool, bool], tuple[str, Condition]] = {}
        self._broken: Version | None = None
        self._wait = self._retry_at = 0.0
        warm_up(model)
        metrics.as_of.set(model.as_of.timestamp())
        self.current()

    def current(self) -> OnlineModel:
        """With the stock as it is now, whichever worker wrote it. A request keeps to the model that it got here."""
        if self.stock_file.version() != self._stock_version:
            with self._lock:
                if (version := self.stock_file.version()) != self._stock_version:
                    self._read_stock()
                    self._stock_version = version
        return self.model

    def remember(self, where: Mapping[str, Condition]) -> None:
        """Notes which columns callers filter on, so that the next model has indexed them before it answers."""
        for name, condition in where.items():
            if len(self._filters) < _MOST_FILTERS:
                self._filters[name, condition.at_least is None, condition.at_most is None] = name, condition

    @contextmanager
    def following(self, seconds: float) -> Iterator[None]:
        """Refreshes in the background, this often."""
        stop = threading.Event()

        def follow() -> None:
            while not stop.wait(seconds):
                self.refresh()

        (thread := threading.Thread(target=follow, name="follower", daemon=True)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def refresh(self) -> None:
        """Switches to what is published, if that is new and answers. It never raises."""
        version, before = None, id(self.model)
        try:
            self.current()
            if (version := version_of(self.model.source.files)) == self._broken and time.monotonic() < self._retry_at:
                return
            if (model := self.model.latest()) is not self.model:
                warm_up(model, list(self._filters.values()))
                self._switch(model)
            self._broken = None
            self._report(PUBLICATION, None)
        except Exception as error:
            logger.debug("The latest publication cannot be used", exc_info=True)
            self._back_off(version)
            self._drop_erased()
            self._report(PUBLICATION, str(error) if isinstance(error, InputError) else repr(error))
        if id(self.model) != before:
            gc.collect()  # compiling a kernel leaves cycles that hold its arguments, and so a model's files

    def _back_off(self, version: Version | None) -> None:
        """A try reads all of a publication's files. It is repeated, as the fault may pass or be mended in place."""
        self._wait = min(2 * self._wait, _LONGEST_RETRY_SECONDS) if version == self._broken else _FIRST_RETRY_SECONDS
        self._broken, self._retry_at = version, time.monotonic() + self._wait

    def _drop_erased(self) -> None:
        try:
            model = self.model.without_erased()
        except Exception:
            logger.debug("It cannot be told whether users were erased", exc_info=True)
            self._retry_at = 0
            return
        if model is not self.model:
            with suppress(InputError):  # whatever happens, the erased users must go
                warm_up(model, list(self._filters.values()))
            self._switch(model)

    def _switch(self, model: OnlineModel) -> None:
        with self._lock:
            if model.stock is not self.model.stock:  # it changed during the warm-up
                model.use_stock(self.model.stock)
            self.model = model
        self.metrics.switches.inc()
        self.metrics.as_of.set(model.as_of.timestamp())
        logger.info("Switched to %s", described(model))

    def _read_stock(self) -> None:
        try:
            stock, problem = self.stock_file.read(), None
        except InputError as error:
            stock, problem = self.stock_file.last_good() or self.model.stock, str(error)
        self.model.use_stock(stock)
        self._report(STOCK, problem)
        if not problem and (unknown := unknown_items(self.model, stock)):
            logger.info("The model does not know %s of the stock's ids. They are kept for later runs.", len(unknown))

    def _report(self, part: str, problem: str | None) -> None:
        if problem and problem != self.problems.get(part):
            logger.warning("Keeping the last good %s. %s", part, problem)
        if problem:
            self.problems[part] = problem
        else:
            self.problems.pop(part, None)
        self.metrics.failing.labels(part).set(bool(problem))


def unknown_items(model: OnlineModel, stock: Stock) -> list[str]:
    ids = list(dict.fromkeys(stock.sold_out + stock.restocked))
    items = model.layers[0].items if model.layers else model.published_carousels.items
    return [text for text, item in zip(ids, items.numbers(ids).tolist(), strict=True) if item < 0]


def described(model: OnlineModel) -> str:
    runs = " and ".join(dict.fromkeys(model.runs.values()))
    return f"{f'the run {runs}' if runs else 'a model'}, as of {model.as_of:%Y-%m-%dT%H:%M:%SZ}"
