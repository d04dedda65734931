"""A standalone cluster and an S3 server on loopback give the lists of local mode. See docs/reference/clusters.md."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from processes import ROOT, environment, finished, free_port, is_open, running, wait_for

from alsolike import InputError, online
from alsolike.config.online_config import load_online_config
from alsolike.engine import codec
from alsolike.folders import cache_folder
from alsolike.spark.jars import spark_home
from helpers import random_events, write_events

SECRET = "not-for-any-log-7f3a"
SETTINGS = {"model": {"type": "als", "rank": 8, "iterations": 2}, "k": 4, "limits": {"events_per_block": 3000}}
PYFUNC = "import mlflow; print(mlflow.pyfunc.load_model('models:/shop/1').predict({'user_id': 7})['item_ids'][0])"
MAPPINGS = "from alsolike import online; model = online.load('s3://shop/out'); print(open('/proc/self/maps').read())"
SHOW = "import sys; {}; from alsolike.cli import main; sys.exit(main(sys.argv[1:]))"


def rows_of(table):
    return sorted(tuple(row.values()) for row in table.to_pylist())


@pytest.fixture
def local_rows(project):
    write_events(project, random_events(0, users=400, events=8000), **SETTINGS)
    project.run("run")
    rows = rows_of(project.table("recommendations"))
    shutil.rmtree(project.output)
    return rows


@pytest.fixture
def master(tmp_path):
    """With two workers, whose Python has no package at all."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    bare = {"PATH": f"{tmp_path}/bare/bin:/usr/bin:/bin", "HOME": str(tmp_path), "SPARK_HOME": str(spark_home())}
    bare |= {"SPARK_LOCAL_IP": "127.0.0.1", "JAVA_HOME": str(Path(shutil.which("java")).resolve().parents[1])}
    bare |= {name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")}  # for equal rounding
    bare |= {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
    assert subprocess.run(["python3", "-c", "import alsolike"], env=bare, capture_output=True).returncode
    url, start = f"spark://127.0.0.1:{(port := free_port())}", spark_home() / "bin/spark-class"
    with ExitStack() as servers:
        command = [start, "org.apache.spark.deploy.master.Master", "--host", "127.0.0.1", "--webui-port", 0]
        servers.enter_context(running([*command, "--port", port], log := tmp_path / "master.log", bare))
        wait_for(lambda: is_open(port))
        for name in ("worker-1", "worker-2"):
            command = [start, "org.apache.spark.deploy.worker.Worker", "--host", "127.0.0.1", "--webui-port", 0]
            command += ["--cores", 1, "--memory", "2g", "--work-dir", tmp_path / name, url]
            servers.enter_context(running(command, tmp_path / f"{name}.log", bare))
        wait_for(lambda: log.read_text().count("Registering worker") == 2)
        yield url


def test_workers_that_have_nothing_installed(project, local_rows, master):
    shutil.make_archive("events", "zip", base_dir="events.parquet")  # workers must see what the driver unpacks
    project.configure(events={"path": "events.zip"}, **SETTINGS, repeats=False)
    options = ["--master", master, "--ship-environment", "--conf", "spark.driver.host=127.0.0.1"]
    options += ["--conf", "spark.scheduler.minRegisteredResourcesRatio=1", "--total-executor-cores", 2]
    finished([ROOT / "spark-submit.sh", "run", "conf.yaml", *options], project.folder / "run.log", environment())
    assert rows_of(project.table("recommendations")) == local_rows
    assert not list(project.output.rglob("unpacked-*"))
    for worker in ("worker-1", "worker-2"):
        assert "Finished task" in next(project.folder.glob(f"{worker}/app-*/*/stderr")).read_text()


@pytest.fixture
def endpoint(tmp_path):
    if not (weed := shutil.which("weed")) or not os.environ.get("ALSOLIKE_S3A_JARS"):
        pytest.skip("needs SeaweedFS's `weed` on PATH, and the folder of S3A's JARs in ALSOLIKE_S3A_JARS")
    keys = [{"accessKey": "checks", "secretKey": SECRET}]
    identity = {"name": "checks", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    (tmp_path / "weed").mkdir()
    ports = {
        f"{part}.port{grpc}": free_port() for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")
    }
    command = [weed, "server", "-dir=weed", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.config=s3.json"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=30", "-s3.port.iceberg=0"]
    with running([*command, *(f"-{name}={port}" for name, port in ports.items())], tmp_path / "weed.log", os.environ):
        wait_for(lambda: is_open(ports["s3.port"]))
        yield f"http://127.0.0.1:{ports['s3.port']}"


@pytest.fixture
def store(endpoint, tmp_path, monkeypatch):
    """With the bucket `shop`."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    (tmp_path / "cache/alsolike").mkdir(parents=True)  # an empty one, except for what takes long to fill
    (tmp_path / "cache/alsolike/jars").symlink_to(cache_folder() / "jars")
    monkeypatch.setenv("NUMBA_CACHE_DIR", os.environ.get("NUMBA_CACHE_DIR") or str(cache_folder()))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    keys = {"access_key": "checks", "secret_key": SECRET, "region": "us-east-1"}
    store = pyarrow.fs.S3FileSystem(**keys, endpoint_override=endpoint, allow_bucket_creation=True)
    store.create_dir("shop")
    return store


def variables_for(endpoint):
    keys = {"AWS_ACCESS_KEY_ID": "checks", "AWS_SECRET_ACCESS_KEY": SECRET}
    return keys | {"AWS_REGION": "us-east-1", "AWS_ENDPOINT_URL": endpoint}


def spark_settings_for(endpoint):
    s3a = {"endpoint": endpoint, "endpoint.region": "us-east-1", "path.style.access": True}
    s3a |= {"access.key": "checks", "secret.key": SECRET}
    s3a["aws.credentials.provider"] = "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"
    spark = {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()}
    return spark | {"spark.driver.extraClassPath": f"{os.environ['ALSOLIKE_S3A_JARS']}/*"}


def online_lists(model, users):
    return {user: [row[:3] for row in model.recommend(user)] for user in users}


def table_lists(rows):
    return {user: [row[2:5] for row in own] for user, own in groupby(rows, lambda row: row[0])}


def test_the_log_and_the_output_on_s3(project, local_rows, endpoint, store):
    events = pq.read_table(project.folder / "events.parquet")
    pq.write_table(events[:5000], "shop/events/day=1/a.parquet", filesystem=store)
    with store.open_output_stream("shop/events/late 12:00.csv.gz") as file:
        pyarrow.csv.write_csv(events[5000:], file)
    spark = spark_settings_for(endpoint)
    places = {"events": {"path": "s3a://shop/events/*"}, "output": "s3a://shop/out", "mlflow": {"register_as": "shop"}}
    project.configure(**places, **SETTINGS, repeats=False, spark=spark, id_types={"user": "long", "item": "long"})
    keys, lists = variables_for(endpoint), table_lists(local_rows)

    def published():
        table = DeltaTable("s3://shop/out/recommendations", storage_options=keys | {"allow_http": "true"})
        return rows_of(table.to_pyarrow_table(engine="datafusion"))

    def output_of(*command, **variables):
        printed = finished(command, project.folder / "run.log", environment(**variables))
        assert SECRET not in printed
        return printed

    def job(*words):
        output_of(ROOT / "spark-submit.sh", words[0], "conf.yaml", *words[1:])

    def copies():
        found = project.folder.glob("cache/alsolike/online/*/_alsolike/**/*")
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in found if path.is_file()}

    def has_copy_of(user):
        blocks = (pq.read_table(path)["parcel"].to_pylist() for path in copies() if path.parent.name == "blocks")
        decoded = (codec.decode(np.frombuffer(bytearray(parcel), np.uint8)) for each in blocks for parcel in each)
        return any(user in block.users.text.to_pylist() for block in decoded)

    job("run", "--verbose")
    assert published() == local_rows
    config = load_online_config(project.folder / "conf.yaml")
    model, first = online.load(config.output, config.storage_options), copies()
    assert online_lists(model, lists) == lists
    assert has_copy_of("7")

    # Other processes, with the keys in their environment, map the same copies.
    items = [item for item, _, _ in lists[7]]
    assert str(items) in output_of(sys.executable, "-c", PYFUNC, **keys, MLFLOW_DISABLE_TELEMETRY="true")
    mapped = output_of(sys.executable, "-c", MAPPINGS, **keys)
    assert all(str(path) in mapped for path in first if path.parent.name == "blocks")
    assert copies() == first

    for prelude in ("pass", "sys.modules['pyspark'] = None"):  # through Hadoop, and as on a host without Spark
        shown = output_of(sys.executable, "-c", SHOW.format(prelude), "show", "conf.yaml", "--user", "7")
        assert [int(item) for item in re.findall(r"^ *\d+ +(\d+) ", shown, re.MULTILINE)] == items, shown

    job("run", "--set", "k=2")
    assert online_lists(model := model.latest(), lists) == table_lists(published()) != lists
    job("rollback")
    assert online_lists(model := model.latest(), lists) == lists
    job("erase", "--user", "7")
    assert published() == [row for row in local_rows if row[0] != 7]
    assert not (model := model.latest()).recommend(7).known_user
    assert has_copy_of("8")
    assert not has_copy_of("7")
    del lists[7]
    assert online_lists(model, lists) == lists

    stored = store.get_file_info(pyarrow.fs.FileSelector("shop/out/_alsolike", recursive=True))
    kinds = {entry.path.split("/")[3] for entry in stored if entry.is_file}
    assert kinds == {"erasures", "list_snapshots", "lists", "models", "published"}
    for path in [project.folder / "mlflow.db", *project.folder.glob("mlruns/*/*/artifacts/model/*")]:
        assert SECRET.encode() not in path.read_bytes()


def test_keys_that_s3_refuses(endpoint, store, monkeypatch):
    keys = variables_for(endpoint)
    for name, value in (keys | {"AWS_ACCESS_KEY_ID": "another", "AWS_SESSION_TOKEN": "of-another-key"}).items():
        monkeypatch.setenv(name, value)
    for url, options, message in [
        ("s3://shop/out", {}, "INVALID_ACCESS_KEY_ID"),
        ("s3://shop/out", keys | {"AWS_SECRET_ACCESS_KEY": f"{SECRET}-wrong"}, "SIGNATURE_DOES_NOT_MATCH"),
        ("s3://shop/out", keys, "Nothing is published"),  # the environment's token is not sent with these keys
        ("s3://missing/out", keys, "no bucket 'missing'"),
    ]:
        with pytest.raises(InputError, match=message) as refusal:
            online.load(url, options)
        assert SECRET not in str(refusal.value)


def test_show_gives_up_on_a_store_that_it_cannot_read(endpoint, store, tmp_path):
    config = {"events": {"path": "events.csv"}, "output": "s3a://shop/out", "spark": spark_settings_for(endpoint)}
    (tmp_path / "conf.yaml").write_text(json.dumps(config))
    for setting, cause in [
        (f"spark.spark.hadoop.fs.s3a.secret.key={SECRET}-wrong", "cannot be read.*403"),
        ("output=s3a://missing/out", "cannot be read.*bucket"),
        (f"spark.spark.hadoop.fs.s3a.endpoint=http://127.0.0.1:{free_port()}", "cannot be read.*refused"),
    ]:
        command = [sys.executable, "-m", "alsolike", "show", "conf.yaml", "--user", "7", "--set", setting]
        with running(command, log := tmp_path / "show.log", environment()) as process:
            assert process.wait(100) == 1
        assert re.search(f"^alsolike: .*{cause}", log.read_text(), re.MULTILINE), log.read_text()
        assert SECRET not in log.read_text()
