"""backtest: fit and score several models on the same folds."""

from alsolike.api.backtest import run_backtest
from alsolike.jobs.job import Job
from alsolike.jobs.printing import show_carousels, show_metrics
from alsolike.jobs.publishing.metric_tables import check_metric_tables, write_results
from alsolike.metrics.measures import pooled


def backtest(job: Job) -> None:
    check_metric_tables(job)
    results = run_backtest(job.embedded(job.read()))
    write_results(job, job.config.backtest.split, results.goal, results.by_time, results.carousel_metrics)
    count = len(results.folds)
    show_metrics(job, f"over {count} folds" if count > 1 else "on one fold", pooled(results.folds))
    show_carousels(job, [result for fold in results.carousel_results.values() for result in fold])
