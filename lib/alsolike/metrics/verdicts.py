"""Metrics arranged for display: tables, and sentences that say which model won."""

from collections.abc import Iterable

from alsolike.metrics.ground_truth import PARTS
from alsolike.metrics.measures import Measurements, Metric

LATEST_POPULAR, ALL_TIME_POPULAR, POPULAR_NEW = "latest_popular", "all_time_popular", "popular_new"
MOST_FREQUENT, RECENTLY_VIEWED = "most_frequent", "recently_viewed"
BASELINES = ["popular", LATEST_POPULAR, ALL_TIME_POPULAR, POPULAR_NEW, "buy_again", MOST_FREQUENT, RECENTLY_VIEWED]
BASELINE = " baseline"
"""The label suffix of a carousel's baseline, and of a baseline whose label a configured model already has."""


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


def models_to_show(measured: Measurements, metric: str, k: int) -> list[str]:
    """The models to show, best first: the user's, `popular`, and the best baseline overall and on each part."""
    order = [row.model for row in ranked(measured.metrics, metric, k)]
    shown = {*_under_test(measured, order), "popular", f"popular{BASELINE}"}
    shown |= {_best_baseline(measured, metric, k, part) for part in ("all", *PARTS)}
    return [model for model in order if model in shown]


def verdict(measured: Measurements, metric: str, k: int) -> list[str]:
    """Compares the best model with the best baseline, overall and on repeat and new items, and with the runner-up."""
    best, *others = _under_test(measured, [row.model for row in ranked(measured.metrics, metric, k)])
    comparisons = {"Against the strongest baseline": ("all", _best_baseline(measured, metric, k, "all"))}
    comparisons |= {f"On {part} items": (part, _best_baseline(measured, metric, k, part)) for part in PARTS}
    comparisons["Among the models"] = "all", others[0] if others else ""
    return [
        f"{opening}, {_compare_pair(measured, {best, other}, metric, k, part)}."
        for opening, (part, other) in comparisons.items()
        if other
    ]


def _under_test(measured: Measurements, order: list[str]) -> list[str]:
    """The models that are not baselines. If all are baselines, the first, which is the one that the user chose."""
    return [model for model in order if not is_baseline(model)] or [measured.metrics[0].model]


def _best_baseline(measured: Measurements, metric: str, k: int, part: str) -> str:
    order = [row.model for row in ranked(measured.metrics, metric, k, part)]
    return next((model for model in order if model not in _under_test(measured, order)), "")


def _compare_pair(measured: Measurements, pair: set[str], metric: str, k: int, part: str) -> str:
    """A sentence that compares two models, by the confidence interval of their per-user difference."""
    first, second = (row for row in ranked(measured.metrics, metric, k, part) if row.model in pair)
    gap = next(row for row in ranked(measured.comparisons, metric, k, part) if {row.model, row.versus} == pair)
    sign, detail = 1 if gap.model == first.model else -1, f"{first.value:.4f} against {second.value:.4f}"
    if gap.low is not None and gap.high is not None:
        detail += "; 95% interval {:.4f} to {:.4f}".format(*sorted([sign * gap.low, sign * gap.high]))
    lead = f"{first.model} leads {second.model} by {abs(gap.value):.4f} in {metric}@{k} ({detail})"
    return f"{first.model} wins: {lead}" if gap.winner else f"there is no clear winner: {lead}"
