"""A checkpoint folder for pyspark.ml, whose long lineages would otherwise overflow the stack and kill the session."""

import tempfile

from pyspark import SparkFiles
from pyspark.sql import SparkSession

from alsolike.engine.transport import is_local

FOLDER_SETTING = "alsolike.checkpoints"
"""A job names a folder under its `output` here, and deletes it when it ends."""


def enable_checkpoints(spark: SparkSession) -> bool:
    """Returns False if the session has no checkpoint folder, and no folder is known that all executors can reach."""
    context = spark.sparkContext
    if is_local(spark):
        if not context.getCheckpointDir():
            context.setCheckpointDir("file://" + tempfile.mkdtemp(dir=SparkFiles.getRootDirectory()))
    elif folder := spark.conf.get(FOLDER_SETTING, None):
        context.setCheckpointDir(folder)
    return bool(context.getCheckpointDir())
