"""Carousels' metrics beside their baselines', arranged for people."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from alsolike.carousels.evaluation import CarouselResult
from alsolike.metrics.measures import Metric


@dataclass(frozen=True)
class CarouselSummary:
    """One carousel's metrics by name, as means over folds that are weighted by their sizes."""

    name: str
    k: int
    slices: dict[str, dict[str, float]]
    baselines: dict[str, dict[str, float]]

    @staticmethod
    def of(verdicts: Iterable[CarouselResult]) -> "list[CarouselSummary]":
        def means(rows: Iterable[tuple[str, Metric]]) -> dict[str, dict[str, float]]:
            table: dict[str, dict[str, list[Metric]]] = {}
            for line, row in rows:
                table.setdefault(line, {}).setdefault(row.metric, []).append(row)
            return {line: {name: _mean(folds) for name, folds in cells.items()} for line, cells in table.items()}

        by_name: dict[str, list[CarouselResult]] = {}
        for verdict in filter(lambda verdict: verdict.metrics, verdicts):
            by_name.setdefault(verdict.name, []).append(verdict)
        return [
            CarouselSummary(
                name,
                folds[0].metrics[0].k,
                means((row.slice, row) for fold in folds for row in fold.metrics),
                means((label, row) for fold in folds for label, rows in fold.baselines.items() for row in rows),
            )
            for name, folds in by_name.items()
        ]

    @property
    def lines(self) -> dict[str, dict[str, float]]:
        """For a table: the lists as far as each step, then the baselines."""
        steps = {part.replace("step=", "up to "): values for part, values in self.slices.items() if part != "all"}
        return steps | {f"baseline: {label}": values for label, values in self.baselines.items()}

    @property
    def verdict(self) -> str:
        """Empty if nothing followed any trigger, or there are no baselines."""
        recalls = {label: values["recall"] for label, values in self.baselines.items() if "recall" in values}
        if not recalls:
            return ""
        own, (rival, best) = self.slices["all"]["recall"], max(recalls.items(), key=lambda named: named[1])
        standing = "leads" if own > best else "trails" if own < best else "ties with"
        return (
            f"{self.name} {standing} the strongest baseline, {rival}, in recall@{self.k}: {own:.4f} against {best:.4f}."
        )


def _mean(folds: list[Metric]) -> float:
    return fmean([row.value for row in folds], [row.users for row in folds])
