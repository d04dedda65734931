"""report: one HTML page on the log, the models, their worst slices and some users."""

import logging

from alsolike.api.backtest import build_report, evaluate_last_fold
from alsolike.errors import InputError
from alsolike.evaluation.report import REPORT_MARK
from alsolike.io.files import Files
from alsolike.jobs import evaluate
from alsolike.jobs.job import Job

logger = logging.getLogger(__name__)


def report(job: Job) -> None:
    config, files = job.config, Files(job.spark)
    path = f"{files.absolute(config.output)}/report.html"
    if files.exists(path) and REPORT_MARK not in files.head(path, 1000):
        raise InputError(f"{path} is not alsolike's. Move it, or choose another `output`.")
    if evaluate.has_lists(job):
        evaluated = evaluate.evaluate_stored(job, fit_vectors=True)
    else:
        evaluated = evaluate_last_fold(job.embedded(job.read()))
    with job.tracker.stage("report", "Writing the report"):
        page = build_report(config, evaluated)
        html = page.html(with_examples=True)
        with job.writing():
            job.workspace.check_no_erasure(job.run)
            files.delete(path)
            files.write_text(path, html)
            try:  # this job may have stalled meanwhile, and lost the lock to `erase`
                job.workspace.check_no_erasure(job.run)
            except InputError:
                files.delete(path)
                raise
        job.tracker.texts["report.html"] = html if config.report.histories_in_mlflow else page.html(with_examples=False)
    logger.info("The report is at %s", path)
