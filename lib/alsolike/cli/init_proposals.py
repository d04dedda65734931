"""The part of `init`'s config that is about items: the catalogue and the carousels."""

import re
from contextlib import suppress

import numpy as np

from alsolike.carousels.presets import Carousel
from alsolike.config.job_config import JobConfig
from alsolike.dataset.columns import BASKET, DEFAULT_KIND
from alsolike.dataset.item_groups import products
from alsolike.dataset.log import Log
from alsolike.dataset.names import is_among
from alsolike.dataset.signal_names import is_purchase
from alsolike.errors import InputError
from alsolike.scoring.goal import Goal

_VIEW = re.compile(r"(?<!re)view|click|visit|detail|\bpv\b", re.IGNORECASE)


def catalogue_comments(config: JobConfig, log: Log) -> list[str]:
    catalogue, active = log.catalogue, log.summary.item_events > 0
    if catalogue.listed is None:
        return []
    comments = [f"It has {np.count_nonzero(active & catalogue.listed):,} of the log's {active.sum():,} items."]
    if config.rules.listed_only and (active & ~catalogue.listed).any():
        comments[0] += " The others are not recommended."
    if catalogue.names:
        comments.append(f"Found {catalogue.roles}")
    if config.rules.one_per_product and (groups := products(catalogue)) is not None:
        comments.append(
            f"{np.count_nonzero(groups >= 0):,} items are variants of {groups.max() + 1:,} products. "
            "Each product takes one place in a list."
        )
    return comments


def suggested_carousels(config: JobConfig, log: Log, goal: Goal) -> dict[str, str]:
    """The presets that suit the log and can run on it, each with what it shows."""
    has_quantities = goal.targets == [DEFAULT_KIND] and is_among(config.events[0].value or "", ["quantity", "qty"])
    has_purchases = any(map(is_purchase, goal.targets))
    fitting = {}
    if log.catalogue.listed is not None:
        fitting["similar"] = "items like this one"
    if BASKET in log.summary.extras or has_purchases or has_quantities:
        fitting["bought_together"] = "what is bought with this item"
    if has_purchases and any(map(_VIEW.search, goal.other_kinds(log))):
        fitting["view_to_purchase"] = "what those who viewed this item went on to buy"
    runnable = {}
    for name, meaning in fitting.items():
        with suppress(InputError):
            Carousel().named(name).plan(name, log, goal, config.k)
            runnable[name] = meaning
    return runnable
