"""What the usual names of kinds of event, and of `value` columns, say."""

import re
from collections.abc import Collection
from typing import Literal

Meaning = Literal["positive", "negative", "return", "skip", "shown", "ignore"]
ValueType = Literal["rating", "amount"]

_QUALIFIER = (
    "(?:item|product|article|sku|order|purchase|sale|line|track|song|video|movie|film|episode|content|post|story|"
    "listing|card|user|customer|rec|reco|recommendation|event|action|feedback|on|is|was|mark|marked|as|full|partial|"
    "quick|request|requested|issued|processed|completed?|created?|received|approved|started?|submit|submitted)s?"
)
_APPROVAL = "like|love|thumbs?up|upvote|voteup|favou?rite|fav|swiperight|rightswipe"
_STEMS: dict[Meaning, str] = {
    "negative": "dislike|disliking|thumbs?down|downthumb|downvote|votedown|notinterested|uninterested|nointerest|"
    "nothanks|notforme|(?:dont|donot|not)(?:like|show|recommend)|showless|seeless|hide|hidden|block|hate|reject|dismiss|"
    "swipeleft|leftswipe|negative",
    "return": "return|refund|cancel|cancell?ation|chargeback|creditnote|rma|sentback|retoure?|storno",
    "skip": "skip",
    "shown": "impression|impress|impr|imp|show|shown|display|exposure|expose|serve|inview|viewitemlist|viewpromotion|"
    "listview|noclick|notclicked|nonclick",
    "positive": f"{_APPROVAL}|event|view|pageview|detail(?:page)?(?:view)?|pv|visit|click|tap|open|select|purchase|buy|"
    "bought|order|transaction|sale|checkout|begincheckout|book|rent|(?:add(?:ed)?(?:to)?)?(?:cart|basket|bag|wish"
    "(?:list)?|watchlist|playlist)(?:add)?|add|bookmark|save|play|watch|listen|stream|read|download|install|rate|"
    "rating|review|comment|share|follow|subscribe|checkin|apply|positive",
}
_RATING_WORDS = r"rat(?:e|ed|ing)|star|vote|grade|review|overall|like|thumb|bewertung"
_AMOUNT_WORDS = (
    r"quantity|qty|count|cnt|num|number|n|amount|unit|piece|play|playcount|click|view|time|freq|frequency|duration|"
    r"second|sec|minute|hour|ms|price|revenue|sale|spend|total|weight|confidence|progress|menge|anzahl"
)


def usual_meaning(kind: str, targets: Collection[str] = ()) -> Meaning | None:
    """`Refund`, `order_refunded` and `partial-refund` are returns, and so is `unlike` where `like` is a target."""
    if re.sub(r"^(?:un|remove[\W_]*(?:from)?)[\W_]*", "", kind) in set(targets) - {kind}:
        return "return"
    return next((meaning for meaning, stems in _STEMS.items() if _is_named(kind, stems)), None)


def is_approval(kind: str) -> bool:
    return _is_named(kind, _APPROVAL)


def usual_value_type(name: str) -> ValueType | None:
    """Of a column. `review_count` holds amounts."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    patterns: dict[ValueType, str] = {"amount": _AMOUNT_WORDS, "rating": _RATING_WORDS}
    for value_type, pattern in patterns.items():
        if any(re.fullmatch(f"(?:{pattern})[sd]?", word.lower()) for word in words):
            return value_type
    return None


def is_rating_kind(kind: str) -> bool:
    return _is_named(kind, "rate|rating|review|vote|star")


def _is_named(kind: str, stems: str) -> bool:
    letters = re.sub(r"[\W\d_]", "", kind[:60])
    return bool(
        re.fullmatch(f"(?:{_QUALIFIER}){{0,2}}(?:{stems})(?:s|d|[pl]?(?:ed|ing))?(?:{_QUALIFIER}){{0,2}}", letters)
    )
