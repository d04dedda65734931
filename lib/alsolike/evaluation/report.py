"""One self-contained HTML page."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.resources import files
from typing import Any

import jinja2
import pyarrow as pa
from pydantic import Field

from alsolike import clock
from alsolike.carousels.evaluation import CarouselResult
from alsolike.carousels.summary import CarouselSummary
from alsolike.dataset.log import Log
from alsolike.dataset.titles import titles_of
from alsolike.evaluation.profile import SHOWN_ITEMS, Profile
from alsolike.metrics.ground_truth import PARTS
from alsolike.metrics.measures import Measurements, Metric
from alsolike.metrics.verdicts import by_model, models_to_show, ranked, verdict
from alsolike.settings import Settings

REPORT_MARK = b"<title>alsolike report"
"""Appears near the start of every report, and identifies a file as one of ours."""
_FEWEST_USERS = 20
_WORST_SLICES = 12
_FEATURES = 15


@dataclass(frozen=True)
class Report:
    past: Log
    profile: Profile
    measured: Measurements
    metric: str
    k: int
    examples: Sequence[dict[str, Any]]
    title_column: str | None
    carousels: Sequence[CarouselResult]
    importance: Mapping[str, Mapping[str, float]]

    def html(self, with_examples: bool) -> str:
        from alsolike.evaluation.charts import log_charts, model_chart  # matplotlib is slow to import

        shown, summary = models_to_show(self.measured, self.metric, self.k), self.past.summary
        metrics = [row for row in self.measured.metrics if row.k == self.k and row.model in shown]
        order = ranked(metrics, self.metric, self.k)
        users = {row.slice: row.users for row in metrics if row.metric == self.metric}
        overall = by_model(row for row in metrics if row.slice == "all")
        charted = list(dict.fromkeys([self.metric, "ndcg", "recall", "hit_rate"]))[:3]
        template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(
            files("alsolike.evaluation").joinpath("report.html").read_text(encoding="utf-8")
        )
        return template.render(
            k=self.k,
            metric=self.metric,
            as_of=f"{clock.to_datetime(summary.as_of):%Y-%m-%d %H:%M} UTC",
            verdict=verdict(self.measured, self.metric, self.k),
            facts={
                "events": f"{summary.events:,}",
                "users": f"{summary.users:,}",
                "items": f"{self.past.known_items.sum():,}",
                "of target events are repeats": f"{self.profile.repeats:.0%}",
                "test users": f"{users['all']:,}",
                "of those were cold": f"{users.get('cold', 0) / users['all']:.0%}",
            },
            log_charts=log_charts(self.profile),
            model_charts=[model_chart([overall[name][row.model] for row in order]) for name in charted],
            models=[row.model for row in order],
            overall=overall,
            parts=by_model((row for row in metrics if row.metric == self.metric and row.slice in PARTS), "slice"),
            worst=_worst_slices([row for row in metrics if row.metric == self.metric], order[0].model),
            carousels=[self._carousel(carousel) for carousel in self.carousels],
            importance={
                model: Counter(shares).most_common(_FEATURES) for model, shares in self.importance.items() if shares
            },
            fewest_users=_FEWEST_USERS,
            examples=[self._example(example) for example in self.examples] if with_examples else None,
        )

    @cached_property
    def _titles(self) -> pa.Array | None:
        return titles_of(self.past.catalogue, self.title_column)

    def _shown(self, items: Sequence[int], wanted: Collection[int] = ()) -> list[dict[str, Any]]:
        ids, titles = self.past.catalogue.ids, self._titles
        return [
            {"id": ids.text[item].as_py(), "title": titles and titles[item].as_py(), "hit": item in wanted}
            if item < len(ids)
            else {"id": "an item that is not in the log", "title": None, "hit": False}
            for item in items
        ]

    def _carousel(self, carousel: CarouselResult) -> dict[str, Any]:
        samples = [
            (
                self._shown([trigger])[0],
                [self._shown([item])[0] | {"source": source} for item, source in related[:SHOWN_ITEMS]],
            )
            for trigger, related in carousel.samples
        ]
        return {"name": carousel.name, "summaries": CarouselSummary.of([carousel]), "samples": samples}

    def _example(self, example: dict[str, Any]) -> dict[str, Any]:
        shown = partial(self._shown, wanted=(wanted := set(example["truth"])))
        lists = {model: shown(items) for model, items in example["lists"].items()}
        columns = {"history": shown(example["history"]), "truth": shown(example["truth"][:SHOWN_ITEMS]), "lists": lists}
        return example | columns | {"wanted": len(wanted)}


def _worst_slices(metrics: list[Metric], model: str) -> dict[str, dict[str, Metric]]:
    """Every model's metric in the slices where `model` does worst."""
    slices = by_model((row for row in metrics if row.slice != "all" and row.users >= _FEWEST_USERS), "slice")
    return dict(sorted(slices.items(), key=lambda named: named[1][model].value)[:_WORST_SLICES])


class Reporting(Settings):
    examples: int = Field(300, ge=0, le=5000)
    """The number of example users whose histories and lists the report shows."""
    title: str | None = None
    """The column of `items` to show as an item's title. Defaults to `items.title`."""
    histories_in_mlflow: bool = False
    """Whether the copy of the report in MLflow includes the example users and their histories."""
