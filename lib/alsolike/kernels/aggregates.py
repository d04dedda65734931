"""What each user has done with each of their items, and how candidates relate to that. Ages are in horizons."""

import numpy as np

from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.sparse import CsrMatrix

WINDOWS = (1.0, 4.0, 8.0)
HALF_LIVES = (1.0, 4.0, 16.0)
VISIT_DECAYS = (0.7, 0.95)
(COUNT, LAST_AGE, FIRST_AGE, VISITS_SINCE, LAST_GAP, WEIGHT, IN_WINDOWS) = range(7)
DECAYED = IN_WINDOWS + len(WINDOWS)
BY_VISIT = DECAYED + len(HALF_LIVES)
OTHER_KINDS = BY_VISIT + len(VISIT_DECAYS)
"""From here on, a count and a last age for each other kind."""
TARGET, IGNORED = 0, -1


@kernel
def aggregate(
    events: CsrMatrix, role: Array, age: Array, others: int, items: int, pause: float
) -> tuple[CsrMatrix, Array, Array]:
    """Each user's distinct items; float32[pairs, columns] on them; and the same on each user's visits as a whole.

    `events` has items and weights in time order. role[events] is TARGET, IGNORED, or 1 + the number of another kind.
    A visit ends with a pause longer than `pause`, and an item counts once per visit. An age is NaN for never.
    """
    width, users = OTHER_KINDS + 2 * others, len(events.offsets) - 1
    slot_of, offsets, size = np.full(items, -1, np.int64), np.zeros(users + 1, np.int64), 0
    columns, facts = np.empty(len(age), np.int32), np.empty((len(age), width), np.float32)
    totals, latest_visit = np.empty((users, width), np.float32), np.empty(len(age), np.int32)
    shares = np.empty(OTHER_KINDS - IN_WINDOWS, np.float32)
    for user in range(users):
        _clear(totals, user)
        visit, since = -1, -np.inf
        for event in range(events.offsets[user + 1] - 1, events.offsets[user] - 1, -1):
            if role[event] == IGNORED:
                continue
            item = events.columns[event]
            if slot_of[item] < offsets[user]:
                slot_of[item], columns[size], latest_visit[size] = size, item, -1
                _clear(facts, size)
                size += 1
            slot = slot_of[item]
            facts[slot, WEIGHT] += events.values[event]
            totals[user, WEIGHT] += events.values[event]
            if role[event] != TARGET:
                _note_other(facts, slot, OTHER_KINDS + 2 * (role[event] - 1), age[event])
                _note_other(totals, user, OTHER_KINDS + 2 * (role[event] - 1), age[event])
                continue
            if age[event] - since > pause:
                visit += 1
                for number in range(len(WINDOWS)):
                    shares[number] = age[event] < WINDOWS[number]
                for number in range(len(HALF_LIVES)):
                    shares[DECAYED - IN_WINDOWS + number] = np.exp2(-age[event] / HALF_LIVES[number])
                for number in range(len(VISIT_DECAYS)):
                    shares[BY_VISIT - IN_WINDOWS + number] = VISIT_DECAYS[number] ** min(visit, 200)
                _note_target(totals, user, age[event], visit, shares)
            since = age[event]
            if latest_visit[slot] != visit:
                latest_visit[slot] = visit
                _note_target(facts, slot, age[event], visit, shares)
        offsets[user + 1] = size
    return CsrMatrix(offsets, columns[:size], facts[:size, WEIGHT].copy()), facts[:size], totals


@kernel
def _clear(facts: Array, row: int) -> None:
    for column in range(facts.shape[1]):
        is_age = LAST_AGE <= column <= LAST_GAP or (column > OTHER_KINDS and (column - OTHER_KINDS) % 2)
        facts[row, column] = np.nan if is_age else 0


@kernel
def _note_other(facts: Array, row: int, column: int, age: float) -> None:
    if facts[row, column] == 0:
        facts[row, column + 1] = age
    facts[row, column] += 1


@kernel
def _note_target(facts: Array, row: int, age: float, visit: int, shares: Array) -> None:
    if facts[row, COUNT] == 0:
        facts[row, LAST_AGE], facts[row, VISITS_SINCE] = age, visit
    elif facts[row, COUNT] == 1:
        facts[row, LAST_GAP] = age - facts[row, LAST_AGE]
    facts[row, COUNT] += 1
    facts[row, FIRST_AGE] = age
    for number in range(len(shares)):
        facts[row, IN_WINDOWS + number] += shares[number]


@kernel
def entries_at(rows: CsrMatrix, pairs: CsrMatrix, width: int) -> Array:
    """Where each entry of `pairs` stands in `rows`, or -1. Both have the same height and `width` columns."""
    entry_of, found = np.full(width, -1, np.int64), np.empty(len(pairs.columns), np.int64)
    for row in range(len(rows.offsets) - 1):
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            entry_of[rows.columns[entry]] = entry
        for entry in range(pairs.offsets[row], pairs.offsets[row + 1]):
            found[entry] = entry_of[pairs.columns[entry]] if entry_of[pairs.columns[entry]] >= rows.offsets[row] else -1
    return found


@kernel
def affinities(histories: CsrMatrix, tokens: CsrMatrix, usual: Array, pairs: CsrMatrix, doubt: float) -> Array:
    """float32[2, entries of pairs]: how much more than usual the user's items have the candidate's tokens.

    That is the mean over its tokens[items, tokens] of the log of the user's share against usual[tokens], with `doubt`
    made-up usual items; and log(1 + the user's weight on its likeliest token).
    """
    had, found = np.zeros(len(usual), np.float32), np.zeros((2, len(pairs.columns)), np.float32)
    for user in range(len(pairs.offsets) - 1):
        total = doubt
        for entry in range(histories.offsets[user], histories.offsets[user + 1]):
            total += histories.values[entry]
            for link in range(tokens.offsets[histories.columns[entry]], tokens.offsets[histories.columns[entry] + 1]):
                had[tokens.columns[link]] += histories.values[entry]
        for entry in range(pairs.offsets[user], pairs.offsets[user + 1]):
            first, end, most = tokens.offsets[pairs.columns[entry]], tokens.offsets[pairs.columns[entry] + 1], 0.0
            for link in range(first, end):
                token = tokens.columns[link]
                found[0, entry] += np.log((had[token] / usual[token] + doubt) / total) / (end - first)
                most = max(most, had[token])
            found[1, entry] = np.log1p(most)
        for entry in range(histories.offsets[user], histories.offsets[user + 1]):
            for link in range(tokens.offsets[histories.columns[entry]], tokens.offsets[histories.columns[entry] + 1]):
                had[tokens.columns[link]] = 0
    return found
