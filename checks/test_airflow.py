"""The DAG in a real Airflow, whose environment has no alsolike. See docs/reference/airflow.md."""

import json
import os
import re
import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc
import pytest
import redis
from processes import ROOT, environment, finished, running

from alsolike import clock
from alsolike.spark.jars import delta_jars
from helpers import DAY, as_text, items_only, log_of, random_events, recommend, write_events
from servers import PASSWORD, redis_server

DAG = "alsolike_conf"
START = clock.parse("2024-01-01")
EVENTS = random_events(0, users=100, items=200, events=3000)
EVENTS = EVENTS.set_column(2, "timestamp", pc.add(EVENTS["timestamp"], START))


FAILING_ONCE = """
import sys
from pathlib import Path

with (calls := Path(__file__).with_name("calls")).open("a") as file:
    print(Path(__file__).stem, sys.argv[2], file=file)
if len(calls.read_text().splitlines()) == 1:
    sys.exit("the first call fails")
if Path(__file__).stem == "prepare":
    from alsolike.cli import main

    sys.exit(main(["prepare", *sys.argv[1:]]))
"""


@dataclass
class Airflow:
    program: Path
    folder: Path
    variables: dict[str, str]

    def do(self, *words):
        return finished([self.program, *words], self.folder / "command.log", self.variables)

    def rows(self, query):
        with closing(sqlite3.connect(self.folder / "airflow/airflow.db")) as database:
            return database.execute(query).fetchall()

    def __call__(self, *options, **changes):
        """Runs the DAG once, and gives the state of each task."""
        command = [self.program, "dags", "test", DAG, *options]
        with running(command, self.folder / "dag.log", self.variables | changes) as process:
            process.wait()
        return dict(self.rows("SELECT task_id, state FROM task_instance ORDER BY try_number"))


@pytest.fixture(scope="module")
def empty_home(tmp_path_factory):
    if not os.environ.get("ALSOLIKE_AIRFLOW"):
        pytest.skip("needs a virtual environment with Airflow in ALSOLIKE_AIRFLOW")
    folder = tmp_path_factory.mktemp("airflow")
    Airflow(program(), folder, environment(AIRFLOW_HOME=str(folder))).do("db", "migrate")
    return folder


def program():
    return Path(os.environ["ALSOLIKE_AIRFLOW"]) / "bin/airflow"


@pytest.fixture
def airflow(empty_home, project):
    python = {"spark.pyspark.python": sys.executable, "spark.sql.shuffle.partitions": 2}
    write_events(project, EVENTS, model="popular", horizon="1d", related={"bought_together": {}}, spark=python)
    (home := project.folder / "airflow").mkdir()
    shutil.copy(empty_home / "airflow.db", home)
    variables = environment(
        AIRFLOW_HOME=str(home),
        AIRFLOW__CORE__DAGS_FOLDER=str(ROOT / "jobs/dags"),
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
        AIRFLOW_CONN_SPARK_DEFAULT=json.dumps({"conn_type": "spark", "host": "local[2]"}),
        ALSOLIKE_CONF=str(project.folder / "conf.yaml"),
        ALSOLIKE_JARS=str(delta_jars({})[0].parent),
        ALSOLIKE_RETRIES="0",
    )
    return Airflow(program(), project.folder, variables)


def times_in(project, table):
    return [time.date().isoformat() for time in project.table(table)["as_of"].unique().to_pylist()]


def test_a_night_publishes_and_scores_the_night_before(project, airflow):
    project.run("run", "--as-of", "2024-01-20")
    assert airflow("2024-01-21T00:00:00+00:00") == dict.fromkeys(
        ["prepare", "train", "recommend", "related", "evaluate"], "success"
    )
    model = {"type": "popular", "confidence": {"half_life": "1d"}}
    expected = recommend(log_of(EVENTS, as_of=START + 20 * DAY), model, 10)
    assert as_text(project.lists()) == items_only(expected)
    assert [times_in(project, table) for table in ("recommendations", "related", "metrics")] == [
        ["2024-01-21"],
        ["2024-01-21"],
        ["2024-01-20"],
    ]


