"""check: make the checks that `run` makes before training, and describe the log. It writes nothing under `output`."""

import logging
from collections.abc import Iterator

import numpy as np

from alsolike import clock
from alsolike.dataset.item_groups import category_levels, products
from alsolike.dataset.log import Catalogue, Log
from alsolike.errors import redacted
from alsolike.io.sources.inputs import Prepared
from alsolike.io.text_tables import print_table
from alsolike.jobs import run
from alsolike.jobs.job import Job
from alsolike.kernels.jit import Array
from alsolike.scoring.goal import share_of_repeats
from alsolike.settings import format_duration

logger = logging.getLogger(__name__)

_MOST_FILES = 40


def check(job: Job) -> None:
    data = job.read()
    prepared, log, goal = data.prepared, data.log, data.goal
    print_table("Files", list(_files(job)))
    print_table("Rows", [{"rows": count, "what": what} for what, count in _rows(prepared).items()])
    kinds = log.summary.kind_events
    print_table(
        "Kinds of event",
        [{"events": kinds[kind], "kind": kind, "signal": goal.signals.meaning(kind)} for kind in kinds],
    )
    facts = _facts(log) | {
        "target": ", ".join(goal.targets),
        "repeats": f"{share_of_repeats(log, goal.signals):.1%} of the target events",
        "horizon": format_duration(goal.horizon),
    }
    print_table("The log", [{"fact": fact, "value": value} for fact, value in facts.items()])
    if log.catalogue.names:
        print_table("The catalogue", [{"role": role, "found": found} for role, found in _roles(log.catalogue).items()])
    types = run.preflight(job, data).types.names()
    print(
        f"The config and the data are fit to run. User ids will be of type {types['user']}, item ids {types['item']}."
    )


def _files(job: Job) -> Iterator[dict[str, object]]:
    """Each source's rows before `where`, by file. A long list is cut to its start and end, unless --verbose."""
    config = job.config
    sources = [("events", source) for source in config.events]
    for key, source in [*sources, ("items", config.items), ("users", config.users), ("exclude", config.rules.exclude)]:
        if source is None:
            continue
        rows = [(name, count) for name, (count,) in source.rows_by_file(job.spark, source.scan(job.spark)).items()]
        total = [(f"all {len(rows):,} files", sum(count for _, count in rows))] * (len(rows) > 1)
        if len(rows) > _MOST_FILES and not logger.isEnabledFor(logging.DEBUG):
            middle = rows[(ends := _MOST_FILES // 4) : -ends]
            rows[ends:-ends] = [(f"{len(middle):,} more, which --verbose shows", sum(count for _, count in middle))]
        yield from ({"source": key, "rows": count, "file": redacted(name)} for name, count in rows + total)


def _rows(prepared: Prepared) -> dict[str, int]:
    return {
        "read": prepared.rows_read,
        **{f"dropped: {reason}": count for reason, count in prepared.dropped.items()},
        "kept": prepared.log.summary.events,
        **{f"kept: {found.reason}": found.count for found in prepared.duplicates_and_returns},
    }


def _facts(log: Log) -> dict[str, str]:
    summary, listed = log.summary, log.catalogue.listed
    active = summary.item_events > 0
    facts = {
        "users": f"{summary.users:,}",
        "items with events": f"{active.sum():,}",
        "events per user": _spread(np.concatenate(log.blocks.map(lambda block: np.diff(block.offsets)).collect())),
        "events per item": _spread(summary.item_events[active]),
        "times": f"{clock.show(summary.oldest)} to {clock.show(summary.newest)}" if summary.dated else "none",
        "as_of": clock.show(summary.as_of),
    }
    if listed is not None:
        facts["items that `items` lacks"] = f"{np.count_nonzero(active & ~listed):,}"
        facts["items without events"] = f"{np.count_nonzero(listed & ~active):,}"
    return facts


def _roles(catalogue: Catalogue) -> dict[str, str]:
    roles, groups = catalogue.roles, products(catalogue)
    sizes = " > ".join(f"{level.max() + 1:,}" for level in category_levels(catalogue))
    variants = "none"
    if groups is not None:
        variants = f"{np.count_nonzero(groups >= 0):,} items of {groups.max() + 1:,} products"
        variants += "" if roles.product else ", as they are near-identical"
    return {
        "title": roles.title or "none",
        "categories": f"{' > '.join(roles.categories)} ({sizes or 0} values)" if roles.categories else "none",
        "tags": ", ".join(roles.tags) or "none",
        "product": roles.product or "none",
        "variants": variants,
    }


def _spread(counts: Array) -> str:
    return f"median {np.median(counts):,.0f}, most {counts.max():,}"
