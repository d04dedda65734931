"""How the guards would have judged each night of a log: python checks/false_alarms.py CONF [--dates] [--lists]

Every midnight in the config's zone is taken as live: the source ends there, and the night before was published.
--dates cuts the times to dates first. --lists also fits the config's model once a fortnight, and compares the lists.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from alsolike import clock
from alsolike.config.loading import load_config
from alsolike.dataset.cleaned import Events
from alsolike.dataset.columns import ITEM, KIND, TIME, USER
from alsolike.dataset.packing import build_log
from alsolike.dataset.source_stats import SourceStats
from alsolike.dataset.timeline import DAY
from alsolike.engine.shards import InMemory
from alsolike.io.sources.inputs import read_log
from alsolike.jobs.publishing.guards import is_overdue, list_degradation
from alsolike.jobs.publishing.list_stats import ListStats
from alsolike.jobs.publishing.volume import Calendar, daily_events, shortfall
from alsolike.kernels.sparse import row_numbers
from alsolike.ranking.fallback_chain import fit_models
from alsolike.scoring.goal import resolve_goal
from alsolike.scoring.rules import Rules
from alsolike.spark.session import start_spark

NIGHTS = 365


def cut_to_dates(log, zone):
    def table(block):
        dates = pd.to_datetime(block.time, unit="us", utc=True).tz_convert(zone).normalize().as_unit("us").asi8
        ids = {USER: block.users.text.take(row_numbers(block.offsets)), ITEM: block.item}
        extras = {name: pa.array(column, from_pandas=True) for name, column in block.extras.items()}
        return pa.table({**ids, TIME: dates, KIND: pa.array(block.kinds).take(block.kind), **extras})

    return build_log([Events(log.blocks.map(table))])[0]


def doubled_from(log, start):
    def doubled(block):
        copies = 1 + (block.time >= start)
        twice = block.reordered(np.repeat(np.arange(len(copies)), copies))
        return replace(twice, offsets=np.r_[0, np.cumsum(copies)][block.offsets])

    return SourceStats.of(replace(log, blocks=log.blocks.map(doubled)))


def volume(config, log, now, is_given):
    """Whether a run at that time is refused: as the log is, and with a half and a tenth of its latest day."""
    calendar = Calendar(now if is_given else log.summary.newest + 1, config.timezone, config.guards.closed)
    days, events = daily_events(log, calendar, calendar.whole_dates(is_given, now), [])[0]
    thinned = (np.r_[int(events[0] * kept), events[1:]] for kept in (1, 0.5, 0.1)[: 3 if events[0] else 1])
    return [bool(shortfall(counts, 1, days, config.guards.events)) for counts in thinned]


def verdicts(config, log, midnights):
    """(What is judged, the night, whether it is refused)."""
    before, since = SourceStats.of(log.before(midnights[0])), midnights[0]
    for previous, night in pairwise(midnights):
        past, noon = log.before(night), night - DAY // 2
        source = SourceStats.of(past)
        cases = ["healthy", "half of the last day", "a tenth of it"]
        for case, refused in zip(cases, volume(config, past, night, True), strict=False):
            yield f"with --as-of, {case}", night, refused
        if grown := source.has_grown(before):
            since = night
            for case, refused in zip(cases, volume(config, past, night, False), strict=False):
                yield f"without --as-of, {case}", night, refused
            yield "the last day lost", night, bool(before.lost_from_the_end(source, night + DAY, True))
            yield "the last day loaded twice", night, bool(doubled_from(past, previous).loaded_twice(before))
            yield "the last week loaded twice", night, bool(doubled_from(past, night - 7 * DAY).loaded_twice(before))
        yield "without --as-of at noon, healthy", night, volume(config, log.before(noon), noon, False)[0]
        yield "no growth, healthy", night, not grown and is_overdue(source, range(since, night), config)
        yield "duplicates, healthy", night, bool(source.loaded_twice(before))
        yield "late events taken for strays, healthy", night, source.last > source.newest
        before = source


def list_verdicts(config, log, nights):
    def stats(night):
        goal = resolve_goal(config, past := log.before(night))
        lists = fit_models(config, past, goal).recommend(past, Rules.of(past, goal), config.k)
        return night, ListStats.of(lists, past.item_count, config.k, "")

    for (_, before), (night, now) in pairwise(map(stats, nights)):
        yield "lists, healthy", night, bool(list_degradation(now, before, config.guards.lists))


if __name__ == "__main__":
    config = load_config(Path(sys.argv[1]))
    prepared = read_log(
        config, spark := start_spark(config.spark), None, config.limits.events_per_block, config.ignored_kinds
    )
    log = replace(prepared.log, blocks=InMemory(prepared.log.blocks.collect()))
    spark.stop()
    print(f"{log.summary.events:,} events, of which {log.summary.strays:,} are strays. Dropped: {prepared.dropped}")
    log = cut_to_dates(log, config.timezone) if "--dates" in sys.argv else log
    calendar = Calendar(log.summary.newest, config.timezone).whole_dates(True, clock.now())
    midnights = [edge for day in range(NIGHTS, -1, -1) if (edge := calendar.edge(day)) > log.summary.oldest + 7 * DAY]
    found = defaultdict(dict)
    for what, night, refused in [
        *verdicts(config, log, midnights),
        *list_verdicts(config, log, midnights[::14] if "--lists" in sys.argv else []),
    ]:
        found[what][str(pd.Timestamp(night, unit="us", tz=config.timezone).date())] = refused
    for what, nights in found.items():
        refused = [night for night in nights if nights[night]]
        print(f"{what}: {len(refused)} of {len(nights)} nights refused", *refused * what.endswith("healthy"))