def test_a_manual_run_is_as_of_now_so_an_old_source_stops_it(project, airflow):
    project.run("run")
    before = project.lists()
    states = airflow()
    assert (states.pop("prepare"), set(states.values())) == ("failed", {"upstream_failed"})
    assert "looks stalled" in (project.folder / "dag.log").read_text()
    assert project.lists() == before


def test_a_backfill_displaces_nothing(project, airflow):
    project.run("run", "--as-of", "2024-01-25")
    assert set(airflow("--conf", json.dumps({"as_of": "2024-01-15", "force": True})).values()) == {"success"}
    assert times_in(project, "recommendations") == times_in(project, "related") == ["2024-01-25"]
    assert len(list(project.output.glob("_alsolike/lists/*"))) == 2


def test_the_store_gets_the_published_night_even_after_a_backfill(project, airflow):
    project.run("run", "--as-of", "2024-01-25")
    with redis_server() as url:
        project.configure(**json.loads((project.folder / "conf.yaml").read_text()), export={"to": url})
        states = airflow("--conf", json.dumps({"as_of": "2024-01-15", "force": True}))
        assert (states["export"], set(states.values())) == ("success", {"success"})
        store = redis.from_url(url, decode_responses=True)
        assert store.hget("alsolike:export", "as_of") == "2024-01-25T00:00:00Z"
        lists = store.hgetall("alsolike:recommendations")
    found = {user: [item["item_id"] for item in json.loads(items)] for user, items in lists.items()}
    assert found == as_text(project.lists())
    order = [task for (task,) in airflow.rows("SELECT task_id FROM task_instance ORDER BY start_date")]
    assert order.index("export") > max(order.index("recommend"), order.index("related"))
    for file in [project.folder / "dag.log", *(project.folder / "airflow").rglob("*")]:
        assert not file.is_file() or PASSWORD.encode() not in file.read_bytes()


def test_without_a_connection_nothing_is_submitted(project, airflow):
    assert airflow(ALSOLIKE_CONNECTION="missing")["prepare"] == "failed"
    assert "Spark-Submit cmd" not in (project.folder / "dag.log").read_text()


def test_a_failed_task_is_retried_with_the_same_as_of(project, airflow):
    """Only `prepare` does its work, which keeps this short."""
    (scripts := project.folder / "scripts").mkdir()
    for job in (jobs := ["prepare", "train", "recommend", "related", "evaluate"]):
        (scripts / f"{job}.py").write_text(FAILING_ONCE)
    retrying = {"ALSOLIKE_SCRIPTS": str(scripts), "ALSOLIKE_RETRIES": "1", "ALSOLIKE_RETRY_SECONDS": "1"}
    assert airflow("2024-01-21T00:00:00+00:00", **retrying) == dict.fromkeys(jobs, "success")
    assert airflow.rows("SELECT task_id FROM task_instance WHERE try_number = 2") == [("prepare",)]
    calls = [f"{job} --as-of=2024-01-21T00:00:00+00:00" for job in ["prepare", *jobs]]
    assert sorted((scripts / "calls").read_text().splitlines()) == sorted(calls)
    (manifest,) = project.output.glob("_alsolike/logs/*/manifest.json")
    assert json.loads(manifest.read_text())["as_of"] == "2024-01-21T00:00:00Z"


def test_the_as_of_of_runs_that_airflow_makes_for_a_backfill_and_a_trigger(airflow):
    airflow.do("dags", "reserialize")
    airflow.do("backfill", "create", "--dag-id", DAG, "--from-date", "2024-01-14", "--to-date", "2024-01-15")
    before = clock.now()
    airflow.do("dags", "trigger", DAG)
    runs = airflow.rows("SELECT run_id FROM dag_run ORDER BY id")
    rendered = (airflow.do("tasks", "render", DAG, "prepare", run) for (run,) in runs)
    *backfilled, triggered = (re.search(r"--as-of=([^']+)", text)[1] for text in rendered)
    assert backfilled == ["2024-01-15T00:00:00+00:00", "2024-01-16T00:00:00+00:00"]
    assert before < clock.parse(triggered) < clock.now()
