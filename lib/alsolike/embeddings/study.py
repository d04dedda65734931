"""From a log to vectors, groups and imputed values, each measured on known values that the model never saw."""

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
from alsolike.embeddings.adjusting import Adjusting
from alsolike.embeddings.groups import Grouping, agreement
from alsolike.embeddings.imputing import Attribute
from alsolike.embeddings.learning import Learner
from alsolike.embeddings.nearest import RECALL_AT, SAMPLE, Index, IndexSearch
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


class Study(IndexSearch, Learner):
    weight: float = Field(1, ge=0, le=1e6)
    """That of the learnt vectors beside your `own`. With 0, none are learnt."""
    product: str | None = None
    """The column of `items` that names each listing's product, where that is known."""
    adjust: Adjusting = Adjusting()
    """Moves the items of one product, or those bought after one another, together."""
    groups: Grouping | None = None
    """With `{}`, listings of the same product are written to `item_groups`."""
    impute: Annotated[list[str], OneOrMore] = Field([], max_length=50)
    """Columns of `items` whose missing values are written to `imputed`."""
    classes: Annotated[list[str], OneOrMore] = []
    """Those of them whose numbers are codes, not amounts."""
    donors: int = Field(10, ge=1, le=200)
    """From how many neighbours a value is imputed."""
    held_out: float = Field(0.1, ge=0, le=0.9)
    """The share of known products, and of the known values of `impute`, that is hidden to measure on."""

    @model_validator(mode="after")
    def _has_products(self) -> Self:
        if self.adjust.products and not self.product:
            raise ValueError("`adjust.products` needs `product`, the column that names them.")
        return self

    def run(self, log: Log, goal: Goal, own: Sequence[tuple[Array, float]] = ()) -> EmbeddingResults:
        """`own` are vectors[items, any length] with their weights."""
        table, names = log.catalogue.attributes, log.catalogue.names
        columns = list(dict.fromkeys(require_name(names, name, "items", "vectors.impute") for name in self.impute))
        hidden = dict.fromkeys(columns, draws(log.catalogue.ids.hashes, _SEED) < self.held_out)
        products, luck = None, np.ones(log.item_count)
        if self.product:
            name = require_name(names, self.product, "items", "vectors.product")
            distinct, products = Ids.encode(labels(column_of(table, name, "items", "vectors.product")))
            luck = np.append(draws(distinct.hashes, _SEED), 1)[products]
            hidden[name] = luck < self.held_out
        held = luck < self.held_out
        shown = None if products is None else np.where(held, -1, products)
        outcome = self._learn(_blanked(goal.for_fitting(log), hidden), goal, own, shown)
        if products is not None:
            outcome.note("all", intrinsic.within_products(outcome.space.vectors, np.where(held, products, -1)))
        if self.groups:
            self._group(outcome, self.groups, log, products, held, luck < self.held_out / 2)
        for name in columns:
            self._impute(outcome, log, name, hidden[name])
        return outcome

    def _learn(
        self, log: Log, goal: Goal, own: Sequence[tuple[Array, float]], products: Array | None
    ) -> EmbeddingResults:
        self.adjust.check(log, goal)
        learnt = self.embedding(log, goal) if self.weight else None
        parts = [(Embedding(vectors * log.known_items[:, None]), weight) for vectors, weight in own]
        parts = [(learnt, self.weight), *parts] if learnt else parts
        if not any(part.items.any() for part, _ in parts):
            raise InputError("No item has a vector. Lower `vectors.model.min_count`, or bring your `vectors.own`.")
        vocabulary = vocabulary_of(log.catalogue, learnt, log.known_items)
        space = EmbeddingSpace.of(log.catalogue, vocabulary, parts)
        space = replace(space, vectors=self.adjust.adjusted(space.vectors, products, log, goal))
        index = self.index(space.vectors, np.flatnonzero(space.present))
        outcome = EmbeddingResults(f"vectors.{self.model_for(log).label if learnt else 'own'}", space, index)
        bags, active = vocabulary.bags(log.catalogue.attributes, log.item_count), log.summary.item_events > 0
        outcome.note("all", intrinsic.between_any(space.vectors))
        outcome.note("all", intrinsic.to_metadata(space.vectors, bags, space.token_vectors, active))
        if index.lists is not None:
            outcome.note("index", {f"recall_at_{RECALL_AT}": (index.recall, SAMPLE)})
        return outcome

    def _group(
        self,
        outcome: EmbeddingResults,
        grouping: Grouping,
        log: Log,
        products: Array | None,
        held: Array,
        tuning: Array,
    ) -> None:
        items = outcome.index.among
        nearest = outcome.index.collected(log, items, grouping.neighbours).rows().moved(items, log.item_count)
        outcome.groups, threshold = grouping.groups(nearest, products, tuning)
        outcome.note("groups", {"threshold": (threshold, len(items))})
        if products is not None:
            found = agreement(outcome.groups, products, held & ~tuning if grouping.threshold is None else held)
            pairs = {"precision": found.grouped, "recall": found.true}
            outcome.note("groups", {name: (found.right / count, count) for name, count in pairs.items() if count})

    def _impute(self, outcome: EmbeddingResults, log: Log, name: str, hidden: Array) -> None:
        column = column_of(log.catalogue.attributes, name, "items", "vectors.impute")
        attribute = Attribute.of(column, is_among(name, self.classes))
        is_donor, space = attribute.known & ~hidden, outcome.space
        donors, wanting = np.flatnonzero(space.present & is_donor), np.flatnonzero(space.present & ~is_donor)
        if not len(donors):
            raise InputError(f"No item that has a vector has a value of {name!r}, so `vectors.impute` finds none.")
        nearest = self.index(space.vectors, donors).collected(log, wanting, self.donors)
        answered = nearest.items[:, 0] != NO_ITEM
        items, guesses = wanting[answered], attribute.guesses(Ranked(nearest.items[answered], nearest.scores[answered]))
        evaluated = attribute.known[items]
        outcome.imputed[name] = items[~evaluated], attribute.text(guesses[~evaluated])
        if count := int(evaluated.sum()):
            errors = attribute.errors(items[evaluated], guesses[evaluated], donors)
            outcome.note(f"impute={name}", {metric: (value, count) for metric, value in errors.items()})


def _blanked(log: Log, hidden: dict[str, Array]) -> Log:
    """Without the values marked in each column's bool[items]."""
    if (table := log.catalogue.attributes) is None:
        return log
    for name, marked in hidden.items():
        blank = pc.take(table[name], pa.array(np.arange(len(table)), mask=marked))
        table = table.set_column(table.column_names.index(name), name, blank)
    return replace(log, catalogue=replace(log.catalogue, attributes=table))
