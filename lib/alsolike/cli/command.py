"""The `alsolike` command. Heavy modules load only once the arguments are known to be good."""

import argparse
import gc
import importlib
import logging
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from alsolike import clock
from alsolike.errors import InputError, input_error_in, redacted, root_cause

JOBS = {
    "run": "prepare, train, recommend and related on one Spark session",
    "check": "validate the config and the data, and describe the log, without training",
    "prepare": "read and clean the log, and fix as_of",
    "train": "fit the model on the prepared log",
    "recommend": "write each user's top k, and the popular list",
    "related": "write each item's top k, for each carousel",
    "evaluate": "score stored lists against the horizon that followed",
    "backtest": "fit and score several models at past cut-offs",
    "vectors": "write item vectors, and the derived tables that the config asks for",
    "tune": "search for the best settings, and write them as a config",
    "ratings": "compare predictors of explicit ratings, and predict given pairs",
    "report": "write an HTML page on the log, the models and some users' lists",
    "export": "copy the published lists and carousels to Redis or PostgreSQL",
    "rollback": "put back the tables as they were before the last publishing",
    "clean": "delete versions, models and lists that are older than `keep`",
    "erase": "remove some users from all that is stored, at once",
}
"""Each is a function of the same name in a module of the same name under `jobs`."""

OPTIONS: dict[str, dict[str, dict[str, Any]]] = {
    "evaluate": {"due": {"action": "store_true", "help": "score the newest lists whose horizon has ended by --as-of"}},
    "export": {
        "to": {"metavar": "URL", "help": "redis://... or postgresql://..., instead of the config's `export.to`"}
    },
    "rollback": {"table": {"metavar": "NAME", "help": "only this table"}},
    "clean": {"now": {"action": "store_true", "help": "keep only the current tables and the newest artifacts"}},
    "erase": {"user": {"nargs": "+", "action": "extend", "metavar": "ID", "required": True, "help": "whom to erase"}},
}
"""The options that only one job has, which its function takes by name."""
_WITHOUT_GUARDS = ["guards.users=0", "guards.events=0", "guards.tables=0", "guards.lists=0"]

_REMEDIES = {
    "OutOfMemoryError": "Raise spark.driver.memory, or on a cluster spark.executor.memory.",
    "No module named 'alsolike'": "Install alsolike in the executors' Python, or pass --ship-environment.",
    "No space left on device": "Free some disk, or point spark.local.dir at a larger one.",
}


def _add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("conf", type=Path, metavar="CONF", help="the YAML config")
    parser.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="override a key, as in model.rank=32"
    )


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    _add_config_arguments(parser)
    parser.add_argument("--as-of", metavar="TIME", help="use only events before this date or ISO time")
    parser.add_argument("--force", action="store_true", help="publish even if users or events have fallen sharply")
    parser.add_argument("--verbose", action="store_true", help="show Spark's own log and full stack traces")


def _add_serve_arguments(parser: argparse.ArgumentParser) -> None:
    _add_config_arguments(parser)
    parser.add_argument("--host", default="127.0.0.1", help="any address but loopback needs ALSOLIKE_TOKEN to be set")
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="0 takes a free one (default: 8000)")
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="processes that answer (default: 1)")
    parser.add_argument(
        "--poll", type=float, default=2, metavar="SECONDS", help="how often to look for a new run (default: 2)"
    )
    parser.add_argument("--stock", type=Path, metavar="FILE", help="JSON that is watched, and that PUT /stock writes")
    parser.add_argument("--verbose", action="store_true", help="show full stack traces")


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="alsolike", description="Recommendations from an event log, on Spark.")
    top.add_argument("--version", action="version", version=f"alsolike {version('alsolike')}")
    top.set_defaults(verbose=False, force=False)
    commands = top.add_subparsers(dest="job", required=True, metavar="JOB")
    for name, purpose in JOBS.items():
        job = commands.add_parser(name, help=purpose, description=purpose)
        add_job_arguments(job)
        for option, declaration in OPTIONS.get(name, {}).items():
            job.add_argument(f"--{option}", **declaration)
        job.set_defaults(command=_run_job)
    show = commands.add_parser("show", help="print a user's list and its reasons, or an item's carousels")
    add_job_arguments(show)
    subject = show.add_mutually_exclusive_group(required=True)
    subject.add_argument("--user", metavar="ID")
    subject.add_argument("--item", metavar="ID")
    show.set_defaults(command=_show)
    serve = commands.add_parser("serve", help="answer /recommend, /rank and /related over HTTP, from the latest run")
    _add_serve_arguments(serve)
    serve.set_defaults(command=_serve)
    demo = commands.add_parser("demo", help="run and evaluate on a generated log, and show some lists")
    demo.add_argument("folder", type=Path, nargs="?", default=Path("demo"), help="where to write (default: demo)")
    demo.set_defaults(command=_run_demo)
    init = commands.add_parser("init", help="look at a log, and write a starter config")
    init.add_argument("path", metavar="PATH", help="the log: a file, a folder or a glob")
    init.add_argument(
        "conf", type=Path, nargs="?", default=Path("conf.yaml"), help="what to write (default: conf.yaml)"
    )
    init.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="set a key, as in events.user=id"
    )
    init.add_argument("--verbose", action="store_true", help="show Spark's own log and full stack traces")
    init.set_defaults(command=_write_starter)
    search = commands.add_parser("search", help="print the items nearest to a sum of items and tokens")
    add_job_arguments(search)
    search.add_argument("--item", action="append", default=[], metavar="ID", help="an item to start from")
    search.add_argument("--plus", action="append", default=[], metavar="TOKEN", help="a word or column=value to add")
    search.add_argument(
        "--minus", action="append", default=[], metavar="TOKEN", help="a word or column=value to subtract"
    )
    search.set_defaults(command=lambda given: _run_job(given, items=given.item, plus=given.plus, minus=given.minus))
    jars = commands.add_parser("jars", help="fetch Delta's JARs into a folder, for a closed network")
    jars.add_argument("folder", type=Path)
    jars.set_defaults(command=_fetch_jars)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    return reporting_errors(lambda: _run_command(arguments), arguments.verbose)


