"""From a log to item vectors, product groups and imputed values, each evaluated on held-out known values."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from alsolike.dataset.attribute_encoding import column_of, labels
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.names import is_among, require_name
from alsolike.embeddings import intrinsic
from alsolike.embeddings.groups import Grouping, agreement
from alsolike.embeddings.imputing import Attribute
from alsolike.embeddings.learning import EmbeddingSettings
from alsolike.embeddings.nearest import RECALL_AT, SAMPLE, Index, IndexSearch
from alsolike.embeddings.retrofitting import Retrofitting
from alsolike.embeddings.space import EmbeddingSpace, vocabulary_of
from alsolike.errors import InputError
from alsolike.kernels.hashing import draws
from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array
from alsolike.metrics.measures import Metric
from alsolike.models.embedding import Embedding
from alsolike.scoring.goal import Goal
from alsolike.settings import OneOrMore

_SEED = 8101


@dataclass
class EmbeddingResults:
    label: str
    space: EmbeddingSpace
    index: Index
    metrics: list[Metric] = field(default_factory=list)
    groups: Array | None = None
    """The first item of each item's group."""
    imputed: dict[str, tuple[Array, pa.Array]] = field(default_factory=dict)
    """By column: items, and their values as text."""

    def note(self, part: str, figures: intrinsic.Figures) -> None:
        for name, (value, count) in figures.items():
            self.metrics.append(Metric(self.label, name, 0, part, float(value), None, None, count))


