"""run: prepare, train and recommend on one Spark session."""

from alsolike.pipeline import prepare, recommend, train
from alsolike.pipeline.job import Job


def run(job: Job) -> None:
    prepared, goal = prepare.read(job)
    # All that can be refused is refused before anything is written.
    job.config.check(prepared.log, goal)
    types = recommend.id_types(job, prepared)
    prepare.store(job, prepared)
    recommender = train.fit_and_store(job, prepared.log, goal)
    recommend.score_and_publish(job, prepared.log, goal, recommender, types)