def _run_command(arguments: argparse.Namespace) -> None:
    if arguments.command not in (_show, _serve) and not find_spec("pyspark"):
        raise InputError(
            f"`{arguments.job}` needs pyspark, and this Python has none, so only `serve` and `show` work here. "
            "For the jobs, run `pip install .` in alsolike's folder."
        )
    arguments.command(arguments)


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redacted(super().format(record))


def start_logging(verbose: bool) -> None:
    handler, logger = logging.StreamHandler(), logging.getLogger("alsolike")
    handler.setFormatter(_Redacting("%(asctime)s %(message)s", "%H:%M:%S"))
    logger.handlers = [handler]
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)


def reporting_errors(command: Callable[[], None], verbose: bool) -> int:
    """Runs the command with logging set up, and turns a failure into one message and an exit status."""
    start_logging(verbose)
    # The jobs give Spark Arrow's tables, and no pandas frames.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    try:
        command()
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if verbose:
            print(redacted(traceback.format_exc()), file=sys.stderr)
        print(f"alsolike: {redacted(_cause(error))}", file=sys.stderr)
        return 1
    return 0


def _cause(error: Exception) -> str:
    if message := input_error_in(error):
        return message
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if sign in str(error)), "--verbose shows the details.")
    return f"The job failed: {root_cause(error)}. {remedy}"


@contextmanager
def _importing() -> Iterator[None]:
    """Pauses the garbage collector. Imports leave no garbage, and it takes a quarter of the time to a config error."""
    known = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > known:
            gc.freeze()
        gc.enable()


def _run_job(arguments: argparse.Namespace, **options: object) -> None:
    with _importing():
        from alsolike.config.loading import load_config
        from alsolike.engine.query_logs import without_query_logs
        from alsolike.jobs.job import start_job

    config = load_config(arguments.conf, [*arguments.set, *_WITHOUT_GUARDS * arguments.force])
    as_of = None if arguments.as_of is None else clock.parse(arguments.as_of, config.timezone)
    if as_of is not None:
        clock.check_past(as_of)
    options |= {option: getattr(arguments, option) for option in OPTIONS.get(arguments.job, ())}
    package = "jobs" if arguments.job in JOBS else "cli"
    run_job = getattr(importlib.import_module(f"alsolike.{package}.{arguments.job}"), arguments.job)
    with without_query_logs(), start_job(arguments.job, config, as_of, arguments.verbose) as job:
        run_job(job, **options)


def _show(arguments: argparse.Namespace) -> None:
    with _importing():
        from alsolike.cli.show import show

    show(arguments.conf, arguments.set, arguments.as_of, arguments.user, arguments.item, arguments.verbose)


def _serve(arguments: argparse.Namespace) -> None:
    with _importing():
        from alsolike.cli.serve import serve

    serve(arguments)


def _run_demo(arguments: argparse.Namespace) -> None:
    from alsolike.cli.demo import AS_OF, write_demo

    _run_job(argparse.Namespace(**vars(arguments), conf=write_demo(arguments.folder), as_of=AS_OF, set=[]))


def _write_starter(arguments: argparse.Namespace) -> None:
    from alsolike.cli.init import init
    from alsolike.config.yaml_file import with_overrides
    from alsolike.engine.query_logs import without_query_logs

    given = with_overrides({"events": {"path": arguments.path}}, arguments.set)
    with without_query_logs():
        init(given, arguments.conf, arguments.verbose)


def _fetch_jars(arguments: argparse.Namespace) -> None:
    from alsolike.spark.jars import fetch
    from alsolike.spark.session import check_java

    check_java()
    fetch(arguments.folder, {})
