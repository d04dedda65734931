"""backtest: fit and score several models on the same folds."""

from alsolike.api.backtest import results_of
from alsolike.jobs.job import Job
from alsolike.jobs.printing import show_carousels, show_metrics
from alsolike.jobs.publishing.metric_tables import check_metric_tables, write_results
from alsolike.metrics.measures import pooled


def backtest(job: Job) -> None:
    check_metric_tables(job)
    results = results_of(job.read())
    write_results(job, job.config.backtest.split, results.goal, results.by_time, results.carousels)
    count = len(results.folds)
    show_metrics(job, f"over {count} folds" if count > 1 else "on one fold", pooled(results.folds))
    show_carousels(job, [verdict for verdicts in results.verdicts.values() for verdict in verdicts])
