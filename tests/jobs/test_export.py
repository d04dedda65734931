"""The job, on real servers. tests/io/stores has what needs no Spark."""

import json
import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from pyspark.sql import functions as F

from alsolike.config.job_config import JobConfig
from alsolike.config.loading import load_config
from alsolike.errors import InputError
from alsolike.io.artifacts import new_run_id
from alsolike.io.delta.tables import Table
from alsolike.jobs import export
from alsolike.jobs.erase import erase
from alsolike.jobs.job import start_job
from exported import exported, grouped, hidden_lists
from helpers import DAY, events_table, mlflow_run, write_events
from servers import PASSWORD, free_port, postgres_server, redis_server

HOSTILE = [
    "007",
    "7",
    'a"b\\',
    "'); DROP TABLE lists; --",
    "\r\n*1\r\n$8\r\nFLUSHALL",
    "\\N\t%s{schema}",
    "é🙂",
    "n\0l",
]
HOSTILE += [secrets.token_hex(5000)]

KILLED_BEFORE_EITHER_SWITCH = """
import os, signal, sys
from alsolike.cli import main
from alsolike.io.stores.postgres import PostgresStore
from alsolike.io.stores.redis import RedisStore

RedisStore.switch = lambda *_: main(["export", "conf.yaml", "--to", sys.argv[2]])
PostgresStore.switch = lambda *_: os.killpg(os.getpid(), signal.SIGKILL)
main(["export", "conf.yaml", "--to", sys.argv[1]])
"""


@pytest.fixture(scope="module")
def urls():
    with redis_server() as first, postgres_server("fsync=off") as second:
        yield first, second


@pytest.fixture
def prefix(project, urls):
    """The config names Redis, and a source that does not exist."""
    prefix = f"test_{secrets.token_hex(4)}"
    project.configure(events={"path": "gone.csv"}, export={"to": urls[0], "prefix": prefix})
    return prefix


def publish(project, spark, lists):
    rows = [(user, rank, item, 0.5, "als") for user, items in lists.items() for rank, item in enumerate(items, 1)]
    frame = spark.createDataFrame(rows, "user_id string, rank int, item_id string, score double, source string")
    Table.under(spark, str(project.output), "recommendations").replace(frame.coalesce(1), DAY, new_run_id())


def users_lists(url, prefix):
    return {user: [item["item_id"] for item in of] for user, of in exported(url, prefix)["recommendations"].items()}


def test_the_stores_hold_what_a_run_published(project, urls):
    config = {"explain": True, "k": 4, "related": {"also": {"model": "cooccurrence"}}, "export": {"to": urls[0]}}
    rows = [(user, user % 4 * 5 + item, item) for user in range(40) for item in range(5) if item != user % 5]
    write_events(project, events_table(rows), **config)
    assert "No lists are published" in project.refusal("export")
    project.run("run")
    expected = {}
    for table in ("recommendations", "popular", "related"):
        expected |= grouped(table, project.table(table).to_pylist())
    assert any(item["because"] for items in expected["recommendations"].values() for item in items)
    for url, options in zip(urls, (["--as-of", "1970-01-03"], ["--to", urls[1]]), strict=True):
        printed = project.run("export", "--verbose", *options)
        assert exported(url) == expected
        assert "40 in recommendations" in printed
        assert "out of order" not in printed
        assert PASSWORD not in printed + str(mlflow_run(printed).data)

    shutil.copytree(project.output, "copy")
    assert "export of another output" in project.refusal("export", "--set", "output=copy")
    (project.output / "_alsolike/export-key").unlink()  # as on another host, which has the same path
    assert "export of another output" in project.refusal("export", writes=True)


def test_hostile_ids_stay_data_in_a_table_that_another_program_has_reordered(project, spark, urls, prefix):
    rows = [(name, name, rank, item, 0.5) for name in HOSTILE for rank, item in enumerate(HOSTILE, 1)]
    frame = spark.createDataFrame(rows, "carousel string, item_id string, rank int, related_id string, score double")
    Table.under(spark, str(project.output), "related").replace(frame.repartition(2, F.col("rank")), DAY, new_run_id())
    for url, nul in zip(urls, "\0\N{REPLACEMENT CHARACTER}", strict=True):
        assert "out of order" in project.run("export", "--to", url)
        ids = [name.replace("\0", nul) for name in HOSTILE]
        items = [{"item_id": item, "score": 0.5} for item in ids]
        assert exported(url, prefix) == {f"related:{name}": {name: items} for name in ids}
        assert hidden_lists(url, prefix) == 0


