"""Starting Spark. The config's `spark` overrides the cluster's spark-defaults.conf, which overrides our defaults."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from alsolike.errors import InputError
from alsolike.spark.jars import delta_jars, delta_package, spark_home

_OLDEST_JAVA = 17
_DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"

_REQUIRED = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.sources.partitionOverwriteMode": "static",
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # item_id=007 is not item 7
}
_SESSION_DEFAULTS = {
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.driver.maxResultSize": "0",  # limits.model_size bounds what is collected
    "spark.sql.execution.arrow.maxRecordsPerBatch": "30000",
    "spark.sql.execution.arrow.maxBytesPerBatch": "32m",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "16",  # or a source's every file costs a task
    "spark.broadcast.compress": "false",  # vectors do not compress, and the driver would try on one core
    "spark.ui.showConsoleProgress": "false",
}
_LOCAL_DEFAULTS = {
    "spark.driver.memory": "3g",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": "16",
}
_CLUSTER_DEFAULTS = {"spark.driver.memory": "8g"}


def launch_settings(own: dict[str, str], verbose: bool, properties: Path | None = None) -> dict[str, str]:
    """All that Spark's launcher has to be told, given the user's own settings."""
    check_java()
    cluster = cluster_settings(properties)
    given = cluster | own
    master = given.get("spark.master", "local[*]")
    defaults = {"spark.master": master, **_SESSION_DEFAULTS}
    defaults |= _LOCAL_DEFAULTS if master.startswith("local") else _CLUSTER_DEFAULTS
    if master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        defaults["spark.python.daemon.module"] = "alsolike.spark.daemon"
    if master.partition("[")[0] == "local":
        # Under any lower limit Spark measures its batch after every row, which triples the cost of reading. Here
        # large values travel as files, so batches stay small without one.
        defaults["spark.sql.execution.arrow.maxBytesPerBatch"] = str(2**31 - 1)
    java_options = [] if "GC" in given.get("spark.driver.extraJavaOptions", "") else ["-XX:+UseParallelGC"]
    has_own_logging = verbose and (_conf_folder() / "log4j2.properties").exists()
    if not has_own_logging and given.get("spark.submit.deployMode") != "cluster":
        logging = Path(__file__).with_name(f"{'verbose' if verbose else 'quiet'}.log4j2.properties")
        java_options.append(f"-Dlog4j2.configurationFile={logging.as_uri()}")
    defaults["spark.driver.defaultJavaOptions"] = " ".join(java_options)
    settings = {key: value for key, value in defaults.items() if key not in cluster} | own
    if jars := delta_jars(given):
        settings["spark.jars"] = listed(given.get("spark.jars"), *(jar.as_uri() for jar in jars))
    return settings


def start_spark(own: dict[str, str], verbose: bool = False, reads_catalog: bool = False) -> SparkSession:
    return open_session(session_settings(own, verbose, reads_catalog))


def session_settings(own: dict[str, str], verbose: bool, reads_catalog: bool) -> dict[str, str]:
    """Under spark-submit the JVM is running already, and what it was told wins."""
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ or SparkContext._gateway is not None
    if submitted:
        SparkContext._ensure_initialized()
        settings = _SESSION_DEFAULTS | own | dict(SparkConf().getAll())
        known = settings
    else:
        settings = launch_settings(own, verbose)
        known = cluster_settings() | settings
    settings["spark.sql.extensions"] = listed(known.get("spark.sql.extensions"), _DELTA_EXTENSION)
    if reads_catalog and "spark.sql.catalogImplementation" not in known:
        settings["spark.sql.catalogImplementation"] = "hive"  # the default catalog is empty in every new session
    return settings | _REQUIRED


def open_session(settings: dict[str, str]) -> SparkSession:
    spark = SparkSession.builder.appName("alsolike").config(map=dict(settings)).getOrCreate()
    jvm: Any = spark._jvm
    # Relative paths follow Python's working folder, which a notebook may have changed since the JVM started.
    hadoop = jvm.org.apache.hadoop.fs
    hadoop.FileSystem.getLocal(spark._jsc.hadoopConfiguration()).setWorkingDirectory(hadoop.Path(os.getcwd()))
    try:
        jvm.Thread.currentThread().getContextClassLoader().loadClass(_DELTA_EXTENSION)
    except Py4JJavaError:
        raise InputError(f"Spark was started without Delta. Add `--packages {delta_package()}`.") from None
    return spark


@contextmanager
def spark_conf_overrides(spark: SparkSession, settings: Mapping[str, str]) -> Iterator[None]:
    """Sets Spark settings for a while, for commands without options. ${x} in a quoted path is not substituted."""
    settings = {**settings, "spark.sql.variable.substitute": "false"}
    earlier = {key: spark.conf.get(key, None) for key in settings}
    try:
        for key, value in settings.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key, old in earlier.items():
            if old is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, old)


def check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    remedy = f"Install Java {_OLDEST_JAVA} or later, and put it on PATH or set JAVA_HOME to its folder."
    if not (java := shutil.which(os.path.join(home, "bin", "java") if home else "java")):
        raise InputError(f"There is no Java in JAVA_HOME ({home}). {remedy}" if home else f"Java not found. {remedy}")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    if not (found := re.search(r'version "(\d+)', banner)) or int(found[1]) < _OLDEST_JAVA:
        raise InputError(f"{java} is too old or does not run: {banner.strip().partition(chr(10))[0]}. {remedy}")


def _conf_folder() -> Path:
    return Path(os.environ.get("SPARK_CONF_DIR") or spark_home() / "conf")


def cluster_settings(properties: Path | None = None) -> dict[str, str]:
    path = properties or _conf_folder() / "spark-defaults.conf"
    lines = path.read_text() if path.exists() else ""
    return dict(re.findall(r"^[ \t]*(spark\.[^\s=:]+)[ \t=:]+(.*?)[ \t]*$", lines, re.MULTILINE))


def listed(given: str | None, *more: str) -> str:
    return ",".join(dict.fromkeys([*(given.split(",") if given else []), *more]))
