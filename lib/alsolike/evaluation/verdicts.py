"""Metrics arranged for people."""

from collections.abc import Iterable

from alsolike.evaluation.metrics import Measured, Metric


def ranked(metrics: Iterable[Metric], metric: str, k: int) -> list[Metric]:
    """Each model's value over all users, best first."""
    rows = [row for row in metrics if (row.metric, row.k, row.slice) == (metric, k, "all")]
    return sorted(rows, key=lambda row: -row.value)


def by_model(metrics: Iterable[Metric], line: str = "metric") -> dict[str, dict[str, Metric]]:
    """A table with a line per metric, or per slice, and a column per model."""
    table: dict[str, dict[str, Metric]] = {}
    for row in metrics:
        table.setdefault(getattr(row, line), {})[row.model] = row
    return table


def verdict(measured: Measured, metric: str, k: int) -> str:
    """The leader against the runner-up, by the interval of their difference user by user."""
    first, *others = ranked(measured.metrics, metric, k)
    if not others:
        return f"{first.model} has {metric}@{k} {first.value:.4f}."
    pair = {first.model, others[0].model}
    gap = next(row for row in ranked(measured.comparisons, metric, k) if {row.model, row.versus} == pair)
    sign = 1 if gap.model == first.model else -1
    lead = f"{first.model} leads {others[0].model} by {sign * gap.value:.4f} in {metric}@{k}"
    if gap.low is not None and gap.high is not None:
        lead += " (95% interval {:.4f} to {:.4f})".format(*sorted([sign * gap.low, sign * gap.high]))
    return f"{first.model} wins: {lead}." if gap.winner else f"There is no clear winner: {lead}."
