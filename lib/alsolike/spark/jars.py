"""Delta's JARs, which its Python package does not hold."""

import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pyspark

from alsolike.errors import InputError
from alsolike.folders import cache_folder

logger = logging.getLogger(__name__)

FOLDER_VARIABLE = "ALSOLIKE_JARS"


def spark_home() -> Path:
    return Path(os.environ.get("SPARK_HOME") or Path(pyspark.__file__).parent)


def delta_package() -> str:
    spark = ".".join(pyspark.__version__.split(".")[:2])
    return f"io.delta:delta-spark_{spark}_2.13:{version('delta-spark')}"


def delta_jars(spark_settings: dict[str, str]) -> list[Path]:
    """The JARs that Spark lacks: none if it has Delta, else those in $ALSOLIKE_JARS, else fetched once and cached."""
    given = [spark_settings.get(key, "") for key in ("spark.jars", "spark.jars.packages")]
    if any("delta-spark" in name for name in [*given, *os.listdir(spark_home() / "jars")]):
        return []
    if supplied := os.environ.get(FOLDER_VARIABLE):
        folder = Path(supplied).resolve()
        if not any(folder.glob("*delta-spark*.jar")):
            raise InputError(f"{FOLDER_VARIABLE} names {folder}, which has no Delta JAR. `alsolike jars` fills it.")
    else:
        folder = cache_folder() / "jars" / delta_package().replace(":", "_")
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as partial:
                fetch(Path(partial) / "jars", spark_settings)
                if not folder.exists():  # another job may have been quicker
                    (Path(partial) / "jars").rename(folder)
    return sorted(folder.glob("*.jar"))


def fetch(folder: Path, spark_settings: dict[str, str]) -> None:
    """Let Spark resolve Delta, through the repositories that its settings name, and keep what Spark lacks."""
    logger.info("Fetching %s", delta_package())
    with tempfile.TemporaryDirectory() as scratch:
        (nothing := Path(scratch) / "nothing.py").touch()
        settings = {key: value for key, value in spark_settings.items() if key.startswith("spark.jars.")}
        settings |= {"spark.jars.packages": delta_package(), "spark.jars.ivy": scratch}
        command = [str(spark_home() / "bin/spark-submit"), "--master", "local", *as_options(settings), str(nothing)]
        python = {"PYSPARK_PYTHON": sys.executable, "PYSPARK_DRIVER_PYTHON": sys.executable}
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | python, check=False)
        if result.returncode:
            logger.debug("%s", result.stderr)
            raise InputError(
                f"Could not fetch {delta_package()} from Maven Central. Name a mirror in `spark: "
                "{spark.jars.repositories: URL}`, or run `alsolike jars FOLDER` on a machine with access, copy the "
                f"folder here and set {FOLDER_VARIABLE} to it. If there is no such JAR, install an earlier delta-spark."
            )
        in_spark = {_artifact(name) for name in os.listdir(spark_home() / "jars")}
        folder.mkdir(parents=True, exist_ok=True)
        for jar in (Path(scratch) / "jars").glob("*.jar"):
            if _artifact(jar.name.partition("_")[2]) not in in_spark:  # Ivy names them group_artifact-version.jar
                shutil.copy(jar, folder)


def as_options(spark_settings: dict[str, str]) -> list[str]:
    return [word for key, value in spark_settings.items() for word in ("--conf", f"{key}={value}")]


def _artifact(file_name: str) -> str:
    return re.sub(r"-\d.*", "", file_name)
