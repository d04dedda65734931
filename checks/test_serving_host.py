"""A host that is installed as the manual says, without pyspark or Java, serves what the jobs published elsewhere."""

import json
import re
import shutil
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from processes import ROOT, finished, free_port, is_open, running, wait_for

from helpers import MODELS_FOR_ANY_LOG, fit, lists_of, random_events, tasteful_catalogue, tasteful_log, write_events
from online_helpers import save

LISTS = """
import json, sys
from alsolike import online
from alsolike.online.server.warm_up import warm_up

warm_up(model := online.load(sys.argv[1]))
print(json.dumps({user: [row.item_id for row in model.recommend(user)] for user in range(200)}))
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """The environment of a host whose PATH has only the new virtual environment."""
    folder = tmp_path_factory.mktemp("host")
    shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "work", "build", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    for line in re.findall(r"^pip (install .*)", (ROOT / "docs/reference/server.md").read_text(), re.M):
        pip = [folder / "venv/bin/python", "-I", "-m", "pip"]
        subprocess.run([*pip, *line.split(), "--quiet"], cwd=folder / "source", check=True)
    return {"PATH": str(folder / "venv/bin"), "HOME": str(folder)}


def lists_on(host, folder):
    return json.loads(finished(["python", "-c", LISTS, folder], folder.with_suffix(".log"), host))


def test_a_run_is_loaded_shown_and_served(project, host):
    pq.write_table(pa.table(tasteful_catalogue() | {"added": ["1970-01-02"] * 42}), "items.parquet")
    config = {"items": {"path": "items.parquet"}, "related": "bought_together", "explain": True}
    write_events(project, random_events(0, users=200, events=3000), model="auto", **config)
    project.run("run")
    lists, log = project.lists(), project.folder / "host.log"
    assert lists_on(host, project.output) == {str(user): items for user, items in lists.items()}
    for subject in (["--user", "7"], ["--item", "2"]):
        assert finished(["alsolike", "show", "conf.yaml", *subject], log, host) == project.run("show", *subject)

    with running(
        ["alsolike", "serve", "conf.yaml", "--port", port := free_port(), "--workers", 2], log, host
    ) as server:
        wait_for(lambda: is_open(port) or server.poll() is not None)

        def ask(path, body=None):
            data = body and json.dumps(body).encode()
            return json.load(build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/{path}", data))

        for more in ({}, {"where": {"added": {"at_least": "1970-01-01"}}}):
            assert [row["item_id"] for row in ask("recommend", {"user": 7, **more})["items"]] == lists[7]
        assert ask("related", {"items": [2, 4]})["items"] and "/rank" in ask("openapi.json")["paths"]

    for command in (["run", "conf.yaml"], ["search", "conf.yaml"], ["init", "events.parquet"], ["demo"], ["jars", "j"]):
        with running(["alsolike", *command], log, host) as process:
            assert process.wait() == 1
        (message,) = log.read_text().splitlines()
        assert f"`{command[0]}` needs pyspark" in message


def two_stages(learner):
    return {"type": "two_stage", "candidates": ["als", "popular"], "weights": {}, "rankers": [{"learner": learner}]}


@pytest.mark.parametrize(
    "model", [*MODELS_FOR_ANY_LOG, "similar_attributes", "new_items", "meta_prod2vec", "two_tower"]
)
def test_no_model_needs_a_further_package(model, host, tmp_path):
    if model == "two_tower":
        pytest.importorskip("torch")
    recommender = fit(log := tasteful_log(), two_stages("lightgbm") if model == "two_stage" else model)
    save(tmp_path / "out", log, recommender)
    expected = {user: [row[0] for row in rows] for user, rows in lists_of(recommender, log, 10).items()}
    assert lists_on(host, tmp_path / "out") == expected


def test_a_catboost_ranker_names_its_package(host, tmp_path):
    save(tmp_path / "out", log := tasteful_log(), fit(log, two_stages("catboost")))
    (tmp_path / "conf.yaml").write_text("output: out")
    with running(["alsolike", "serve", "conf.yaml", "--port", 0], printed := tmp_path / "log", host) as server:
        wait_for(lambda: printed.read_text())
        assert "needs the package catboost" in printed.read_text()
        assert server.wait() == 1
