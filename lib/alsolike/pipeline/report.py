"""report: one HTML page on the log, the models, their worst slices and some users."""

import logging

from alsolike.data.goal import Goal
from alsolike.data.log import Log
from alsolike.errors import InputError
from alsolike.evaluation.profile import examples, profile
from alsolike.evaluation.report import REPORT_MARK, Report, titles_of
from alsolike.pipeline import backtest, evaluate, prepare, rules
from alsolike.pipeline.job import Job
from alsolike.pipeline.judging import Judged
from alsolike.pipeline.work import Work
from alsolike.store.files import Files

logger = logging.getLogger(__name__)


def report(job: Job) -> None:
    config, files = job.config, Files(job.spark)
    path = f"{files.absolute(config.output)}/report.html"
    if files.exists(path) and REPORT_MARK not in files.head(path, 1000):
        raise InputError(f"{path} is not alsolike's. Move it, or choose another `output`.")
    if evaluate.has_lists(job):
        judged = evaluate.judge_lists(job, fit_vectors=True)
    else:
        prepared, goal = prepare.read(job)
        judged = last_fold(job, prepared.log, goal)
    with job.stage("report", "Writing the report"):
        page = page_of(job, judged)
        html = page.html(with_examples=True)
        with job.writing():
            job.workspace.check_no_erasure(job.run)
            files.delete(path)
            files.write_text(path, html)
            try:  # this job may have stood still since, and lost its turn to `erase`
                job.workspace.check_no_erasure(job.run)
            except InputError:
                files.delete(path)
                raise
        job.tracker.texts["report.html"] = html if config.report.histories_in_mlflow else page.html(with_examples=False)
    logger.info("The report is at %s", path)


def last_fold(job: Work, log: Log, goal: Goal) -> Judged:
    goal = rules.with_matches(job, goal)
    titles_of(log.catalogue, job.config.report.title)  # refused before the fitting
    folds = job.config.backtest.model_copy(update={"folds": 1}).folds_of(log, goal)
    (judged,) = backtest.judge_folds(job, log, goal, folds)
    return judged


def page_of(job: Work, judged: Judged) -> Report:
    config, k = job.config, job.config.ks[0]
    return Report(
        judged.past,
        profile(judged.past, judged.goal.signals),
        judged.measured,
        config.evaluation.metric,
        k,
        examples(judged.cases, config.report.examples, k),
        config.report.title,
        judged.carousels,
        judged.importance,
    )
