"""Column names, after the user's own have been mapped."""

USER = "user_id"
ITEM = "item_id"
TIME = "timestamp"
KIND = "event"
VALUE = "value"
PRICE = "price"
BASKET = "basket"

RANK = "rank"
SCORE = "score"
SOURCE = "source"
SEGMENT = "segment"
AS_OF = "as_of"

DEFAULT_KIND = "event"
"""The kind of every event in a source that names none."""
