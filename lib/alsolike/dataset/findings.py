"""Rows to tell the user about, counted by reason and with examples."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from alsolike import clock
from alsolike.dataset.block import Block
from alsolike.dataset.columns import BASKET, DEFAULT_KIND, FAULT, ITEM, KIND, ROW, TIME, UNDATED, USER, VALUE
from alsolike.dataset.faults import UNREADABLE
from alsolike.dataset.ids import Ids
from alsolike.engine.codec import packable
from alsolike.errors import InputError
from alsolike.kernels.jit import Array

logger = logging.getLogger(__name__)

MOST_UNREADABLE = 0.05
"""The largest share of a source's rows that may be unreadable."""
MOST_UNREADABLE_EXAMPLES = 1000
MOST_EXAMPLES = 3

DUPLICATE = "a duplicate of another row"
RETURN = "a negative value, such as a return"

_LONGEST_EXAMPLE = 1000
_CALENDAR = range(clock.parse("0001-01-02"), clock.parse("9999-12-31"))


@packable("finding")
@dataclass(frozen=True)
class Finding:
    reason: str
    count: int
    examples: list[str] = field(default_factory=list)


def merge_findings(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each reason, with the counts summed."""
    sums: dict[str, Finding] = {}
    for found in findings:
        known = sums.get(found.reason, Finding(found.reason, 0))
        examples = (known.examples + found.examples)[:MOST_UNREADABLE_EXAMPLES]
        sums[found.reason] = Finding(found.reason, known.count + found.count, examples)
    return list(sums.values())


def unreadable_among(place: str, findings: list[Finding], rows: int) -> list[tuple[str, Finding]]:
    """The findings about unreadable rows. Raises InputError if those rows are too many."""
    unreadable = [found for found in findings if found.reason in UNREADABLE]
    if (count := sum(found.count for found in unreadable)) > MOST_UNREADABLE * rows:
        most = max(unreadable, key=lambda found: found.count)
        others = f", and {count - most.count:,} more are unreadable" if count > most.count else ""
        raise InputError(
            f"{most.count:,} of {rows:,} rows of {place} have {most.reason}{others}. That is over "
            f"{MOST_UNREADABLE:.0%}. One is {''.join(most.examples[:1])[:400]!r}. {UNREADABLE[most.reason]}."
        )
    return [(place, found) for found in unreadable]


def log_finding(verb: str, found: Finding) -> None:
    logger.info("  %s %s: %s", verb, f"{found.count:,}", found.reason)
    for example in found.examples[:MOST_EXAMPLES]:
        logger.info("    such as %r", example[:400])


def format_row(row: str | Mapping[str, Any]) -> str:
    """A row as an example for the user: its original text, or its standard columns."""
    if not isinstance(row, str):
        fields = {name: value for name, value in row.items() if name not in (BASKET, FAULT, ROW)}
        if (time := fields[TIME]) == UNDATED:
            del fields[TIME]
        elif time is not None and int(time) in _CALENDAR:
            fields[TIME] = clock.show(time)
        row = ", ".join(f"{name}={'' if value is None else value!s}" for name, value in fields.items())
    return row[:_LONGEST_EXAMPLE]


def duplicates_and_returns(block: Block, items: Ids) -> list[Finding]:
    """Duplicates and returns."""
    rows = {DUPLICATE: block.duplicates()}
    if VALUE in block.extras:
        rows[RETURN] = np.flatnonzero(block.extras[VALUE] < 0)
    return [Finding(reason, len(found), _examples(block, items, found)) for reason, found in rows.items() if len(found)]


def _examples(block: Block, items: Ids, events: Array) -> list[str]:
    def fields(event: int) -> dict[str, Any]:
        user, kind = int(np.searchsorted(block.offsets, event, "right")) - 1, block.kinds[block.kind[event]]
        return {
            USER: block.users.text[user].as_py(),
            ITEM: items.text[int(block.item[event])].as_py(),
            TIME: block.time[event],
            **({} if kind == DEFAULT_KIND else {KIND: kind}),
            **{name: column[event] for name, column in block.extras.items()},
        }

    return [format_row(fields(event)) for event in events[:MOST_EXAMPLES]]
