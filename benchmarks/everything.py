"""Each job through each interface, each model, and each shape of log: at two sizes, ten times apart."""

import json
import sys
import time
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from tabulate import tabulate

import alsolike
import shapes
from alsolike.models.base import MODELS
from bench import Bench, main
from measure import measure

CAROUSEL = {"model": {}, "fallback": ["similar_attributes", {"type": "popular", "within": "category"}]}
SIZES = 300_000, 3_000_000
SETTINGS = {
    "repeats": False,
    "horizon": "7d",
    "model": "cooccurrence",
    "related": {"similar": CAROUSEL},
}
SETTINGS |= {"backtest": {"folds": 1}, "tune": {"trials": 2, "folds": 1}}
SETTINGS |= {"value_type": "amount", "vectors": {"model": "prod2vec"}, "ratings": {"predictors": ["mf"]}}
JOBS = ["check", "prepare", "train", "recommend", "related", "run", "evaluate", "backtest", "tune", "report"]
JOBS += ["vectors", "ratings"]
LAUNCHERS = {
    "command": [sys.executable, "-m", "alsolike"],
    "spark-submit": [str(Path(__file__).resolve().parents[1] / "spark-submit.sh")],
}


def logs(bench: Bench, shape: str) -> list[Path]:
    sizes = (round(size * bench.scale) for size in SIZES)
    return [shapes.write(shape, size, bench.work / f"logs/{shape.replace(' ', '-')}-{size}") for size in sizes]


def launched(bench: Bench, launcher: str) -> None:
    """Whole processes, one after the other on one output. spark-submit differs only in its start, so of its jobs
    only `run` is timed on the large log too.
    """
    rows = {job: [job] for job in JOBS}
    for log in logs(bench, "plain"):
        home = bench.work / f"runs/{launcher}-{log.name}"
        measure(["true"], home)  # empties it
        sources = {"events": {"path": str(log / "events")}, "items": {"path": str(log / "items.parquet")}}
        (conf := home / "conf.yaml").write_text(json.dumps(SETTINGS | sources | {"output": str(home / "out")}))
        for job in JOBS if launcher == "command" or log == logs(bench, "plain")[0] else ["run"]:
            took = measure([*LAUNCHERS[launcher], job, str(conf), "--as-of", shapes.AS_OF], home / job)
            rows[job].append(f"{took.seconds:.0f}")
            print(f"  {log.name} {job}: {took.seconds:.0f} s {took.stages}", flush=True)
    print(tabulate(rows.values(), ["job", "small", "large"], "github"))


@cache
def spark() -> SparkSession:
    return alsolike.start_spark()


def opened(log: Path, **keys: Any) -> alsolike.Dataset:
    frames = spark().read.parquet(str(log / "events")), spark().read.parquet(str(log / "items.parquet"))
    return alsolike.read(frames[0], items=frames[1], **SETTINGS | keys)


def seconds(work: Callable[[], Any]) -> float:
    """Until all rows of what it gives have been computed."""
    start, result = time.perf_counter(), work()
    for frame in result.values() if isinstance(result, dict) else [result]:
        if isinstance(frame, DataFrame):
            frame.write.format("noop").mode("overwrite").save()
    return time.perf_counter() - start


def compare(bench: Bench, shape: str, calls: dict[str, Callable[[Path, alsolike.Dataset], Any]]) -> None:
    """In a session in which each call has run before, on a tiny log."""
    tiny = shapes.write("plain", 50_000, bench.work / "logs/plain-tiny")
    loaded = [(log, opened(log, as_of=shapes.AS_OF)) for log in [tiny, *logs(bench, shape)]]
    for name, call in calls.items():
        times = [seconds(lambda: call(*pair)) for pair in loaded[name in _warm :]]  # noqa: B023
        _warm.add(name)
        print(f"| {shape} | {name} | {times[-2]:.1f} | {times[-1]:.1f} | {times[-1] / times[-2]:.1f} |", flush=True)


_warm: set[str] = set()


def lists_of(model: Any) -> Callable[[Path, alsolike.Dataset], DataFrame]:
    return lambda _, data: data.fit(model).recommend()


def python(bench: Bench) -> None:
    """`recommend` and `evaluate` take the model that `fit` has just made."""
    fitted = {}
    calls = {
        "read": lambda log, _: opened(log),
        "fit": lambda log, data: fitted.update({log: data.fit()}),
        "recommend": lambda log, _: fitted[log].recommend(),
        "related": lambda _, data: data.related(),
        "read, recommend and evaluate": lambda log, _: opened(log).evaluate(fitted[log].recommend(), shapes.AS_OF),
        "backtest": lambda _, data: data.backtest(),
        "tune": lambda _, data: data.tune(),
        "report": lambda _, data: data.report(),
        "vectors": lambda _, data: data.vectors().tables,
        "ratings": lambda _, data: data.ratings(),
    }
    compare(bench, "plain", calls)


def models(bench: Bench) -> None:
    names = [name for name in sorted(MODELS) if name != "two_tower" or find_spec("torch")]
    compare(bench, "plain", {name: lists_of(name) for name in names})


def awkward(bench: Bench) -> None:
    for shape in shapes.NAMES[1:]:
        slowest = ["cooccurrence", "als", "auto"] if shape not in ("string ids", "many files") else ["cooccurrence"]
        compare(bench, shape, {"read": lambda log, _: opened(log), **{name: lists_of(name) for name in slowest}})


if __name__ == "__main__":
    cases = {launcher: lambda bench, launcher=launcher: launched(bench, launcher) for launcher in LAUNCHERS}
    main(__doc__, cases | {"python": python, "models": models, "shapes": awkward})
