import json
import os
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from hypothesis import settings

from alsolike.cli import main
from alsolike.spark.session import start_spark

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder / 'mlflow.db'}"
    return start_spark({"spark.master": "local[2]", "spark.sql.warehouse.dir": str(folder / "warehouse")})


@pytest.fixture
def public_logs():
    folder = Path(os.environ.get("ALSOLIKE_PUBLIC_LOGS") or Path(__file__).parents[2] / "shared/data")
    if not folder.is_dir():
        pytest.skip("the public logs are absent: set ALSOLIKE_PUBLIC_LOGS to their folder")
    return folder


class Project:
    """A user's folder, with a config, on which jobs run as the command runs them."""

    def __init__(self, folder, capsys):
        self.folder, self.output, self._capsys = folder, folder / "out", capsys

    def configure(self, **config):
        """With a quick model, unless one is named."""
        config = {"output": str(self.output), "model": "cooccurrence", **config}
        (self.folder / "conf.yaml").write_text(json.dumps(config))

    def run(self, job, *options):
        status = main([job, str(self.folder / "conf.yaml"), *options])
        printed = self._capsys.readouterr()
        assert status == 0, printed.err
        return printed.out + printed.err

    def refusal(self, job, *options, writes=False):
        """The message of a job that must fail, and leave the output as it was."""
        before = self._files()
        assert main([job, str(self.folder / "conf.yaml"), *options]) == 1
        printed = self._capsys.readouterr().err
        assert "Traceback" not in printed
        assert "\tat " not in printed
        assert writes or self._files() == before
        (message,) = (line for line in printed.splitlines() if line.startswith("alsolike: "))
        return message

    def table(self, name):
        """Through another Delta reader."""
        return pa.Table.from_pylist(DeltaTable(self.output / name).to_pyarrow_table(engine="datafusion").to_pylist())

    def lists(self):
        found = {}
        for row in sorted(self.table("recommendations").to_pylist(), key=lambda row: row["rank"]):
            found.setdefault(row["user_id"], []).append(row["item_id"])
            assert row["rank"] == len(found[row["user_id"]])
        return found

    def metrics(self):
        return {(row["model"], row["slice"], row["metric"]): row for row in self.table("metrics").to_pylist()}

    def _files(self):
        return {path: path.stat().st_mtime_ns for path in self.output.rglob("*") if path.is_file()}


@pytest.fixture
def project(spark, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, capsys)