class EmbeddingPipeline(IndexSearch, EmbeddingSettings):
    weight: float = Field(1, ge=0, le=1e6)
    """The weight of the learnt vectors when they are combined with those in `own`. With 0, none are learnt."""
    product: str | None = None
    """The column of `items` that names each listing's product, where that is known."""
    adjust: Retrofitting = Retrofitting()
    """Pulls together the vectors of one product's items, or of items that are bought one after another."""
    groups: Grouping | None = None
    """Set to `{}` to group the listings of the same product, and write the groups to `item_groups`."""
    impute: Annotated[list[str], OneOrMore] = Field([], max_length=50)
    """Columns of `items` whose missing values are imputed and written to `imputed`."""
    classes: Annotated[list[str], OneOrMore] = []
    """The columns of `impute` whose numbers are category codes, not amounts."""
    donors: int = Field(10, ge=1, le=200)
    """The number of nearest neighbours from which a value is imputed."""
    held_out: float = Field(0.1, ge=0, le=0.9)
    """The share of the known products, and of the known values in `impute`, that is held out for evaluation."""

    @model_validator(mode="after")
    def _has_products(self) -> Self:
        if self.adjust.products and not self.product:
            raise ValueError("`adjust.products` needs `product`, the column that names each item's product.")
        return self

    def run(self, log: Log, goal: Goal, own: Sequence[tuple[Array, float]] = ()) -> EmbeddingResults:
        """`own` holds the user's own vectors[items, any length], each with its weight."""
        table, names = log.catalogue.attributes, log.catalogue.names
        columns = list(dict.fromkeys(require_name(names, name, "items", "vectors.impute") for name in self.impute))
        hidden = dict.fromkeys(columns, draws(log.catalogue.ids.hashes, _SEED) < self.held_out)
        products, draw = None, np.ones(log.item_count)
        if self.product:
            name = require_name(names, self.product, "items", "vectors.product")
            distinct, products = Ids.encode(labels(column_of(table, name, "items", "vectors.product")))
            draw = np.append(draws(distinct.hashes, _SEED), 1)[products]
            hidden[name] = draw < self.held_out
        held = draw < self.held_out
        visible = None if products is None else np.where(held, -1, products)
        results = self._learn(_without_values(goal.for_fitting(log), hidden), goal, own, visible)
        if products is not None:
            results.note("all", intrinsic.within_products(results.space.vectors, np.where(held, products, -1)))
        if self.groups:
            self._group(results, self.groups, log, products, held, draw < self.held_out / 2)
        for name in columns:
            self._impute(results, log, name, hidden[name])
        return results

    def _learn(
        self, log: Log, goal: Goal, own: Sequence[tuple[Array, float]], products: Array | None
    ) -> EmbeddingResults:
        self.adjust.check(log, goal)
        learnt = self.embedding(log, goal) if self.weight else None
        parts = [(Embedding(vectors * log.known_items[:, None]), weight) for vectors, weight in own]
        parts = [(learnt, self.weight), *parts] if learnt else parts
        if not any(part.items.any() for part, _ in parts):
            raise InputError("No item has a vector. Lower `vectors.model.min_count`, or supply `vectors.own`.")
        vocabulary = vocabulary_of(log.catalogue, learnt, log.known_items)
        space = EmbeddingSpace.of(log.catalogue, vocabulary, parts)
        space = replace(space, vectors=self.adjust.adjusted(space.vectors, products, log, goal))
        index = self.index(space.vectors, np.flatnonzero(space.present))
        results = EmbeddingResults(f"vectors.{self.model_for(log).label if learnt else 'own'}", space, index)
        bags, active = vocabulary.bags(log.catalogue.attributes, log.item_count), log.summary.item_events > 0
        results.note("all", intrinsic.random_pair_cosine(space.vectors))
        results.note("all", intrinsic.to_metadata(space.vectors, bags, space.token_vectors, active))
        if index.lists is not None:
            results.note("index", {f"recall_at_{RECALL_AT}": (index.recall, SAMPLE)})
        return results

    def _group(
        self,
        results: EmbeddingResults,
        grouping: Grouping,
        log: Log,
        products: Array | None,
        held: Array,
        tuning: Array,
    ) -> None:
        items = results.index.among
        nearest = results.index.collected(log, items, grouping.neighbours).rows().moved(items, log.item_count)
        results.groups, threshold = grouping.groups(nearest, products, tuning)
        results.note("groups", {"threshold": (threshold, len(items))})
        if products is not None:
            found = agreement(results.groups, products, held & ~tuning if grouping.threshold is None else held)
            pairs = {"precision": found.grouped, "recall": found.true}
            results.note("groups", {name: (found.right / count, count) for name, count in pairs.items() if count})

    def _impute(self, results: EmbeddingResults, log: Log, name: str, hidden: Array) -> None:
        column = column_of(log.catalogue.attributes, name, "items", "vectors.impute")
        attribute = Attribute.of(column, is_among(name, self.classes))
        is_donor, space = attribute.known & ~hidden, results.space
        donors, queries = np.flatnonzero(space.present & is_donor), np.flatnonzero(space.present & ~is_donor)
        if not len(donors):
            raise InputError(f"`vectors.impute` cannot fill {name!r}: no item with a vector has a value there.")
        nearest = self.index(space.vectors, donors).collected(log, queries, self.donors)
        answered = nearest.items[:, 0] != NO_ITEM
        items, guesses = queries[answered], attribute.guesses(Ranked(nearest.items[answered], nearest.scores[answered]))
        evaluated = attribute.known[items]
        results.imputed[name] = items[~evaluated], attribute.text(guesses[~evaluated])
        if count := int(evaluated.sum()):
            errors = attribute.errors(items[evaluated], guesses[evaluated], donors)
            results.note(f"impute={name}", {metric: (value, count) for metric, value in errors.items()})


def _without_values(log: Log, hidden: dict[str, Array]) -> Log:
    """The log with nulls for the attribute values that each column's bool[items] marks."""
    if (table := log.catalogue.attributes) is None:
        return log
    for name, marked in hidden.items():
        blank = pc.take(table[name], pa.array(np.arange(len(table)), mask=marked))
        table = table.set_column(table.column_names.index(name), name, blank)
    return replace(log, catalogue=replace(log.catalogue, attributes=table))
