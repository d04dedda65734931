"""ALS by pyspark.ml's solver."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyspark.ml.recommendation import ALS

from alsolike.dataset.matrix import RowBlock
from alsolike.engine.checkpoints import enable_checkpoints
from alsolike.engine.on_spark import on_spark
from alsolike.engine.shards import Shards
from alsolike.errors import InputError
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import row_numbers

if TYPE_CHECKING:
    from alsolike.models.als import Als

_MAX_ITERATIONS_WITHOUT_CHECKPOINTS = 10


def item_vectors(als: "Als", by_user: Shards[RowBlock], items: int) -> Array:
    def entries(row_block: RowBlock) -> pa.RecordBatch:
        users = row_numbers(row_block.rows.offsets) + np.int32(row_block.first)
        return pa.record_batch([users, row_block.rows.columns, row_block.rows.values], ["user", "item", "rating"])

    if not enable_checkpoints(on_spark(by_user).spark) and als.iterations > _MAX_ITERATIONS_WITHOUT_CHECKPOINTS:
        raise InputError(
            f"On a cluster, over {_MAX_ITERATIONS_WITHOUT_CHECKPOINTS} iterations of `solver: mllib` need checkpoints. "
            "Call spark.sparkContext.setCheckpointDir with a folder that all executors see."
        )
    solver = ALS(rank=als.rank, maxIter=als.iterations, regParam=als.regularisation, seed=als.seed)
    solver.setParams(implicitPrefs=True, alpha=als.alpha, checkpointInterval=5)
    fitted = solver.fit(on_spark(by_user).to_frame(entries, "user int, item int, rating float"))
    found = fitted.itemFactors.toArrow()
    vectors = np.zeros((items, als.rank), np.float32)
    vectors[found["id"].to_numpy()] = found["features"].combine_chunks().flatten().to_numpy().reshape(-1, als.rank)
    return vectors
