"""evaluate --due: for a schedule, which knows the time but not which lists there are."""

import logging
from dataclasses import replace

from alsolike import clock
from alsolike.pipeline.evaluate import evaluate
from alsolike.pipeline.job import Job

logger = logging.getLogger(__name__)


def due(job: Job) -> None:
    """Scores the newest lists whose horizon has ended by `as_of`. Having none is no failure."""
    now = clock.now() if job.as_of is None else job.as_of
    ended = [step.as_of for step in job.current_steps("lists") if step.as_of + clock.micros(job.config.horizon) <= now]
    if ended:
        evaluate(replace(job, as_of=max(ended)))
    else:
        logger.info("No stored lists have a horizon that ended by %s, so there is nothing to score", clock.show(now))
