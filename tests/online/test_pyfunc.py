import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from alsolike import InputError, online
from alsolike.io.mlflow_model import MlflowModel
from alsolike.io.tracking import MODEL_TAG, Tracker, Tracking
from helpers import mlflow_run, random_events, write_events

USER = "customer-7"
WITHOUT_SPARK = """
import json, sys
sys.modules["pyspark"] = None  # MLflow imports it wherever it is installed
import mlflow
users, *uris = json.loads(sys.argv[1])
print(json.dumps([mlflow.pyfunc.load_model(uri).predict({"user_id": users})["item_ids"].tolist() for uri in uris]))
"""


def lists_for(model, given, **params):
    return model.predict(given, params)["item_ids"].tolist()


def test_a_registered_model_from_its_run_to_its_deletion(project, caplog):
    events = random_events(2)
    events = events.set_column(0, "user_id", [[f"customer-{user}" for user in events["user_id"].to_pylist()]])
    write_events(project, events, mlflow={"register_as": "pyfunc"})
    (project.folder / "uv.lock").write_text("")
    (project.folder / "pyproject.toml").write_text("")
    run = mlflow_run(project.run("run")).info.run_id
    table = project.lists()
    mlflow.MlflowClient().set_registered_model_alias("pyfunc", "champion", "1")

    arguments = json.dumps([list(table), "models:/pyfunc/1", "models:/pyfunc@champion", f"runs:/{run}/model"])
    variables = os.environ | {"PATH": "", "JAVA_HOME": ""}
    done = subprocess.run([sys.executable, "-c", WITHOUT_SPARK, arguments], env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout) == [list(table.values())] * 3

    signature = mlflow.models.get_model_info("models:/pyfunc/1").signature
    assert signature.inputs.optional_input_names() == ["user_id", "history", "exclude"]
    assert repr(signature.outputs.input_dict()["item_ids"].type) == "Array(long)"
    files = {
        path.name: path.read_text() for path in Path(mlflow.artifacts.download_artifacts("models:/pyfunc/1")).iterdir()
    }
    assert "alsolike" in files["requirements.txt"]
    assert "uv.lock" not in files
    assert "customer" not in str(files)

    model = mlflow.pyfunc.load_model("models:/pyfunc/1", model_config={"poll_seconds": 0})
    idle = mlflow.pyfunc.load_model("models:/pyfunc/1", model_config={"poll_seconds": 3600})
    published = project.table("recommendations").to_pandas().sort_values("rank").query("user_id == @USER")
    expected = [*(published[column].tolist() for column in ("item_id", "score", "source")), True]
    assert model.predict({"user_id": USER}).to_numpy().tolist() == [expected]
    assert list(model.predict({"user_id": USER})) == signature.outputs.input_names()

    project.run("train", "--set", "model=popular")
    deleted = mlflow.pyfunc.load_model("models:/pyfunc/2", model_config={"poll_seconds": 0})
    assert deleted.predict({"user_id": USER}).loc[0, ["sources", "known_user"]].tolist() == [["popular"] * 10, True]

    project.run("erase", "--user", USER)
    assert model.predict({"user_id": [USER, "customer-8"]})["known_user"].tolist() == [False, True]
    assert lists_for(model, {"user_id": "customer-8"}) == [table["customer-8"]]
    assert idle.predict({"user_id": USER})["known_user"].item()

    shutil.rmtree(max(project.output.glob("_alsolike/models/*")))
    with pytest.raises(InputError, match=r"is gone.*keep\.models"):
        mlflow.pyfunc.load_model("models:/pyfunc/2")
    assert deleted.predict({"user_id": USER}).loc[0, ["sources", "known_user"]].tolist() == [["popular"] * 10, False]
    assert "Keeping the model that was loaded" in caplog.text


def test_every_form_of_input_on_a_model_that_is_only_trained(project):
    write_events(project, random_events(2), mlflow={"register_as": "trained"}, id_types={"item": "string"})
    project.run("prepare")
    project.run("train")
    moved = project.output.rename(project.folder / "moved")
    model = mlflow.pyfunc.load_model("models:/trained/1", model_config={"output": str(moved)})
    direct = online.load(moved, model=next(moved.glob("_alsolike/models/*")).name)

    def listed(*arguments, **more):
        return [str(row.item_id) for row in direct.recommend(*arguments, **more)]

    first, second, popular, visitor, both = listed(3), listed(4), listed(), listed(None, [1, 5]), listed(3, [2, 4])
    assert len({tuple(each) for each in (first, second, popular, visitor, both)}) == 5
    for given, expected in [
        (pd.DataFrame({"user_id": [4, 3, 999]}), [second, first, popular]),
        (pd.DataFrame({"user_id": np.array([3], np.int32)}), [first]),
        (pd.DataFrame({"user_id": pd.array([3, None], "Int64")}), [first, popular]),
        (pd.DataFrame({"user_id": ["3", "nobody", None]}), [first, popular, popular]),
        (pd.DataFrame({"history": [np.array([1, 5]), [], None]}), [visitor, popular, popular]),
        (pd.DataFrame({"user_id": []}), []),
        ({"user_id": 3}, [first]),
        ({"history": [1, 5]}, [visitor]),
        ({"history": [None, [1, 5]]}, [popular, visitor]),
        ({"history": [{"item_id": 1}, {"item_id": 5}]}, [visitor]),
        ({"user_id": 3, "history": ["2", "4"]}, [both]),
        ({"user_id": [3, None], "history": [[2, 4], [1, 5]]}, [both, visitor]),
        ([{"user_id": 3}, {"history": [1, {"item_id": 5}, "new"]}], [first, visitor]),
        ({"user_id": 3, "exclude": first[:2]}, [listed(3, exclude=first[:2])]),
    ]:
        assert lists_for(model, given) == expected, given
    assert lists_for(model, {"user_id": 3}, k=2) == [first[:2]]
    assert model.predict(pd.DataFrame({"user_id": [3, 4]}, index=[9, 2])).index.tolist() == [9, 2]
    for given, params, message in [
        ({"user": 3}, {}, "needs a column `user_id`"),
        ({"user_id": [3, 4], "history": [[1]]}, {}, "of the same length"),
        ({"user_id": 3.5}, {}, "an id is text or a whole number"),
        ({"user_id": 3}, {"k": 0}, "`k`"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(given, params)


@pytest.mark.parametrize(
    ("output", "stored"),
    [("s3a://me:hidden@shop/out", "s3a://***@shop/out"), ("abfss://shop@lake/out", "abfss://shop@lake/out")],
)
def test_mlflow_gets_the_address_without_credentials(output, stored, tmp_path):
    MlflowModel(output, "name", "long").save(str(tmp_path))
    assert mlflow.models.Model.load(tmp_path).flavors["python_function"]["config"]["output"] == stored


def test_a_model_that_cannot_be_described_is_still_registered(project, monkeypatch, caplog):
    monkeypatch.setattr("mlflow.pyfunc.save_model", None)
    tracker = Tracker(Tracking(register_as="undescribed"), "train", "run", {})
    tracker.model, tracker.tags[MODEL_TAG] = MlflowModel("out", "name", "long"), "folder"
    tracker.finish(True)
    assert "will not be able to load" in caplog.text
    assert tracker.model_of("models:/undescribed/1") == "folder"
