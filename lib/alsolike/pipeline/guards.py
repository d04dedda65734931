"""Refusing a log or lists that look like an accident, while there are published tables to protect."""

from alsolike import clock
from alsolike.data.cleaning import TOO_LATE
from alsolike.data.goal import Goal
from alsolike.data.volume import DAY, Calendar, daily_events, shortfall
from alsolike.errors import InputError
from alsolike.pipeline.job import Job
from alsolike.store.inputs import Prepared

_FEWEST_USERS = 20
_REMEDY = "Nothing was published. Check the source, or pass --force if this is right"


def check_source(job: Job, prepared: Prepared, goal: Goal) -> None:
    summary = prepared.log.summary
    if not job.published or (job.as_of is not None and summary.as_of < job.published[0]):
        return
    # Without --as-of, a source that has lost its last days only looks like a backfill.
    until = max(summary.as_of, published := job.published[0])
    check_users(job, until, summary.users)
    if job.config.guards.events and summary.dated and not _was_accepted(job, prepared, until):
        _check_events(job, prepared, goal, until, -((published - until) // DAY) or 7)


def check_users(job: Job, as_of: int, users: int) -> None:
    published, before = job.published or (as_of, 0)
    if published <= as_of and before >= _FEWEST_USERS and users < job.config.guards.users * before:
        raise InputError(f"Only {users:,} users would have a list, where {before:,} have one now. {_REMEDY}.")


def _was_accepted(job: Job, prepared: Prepared, until: int) -> bool:
    """Whether this is a rerun on a source that has lost nothing since."""
    same_time = (step for step in job.workspace.steps("logs") if step.as_of == until)
    return any(step.manifest()["events"] <= prepared.log.summary.events for step in same_time)


def _check_events(job: Job, prepared: Prepared, goal: Goal, until: int, new_days: int) -> None:
    everything, targets = daily_events(prepared.log, until, goal.targets)
    calendar = Calendar(until, job.config.timezone, job.config.guards.closed)
    for what, events in {"events": everything, f"{' or '.join(goal.targets)} events": targets}.items():
        found = shortfall(events, new_days, calendar, job.config.guards.events) if len(events) else None
        # A source that goes on for a day or more after `as_of` was loaded, and those days were quiet.
        if found and prepared.dropped.get(TOO_LATE, 0) < everything.sum() / max(1, (everything > 0).sum()):
            start, end = (clock.show(until - day * DAY) for day in (found.days.stop, found.days.start))
            raise InputError(
                f"The source looks {'half loaded' if found.events else 'stalled'}: it has {found.events:,} {what} "
                f"from {start} to {end}, where about {found.usual:,} are usual. {_REMEDY}, or name closed days in "
                "`guards.closed`."
            )
