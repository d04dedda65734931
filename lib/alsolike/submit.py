"""Builds the spark-submit command behind spark-submit.sh."""

import argparse
import os
import sys
from pathlib import Path

from alsolike.cli import JOBS, add_job_arguments, reporting_errors

_SPARK_KEYS = {
    "--master": "spark.master",
    "--deploy-mode": "spark.submit.deployMode",
    "--driver-java-options": "spark.driver.extraJavaOptions",
    "--jars": "spark.jars",
    "--packages": "spark.jars.packages",
    "--repositories": "spark.jars.repositories",
}
"""The options that our defaults depend on, or add to."""


def main() -> int:
    parser = argparse.ArgumentParser(
        "spark-submit.sh", allow_abbrev=False, epilog="Any other option goes to spark-submit as it is."
    )
    parser.add_argument("--scripts", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("job", choices=JOBS)
    add_job_arguments(parser)
    for option, key in _SPARK_KEYS.items():
        parser.add_argument(option, dest=key, metavar=option[2:].upper())
    parser.add_argument("--conf", "-c", dest="settings", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--properties-file", type=Path)
    arguments, spark_options = parser.parse_known_args()
    return reporting_errors(lambda: _submit(arguments, spark_options), arguments.verbose)


def _submit(arguments: argparse.Namespace, spark_options: list[str]) -> None:
    from alsolike.config import load_config
    from alsolike.store.jars import as_options, spark_home
    from alsolike.store.session import launch_settings

    own = load_config(arguments.conf, arguments.set).spark
    own = own | {key: value for key, _, value in (setting.partition("=") for setting in arguments.settings)}
    own |= {key: value for key in _SPARK_KEYS.values() if (value := getattr(arguments, key))}
    if arguments.properties_file:
        spark_options += ["--properties-file", str(arguments.properties_file)]
    settings, conf = launch_settings(own, arguments.verbose, arguments.properties_file), str(arguments.conf)
    os.environ.setdefault("PYSPARK_DRIVER_PYTHON", sys.executable)
    job_arguments = [conf, *(f"--set={override}" for override in arguments.set)]
    job_arguments += [f"--as-of={arguments.as_of}"] * bool(arguments.as_of) + ["--verbose"] * arguments.verbose
    launcher, script = spark_home() / "bin/spark-submit", arguments.scripts / f"{arguments.job}.py"
    os.execv(launcher, [str(launcher), *as_options(settings), *spark_options, str(script), *job_arguments])


if __name__ == "__main__":
    sys.exit(main())
