"""Bot events: hundreds of events by one account on one item. Fitting ignores them."""

from dataclasses import replace

import numpy as np

from alsolike.dataset.block import Block
from alsolike.dataset.log import Log, Summary
from alsolike.kernels.histories import pair_sizes

_LEAST_POWER = 8
_POWERS_ABOVE_USUAL = 5  # so that a log of heartbeats, where every pair has hundreds, loses nothing
_USUAL_SHARE = 0.9


def bot_pairs(summary: Summary) -> tuple[int, int, int]:
    """The event count from which a (user, item) pair is a bot's, the number of such pairs, and their total events."""
    pairs, events = summary.pair_sizes
    usual = int(np.searchsorted(np.cumsum(pairs), _USUAL_SHARE * pairs.sum()))
    power = max(_LEAST_POWER, usual + _POWERS_ABOVE_USUAL)
    return 2**power, int(pairs[power:].sum()), int(events[power:].sum())


def without_bot_events(log: Log) -> Log:
    """The summary is not updated, so it still counts the bot events."""
    least, pairs, _ = bot_pairs(log.summary)

    def without_bots(block: Block) -> Block:
        return block.where(~pair_sizes(block.offsets, block.item, block.item_count, least)[1])

    return replace(log, blocks=log.blocks.map(without_bots)) if pairs else log
