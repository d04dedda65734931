"""The command and spark-submit.sh, each in a process of its own."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import as_text, items_only, log_of, random_events, recommend, write_events

ALSOLIKE = Path(sys.executable).with_name("alsolike")
SPARK_SUBMIT = Path(__file__).parents[2] / "spark-submit.sh"


def call(*command, folder, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW", "PYSPARK"))}
    environment = inherited | {"PATH": f"{ALSOLIKE.parent}:{os.environ['PATH']}"} | environment
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def test_the_demo(tmp_path):
    result = call(ALSOLIKE, "demo", folder=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "ndcg" in result.stdout
    assert "u0000" in result.stdout
    assert " WARN " not in result.stderr
    assert (tmp_path / "mlflow.db").exists()


def test_the_demo_overwrites_nothing(tmp_path):
    (tmp_path / "events.csv").write_text("mine")
    assert "holds other files" in call(ALSOLIKE, "demo", ".", folder=tmp_path).stderr
    assert (tmp_path / "events.csv").read_text() == "mine"


def test_a_cluster_of_separate_workers_gives_the_same_lists(project):
    table, model = random_events(0, users=900, events=20_000), {"type": "als", "iterations": 2}
    write_events(project, table, model=model, fallback="cooccurrence", limits={"events_per_block": 5000})
    options = ["--master", "local-cluster[2,1,1024]", "--set", "k=4", "--name", "nightly"]
    result = call(SPARK_SUBMIT, "run", "conf.yaml", *options, folder=project.folder)
    assert result.returncode == 0, result.stderr
    assert as_text(project.lists()) == items_only(recommend(log_of(table, events_per_block=5000), model, 4))


def test_cluster_mode_ships_the_config_and_keeps_the_clusters_settings(tmp_path):
    (conf := tmp_path / "my conf.yaml").write_text("events: {path: log.csv}\noutput: out\nspark: {a.secret: hunter2}")
    (tmp_path / "spark-defaults.conf").write_text("spark.driver.memory 20g\nspark.files /site.txt")
    options = ["--master", "yarn", "--deploy-mode", "cluster", "--queue", "night", "--user", "a b", "--dry-run"]
    result = call(SPARK_SUBMIT, "erase", conf, *options, folder=tmp_path, SPARK_CONF_DIR=str(tmp_path))
    words = shlex.split(result.stdout)
    assert words[-5:] == ["--queue", "night", str(SPARK_SUBMIT.parent / "jobs/erase.py"), conf.name, "--user=a b"]
    assert {"spark.master=yarn", f"spark.files=/site.txt,{conf.as_uri()}", "a.secret=***"} <= set(words)
    assert "spark.driver.memory" not in result.stdout


@pytest.mark.parametrize("command", [ALSOLIKE, SPARK_SUBMIT])
@pytest.mark.parametrize(
    ("environment", "message"),
    [({"JAVA_HOME": "/nowhere"}, "Install Java 17"), ({"ALSOLIKE_JARS": "/nowhere"}, "has no Delta JAR")],
)
def test_a_missing_piece_is_named(tmp_path, command, environment, message):
    (tmp_path / "conf.yaml").write_text("events: {path: log.csv}\noutput: out")
    result = call(command, "run", "conf.yaml", folder=tmp_path, **environment)
    assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (1, True, False)
    assert [path.name for path in tmp_path.iterdir()] == ["conf.yaml"]


def test_help_and_a_config_error_wait_for_no_slow_import(tmp_path):
    (tmp_path / "conf.yaml").write_text("events: {path: log.csv}\noutput: out\nmodel: {type: als, rnak: 3}")
    slow = {"pandas", "scipy.sparse", "scipy.linalg", "mlflow", "matplotlib", "lightgbm", "optuna", "faiss"}
    for arguments, barred in [(["--help"], {"numpy", "pydantic", "pyspark"}), (["run", "conf.yaml"], slow)]:
        result = call(ALSOLIKE, *arguments, folder=tmp_path, PYTHONPROFILEIMPORTTIME="1")
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert ("alsolike.errors" in imported, barred & imported) == (True, set())
    assert "Did you mean 'rank'" in result.stderr
