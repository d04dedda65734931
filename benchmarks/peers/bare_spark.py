"""The least that any Spark job does: start, read the CSV files, and write one Delta table. bare_spark.py FOLDER"""

import sys

from pyspark.sql import SparkSession

from alsolike.spark.jars import delta_jars

settings = {
    "spark.jars": ",".join(map(str, delta_jars({}))),
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.ui.enabled": "false",
}
spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
spark.read.csv(sys.argv[1], header=True, escape='"').write.format("delta").save("table")
