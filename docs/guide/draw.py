"""Draws the tutorial's pictures beside this file. Run it in the tutorial's folder, which has orders.csv."""

from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.dates import DateFormatter, MonthLocator
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

BLUE, ORANGE, GREY = "#3b6ea5", "#c8651b", "#777777"
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "guide", "font.size": 10}
STAGES = {
    "Event log": "user, item, time\nCSV, Parquet,\nJSON or Delta",
    "Candidate models": "co-occurrence, ALS,\npopularity and others\npropose items",
    "Ranking": "orders each\nuser's candidates",
    "Rules": "stock, quotas,\nexclusions",
    "Delta tables": "the top k items\nfor each user",
}


def pipeline() -> Figure:
    figure = Figure((10, 1.4))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, len(STAGES)), ylim=(0, 1))
    axes.set_axis_off()
    for place, (name, detail) in enumerate(STAGES.items()):
        colour = GREY if place in (0, len(STAGES) - 1) else BLUE
        axes.add_patch(FancyBboxPatch((place + 0.07, 0.1), 0.86, 0.8, "square,pad=0", fill=False, color=colour))
        axes.text(place + 0.5, 0.73, name, ha="center", va="center", weight="bold", color=colour)
        axes.text(place + 0.5, 0.38, detail, ha="center", va="center", size=9)
        if place:
            axes.annotate("", (place + 0.07, 0.5), (place - 0.07, 0.5), arrowprops={"arrowstyle": "->"})
    return figure


def horizon(orders: Path) -> Figure:
    times = pd.to_datetime(pd.read_csv(orders, sep=";")["Order Date"], dayfirst=True)
    lines = times.dt.floor("D").value_counts().sort_index()
    start, as_of, end = lines.index[0], pd.Timestamp("2024-04-15"), pd.Timestamp("2024-04-29")
    colours = [BLUE if day < as_of else ORANGE if day < end else GREY for day in lines.index]
    top = lines.max()

    figure = Figure((10, 2.6), layout="constrained")
    axes = figure.add_subplot(ylabel="Order lines per day", ylim=(0, 1.35 * top))
    axes.bar(lines.index, lines, align="edge", color=colours)
    axes.axvline(as_of, color="black", linewidth=1)
    axes.text(as_of, 1.25 * top, "--as-of 2024-04-15 ", ha="right")
    axes.text(start + (as_of - start) / 2, 1.08 * top, "run trains on these", ha="center", color=BLUE)
    axes.text(as_of, 1.08 * top, " horizon: 14d\n the ground truth", color=ORANGE)
    axes.xaxis.set(major_locator=MonthLocator(), major_formatter=DateFormatter("%B"))
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def draw(folder: Path) -> None:
    with matplotlib.rc_context(STYLE):
        pipeline().savefig(folder / "pipeline.svg", metadata={"Date": None})
        horizon(Path("orders.csv")).savefig(folder / "horizon.svg", metadata={"Date": None})


if __name__ == "__main__":
    draw(Path(__file__).parent)
