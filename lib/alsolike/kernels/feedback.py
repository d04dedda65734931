"""What is left of a user's events once returns, skips and dislikes have acted on the others."""

import numpy as np

from alsolike.kernels.jit import Array, kernel

TARGET, APPROVAL, INTEREST, NEUTRAL, IMPRESSION, DISLIKE, RETURN, SKIP, WITHDRAWAL = range(9)
"""An event's signal. The first three are positive: a target event, a like or a high rating, and any other.
A return cancels target events, a withdrawal other positive ones, and a skip the latest of either."""

POSITIVE, NO_EFFECT, DISLIKED, IGNORED = range(4)
"""An event's effect. One event of each disliked item is DISLIKED. An impression that nothing followed is IGNORED."""

_TARGETS, _OTHERS, _LATEST, _DISLIKE = range(4)


@kernel
def effects(offsets: Array, item: Array, time: Array, signal: Array, amounts: Array, items: int) -> Array:
    """int8[events], from each user's events in time order. amounts[events] are reduced by returns, in place.

    An amount of NaN is one whole event. Of events at one time, the positive ones come first. An item is disliked from
    a dislike, or from the cancelling of all that the user had of it, until a later target event or approval.
    """
    effect, below = np.full(len(item), NO_EFFECT, np.int8), np.empty(len(item), np.int64)
    # Events by item: the tops of two stacks of uncancelled ones, the latest positive one, and the standing dislike.
    state = np.full((items, 4), -1, np.int64)
    for user in range(len(offsets) - 1):
        first, end = offsets[user], offsets[user + 1]
        start = first
        while start < end:
            stop = start + 1
            while stop < end and time[stop] == time[start]:
                stop += 1
            for event in range(start, stop):
                if signal[event] <= INTEREST:
                    own, stack = item[event], _TARGETS if signal[event] == TARGET else _OTHERS
                    effect[event], below[event] = POSITIVE, state[own, stack]
                    state[own, stack] = state[own, _LATEST] = event
                    if signal[event] != INTEREST:
                        state[own, _DISLIKE] = -1
            for event in range(start, stop):
                if signal[event] == DISLIKE or (
                    signal[event] > DISLIKE
                    and _cancel(state[item[event]], first, event, signal, amounts, below, effect)
                ):
                    state[item[event], _DISLIKE] = event
            start = stop
        for event in range(first, end):
            latest, dislike = state[item[event], _LATEST], state[item[event], _DISLIKE]
            if dislike >= first:
                effect[event] = DISLIKED if event == dislike else NO_EFFECT
            elif signal[event] == IMPRESSION and (latest < first or time[latest] < time[event]):
                effect[event] = IGNORED
    return effect


@kernel
def _cancel(tops: Array, first: int, event: int, signal: Array, amounts: Array, below: Array, effect: Array) -> bool:
    """Takes the event's amount from the latest that it undoes. Returns whether that amounts to a dislike."""
    is_skip = signal[event] == SKIP
    stack = _TARGETS if signal[event] == RETURN or (is_skip and tops[_TARGETS] > tops[_OTHERS]) else _OTHERS
    owed, had_any = np.nan if is_skip else abs(amounts[event]), max(tops[_TARGETS], tops[_OTHERS]) >= first
    while tops[stack] >= first and owed != 0:
        latest = tops[stack]
        if amounts[latest] > owed * (1 + 1e-6):
            amounts[latest] -= owed
            break
        owed = owed - amounts[latest] if owed > amounts[latest] * (1 + 1e-6) else 0.0
        effect[latest], tops[stack] = NO_EFFECT, below[latest]
    if signal[event] == RETURN:
        return tops[_TARGETS] < first
    return max(tops[_TARGETS], tops[_OTHERS]) < first if is_skip else not had_any
