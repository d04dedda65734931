"""Metrics arranged for people."""

from collections.abc import Iterable

from alsolike.metrics.ground_truth import PARTS
from alsolike.metrics.measures import Measurements, Metric

BASELINES = ["popular", "latest_popular", "all_time_popular", "popular_new"]
BASELINES += ["buy_again", "most_frequent", "recently_viewed"]
BASELINE = " baseline"
"""Ends the label of a carousel's baseline, and of one whose own label is taken."""


def is_baseline(label: str) -> bool:
    return label in BASELINES or label.endswith(BASELINE)


def ranked(metrics: Iterable[Metric], metric: str, k: int, part: str = "all") -> list[Metric]:
    """Each model's value in one slice, best first."""
    rows = [row for row in metrics if (row.metric, row.k, row.slice) == (metric, k, part)]
    return sorted(rows, key=lambda row: -row.value)


def by_model(metrics: Iterable[Metric], line: str = "metric") -> dict[str, dict[str, Metric]]:
    """A table with a line per metric, or per slice, and a column per model."""
    table: dict[str, dict[str, Metric]] = {}
    for row in metrics:
        table.setdefault(getattr(row, line), {})[row.model] = row
    return table


def contenders(measured: Measurements, metric: str, k: int) -> list[str]:
    """Best first, the models worth showing: all but the baselines that are the strongest in no part of the truth."""
    order = [row.model for row in ranked(measured.metrics, metric, k)]
    shown = {*_judged(measured, order), "popular", f"popular{BASELINE}"}
    shown |= {_strongest(measured, metric, k, part) for part in ("all", *PARTS)}
    return [model for model in order if model in shown]


def verdict(measured: Measurements, metric: str, k: int) -> list[str]:
    """The best model against the strongest baseline, also on each part of the truth, and against the runner-up."""
    best, *others = _judged(measured, [row.model for row in ranked(measured.metrics, metric, k)])
    rivals = {"Against the strongest baseline": ("all", _strongest(measured, metric, k, "all"))}
    rivals |= {f"On {part} items": (part, _strongest(measured, metric, k, part)) for part in PARTS}
    rivals["Among the models"] = "all", others[0] if others else ""
    return [
        f"{opening}, {_duel(measured, {best, rival}, metric, k, part)}."
        for opening, (part, rival) in rivals.items()
        if rival
    ]


def _judged(measured: Measurements, order: list[str]) -> list[str]:
    """If all models are baselines, the first is the one that was asked about."""
    return [model for model in order if not is_baseline(model)] or [measured.metrics[0].model]


def _strongest(measured: Measurements, metric: str, k: int, part: str) -> str:
    order = [row.model for row in ranked(measured.metrics, metric, k, part)]
    return next((model for model in order if model not in _judged(measured, order)), "")


def _duel(measured: Measurements, pair: set[str], metric: str, k: int, part: str) -> str:
    """By the interval of their difference user by user."""
    first, second = (row for row in ranked(measured.metrics, metric, k, part) if row.model in pair)
    gap = next(row for row in ranked(measured.comparisons, metric, k, part) if {row.model, row.versus} == pair)
    sign, detail = 1 if gap.model == first.model else -1, f"{first.value:.4f} against {second.value:.4f}"
    if gap.low is not None and gap.high is not None:
        detail += "; 95% interval {:.4f} to {:.4f}".format(*sorted([sign * gap.low, sign * gap.high]))
    lead = f"{first.model} leads {second.model} by {abs(gap.value):.4f} in {metric}@{k} ({detail})"
    return f"{first.model} wins: {lead}" if gap.winner else f"there is no clear winner: {lead}"
