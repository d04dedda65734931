"""Builds the spark-submit command behind spark-submit.sh."""

import argparse
import os
import re
import shlex
import sys
from pathlib import Path

from alsolike.cli.command import JOBS, OPTIONS, add_job_arguments, reporting_errors
from alsolike.errors import redacted, register_secrets

_SPARK_KEYS = {
    "--master": "spark.master",
    "--deploy-mode": "spark.submit.deployMode",
    "--driver-java-options": "spark.driver.extraJavaOptions",
    "--jars": "spark.jars",
    "--packages": "spark.jars.packages",
    "--repositories": "spark.jars.repositories",
    "--files": "spark.files",
    "--archives": "spark.archives",
}
"""The options that our defaults depend on, or add to."""
_ENVIRONMENT = "alsolike_environment"
_REDACTION, _SPARKS_REDACTION = "spark.redaction.regex", "(?i)secret|password|token|access[.]?key"
_URL_WITH_PASSWORD = r"://[^/\s]*:[^/\s]*@"


def main() -> int:
    parser = argparse.ArgumentParser(
        "spark-submit.sh", allow_abbrev=False, epilog="Any other option goes to spark-submit as it is."
    )
    parser.add_argument("--scripts", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("job", choices=JOBS)
    add_job_arguments(parser)
    for options in OPTIONS.values():
        for name, declaration in options.items():
            parser.add_argument(f"--{name}", **declaration).required = False
    parser.add_argument(
        "--ship-environment",
        nargs="*",
        metavar="PACKAGE",
        help="send this Python, alsolike, its dependencies and any further packages to the cluster",
    )
    parser.add_argument("--dry-run", action="store_true", help="print the spark-submit command instead of running it")
    for option, key in _SPARK_KEYS.items():
        parser.add_argument(option, dest=key, metavar=option[2:].upper())
    parser.add_argument("--conf", "-c", dest="settings", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--properties-file", type=Path)
    arguments, spark_options = parser.parse_known_args()
    return reporting_errors(lambda: _submit(arguments, spark_options), arguments.verbose)


def _submit(arguments: argparse.Namespace, spark_options: list[str]) -> None:
    from alsolike.config.loading import load_config
    from alsolike.spark.jars import as_options, spark_home
    from alsolike.spark.session import cluster_settings, launch_settings, listed

    config = load_config(arguments.conf, arguments.set)
    own = config.spark | {key: value for key, _, value in (setting.partition("=") for setting in arguments.settings)}
    own |= {key: value for key in _SPARK_KEYS.values() if (value := getattr(arguments, key))}
    config.register_secrets()
    config.export.with_url(arguments.to)  # a malformed URL could not be masked
    register_secrets(own)
    if arguments.properties_file:
        spark_options += ["--properties-file", str(arguments.properties_file)]
    settings, conf = launch_settings(own, arguments.verbose, arguments.properties_file), str(arguments.conf)
    known = cluster_settings(arguments.properties_file) | settings
    if re.search(_URL_WITH_PASSWORD, " ".join(_job_options(arguments))):  # Spark's UI shows the command line
        settings[_REDACTION] = f"{known.get(_REDACTION, _SPARKS_REDACTION)}|{_URL_WITH_PASSWORD}"
    driver_is_remote = known.get("spark.submit.deployMode") == "cluster"
    if driver_is_remote:  # Spark puts it in the driver's working folder
        settings["spark.files"] = listed(known.get("spark.files"), arguments.conf.absolute().as_uri())
        conf = arguments.conf.name
    else:
        os.environ.setdefault("PYSPARK_DRIVER_PYTHON", sys.executable)
    if arguments.ship_environment is not None and known["spark.master"].partition("[")[0] != "local":
        from alsolike.spark.environment import LAUNCHER, packed_environment

        archive, python = packed_environment(arguments.ship_environment), f"./{_ENVIRONMENT}/{LAUNCHER}"
        settings["spark.archives"] = listed(known.get("spark.archives"), f"{archive.as_uri()}#{_ENVIRONMENT}")
        settings["spark.pyspark.python"] = python
        settings["spark.pyspark.driver.python"] = python if driver_is_remote else sys.executable
    launcher, script = spark_home() / "bin/spark-submit", arguments.scripts / f"{arguments.job}.py"
    command = [str(launcher), *as_options(settings), *spark_options, str(script), conf, *_job_options(arguments)]
    if arguments.dry_run:
        print(shlex.join(map(redacted, command)))
    else:
        os.execv(launcher, command)


def _job_options(arguments: argparse.Namespace) -> list[str]:
    words = []
    for name in ["set", "as-of", "force", "verbose", *(name for options in OPTIONS.values() for name in options)]:
        if (given := getattr(arguments, name.replace("-", "_"))) is True:
            words.append(f"--{name}")
        elif given:
            words += [f"--{name}={value}" for value in (given if isinstance(given, list) else [given])]
    return words


if __name__ == "__main__":
    sys.exit(main())
