"""`alsolike serve` as a process of its own, on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import httpx2
import jsonschema_rs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from helpers import fit, random_events, tasteful_catalogue, tasteful_log, write_events
from online_helpers import rows_by, save

TOKEN = "a-token-that-is-long-enough"
HEADERS = {"Authorization": f"Bearer {TOKEN}"}


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


@contextmanager
def serving(folder, *options):
    """A client that makes a new connection each time, so that any worker may answer."""
    (scratch := folder / "scratch").mkdir()
    command = [sys.executable, "-m", "alsolike", "serve", "conf.yaml", "--port", "0", "--poll", "0.3", *options]
    variables = os.environ | {"ALSOLIKE_TOKEN": TOKEN, "TMPDIR": str(scratch)}
    with (log := folder / "server.log").open("w") as file:
        process = subprocess.Popen(command, cwd=folder, env=variables, stderr=file, start_new_session=True)
    try:
        wait_for(lambda: "http://" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        url, limits = re.search(r"http://127.0.0.1:\d+", log.read_text())[0], httpx2.Limits(max_keepalive_connections=0)
        with httpx2.Client(base_url=url, headers=HEADERS, timeout=120, limits=limits, trust_env=False) as client:
            yield client, process
        process.terminate()
        assert (process.wait(120), list(scratch.iterdir())) == (0, [])
        assert "Traceback" not in log.read_text() and "failed with" not in log.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        print(log.read_text())


def listed(client, **body):
    return [row["item_id"] for row in client.post("/recommend", json=body).raise_for_status().json()["items"]]


@contextmanager
def asking(client):
    """Keeps asking meanwhile, and fails if one request does."""
    stop = threading.Event()

    def ask():
        count = 0
        while not stop.wait(0.05):
            assert listed(client, user=count % 60)
            assert client.post("/related", json={"items": [2, 4]}).raise_for_status().json()["items"]
            count += 1
        return count

    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(ask)
        try:
            yield
        finally:
            stop.set()
        assert asked.result()


def test_it_follows_runs_rollbacks_damage_and_erasure_and_keeps_to_its_schema(project):
    kinds = np.random.default_rng(0).choice(["purchase", "view", "dislike"], 900, p=[0.7, 0.25, 0.05])
    more = {"price": [item + 0.99 for item in range(42)], "added": [f"1970-01-{1 + n % 28:02}" for n in range(42)]}
    pq.write_table(pa.table(tasteful_catalogue() | more), "items.parquet")
    pq.write_table(pa.table({"user_id": range(60), "side": ["left", "right"] * 30, "age": range(60)}), "users.parquet")
    write_events(
        project,
        random_events(0).append_column("event", pa.array(kinds)).append_column("value", pa.array([1.0] * 900)),
        items={"path": "items.parquet"},
        users={"path": "users.parquet"},
        target="purchase",
        fallback=[{"type": "popular", "segment": "side", "name": "by_side"}],
        related="bought_together",
        explain=True,
        k=4,
    )
    project.run("run", "--as-of", "1970-01-20")
    first = project.lists()
    with serving(project.folder) as (client, _):

        def health():
            return client.get("/health").json()

        def served():
            return {user: listed(client, user=user) for user in first}

        rows = rows_by(project.table("recommendations"), "user_id")[7,]
        keys = ["item_id", "score", "source", "reason", "because"]
        answer = client.post("/recommend", json={"user": 7}).json()
        assert answer["items"] == [{key: row[key] for key in keys} for row in rows]
        assert (answer["as_of"], answer["run"]) == ("1970-01-20T00:00:00Z", health()["run"])
        rows = rows_by(project.table("related"), "item_id")[2,]
        related = client.post("/related", json={"items": 2}).json()["items"]
        assert [row["item_id"] for row in related] == [row["related_id"] for row in rows]
        fuzz(client)

        with asking(client):
            assert served() == first
            project.run("run", "--as-of", "1970-01-29")
            wait_for(lambda: health()["as_of"].startswith("1970-01-29"))
            assert served() == (second := project.lists()) != first

            rules = next(project.output.glob(f"_alsolike/list_snapshots/{answer['run']}_*/rules.bin*"))
            rules.write_bytes((whole := rules.read_bytes())[:-50])
            project.run("rollback")
            wait_for(lambda: health()["failing"] == ["publication"])
            assert served() == second
            rules.write_bytes(whole)
            wait_for(lambda: health()["run"] == answer["run"])
            assert served() == project.lists() == first

            project.run("erase", "--user", "7")
            wait_for(lambda: not client.post("/recommend", json={"user": 7}).json()["known_user"])
            assert served() == first | {7: listed(client)} != first
            wait_for(lambda: health()["status"] == "ok")


def fuzz(client):
    """From the schema alone, and then with the model's own ids and columns, which get past validation."""
    url = str(client.base_url)
    options = "--seed 1 --max-examples 40 --phases coverage,fuzzing --generation-database none --no-color"
    options += " --suppress-health-check all --exclude-checks positive_data_acceptance"  # a column may not exist
    Path("schemathesis.toml").write_text('checks.negative_data_rejection.expected-statuses = ["4xx"]')
    command = [Path(sys.executable).with_name("st"), "run", f"{url}/openapi.json", *options.split()]
    done = subprocess.run([*command, "-H", f"Authorization: Bearer {TOKEN}"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    client.put("/stock", json={}).raise_for_status()

    schema = schemathesis.openapi.from_dict(document := client.get("/openapi.json").json())
    an_id = st.integers(0, 62)
    number = st.integers(1 - 2**63, 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False)
    value = (
        st.booleans() | number | st.text(max_size=5) | st.sampled_from(["bag", "left", "1970-01-09", "nan", "1e999"])
    )
    condition = st.dictionaries(st.sampled_from(["any_of", "none_of"]), value | st.lists(value), min_size=1)
    condition |= value | st.fixed_dictionaries({"at_least": number | st.dates().map(str) | st.text(max_size=5)})
    details = {
        "timestamp": st.datetimes().map(str) | st.integers(0, 2**40),
        "event": st.sampled_from(["purchase", "view", "dislike", "impression", "return", "skip", ""]),
        "value": st.floats(-1e30, 1e30),
    }
    optional = {
        "k": st.integers(1, 10_000),
        "exclude": an_id | st.lists(an_id),
        "where": st.dictionaries(st.sampled_from(["title", "category", "price", "added"]), condition, max_size=2),
    }
    personal = optional | {
        "user": an_id,
        "history": an_id | st.lists(an_id | st.fixed_dictionaries({"item_id": an_id}, optional=details)),
        "user_attributes": st.dictionaries(st.sampled_from(["side", "age"]), st.none() | value),
    }
    items = {"items": an_id | st.lists(an_id)}
    bodies = {"/recommend": ({}, personal), "/rank": (items, personal), "/related": (items, optional)}

    @settings(max_examples=300, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(list(bodies)), st.data())
    def ask(path, data):
        body = data.draw(st.fixed_dictionaries(bodies[path][0], optional=bodies[path][1]))
        response = client.post(path, json=body)
        assert response.status_code == 200 or response.json()["field"].startswith("where."), response.text
        schema[path]["POST"].validate_response(response)
        request = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"]
        jsonschema_rs.validate(request | {"components": document["components"]}, body)  # it must allow the shorthands

    ask()


def test_workers_share_stock_and_metrics_and_one_that_dies_is_replaced(tmp_path):
    log = tasteful_log()
    save(tmp_path / "out", log, fit(log, "popular"))
    (tmp_path / "conf.yaml").write_text("output: out")
    with serving(tmp_path, "--workers", "2") as (client, process):

        def workers():
            return {int(path.stem.rpartition("_")[2]) for path in tmp_path.glob("scratch/*/histogram_*.db")}

        def metric(name):
            return float(re.search(rf"^{re.escape(name)} (.*)", client.get("/metrics").text, re.M)[1])

        def each_alone(pids):
            for paused in pids:
                os.kill(paused, signal.SIGSTOP)
                try:
                    yield
                finally:
                    os.kill(paused, signal.SIGCONT)

        first, second = listed(client, k=2)
        wait_for(lambda: client.get("/health") and len(workers()) == 2)
        client.put("/stock", json={"sold_out": first}).raise_for_status()
        assert [listed(client, k=1) for _ in each_alone(workers())] == [[second]] * 2
        name = 'alsolike_requests_total{path="/recommend",status="200"}'
        assert [metric(name) for _ in each_alone(workers())] == [3, 3]

        # Its replacement cannot load the latest publication, which must not end the other worker.
        (save(tmp_path / "out", log, fit(log, "popular")) / "model.bin").write_bytes(b"")
        os.kill(dead := min(workers()), signal.SIGKILL)
        wait_for(lambda: "A worker cannot start" in (tmp_path / "server.log").read_text())
        assert (listed(client, k=1), metric(name)) == ([second], 4)
        save(tmp_path / "out", log, fit(log, "cooccurrence"))
        wait_for(lambda: client.get("/health") and len(workers()) == 3)
        wait_for(lambda: metric('alsolike_failing{part="publication"}') == 0)
        assert [listed(client, k=1) for _ in each_alone(workers() - {dead})] == [[second]] * 2

        chunks = (b" " * 65_536 for _ in range(100))
        assert client.post("/recommend", content=chunks).status_code == 413

        # A request that is under way at SIGTERM is answered.
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
            head = f"POST /recommend HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
            connection.sendall(f"{head}Content-Length: 2\r\nExpect: 100-continue\r\n\r\n".encode())
            assert connection.recv(100).startswith(b"HTTP/1.1 100")
            process.terminate()
            wait_for(lambda: sum(map(is_running, workers())) == 1)
            connection.sendall(b"{}")
            assert connection.recv(100).startswith(b"HTTP/1.1 200")


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state[:1] not in ("", "Z")


FRESH_PROCESS = """
import json, sys
sys.modules.update(dict.fromkeys(json.loads(sys.argv[1])))  # importing these now fails

import alsolike.cli.serve, alsolike.cli.show
from numba.core.event import install_recorder
from alsolike import online
from alsolike.online.server.warm_up import warm_up

for folder in sys.argv[2:]:
    warm_up(model := online.load(folder))
    with install_recorder("numba:compiler_lock") as recorder:  # it is taken to compile a kernel, or to load one
        for user in (None, "nobody", 1, 2):
            for history in ([], [2], [3, 5, {"item_id": 7, "event": "dislike"}, {"item_id": 9, "event": "impression"}]):
                for more in ({}, {"exclude": [1, 2]}, {"where": {"title": "red bag 0"}}, {"k": 42}):
                    model.recommend(user, history, **more)
                    model.rank(range(45), user, history, **more)
    assert not recorder.buffer, folder
"""


def test_serving_needs_only_its_requirements_and_a_warm_model_loads_no_kernel(tmp_path):
    lines = (Path(__file__).parents[2] / "requirements-online.txt").read_text().splitlines()
    wanted, allowed = [line for line in lines if not line.startswith("#")], {"alsolike"}
    for requirement in map(Requirement, wanted):
        name = canonicalize_name(requirement.name)
        if name not in allowed and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            allowed.add(name)
            wanted += requires(name) or []
    owners = {module: set(map(canonicalize_name, names)) for module, names in packages_distributions().items()}
    barred = [module for module in owners if not owners[module] & allowed and module not in sys.stdlib_module_names]
    assert {"pyspark", "mlflow", "lightgbm"} <= set(barred)
    log, names = tasteful_log(), ["cooccurrence", "als", "auto"]
    for name in names:
        save(tmp_path / name, log, fit(log, name))
    subprocess.run([sys.executable, "-c", FRESH_PROCESS, json.dumps(barred), *names], cwd=tmp_path, check=True)
