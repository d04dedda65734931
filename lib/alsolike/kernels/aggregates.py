"""User-item aggregates and attribute affinities, as features for ranking. Ages are measured in horizons."""

import numpy as np

from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.reuse import Scratch, with_scratch
from alsolike.kernels.sparse import CsrMatrix

WINDOWS = (1.0, 4.0, 8.0)
HALF_LIVES = (1.0, 4.0, 16.0)
VISIT_DECAYS = (0.7, 0.95)
(COUNT, LAST_AGE, FIRST_AGE, VISITS_SINCE, LAST_GAP, WEIGHT, IN_WINDOWS) = range(7)
DECAYED = IN_WINDOWS + len(WINDOWS)
BY_VISIT = DECAYED + len(HALF_LIVES)
OTHER_KINDS = BY_VISIT + len(VISIT_DECAYS)
"""From this column on, each non-target kind has two: a count and the age of its last event."""
TARGET, IGNORED = 0, -1


@with_scratch(np.int32)
@kernel
def aggregate(
    events: CsrMatrix, role: Array, age: Array, others: int, slot_of: Scratch, pause: float
) -> tuple[CsrMatrix, Array, Array]:
    """Returns each user's distinct items, float32[pairs, columns] per (user, item) and float32[users, columns].

    `events` has items and weights in time order. role[events] is TARGET, IGNORED, or 1 + the number of another kind.
    A visit ends with a pause longer than `pause`, and an item counts once per visit. An age is NaN for never.
    slot_of[items] holds 1 + an item's position in the result.
    """
    width, users = OTHER_KINDS + 2 * others, len(events.offsets) - 1
    offsets, size = np.zeros(users + 1, np.int64), 0
    columns, stats = np.empty(len(age), np.int32), np.empty((len(age), width), np.float32)
    totals, latest_visit = np.empty((users, width), np.float32), np.empty(len(age), np.int32)
    shares = np.empty(OTHER_KINDS - IN_WINDOWS, np.float32)
    for user in range(users):
        _clear(totals, user)
        visit, since = -1, -np.inf
        for event in range(events.offsets[user + 1] - 1, events.offsets[user] - 1, -1):
            if role[event] == IGNORED:
                continue
            item = events.columns[event]
            if not slot_of[item]:
                slot_of[item], columns[size], latest_visit[size] = size + 1, item, -1
                _clear(stats, size)
                size += 1
            slot = slot_of[item] - 1
            stats[slot, WEIGHT] += events.values[event]
            totals[user, WEIGHT] += events.values[event]
            if role[event] != TARGET:
                _add_other(stats, slot, OTHER_KINDS + 2 * (role[event] - 1), age[event])
                _add_other(totals, user, OTHER_KINDS + 2 * (role[event] - 1), age[event])
                continue
            if age[event] - since > pause:
                visit += 1
                for number in range(len(WINDOWS)):
                    shares[number] = age[event] < WINDOWS[number]
                for number in range(len(HALF_LIVES)):
                    shares[DECAYED - IN_WINDOWS + number] = np.exp2(-age[event] / HALF_LIVES[number])
                for number in range(len(VISIT_DECAYS)):
                    shares[BY_VISIT - IN_WINDOWS + number] = VISIT_DECAYS[number] ** min(visit, 200)
                _add_target(totals, user, age[event], visit, shares)
            since = age[event]
            if latest_visit[slot] != visit:
                latest_visit[slot] = visit
                _add_target(stats, slot, age[event], visit, shares)
        for slot in range(offsets[user], size):
            slot_of[columns[slot]] = 0
        offsets[user + 1] = size
    return CsrMatrix(offsets, columns[:size], stats[:size, WEIGHT].copy()), stats[:size], totals


@kernel
def _clear(stats: Array, row: int) -> None:
    for column in range(stats.shape[1]):
        is_age = LAST_AGE <= column <= LAST_GAP or (column > OTHER_KINDS and (column - OTHER_KINDS) % 2)
        stats[row, column] = np.nan if is_age else 0


@kernel
def _add_other(stats: Array, row: int, column: int, age: float) -> None:
    if stats[row, column] == 0:
        stats[row, column + 1] = age
    stats[row, column] += 1


@kernel
def _add_target(stats: Array, row: int, age: float, visit: int, shares: Array) -> None:
    if stats[row, COUNT] == 0:
        stats[row, LAST_AGE], stats[row, VISITS_SINCE] = age, visit
    elif stats[row, COUNT] == 1:
        stats[row, LAST_GAP] = age - stats[row, LAST_AGE]
    stats[row, COUNT] += 1
    stats[row, FIRST_AGE] = age
    for number in range(len(shares)):
        stats[row, IN_WINDOWS + number] += shares[number]


@with_scratch(np.int32)
@kernel
def entries_at(rows: CsrMatrix, pairs: CsrMatrix, entry_of: Scratch) -> Array:
    """The position in `rows` of each entry of `pairs`, or -1. Both are [height, width], and entry_of is [width]."""
    found = np.empty(len(pairs.columns), np.int64)
    for row in range(len(rows.offsets) - 1):
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            entry_of[rows.columns[entry]] = entry + 1
        for entry in range(pairs.offsets[row], pairs.offsets[row + 1]):
            found[entry] = entry_of[pairs.columns[entry]] - 1
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            entry_of[rows.columns[entry]] = 0
    return found


@with_scratch(np.float32)
@kernel
def affinities(
    histories: CsrMatrix, tokens: CsrMatrix, had: Scratch, usual: Array, pairs: CsrMatrix, prior_weight: float
) -> Array:
    """float32[2, entries of pairs]: the user's affinity for the candidate's tokens[items, tokens].

    Row 0 is the mean over those tokens of log(the token's share of the history / usual[token]), smoothed with
    `prior_weight` average items. Row 1 is log(1 + the history's weight, had[tokens], on the heaviest of them).
    """
    found = np.zeros((2, len(pairs.columns)), np.float32)
    for user in range(len(pairs.offsets) - 1):
        total = prior_weight
        for entry in range(histories.offsets[user], histories.offsets[user + 1]):
            total += histories.values[entry]
            for link in range(tokens.offsets[histories.columns[entry]], tokens.offsets[histories.columns[entry] + 1]):
                had[tokens.columns[link]] += histories.values[entry]
        for entry in range(pairs.offsets[user], pairs.offsets[user + 1]):
            first, end, most = tokens.offsets[pairs.columns[entry]], tokens.offsets[pairs.columns[entry] + 1], 0.0
            for link in range(first, end):
                token = tokens.columns[link]
                found[0, entry] += np.log((had[token] / usual[token] + prior_weight) / total) / (end - first)
                most = max(most, had[token])
            found[1, entry] = np.log1p(most)
        for entry in range(histories.offsets[user], histories.offsets[user + 1]):
            for link in range(tokens.offsets[histories.columns[entry]], tokens.offsets[histories.columns[entry] + 1]):
                had[tokens.columns[link]] = 0
    return found
