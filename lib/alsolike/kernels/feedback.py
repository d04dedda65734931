"""Applies returns, skips and dislikes to a user's other events."""

from typing import NamedTuple

import numpy as np

from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.reuse import Scratch, with_scratch

APPROVAL, INTEREST, NEUTRAL, IMPRESSION, INDIFFERENCE, DISLIKE, RETURN, WITHDRAWAL = range(8)
"""An event's signal. The first two are positive: APPROVAL is a target event, a like or a high rating, and INTEREST is
any other. INDIFFERENCE is a middling rating, which replaces earlier ones. The last two cancel events."""

POSITIVE, NO_EFFECT, DISLIKED, IGNORED = range(4)
"""An event's effect. One event per disliked item is DISLIKED. An impression with no later positive is IGNORED."""

_LATEST, _DISLIKE = -2, -1
_ROUNDING = 1 + 1e-6


class Feedback(NamedTuple):
    """One value per event, in each user's time order."""

    item: Array
    time: Array
    kind: Array
    signal: Array
    amounts: Array
    """float32, where NaN is one whole event. Returns reduce them in place."""


@with_scratch(np.int32)
@kernel
def effects(offsets: Array, events: Feedback, cancels: Array, slot_of: Scratch) -> Array:
    """Each event's effect, int8[events]. bool cancels[a, b] says whether a return or withdrawal of kind a undoes b.

    Among simultaneous events, the positive ones come first. An item becomes disliked through a dislike, a return that
    leaves nothing to return, or a withdrawal with no earlier positive event. A later approval clears that.
    slot_of[items] holds an item's row of the states, from 1.
    """
    item, time, kind, signal, _ = events
    effect, below = np.full(len(item), NO_EFFECT, np.int8), np.empty(len(item), np.int32)
    # Per item: the latest uncancelled event of each kind (`below` links to the one before), _LATEST and _DISLIKE.
    longest = np.diff(offsets).max() if len(item) else 0
    states = np.empty((longest + 1, len(cancels) + 2), np.int32)
    for user in range(len(offsets) - 1):
        first, end, slots = offsets[user], offsets[user + 1], 1
        for event in range(first, end):
            if not slot_of[item[event]]:
                slot_of[item[event]], states[slots], slots = slots, -1, slots + 1
        start = first
        while start < end:
            stop = start + 1
            while stop < end and time[stop] == time[start]:
                stop += 1
            for event in range(start, stop):
                if signal[event] <= INTEREST:
                    slot = slot_of[item[event]]
                    effect[event], below[event] = POSITIVE, states[slot, kind[event]]
                    states[slot, kind[event]] = states[slot, _LATEST] = event
                    if signal[event] == APPROVAL:
                        states[slot, _DISLIKE] = -1
            for event in range(start, stop):
                if signal[event] >= INDIFFERENCE:
                    _apply_negative(states[slot_of[item[event]]], event, events, cancels[kind[event]], below, effect)
            start = stop
        for event in range(first, end):
            latest, dislike = states[slot_of[item[event]], _LATEST], states[slot_of[item[event]], _DISLIKE]
            if dislike >= 0:
                effect[event] = DISLIKED if event == dislike else NO_EFFECT
            elif signal[event] == IMPRESSION and (latest < 0 or time[latest] < time[event]):
                effect[event] = IGNORED
        for event in range(first, end):
            slot_of[item[event]] = 0
    return effect


@kernel
def _apply_negative(state: Array, event: int, events: Feedback, cancels: Array, below: Array, effect: Array) -> None:
    """Applies an event that is not positive to its item's state."""
    _, time, kind, signal, amounts = events
    to_cancel = abs(amounts[event]) * 1.0
    if signal[event] <= DISLIKE:
        to_cancel = np.inf if signal[event] == INDIFFERENCE else 0.0
    while to_cancel != 0 and _latest_uncancelled(state, cancels) >= 0:
        latest = _latest_uncancelled(state, cancels)
        if amounts[latest] > to_cancel * _ROUNDING:
            amounts[latest] -= to_cancel
            break
        if to_cancel != np.inf:
            to_cancel = to_cancel - amounts[latest] if to_cancel > amounts[latest] * _ROUNDING else 0.0
        effect[latest], state[kind[latest]] = NO_EFFECT, below[latest]
    if signal[event] == INDIFFERENCE:
        if state[_DISLIKE] >= 0 and kind[state[_DISLIKE]] == kind[event] and time[state[_DISLIKE]] < time[event]:
            state[_DISLIKE] = -1
    elif (
        signal[event] == DISLIKE
        or state[_LATEST] < 0
        or (signal[event] == RETURN and _latest_uncancelled(state, cancels) < 0)
    ):
        state[_DISLIKE] = event


@kernel
def _latest_uncancelled(state: Array, kinds: Array) -> int:
    """The latest uncancelled event of the kinds marked in bool[kinds], or -1."""
    latest = -1
    for kind in range(len(kinds)):
        if kinds[kind]:
            latest = max(latest, state[kind])
    return latest
