"""How the guard on events would have judged each night of a log: python checks/false_alarms.py CONF

Every midnight is taken as live: the source ends there, and the night before was published.
"""

import sys
from pathlib import Path

from alsolike import clock
from alsolike.config import load_config
from alsolike.data.volume import DAY, Calendar, daily_events, shortfall
from alsolike.store.session import start_spark

NIGHTS = 365

if __name__ == "__main__":
    config = load_config(Path(sys.argv[1]))
    log = config.read(start_spark(config.spark), None, config.limits.events_per_block).log
    until = log.summary.newest // DAY * DAY
    events, share = daily_events(log, until, [], NIGHTS)[0], config.guards.events
    nights = range(min(NIGHTS, len(events) - 7))
    calendars = [Calendar(until - night * DAY, config.timezone, config.guards.closed) for night in nights]
    refused = [night for night in nights if shortfall(events[night:], 1, calendars[night], share)]
    print(f"{len(refused)} of {len(nights)} nights refused:", *(clock.show(until - n * DAY)[:10] for n in refused))
    for kept in (0.5, 0.1):
        open_nights = [night for night in nights if events[night]]
        caught = 0
        for night in open_nights:
            thinned = events[night:].copy()
            thinned[0] *= kept
            caught += bool(shortfall(thinned, 1, calendars[night], share))
        print(f"With {kept:.0%} of the last day's events, {caught} of {len(open_nights)} are refused")
