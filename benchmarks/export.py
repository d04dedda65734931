"""`export` beside each store's own bulk loader, on generated tables. It starts its own servers."""

import json
import os
import runpy
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

import psycopg
import redis
from pyspark.sql import functions as F

from alsolike import clock
from alsolike.config.loading import load_config
from alsolike.jobs.export import export
from alsolike.jobs.job import Job, start_job
from bench import Bench, main

SERVERS = runpy.run_path(str(Path(__file__).parents[1] / "tests/servers.py"))
ROUNDS, FILES = 3, 8


def publish(job: Job, users: int, k: int, items: int) -> None:
    """Each file has whole lists, as those of `recommend` have. Low item numbers are the most frequent."""
    lists = job.spark.range(users, numPartitions=FILES).select(
        F.abs(F.xxhash64("id") % 10**12).alias("user_id"), F.explode(F.sequence(F.lit(1), F.lit(k))).alias("rank")
    )
    item = F.pow(F.lit(items), F.rand(0)).cast("long").alias("item_id")
    score = (1 / (F.col("rank") + F.rand(1))).cast("float").cast("double").alias("score")
    rows = lists.select("*", item, score, F.lit("als").alias("source"))
    job.table("recommendations").replace(rows, clock.parse("2024-01-01"), job.run)


def timed(action) -> float:
    start = time.perf_counter()
    with redirect_stdout(StringIO()):
        action()
    return time.perf_counter() - start


def redis_loader(url: str, file: Path) -> float:
    """One HSET for each exported list, from a file in Redis's protocol, into an empty hash."""
    client = redis.from_url(url)
    if not file.exists():
        with file.open("wb") as commands:
            for user, items in client.hscan_iter("alsolike:recommendations", count=1000):
                words = b"HSET", b"loaded", user, items
                commands.write(b"*4\r\n" + b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words))
    command = [SERVERS["program"]("redis-cli"), "-u", url.replace("//:", "//default:"), "--pipe"]
    with file.open("rb") as commands:
        seconds = timed(lambda: subprocess.run(command, stdin=commands, check=True, capture_output=True))
    assert client.hlen("loaded") == client.hlen("alsolike:recommendations")
    client.delete("loaded")
    return seconds


def postgres_loader(url: str, file: Path) -> float:
    """The exported rows, from a file in COPY's text format, into an empty table with the same index."""

    def psql(command: str) -> str:
        words = [SERVERS["program"]("psql"), url, "-c", command]
        return subprocess.run(words, check=True, capture_output=True, text=True).stdout

    if not file.exists():
        psql(f"\\copy alsolike.lists TO '{file}'")
    with psycopg.connect(url, autocommit=True) as database:
        for statement in "VACUUM", "CREATE TABLE loaded (LIKE alsolike.lists INCLUDING ALL)", "CHECKPOINT":
            database.execute(statement)
        seconds = timed(lambda: psql(f"\\copy loaded FROM '{file}'"))
        assert (
            len(database.execute("SELECT count(*) FROM loaded UNION SELECT count(*) FROM alsolike.lists").fetchall())
            == 1
        )
        for statement in "DROP TABLE loaded", "CHECKPOINT":
            database.execute(statement)
    return seconds


def read_only(job: Job) -> None:
    """What any export through Python executors must spend."""
    rows = job.table("recommendations").read().drop("as_of")
    rows.mapInArrow(lambda batches: (batch[:0] for batch in batches), rows.schema).collect()


def run(bench: Bench, users: int, k: int, items: int) -> None:
    shutil.rmtree(folder := bench.work / "export", ignore_errors=True)
    folder.mkdir()
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{bench.work / 'mlflow.db'}"
    (conf := folder / "conf.yaml").write_text(json.dumps({"events": {"path": "unused"}, "output": str(folder / "out")}))
    users, command = round(users * bench.scale), [sys.executable, "-m", "alsolike", "export", conf, "--to"]
    with start_job("export", load_config(conf), None) as job:
        publish(job, users, k, items)
        reading = statistics.median(timed(partial(read_only, job)) for _ in range(ROUNDS))
        print(f"  {users:,} lists of {k}. Spark takes {reading:.1f} s to hand their rows to Python.", flush=True)
        for name, loader in {"redis": redis_loader, "postgres": postgres_loader}.items():
            with SERVERS[f"{name}_server"]() as url:
                whole = timed(partial(subprocess.run, [*command, url], check=True, capture_output=True))
                file = folder / name
                rounds = [(loader(url, file), timed(partial(export, job, url))) for _ in range(ROUNDS)]
            theirs, ours = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"  {name}: {file.stat().st_size / 1e6:.0f} MB, loader {theirs:.1f} s, export {ours:.1f} s, "
                f"which is {theirs / ours:.2f}x the loader's rate. The whole command takes {whole:.0f} s. "
                f"Load average {os.getloadavg()[0]:.1f}",
                flush=True,
            )
            file.unlink()
    shutil.rmtree(folder)


if __name__ == "__main__":
    cases = {
        "music": partial(run, users=119_555, k=100, items=820_998),
        "shop": partial(run, users=1_370_000, k=12, items=105_500),
    }
    main(__doc__, cases, warm_up=False)
