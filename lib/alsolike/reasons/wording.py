"""A reason in plain words."""

from alsolike.dataset.columns import BASKET, DEFAULT_KIND
from alsolike.dataset.log import Summary
from alsolike.dataset.signal_names import is_purchase
from alsolike.scoring.user_lists import Reason

_WORDS = {
    Reason.FEATURED: "featured",
    Reason.REGULAR: "you often come back to this",
    Reason.AGAIN: "you have had this before",
    Reason.SEEN: "you showed interest in this",
    Reason.GOES_WITH: "goes with",
    Reason.SIMILAR_TO: "similar to",
    Reason.POPULAR: "popular now",
    Reason.FOR_YOU: "you might like this",
}
_FOR_PURCHASES = _WORDS | {Reason.REGULAR: "you buy this regularly", Reason.AGAIN: "you bought this before"}


def are_purchases(targets: list[str], summary: Summary) -> bool:
    """By the kinds' names or, in a log that names no kinds, by its baskets."""
    return all(is_purchase(kind) or (kind == DEFAULT_KIND and BASKET in summary.extras) for kind in targets)


def in_words(reason: Reason, titles: list[str], purchases: bool) -> str:
    """`titles` are those of the items in `because`."""
    return f"{(_FOR_PURCHASES if purchases else _WORDS)[reason]} {'; '.join(titles)}".rstrip()
