"""Column names, after the user's own have been mapped."""

import unicodedata

USER = "user_id"
ITEM = "item_id"
TIME = "timestamp"
KIND = "event"
VALUE = "value"
PRICE = "price"
BASKET = "basket"

CAROUSEL, RELATED = "carousel", "related_id"
RANK = "rank"
SCORE = "score"
SOURCE = "source"
SEGMENT = "segment"
AS_OF = "as_of"

EXPIRY = "expiry"
"""When an event leaves its source's lookback."""
EFFECT = "effect"
"""See `kernels.feedback`."""

UNDATED = -1
"""The time of every event in a log that has no time column."""

DEFAULT_KIND = "event"
"""The kind of every event in a source that names none."""


def kind_name(text: str) -> str:
    """`View`, `VIEW.` and ` view ` are one kind of event, in the log and in the config."""
    return unicodedata.normalize("NFKC", text).strip().removesuffix(".").lower()


FAULT = "alsolike_fault"
"""Why a row of a text file cannot be read. Null for the others."""
ROW = "alsolike_row"
"""The original text of a row that cannot be read."""


ITEM_MEMBERSHIP = "(which items are listed)"
"""In a list of leaking columns, means that which items have a row in `items` is itself a leak."""