def test_a_killed_export_leaves_the_old_lists_and_the_next_clears_up(project, spark, urls, prefix):
    publish(project, spark, old := {"stays": ["a"], "leaves": ["b"]})
    for url in urls:
        project.run("export", "--to", url)
    publish(project, spark, new := {"stays": ["c", "d"]})
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK_GATEWAY")}
    variables |= dict.fromkeys(["TMPDIR", "SPARK_LOCAL_DIRS"], str(project.folder))  # for what it leaves behind
    command = [sys.executable, "-c", KILLED_BEFORE_EITHER_SWITCH, *urls]
    killed = subprocess.run(command, env=variables, start_new_session=True, capture_output=True, text=True, check=False)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    for url in urls:
        assert (users_lists(url, prefix), hidden_lists(url, prefix)) == (old, 1)
        project.run("export", "--to", url)
        assert (users_lists(url, prefix), hidden_lists(url, prefix)) == (new, 0)


def test_a_publishing_or_an_erasure_during_an_export(project, spark, urls, prefix, monkeypatch):
    load, config = export.load, load_config(project.folder / "conf.yaml")
    publish(project, spark, first := {"stays": ["a"], "erased": ["b"]})
    with monkeypatch.context() as patch:
        later = {"stays": ["c"], "erased": ["d"]}
        patch.setattr(export, "load", lambda *given: (publish(project, spark, later), load(*given))[1])
        project.run("export")
    assert users_lists(urls[0], prefix) == first

    with start_job("erase", config, None) as job:
        with monkeypatch.context() as patch:
            patch.setattr(export, "load", lambda *given: (load(*given), erase(job, ["erased"]))[0])
            assert "Users were erased while this export ran" in project.refusal("export", writes=True)
        assert hidden_lists(urls[0], prefix) == 0
        export.export_again(job)  # in a job that began before the erasure
    assert users_lists(urls[0], prefix) == {"stays": ["c"]}


def test_without_a_store_or_out_of_its_reach(project, spark):
    project.configure(events={"path": "gone.csv"})
    publish(project, spark, {"user": ["a"]})
    assert "No store is named" in project.refusal("export")
    with start_job("rollback", load_config(project.folder / "conf.yaml"), None) as job:
        export.export_again(job)
    url = f"redis://:{PASSWORD}@127.0.0.1:{free_port()}"
    message = project.refusal("export", "--to", url)
    assert "cannot be used" in message
    assert PASSWORD not in message
    with (
        start_job("rollback", load_config(project.folder / "conf.yaml", [f"export.to={url}"]), None) as job,
        pytest.raises(InputError, match=r"The tables are changed, but .* cannot be used.*run `alsolike export`"),
    ):
        export.export_again(job)


def test_the_store_is_no_part_of_the_config_hash():
    least = {"events": {"path": "events.csv"}, "output": "out"}
    assert JobConfig(**least, export={"to": "redis://localhost"}).config_hash == JobConfig(**least).config_hash


def test_spark_submit_has_spark_mask_a_password_on_the_command_line(tmp_path):
    (conf := tmp_path / "conf.yaml").write_text(json.dumps({"events": {"path": "events.csv"}, "output": "out"}))
    url, scripts = "redis://:hunter2@localhost", Path(__file__).parents[2] / "jobs"
    command = [sys.executable, "-m", "alsolike.cli.submit", "--scripts", scripts, "export", conf, "--to", url]
    printed = subprocess.run([*command, "--dry-run"], capture_output=True, text=True, check=True).stdout
    assert "hunter2" not in printed
    words = shlex.split(printed)
    (pattern,) = (word.partition("=")[2] for word in words if word.startswith("spark.redaction.regex="))
    assert [bool(re.search(pattern, text)) for text in (url, "s3a.secret.key", "redis://localhost")] == [1, 1, 0]
    assert Path(words[-3]).samefile(scripts / "export.py")
