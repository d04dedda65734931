"""demo: write made-up logs and a config for the shop, run the main job and `evaluate`, and show some lists."""

from pathlib import Path

import pyarrow.csv
from pyspark.sql import functions as F
from ruamel.yaml import YAML

from alsolike.api.demo_logs import demo_cinema, demo_shop
from alsolike.dataset.columns import ITEM, RANK, SCORE, SOURCE, USER
from alsolike.errors import InputError
from alsolike.folders import is_ours
from alsolike.io.text_tables import print_table
from alsolike.jobs.evaluate import evaluate
from alsolike.jobs.job import Job
from alsolike.jobs.run import run

AS_OF = "2024-04-15"
_HEADER = "# Written by `alsolike demo`.\n"


def write_demo(folder: Path) -> Path:
    """Returns the config's path."""
    path = folder / "conf.yaml"
    if not is_ours(path, _HEADER) and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} holds other files. Name an empty or a new folder for the demo.")
    folder.mkdir(parents=True, exist_ok=True)
    tables = demo_shop()
    config = {name: {"path": str(folder / f"{name}.csv")} for name in tables}
    rest = {"output": str(folder / "out"), "horizon": "14d", "target": "purchase", "repeats": False}
    with path.open("w") as file:
        file.write(_HEADER)
        YAML().dump(config | rest, file)
    for name, table in (tables | demo_cinema()).items():
        pyarrow.csv.write_csv(table, folder / f"{name}.csv")
    return path


def demo(job: Job) -> None:
    run(job)
    evaluate(job)
    titles = {item[ITEM]: item["title"] for item in demo_shop()["items"].to_pylist()}
    lists = job.spark.read.load(job.table("recommendations").path, "delta").where(F.col(RANK) <= 4)
    rows = lists.select(USER, RANK, ITEM, SCORE, SOURCE).orderBy(USER, RANK).take(12)
    print_table("The start of three users' lists", [row.asDict() | {"title": titles[row[ITEM]]} for row in rows])
