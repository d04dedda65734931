"""What a request returns."""

from collections.abc import Iterable
from typing import NamedTuple

ItemId = str | int


class Row(NamedTuple):
    item_id: ItemId
    """Of the same type as in the tables."""
    score: float
    source: str
    reason: str | None = None
    because: tuple[ItemId, ...] = ()


class Answer(list[Row]):
    """Rows, best first."""

    def __init__(self, rows: Iterable[Row], unknown_items: list[str], known_user: bool = False) -> None:
        super().__init__(rows)
        self.unknown_items = unknown_items
        """The ids of the history or the cart that the model does not know, and skipped."""
        self.known_user = known_user
        """Whether a stored history was used."""
