"""The public tables' names in a catalog. They are external tables, so their files stay under `output`."""

from pyspark.sql import SparkSession

from alsolike.errors import InputError
from alsolike.io.files import Files


def is_registered(spark: SparkSession, name: str, path: str) -> bool:
    """Refuses a name that stands for anything else, or that cannot be made."""
    database = name.rpartition(".")[0]
    if not spark.catalog.databaseExists(database):
        raise InputError(f"The catalog has no database {database!r}. Create it, or change `catalog` in the config.")
    if not spark.catalog.tableExists(name):
        return False
    # Delta's parser takes no parameter here, so the name goes in quotes.
    quoted = ".".join(f"`{part.replace('`', '``')}`" for part in name.split("."))
    described = spark.sql(f"DESCRIBE TABLE EXTENDED {quoted}").collect()
    places = [row["data_type"] for row in described if row["col_name"] == "Location"]
    if not places or Files(spark).absolute(places[-1]) != path:
        raise InputError(f"The catalog's {name} is another table than {path}. Rename it, or choose another `catalog`.")
    return True


def register(spark: SparkSession, name: str, path: str) -> None:
    if is_registered(spark, name, path):
        spark.catalog.refreshTable(name)
    else:
        spark.catalog.createTable(name, path, "delta")
