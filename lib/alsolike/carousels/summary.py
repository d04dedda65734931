"""Carousel metrics and their baselines', arranged for display."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from alsolike.carousels.evaluation import CarouselResult
from alsolike.metrics.measures import Metric


@dataclass(frozen=True)
class CarouselSummary:
    """One carousel's metrics by name, averaged over folds and weighted by fold size."""

    name: str
    k: int
    slices: dict[str, dict[str, float]]
    baselines: dict[str, dict[str, float]]

    @staticmethod
    def of(results: Iterable[CarouselResult]) -> "list[CarouselSummary]":
        def means(rows: Iterable[tuple[str, Metric]]) -> dict[str, dict[str, float]]:
            table: dict[str, dict[str, list[Metric]]] = {}
            for line, row in rows:
                table.setdefault(line, {}).setdefault(row.metric, []).append(row)
            return {line: {name: _mean(folds) for name, folds in cells.items()} for line, cells in table.items()}

        by_name: dict[str, list[CarouselResult]] = {}
        for result in filter(lambda result: result.metrics, results):
            by_name.setdefault(result.name, []).append(result)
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
        """The rows of a table: the cumulative metrics up to each step, then each baseline's."""
        steps = {part.replace("step=", "up to "): values for part, values in self.slices.items() if part != "all"}
        return steps | {f"baseline: {label}": values for label, values in self.baselines.items()}

    @property
    def verdict(self) -> str:
        """Compares the recalls with the strongest baselines'. Empty without ground truth or baselines."""
        tail, overall = self._compared("tail_recall", "tail recall"), self._compared("recall", "recall")
        if not tail:
            return overall and f"{self.name} {overall}"
        return f"{self.name} {tail} If best sellers and large baskets count in full, it {overall}"

    def _compared(self, metric: str, words: str) -> str:
        recalls = {label: values[metric] for label, values in self.baselines.items() if metric in values}
        if not recalls:
            return ""
        own, (baseline, best) = self.slices["all"][metric], max(recalls.items(), key=lambda named: named[1])
        verb = "leads" if own > best else "trails" if own < best else "ties with"
        return f"{verb} the strongest baseline, {baseline}, in {words}@{self.k}: {own:.4f} against {best:.4f}."


def _mean(folds: list[Metric]) -> float:
    return fmean([row.value for row in folds], [row.users for row in folds])
