"""Reading a clean CSV log, beside Spark's own reader with the same options and a given schema: reading.py [CASE...]

Both sides share one warm session and take turns. Ours includes the listing, the sniffing and the sample of times.
Rows go to Python as Arrow batches, as in every job; and, for the reader alone, to a sink that does nothing.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from pyspark.sql import DataFrame

from alsolike.io.sources.delimited import LONGEST_FIELD
from alsolike.io.sources.events import EventSource
from alsolike.spark.session import start_spark
from bench import Bench, main

ROUNDS = 2
OPTIONS = {"header": True, "escape": '"', "columnPruning": False, "maxCharsPerColumn": LONGEST_FIELD}
OPTIONS |= {"ignoreLeadingWhiteSpace": True, "ignoreTrailingWhiteSpace": True}
TIME_TYPES = {"iso": "timestamp", "epoch": "long"}


def as_csv(log: Path, times: str) -> Path:
    """One file, with times in whole seconds."""
    if not (path := log / f"{times}.csv").exists():
        with (partial_file := path.with_suffix(".partial")).open("wb") as file:
            for number, part in enumerate(sorted((log / "events").glob("*.parquet"))):
                table = pq.read_table(part)
                seconds = table["timestamp"].cast(pa.timestamp("s"), safe=False)
                table = table.set_column(2, "timestamp", seconds if times == "iso" else seconds.cast(pa.int64()))
                pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=number == 0))
        partial_file.rename(path)
    return path


def into_nothing(rows: DataFrame) -> None:
    rows.write.format("noop").mode("overwrite").save()


def into_python(rows: DataFrame) -> None:
    rows.mapInArrow(lambda batches: (pa.record_batch({"rows": [len(one)]}) for one in batches), "rows long").collect()


def seconds_for(read: Callable[[], DataFrame], sink: Callable[[DataFrame], None]) -> float:
    start = time.perf_counter()
    sink(read())
    return time.perf_counter() - start


def compare(times: str, bench: Bench) -> None:
    spark = start_spark({})

    def readers(path: Path) -> dict[str, Callable[[], DataFrame]]:
        schema = f"user_id string, item_id string, timestamp {TIME_TYPES[times]}"
        return {
            "spark": lambda: spark.read.options(**OPTIONS).csv(str(path), schema),
            "ours": lambda: EventSource(path=str(path)).read(spark, "UTC", handled_faults=())[0],
        }

    small, whole = (readers(as_csv(bench.log("music", scale), times)) for scale in (0.04, 1))
    for sink in (into_python, into_nothing):
        for read in small.values():
            seconds_for(read, sink)
        rounds = [{name: seconds_for(read, sink) for name, read in whole.items()} for _ in range(ROUNDS)]
        theirs, ours = (min(took[name] for took in rounds) for name in whole)
        shown = "; ".join(f"{name} {', '.join(f'{took[name]:.1f}' for took in rounds)} s" for name in whole)
        print(f"  {sink.__name__}: {shown}; the best of ours takes {ours / theirs:.2f}x", flush=True)


if __name__ == "__main__":
    main(__doc__, {times: partial(compare, times) for times in TIME_TYPES}, warm_up=False)
