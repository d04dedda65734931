"""What the usual names of event kinds and of `value` columns mean."""

import re
from collections.abc import Collection
from functools import lru_cache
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
_ANYWHERE: dict[Meaning, tuple[str, str]] = {
    "negative": ("dislik|thumbs?down|downvot|(?:not?|un)interest|(?:not|ir)relevant|nothanks", "remov|cancel"),
    "return": ("refund|chargeback|return(?!ing|(?:ed)?to)", "visit|user|session|policy|page|view|denied|reject|home"),
    "shown": ("impression|shown|displayed", "click|tap|convers"),
}
"""For each meaning: stems that imply it anywhere in a name, and stems that rule it out."""
_RATING_WORDS = r"rat(?:e|ed|ing)|star|vote|grade|review|overall|like|thumb|bewertung"
_AMOUNT_WORDS = (
    r"quantity|qty|count|cnt|num|number|n|amount|unit|piece|play|playcount|click|view|time|freq|frequency|duration|"
    r"second|sec|minute|hour|ms|price|revenue|sale|spend|total|weight|confidence|progress|menge|anzahl"
)


def usual_meaning(kind: str, kinds: Collection[str] = ()) -> Meaning | None:
    """`Refund`, `order_refunded` and `refund-success` are returns, and so is `unlike` where `kinds` have `like`."""
    if undone_by(kind, kinds):
        return "return"
    if whole := next((meaning for meaning, stems in _STEMS.items() if _is_named(kind, stems)), None):
        return whole
    letters = _letters(kind)
    found = (
        meaning
        for meaning, (stems, unless) in _ANYWHERE.items()
        if re.search(stems, letters) and not re.search(unless, letters)
    )
    return None if re.match("un(?!interest)|remove", letters) or "undo" in letters else next(found, None)


def undone_by(kind: str, kinds: Collection[str]) -> list[str]:
    """The kinds that this one undoes, as `remove_from_cart` undoes `add_to_cart`."""
    undone = re.fullmatch("(?:undo|un|remove(?:from)?)(.+)", _letters(kind))
    positive = (other for other in kinds if undone and not _is_named(other, _STEMS["negative"]))
    return [other for other in positive if undone and re.fullmatch(f"(?:add(?:to)?)?{undone[1]}", _letters(other))]


def is_purchase(kind: str) -> bool:
    return bool(re.search(r"purchase|buy|bought|order|transaction|sale|checkout", kind))


def is_approval(kind: str) -> bool:
    return _is_named(kind, _APPROVAL)


def usual_value_type(name: str) -> ValueType | None:
    """The type that a column's name suggests. None for a name like `star_count`, which could be either."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    is_amount, is_rating = (
        any(re.fullmatch(f"(?:{each})[sd]?", word) for word in words) for each in (_AMOUNT_WORDS, _RATING_WORDS)
    )
    return None if is_amount == is_rating else "amount" if is_amount else "rating"


def is_rating_kind(kind: str) -> bool:
    return _is_named(kind, "rate|rating|review|vote|star")


@lru_cache(maxsize=4096)
def _is_named(kind: str, stems: str) -> bool:
    qualifiers = f"(?:{_QUALIFIER}){{0,2}}"
    return bool(re.fullmatch(f"{qualifiers}(?:{stems})(?:s|d|[pl]?(?:ed|ing))?{qualifiers}", _letters(kind)))


@lru_cache(maxsize=4096)
def _letters(kind: str) -> str:
    return re.sub(r"[\W\d_]", "", kind[:60])
