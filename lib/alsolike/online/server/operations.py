"""What each path does. The routes and the OpenAPI document are both made from `OPERATIONS`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from alsolike.online.requests import Rank, Recommend, Related, RequestError, Stock
from alsolike.online.server import responses
from alsolike.online.server.bodies import LARGEST_BODY, LARGEST_STOCK
from alsolike.online.server.live_model import LiveModel, unknown_items
from alsolike.online.server.responses import Health, Listing, StockChange
from alsolike.settings import Settings


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    summary: str
    run: Callable[..., Any]
    """Takes the `LiveModel`, and the request if there is one."""
    response: type[Settings] | None
    """None for Prometheus' text."""
    request: type[Settings] | None = None
    largest_body: int = LARGEST_BODY


def _answer(live: LiveModel, request: Recommend | Rank | Related) -> dict[str, Any]:
    model = live.current()
    if isinstance(request, Recommend) and request.explain and model.layers and not model.explains:
        raise RequestError("explain", "this run stored no reasons. Set `explain: true` in the config, and run again.")
    answer = model.answer(request)
    live.remember(request.where or {})
    return responses.listing(answer) | responses.origin(model, of_carousels=isinstance(request, Related))


def _put_stock(live: LiveModel, stock: Stock) -> dict[str, Any]:
    live.stock_file.write(stock)
    unknown = unknown_items(live.current(), stock)
    return {"sold_out": len(set(stock.sold_out)), "restocked": len(set(stock.restocked)), "unknown_items": unknown}


def _health(live: LiveModel) -> dict[str, Any]:
    failing = sorted(live.problems)
    return {"status": "degraded" if failing else "ok", "failing": failing} | responses.origin(live.model)


HEALTH = Operation("GET", "/health", "Whether the latest run and stock are in use", _health, Health)
OPERATIONS = [
    Operation("POST", "/recommend", "The top k for a user, a history, or both", _answer, Listing, Recommend),
    Operation("POST", "/rank", "The given items, best first", _answer, Listing, Rank),
    Operation("POST", "/related", "The carousel of an item or a cart", _answer, Listing, Related),
    Operation("PUT", "/stock", "Replace the changes to the run's stock", _put_stock, StockChange, Stock, LARGEST_STOCK),
    Operation("GET", "/stock", "The changes to the run's stock", lambda live: live.current().stock, Stock),
    Operation("GET", "/metrics", "Prometheus metrics, over all workers", lambda live: live.metrics.text(), None),
    HEALTH,
]
