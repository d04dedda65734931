"""The JSON that the server writes. The classes only describe it: building one for each row would be slow."""

from datetime import datetime
from typing import Any, Literal

from alsolike import clock
from alsolike.io.artifact_layout import RECOMMENDATIONS, RELATED_TABLE
from alsolike.online.answers import Answer, ItemId, Row
from alsolike.online.model import OnlineModel
from alsolike.settings import Settings


class Item(Settings):
    item_id: ItemId
    """Of the same type as in the tables."""
    score: float
    source: str
    """The model or rule that put it here."""
    reason: str = ""
    """Only in an answer with reasons."""
    because: list[ItemId] = []
    """The user's items that the reason names. Only in an answer with reasons."""


class Origin(Settings):
    run: str | None
    """The run that published the model. It is null for a folder from `Fitted.save`."""
    as_of: datetime


class Listing(Origin):
    items: list[Item]
    """Best first."""
    unknown_items: list[str]
    """The request's items that the model does not know."""
    known_user: bool
    """Whether a stored history was used."""


class Health(Origin):
    status: Literal["ok", "degraded"]
    failing: list[Literal["publication", "stock"]]
    """The parts whose latest version is unusable, so that an earlier one answers."""


class StockChange(Settings):
    sold_out: int
    restocked: int
    unknown_items: list[str]
    """Ids that the model does not know. They are kept for later runs."""


class Error(Settings):
    field: str | None
    """The path of the key at fault, such as `history.2.timestamp`, or `body`, or a header. It is null in a 500."""
    detail: str


def origin(model: OnlineModel, of_carousels: bool = False) -> dict[str, Any]:
    if of_carousels or not model.layers:
        return {
            "run": model.runs.get(RELATED_TABLE),
            "as_of": clock.to_datetime(model.published_carousels.summary.as_of),
        }
    return {"run": model.runs.get(RECOMMENDATIONS), "as_of": model.as_of}


def listing(answer: Answer) -> dict[str, Any]:
    return {"items": list(map(_item, answer)), "unknown_items": answer.unknown_items, "known_user": answer.known_user}


def _item(row: Row) -> dict[str, Any]:
    return row._asdict() if row.reason else {"item_id": row.item_id, "score": row.score, "source": row.source}
