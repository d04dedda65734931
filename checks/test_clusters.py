"""A standalone cluster and an S3 server on loopback give the lists of local mode. See docs/reference/clusters.md."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pyarrow.csv
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from processes import ROOT, environment, finished, free_port, is_open, running, wait_for

from alsolike.spark.jars import spark_home
from helpers import random_events, write_events

SECRET = "not-for-any-log-7f3a"
SETTINGS = {"model": {"type": "als", "rank": 8, "iterations": 2}, "k": 4, "limits": {"events_per_block": 3000}}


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


def test_the_log_and_the_output_on_s3(project, local_rows, endpoint, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    store = pyarrow.fs.S3FileSystem(
        access_key="checks",
        secret_key=SECRET,
        region="us-east-1",
        endpoint_override=endpoint,
        allow_bucket_creation=True,
    )
    store.create_dir("shop")
    events = pq.read_table(project.folder / "events.parquet")
    pq.write_table(events[:5000], "shop/events/day=1/a.parquet", filesystem=store)
    with store.open_output_stream("shop/events/late 12:00.csv.gz") as file:
        pyarrow.csv.write_csv(events[5000:], file)
    s3a = {"endpoint": endpoint, "endpoint.region": "us-east-1", "path.style.access": True}
    s3a |= {"access.key": "checks", "secret.key": SECRET}
    s3a["aws.credentials.provider"] = "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"
    spark = {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()}
    spark["spark.driver.extraClassPath"] = f"{os.environ['ALSOLIKE_S3A_JARS']}/*"
    places = {"events": {"path": "s3a://shop/events/*"}, "output": "s3a://shop/out"}
    project.configure(**places, **SETTINGS, repeats=False, spark=spark, id_types={"user": "long", "item": "long"})

    def published():
        options = {"endpoint_url": endpoint, "access_key_id": "checks", "secret_access_key": SECRET}
        options |= {"region": "us-east-1", "allow_http": "true"}
        table = DeltaTable("s3://shop/out/recommendations", storage_options=options)
        return rows_of(table.to_pyarrow_table(engine="datafusion"))

    def job(*words):
        command = [ROOT / "spark-submit.sh", words[0], "conf.yaml", *words[1:]]
        assert SECRET not in finished(command, project.folder / "run.log", environment())

    job("run", "--verbose")
    assert published() == local_rows
    job("run", "--set", "k=2")
    job("rollback")
    job("erase", "--user", "7")
    assert published() == [row for row in local_rows if row[0] != 7]
    stored = store.get_file_info(pyarrow.fs.FileSelector("shop/out/_alsolike", recursive=True))
    kinds = {entry.path.split("/")[3] for entry in stored if entry.is_file}
    assert kinds == {"erasures", "lists", "models", "published"}
    assert SECRET.encode() not in (project.folder / "mlflow.db").read_bytes()
