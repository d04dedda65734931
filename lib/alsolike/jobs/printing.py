"""Results for people to read, on standard output. Progress goes to the log."""

from collections.abc import Iterable

from alsolike.carousels.evaluation import CarouselResult
from alsolike.carousels.summary import CarouselSummary
from alsolike.io.text_tables import print_table
from alsolike.jobs.job import Job
from alsolike.metrics.ground_truth import PARTS
from alsolike.metrics.measures import Measurements
from alsolike.metrics.verdicts import by_model, models_to_show, verdict

_MAIN_SLICES = ("all", "warm", "cold", *PARTS)
_PRINTED = ("ndcg", "map", "recall", "precision", "hit_rate", "mrr", "coverage", "seconds")


def show_carousels(job: Job, results: Iterable[CarouselResult]) -> None:
    """Prints and tracks the carousels' metrics, over all folds."""
    summaries, lines = CarouselSummary.of(results), []
    for each in summaries:
        parts = each.slices | {f"baseline={label}": values for label, values in each.baselines.items()}
        job.tracker.metrics |= {
            f"related.{each.name}.{part}.{name}_at_{each.k}": value
            for part, values in parts.items()
            for name, value in values.items()
        }
        lines += [{"carousel": each.name, "k": each.k, "lists": line, **values} for line, values in each.lines.items()]
    if lines:
        print_table("Carousels, step by step", lines)
        print("\n".join(each.verdict for each in summaries if each.verdict))


def show_metrics(job: Job, title: str, measured: Measurements) -> None:
    """Prints and tracks the main slices, and says who wins."""
    rows = [row for row in measured.metrics if row.slice in _MAIN_SLICES or row.metric == "mred"]
    job.tracker.metrics |= {f"{row.model}.{row.slice}.{row.metric}_at_{row.k}": row.value for row in rows}
    deciding = job.config.evaluation.metric, job.config.ks[0]
    shown = models_to_show(measured, *deciding)
    for k in job.config.ks:
        lines = []
        for name in _MAIN_SLICES:
            table = by_model(row for row in rows if (row.slice, row.k) == (name, k) and row.model in shown)
            for model, first in table.get("ndcg", {}).items():
                values = {metric: table[metric][model].value for metric in _PRINTED if model in table.get(metric, ())}
                lines.append({"slice": name, "users": first.users, "model": model, **values})
        print_table(f"Top {k}, {title}", lines)
    print("\n".join(verdict(measured, *deciding)))
