"""Ids in Spark's own expressions."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, FloatType, IntegralType, StringType

from alsolike.dataset.ids import ROUNDED_NUMBER, ROUNDED_REMEDY, WHOLE_NUMBER_AS_FLOAT


def checked_ids(frame: DataFrame, ids: Column, place: str) -> Column:
    """The column, made to raise on an id rounded to scientific notation, which would match nothing or too much."""
    if not isinstance(frame.select(ids).schema[0].dataType, StringType):
        return ids
    message = F.concat(F.lit(f"In {place}, the id '"), ids, F.lit(f"' {ROUNDED_REMEDY}"))
    return F.when(ids.rlike(ROUNDED_NUMBER), F.raise_error(message)).otherwise(ids)


def as_id_text(frame: DataFrame, column: Column) -> Column:
    """The text that `Ids` holds for each value, so 17850.0 is 17850 and 007 is not 7."""
    found = frame.select(column).schema[0].dataType
    if isinstance(found, FloatType | DoubleType):
        return F.when(column == column.try_cast("long"), column.try_cast("long").cast("string"))
    text = column.cast("string")
    return text if isinstance(found, IntegralType) else F.regexp_replace(text, WHOLE_NUMBER_AS_FLOAT, "$1")
