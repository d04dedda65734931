"""Asks a model each kind of request, so that no caller waits for a kernel to load or meets a model that fails."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from alsolike.errors import InputError
from alsolike.online.histories import ANONYMOUS
from alsolike.online.items import Items
from alsolike.online.model import OnlineModel
from alsolike.online.requests import Condition, Rank, Recommend, RequestError
from alsolike.online.users import UserModel

_CONDITIONS = [Condition(any_of=["a", 1]), Condition(at_least=1), Condition(at_least="2000-01-01")]
_SAMPLED_ITEMS = 50


def warm_up(model: OnlineModel, filters: Iterable[tuple[str, Condition]] = ()) -> None:
    """Also indexes the columns in `filters`. Raises `InputError` if the model cannot answer."""
    try:
        for layer in model.layers:
            _ask_for_lists(layer)
        if model.layers:
            model.recommend("warm-up")
        catalogues = [layer.items for layer in model.layers]
        for name in model.carousels:
            cart = _some_ids(model.published_carousels.items)
            model.related(cart, name, exclude=cart[0])
            model.related(cart[0], name)
        for items in catalogues + ([model.published_carousels.items] if model.carousels else []):
            _filter(items, filters)
    except ModuleNotFoundError as error:
        raise InputError(f"The published model needs the package {error.name}. Install it on this host.") from error
    except Exception as error:
        raise InputError(f"The published model fails a trial request: {error!r}.") from error


def _some_ids(items: Items) -> list[str]:
    return items.catalogue.ids.text[:_SAMPLED_ITEMS].to_pylist()


def _ask_for_lists(layer: UserModel) -> None:
    ids = layer.items.catalogue.ids.text.take(np.argsort(layer.summary.item_events)[-5:]).to_pylist()[::-1]
    clicks = {"history": ids[1:] or ids}
    events = [{"item_id": ids[0], "event": kind} for kind in [*layer.summary.kind_events, "impression", "dislike"]]
    visitors: list[dict[str, Any]] = [
        {},
        {"exclude": ids[0], "user_attributes": dict.fromkeys(layer.summary.user_columns[:100], "1")},
        clicks,
        *({"history": [*ids[1:], event], "exclude": ids[-1]} for event in events),
    ]
    for visitor in visitors:
        with suppress(RequestError):  # this log may give one of those kinds no meaning
            layer.recommend(Recommend(**visitor), ANONYMOUS, None, layer.rules)
            layer.rank(Rank(items=ids + _some_ids(layer.items), **visitor), ANONYMOUS, None, layer.rules)
    # A fallback is reached only when the scorers before it leave places empty.
    for name, scorer in layer.recommender.scorers.items():
        alone = replace(layer, recommender=replace(layer.recommender, scorers={name: scorer}))
        alone.recommend(Recommend(**clicks, explain=False), ANONYMOUS, None, layer.rules)


def _filter(items: Items, filters: Iterable[tuple[str, Condition]]) -> None:
    """Any column loads the code. The smallest is taken, as each column's index stays in memory."""
    if (table := items.catalogue.attributes) is None or not table.num_columns:
        return
    smallest = min(table.column_names, key=lambda name: table[name].nbytes)
    for name, condition in [*((smallest, each) for each in _CONDITIONS), *filters]:
        with suppress(RequestError):  # the column is gone, or of another type
            items.meeting({name: condition})
