"""MLflow's own tools give a registered model's lists."""

import os

import mlflow
import requests
from processes import environment, free_port, is_open, running, wait_for
from pyspark.sql import functions as F

from alsolike import online
from helpers import random_events, write_events


def test_spark_udf_and_mlflow_models_serve(project, spark):
    write_events(project, random_events(2), mlflow={"register_as": "served"})
    project.run("run")
    table, visitor = project.lists(), [row.item_id for row in online.load(project.output).recommend(history=[1, 5])]

    udf = mlflow.pyfunc.spark_udf(spark, "models:/served/1", params={"k": 3})
    users = spark.createDataFrame([(user,) for user in table], "user_id long")
    listed = users.select("user_id", udf(F.struct("user_id"))["item_ids"]).collect()
    assert dict(listed) == {user: items[:3] for user, items in table.items()}

    command = ["mlflow", "models", "serve", "-m", "models:/served/1", "--env-manager", "local", "--host", "127.0.0.1"]
    variables = environment(MLFLOW_TRACKING_URI=os.environ["MLFLOW_TRACKING_URI"], MLFLOW_DISABLE_TELEMETRY="true")
    with running([*command, "--port", port := free_port()], project.folder / "serve.log", variables):
        wait_for(lambda: is_open(port))
        for body, expected in [
            ({"dataframe_records": [{"user_id": 3}, {"history": [1, 5]}]}, [table[3], visitor]),
            ({"dataframe_split": {"columns": ["user_id"], "data": [["4"], [3]]}}, [table[4], table[3]]),
            ({"inputs": {"user_id": [3, 4]}, "params": {"k": 2}}, [table[3][:2], table[4][:2]]),
            ({"inputs": {"history": [1, 5]}}, [visitor]),
            ({"inputs": [{"user_id": 3}, {"history": [1, 5]}]}, [table[3], visitor]),
            ({"instances": [{"user_id": 3}, {"user_id": 4}]}, [table[3], table[4]]),
            ({"instances": [{"history": [1, 5]}, {"history": [1, 5]}]}, [visitor, visitor]),
        ]:
            answer = requests.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=120)
            assert answer.ok, answer.text
            assert [row["item_ids"] for row in answer.json()["predictions"]] == expected, body
        refusal = requests.post(f"http://127.0.0.1:{port}/invocations", json={"inputs": {"user_id": 1.5}}, timeout=120)
        assert refusal.status_code == 400
        assert "an id is text or a whole number" in refusal.text
