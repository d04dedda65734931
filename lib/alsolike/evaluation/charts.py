"""The report's charts, as SVG data URLs. Inside an <img>, an SVG cannot run scripts or affect the page."""

import base64
import io
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from alsolike.evaluation.profile import Profile
from alsolike.metrics.measures import Metric

_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
}


def _chart(title: str, draw: Callable[[Any], None], height: float = 2.4) -> dict[str, str]:
    with matplotlib.rc_context(_STYLE):
        figure = Figure((5, height), layout="constrained")
        draw(figure.add_subplot(title=title))
        figure.savefig(picture := io.BytesIO(), format="svg")
    return {"title": title, "url": "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()}


def log_charts(profile: Profile) -> list[dict[str, str]]:
    def over_time(axes: Any) -> None:
        lines = axes.plot(profile.period_starts.astype("datetime64[us]"), profile.period_events.T)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
        axes.set_ylim(bottom=0)
        if len(lines) > 1:
            axes.legend(lines[:10], profile.kinds[:10], frameon=False)

    def by_hour(axes: Any) -> None:
        axes.bar(np.arange(24), profile.hour_events)
        axes.set_xticks(range(0, 24, 3))

    def tails(axes: Any) -> None:
        for name, (sizes, counts) in {"users": profile.user_tail, "items": profile.item_tail}.items():
            axes.loglog(sizes, np.cumsum(counts[::-1])[::-1], label=name, drawstyle="steps-pre")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axes.minorticks_off()
        axes.legend(frameon=False)

    return [
        _chart("Events over time", over_time),
        _chart("Events by hour of the day, UTC", by_hour),
        _chart("How many have at least this many events", tails),
    ]


def model_chart(rows: Sequence[Metric]) -> dict[str, str]:
    """One metric, a row per model, with its interval."""

    def draw(axes: Any) -> None:
        places = -np.arange(len(rows))
        axes.hlines(places, [row.low or 0 for row in rows], [row.high or row.value for row in rows])
        axes.plot([row.value for row in rows], places, "o")
        axes.set_yticks(places, [row.model for row in rows])
        axes.set(xlim=(0, None), ylim=(0.4 - len(rows), 0.6))

    return _chart(f"{rows[0].metric} at {rows[0].k}", draw, height=0.9 + 0.3 * len(rows))
