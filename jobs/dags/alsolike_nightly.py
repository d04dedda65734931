"""One Airflow DAG for each config in ALSOLIKE_CONF. It imports nothing of alsolike. See docs/reference/airflow.md."""

import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import yaml
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, BaseHook, Param
from airflow.timetables.interval import CronDataIntervalTimetable

SCRIPTS = Path(os.environ.get("ALSOLIKE_SCRIPTS") or Path(__file__).resolve().parents[1])
CONNECTION = os.environ.get("ALSOLIKE_CONNECTION", "spark_default")
SCHEDULE = os.environ.get("ALSOLIKE_SCHEDULE", "0 0 * * *")
DEPLOY_MODE = os.environ.get("ALSOLIKE_DEPLOY_MODE", "client")
RETRIES = int(os.environ.get("ALSOLIKE_RETRIES", "2"))
RETRY_DELAY = timedelta(seconds=int(os.environ.get("ALSOLIKE_RETRY_SECONDS", "600")))

# A manual run may have no data interval. `run_after` is the same in each of its tasks and retries.
AS_OF = "{{ params.as_of or (dag_run.data_interval_end or dag_run.run_after).isoformat() }}"

# The job applies the config's other settings itself, which keeps credentials out of Airflow's log and pages.
_FOR_THE_LAUNCHER = re.compile(r"spark\.(driver|executor|jars|archives|pyspark|yarn|kubernetes)\b")
_MAY_BE_SECRET = re.compile(r"password|secret|token|credential|key\b|://\S*@", re.IGNORECASE)


class AlsolikeJob(SparkSubmitOperator):
    def execute(self, context: Any) -> None:
        BaseHook.get_connection(CONNECTION)  # without one, the operator would submit to YARN
        if context["params"]["force"]:
            self.application_args = [*self.application_args, "--force"]
        super().execute(context)


def launch_settings(config: dict[str, Any]) -> dict[str, str]:
    given = {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in config.items()}
    settings = {
        key: value
        for key, value in given.items()
        if _FOR_THE_LAUNCHER.match(key) and not _MAY_BE_SECRET.search(f"{key}={value}")
    }
    if folder := os.environ.get("ALSOLIKE_JARS"):
        jars = [settings.get("spark.jars"), *(jar.as_uri() for jar in sorted(Path(folder).resolve().glob("*.jar")))]
        settings["spark.jars"] = ",".join(filter(None, jars))
    return settings


def nightly(conf: Path) -> DAG:
    config, is_remote = yaml.safe_load(conf.read_bytes()), DEPLOY_MODE == "cluster"

    def job(name: str, *options: str) -> AlsolikeJob:
        return AlsolikeJob(
            task_id=name,
            name=f"alsolike {name}",
            conn_id=CONNECTION,
            deploy_mode=DEPLOY_MODE,
            application=str(SCRIPTS / f"{name}.py"),
            application_args=[conf.name if is_remote else str(conf), f"--as-of={AS_OF}", *options],
            conf=launch_settings(config.get("spark") or {}),
            files=str(conf) if is_remote else None,
            max_active_tis_per_dag=1,  # also across backfills, which have a limit on runs of their own
        )

    with DAG(
        "alsolike_" + re.sub(r"[^\w.-]", "_", conf.stem),
        schedule=CronDataIntervalTimetable(SCHEDULE, config.get("timezone", "UTC")),
        start_date=datetime(2000, 1, 1, tzinfo=UTC),
        catchup=False,
        max_active_runs=1,
        max_active_tasks=1,
        default_args={"retries": RETRIES, "retry_delay": RETRY_DELAY},
        params={
            "as_of": Param(None, type=["null", "string"], description="Instead of the data interval's end"),
            "force": Param(False, type="boolean", description="Publish even if users or events have fallen sharply"),
        },
        tags=["alsolike"],
    ) as dag:
        prepare, train = job("prepare"), job("train")
        publishing = [job(name) for name in ["recommend", *["related"] * bool(config.get("related"))]]
        prepare >> train >> publishing
        if (config.get("export") or {}).get("to"):  # the job reads the URL itself, so Airflow never shows it
            publishing >> job("export")
        prepare >> job("evaluate", "--due")
    return dag


_by_output: dict[str, Path] = {}
_by_name: dict[str, Path] = {}
for _conf in (Path(path).resolve() for path in os.environ.get("ALSOLIKE_CONF", "").split(os.pathsep) if path):
    _output = str(yaml.safe_load(_conf.read_bytes())["output"]).rstrip("/")
    if _by_output.setdefault(_output, _conf) != _conf:
        raise ValueError(f"{_conf} and {_by_output[_output]} have the same `output`. Give each its own.")
    if _by_name.setdefault(nightly(_conf).dag_id, _conf) != _conf:
        raise ValueError(f"{_conf} has the same name as another config, and so would its DAG. Rename it.")
