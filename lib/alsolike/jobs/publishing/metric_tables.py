"""Writing `metrics` and `comparisons`."""

from collections.abc import Iterable, Mapping

from alsolike.io.metric_frames import Labels, labels_of, metric_records, records_frame
from alsolike.jobs.job import Job
from alsolike.metrics.measures import Measurements, Metric
from alsolike.scoring.goal import Goal


def check_metric_tables(job: Job) -> None:
    for name in ("metrics", "comparisons"):
        job.table(name).read()


def write_results(
    job: Job, method: str, goal: Goal, results: dict[int, Measurements], more: Mapping[int, list[Metric]] = {}
) -> None:
    """`results` and `more` are by `as_of`. Each table gets one commit, which replaces the same evaluation's rows."""
    metrics = {as_of: [*part.metrics, *more.get(as_of, ())] for as_of, part in results.items()}
    labels = labels_of(method, goal)
    write_rows(job, "metrics", labels, metrics)
    write_rows(job, "comparisons", labels, {as_of: part.comparisons for as_of, part in results.items()})


def write_rows(job: Job, table: str, labels: Labels, by_time: Mapping[int, Iterable[Metric]]) -> None:
    if rows := metric_records(labels, by_time):
        keys = ["as_of", "k", "method", "horizon", "model"]
        among = {key: {row[key] for row in rows} for key in keys if rows[0][key] is not None}
        if table == "comparisons":  # a pair may have been written the other way round
            among["model"] = among["versus"] = among["model"] | {row["versus"] for row in rows}
        frame = records_frame(job.spark, table, rows)
        job.tracker.metrics[f"delta_version.{table}"] = job.table(table).replace_where(frame, among, job.run)
