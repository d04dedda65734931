"""What `recommend` does with a model from an earlier night, and with `refresh.users`."""

import logging
from dataclasses import replace

from alsolike.api.dataset import Dataset
from alsolike.dataset.columns import USER
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.merging import LEAST_OVERLAP
from alsolike.errors import InputError
from alsolike.io.artifacts import Artifact
from alsolike.jobs import train
from alsolike.jobs.job import Job
from alsolike.ranking.fitted_model import FittedModel

logger = logging.getLogger(__name__)


def current_model(job: Job, data: Dataset) -> tuple[FittedModel, Artifact | None]:
    """The stored model, and its artifact. If the log has changed: with popularity counted again, and None."""
    artifact = train.find_model(job, (log := data.log).summary.as_of)
    recommender, manifest = train.read(job, artifact).on(log.catalogue.ids), artifact.manifest()
    if (artifact.as_of, manifest["events"]) == (log.summary.as_of, log.summary.events):
        return data.fitted_model(recommender, manifest["models"]), artifact
    if job.config.guards.users and log.summary.events < LEAST_OVERLAP * manifest["events"]:
        raise InputError(
            f"The log has {log.summary.events:,} events, and the model was trained on {manifest['events']:,}. "
            "Popularity and the items would be those of a part of the log. Prepare all of it, and name some users in "
            "`refresh.users`; or pass --force if this is right."
        )
    return data.refresh_model(recommender, manifest["models"]), None


def chosen_users(job: Job) -> Ids | None:
    if (source := job.config.refresh.users) is None:
        return None
    return Ids.encode(source.read_ids(job.spark, {USER: "refresh.users.user"}).toArrow()[USER])[0]


def restrict_to_users(log: Log, users: Ids) -> Log:
    blocks = log.of_users(users).blocks.keep()
    if not (sizes := blocks.map(lambda block: len(block)).collect()):
        raise InputError(
            f"None of the {len(users):,} users of `refresh.users` is in the log. Check its id column and that "
            "column's type: a number loses the zeros of 007."
        )
    if unknown := len(users) - sum(sizes):
        logger.info("%s of `refresh.users` are not in the log, and will have no list", f"{unknown:,}")
    return replace(log, blocks=blocks, summary=replace(log.summary, block_users=sizes))
