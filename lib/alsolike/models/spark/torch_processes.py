"""PyTorch's processes on the executors, through TorchDistributor. Each is handed its own part of the data."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import pyarrow as pa

from alsolike.dataset.matrix import RowBlock
from alsolike.engine.on_spark import OnSpark
from alsolike.engine.shards import Shards
from alsolike.engine.transport import is_local, unwrap
from alsolike.errors import InputError
from alsolike.kernels.sparse import stack

T = TypeVar("T")

_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_GPUS_PER_TASK = "spark.task.resource.gpu.amount"


def check_processes(shards: Shards[Any], processes: int, key: str) -> None:
    if not isinstance(shards, OnSpark):
        return
    spark = shards.spark
    # All processes must run at once, and Spark would wait ten minutes for more cores.
    if is_local(spark) and processes > (cores := spark.sparkContext.defaultParallelism):
        raise InputError(f"`{key}` is {processes}, and Spark has {cores} cores here. Lower it.")
    if spark.conf.get(_GPUS_PER_TASK, "1") != "1":
        raise InputError(f"Each of `{key}` takes one GPU. Set {_GPUS_PER_TASK} to 1, or leave it out.")


def in_processes(train: Callable[[RowBlock], T], parts: Shards[RowBlock]) -> T:
    """Trains on `parts` (from `partitioned`), and returns process 0's result. Without Spark, it runs right here."""
    if not isinstance(parts, OnSpark):
        return train(RowBlock(0, stack([row_block.rows for row_block in parts.collect()])))
    from pyspark.ml.torch.distributor import TorchDistributor

    processes, frame, local = parts.count or 1, parts.payloads(checksummed=False), is_local(parts.spark)
    has_gpus = not local and parts.spark.conf.get(_GPUS_PER_TASK, None) is not None
    distributor = TorchDistributor(processes, local_mode=False, use_gpu=has_gpus)
    # `run` would take the data through the driver. pyspark.ml's own estimators train in this way.
    return distributor._train_on_dataframe(
        _process, frame if processes > 1 else frame.repartition(1), train, local, os.environ.get(_VISIBLE_GPUS)
    )


def _process(train: Callable[[RowBlock], T], local: bool, drivers_gpus: str | None) -> T:
    if local:  # TorchDistributor hides the GPUs that Spark has not been told of
        os.environ.pop(_VISIBLE_GPUS, None)
        os.environ.update({} if drivers_gpus is None else {_VISIBLE_GPUS: drivers_gpus})
    from pyspark.ml.torch.distributor import SPARK_PARTITION_ARROW_DATA_FILE
    from torch import distributed

    with pa.memory_map(os.environ[SPARK_PARTITION_ARROW_DATA_FILE]) as file:
        (row_block,) = (unwrap(payload.as_buffer()) for payload in pa.ipc.open_stream(file).read_all()["parcel"])
    distributed.init_process_group("gloo")  # weights are merged once an epoch, so on the CPU
    result = train(row_block)
    distributed.destroy_process_group()
    return result
