"""The config section of `vectors` and `search`."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator
from pyspark.sql import DataFrame, SparkSession

from alsolike.data.columns import ITEM
from alsolike.settings import OneOrMore, Settings
from alsolike.store.lists import VectorSource
from alsolike.store.sources import Source
from alsolike.vectors.adjusting import Adjusting
from alsolike.vectors.groups import Grouping
from alsolike.vectors.likeness import Likeness
from alsolike.vectors.study import Study

RELATED = "related_id"


class OwnVectors(VectorSource):
    weight: float = Field(1, gt=0, le=1e6)
    """How much their cosine counts in that of the merged vectors."""

    key: ClassVar[str] = "vectors.own"


class ItemPairs(Source):
    item: str = ITEM
    """The column of item ids."""
    related: str = RELATED
    """The column of the other item's ids."""

    def read(self, spark: SparkSession) -> DataFrame:
        return self.read_ids(spark, {ITEM: "vectors.pairs.item", RELATED: "vectors.pairs.related"})


class Vectors(Study):
    own: Annotated[list[OwnVectors], OneOrMore] = Field([], max_length=10)
    """Tables of your own vectors, as of texts or images, which are merged with the learnt ones."""
    similar: int = Field(20, ge=0, le=1000)
    """How many nearest items of each are written to `similar_items`. With 0 there is no such table."""
    pairs: ItemPairs | None = None
    """A table of pairs of items, whose cosines are then written to `similarities`."""

    @model_validator(mode="after")
    def _has_some_vectors(self) -> Self:
        if not self.weight and not self.own:
            raise ValueError("`weight: 0` needs some `own` vectors.")
        return self

    @property
    def sources(self) -> list[Source | None]:
        return [*self.own, self.pairs]


VECTOR_SECTIONS: list[tuple[str, type[Settings], type[Settings]]] = [
    ("`vectors`", Vectors, Settings),
    ("Each of `vectors.own`, a source", OwnVectors, Source),
    ("`vectors.pairs`, a source", ItemPairs, Source),
    ("`vectors.adjust`", Adjusting, Settings),
    ("`vectors.groups`", Grouping, Settings),
    ("A carousel's `alike`", Likeness, Settings),
]
