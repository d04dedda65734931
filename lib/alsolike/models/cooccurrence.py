from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from alsolike import clock
from alsolike.cooccurrence.pair_counts import most_similar, pair_margins, set_margins
from alsolike.cooccurrence.scopes import Kinds, Pairing, Scope
from alsolike.cooccurrence.term_weights import TermWeights
from alsolike.dataset.attribute_encoding import column_of, group_numbers
from alsolike.dataset.block import Block
from alsolike.dataset.confidence import HalfLife, Kind, Weigher
from alsolike.dataset.log import Log
from alsolike.dataset.names import require_name
from alsolike.kernels import similarity as formulas
from alsolike.kernels.jit import Array
from alsolike.kernels.pairs import UNCAPPED, Counting
from alsolike.kernels.similarity import Margins, Similarity
from alsolike.models.neighbour_model import NeighbourModel, NeighbourTable
from alsolike.models.space import Range, SearchSpace
from alsolike.scoring.goal import Goal, check_dated, check_kinds_count, check_kinds_occur
from alsolike.settings import OneOrMore, Settings

_FORMULAS = {"probability": formulas.PROBABILITY, "jaccard": formulas.JACCARD, "llr": formulas.LLR}
_MARGIN_POWERS = {"cosine": -0.5, "lift": -1.0}

SomeKinds = Annotated[Annotated[list[Kind], Field(min_length=1)] | None, OneOrMore]


class Mask(Settings):
    threshold: float = Field(0, ge=0)
    """The minimum log-likelihood ratio (LLR) of a pair."""
    top: int | None = Field(None, ge=1, le=100_000)
    """How many pairs each item keeps, taking those with the highest LLR."""


class Cross(Settings):
    trigger: SomeKinds = None
    """The kind, or kinds, of the trigger event. Defaults to all kinds."""
    result: SomeKinds = None
    """The kind, or kinds, of the event on the recommended item. Defaults to the target."""
    weight: float = Field(1, gt=0, le=1e6)
    """A multiplier for the scores from these pairs."""


class Cooccurrence(Scope, NeighbourModel):
    """Item-to-item co-occurrence: items that appear close together in the same users' histories."""

    type: Literal["cooccurrence"] = "cooccurrence"
    similarity: Literal["count", "probability", "cosine", "jaccard", "lift", "tfidf", "bm25", "llr"] = "llr"
    """The measure that turns a pair's count into its weight."""
    shrinkage: float = Field(0, ge=0, le=1e9)
    """The weight of a pair seen n times is multiplied by n / (n + `shrinkage`)."""
    min_support: int = Field(1, ge=1, le=10**9)
    """The minimum number of times that a pair must have been seen."""
    mask: Mask | None = None
    """Selects the pairs by log-likelihood ratio (LLR). `similarity` then gives their weights."""
    cross: Annotated[list[Cross], OneOrMore] = Field([], max_length=20)
    """Pairs from one kind of event to another; the scores of several add up. By default all kinds pair with all."""
    same: str | None = None
    """A column of `items`. Only items with the same value in it form pairs."""
    distance_decay: float = Field(1, gt=0, le=1)
    """A pair's count is multiplied by this once for each event between its two events."""
    pair_half_life: HalfLife = None
    """The half-life of a pair's count, by the age of the older of its two events."""
    per_user: int | None = Field(3, ge=1, le=1_000_000)
    """The most that one user can add to a pair's count, so that no single account can make a pair strong. `null`
    removes the cap."""

    tunable: ClassVar[SearchSpace] = {
        "window": Range(low=1, high=30),
        "similarity": ["llr", "cosine", "bm25", "probability"],
        "neighbours": Range(low=20, high=300),
        "history": Range(low=3, high=300),
    }

    @model_validator(mode="after")
    def _has_distances(self) -> Self:
        if self.distance_decay < 1 and self.counts_sets:
            raise ValueError(f"`distance_decay` needs a window of positions or of time, not `{self.window}`.")
        return self

    @property
    def grouped_by(self) -> str | None:
        return self.same

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        if self._for_log(log).needs_time or self.pair_half_life:
            check_dated(f"`{self.label}`", log, ", or use `window: all` or `basket`")
        for cross in self.cross:
            check_kinds_occur(f"{self.label}.cross", kinds := [*(cross.trigger or ()), *(cross.result or ())], log)
            check_kinds_count(f"{self.label}.cross", kinds, goal)
        if self.same:
            require_name(log.catalogue.names, self.same, "items", f"{self.label}.same")

    def most_pairs(self, log: Log) -> Array:
        per_event = 2 * self.window if isinstance(self.window, int) else self.longest
        return np.tile(log.summary.item_events * per_event, max(1, len(self.cross)))

    def neighbour_tables(self, log: Log, goal: Goal) -> list[NeighbourTable]:
        model, weigher = self._for_log(log), self.weigher(log, goal)
        kinds: list[tuple[Kinds, Kinds, float]] = [
            (cross.trigger, cross.result or goal.targets, cross.weight) for cross in self.cross
        ]
        return [model._link(log, weigher, *each) for each in kinds or [(None, None, 1.0)]]

    def _for_log(self, log: Log) -> Self:
        """A log without timestamps has no event order, so its default window is the whole history."""
        keeps_window = log.summary.dated or "window" in self.model_fields_set
        return self if keeps_window else self.model_copy(update={"window": "all"})

    def _link(self, log: Log, weigher: Weigher, triggers: Kinds, results: Kinds, weight: float) -> NeighbourTable:
        half_life = None if self.pair_half_life is None else float(clock.micros(self.pair_half_life))
        ageing = Weigher({}, 1.0, "ignore", half_life)
        cap = UNCAPPED if self.window == "all" or self.per_user is None else self.per_user
        multiply = self.similarity in ("tfidf", "bm25")
        by_shares = cap != UNCAPPED and self.counts_sets and not multiply
        counting = Counting(UNCAPPED if by_shares else cap, multiply, float(self.distance_decay))

        def pairing(block: Block) -> Pairing:
            paired = self.pairing(block.where(weigher.events(block) > 0), triggers, results)
            return paired.capped(cap) if by_shares else paired

        def by_age(block: Block) -> tuple[Array, Array]:
            return (ageing.events(block),) * 2

        decays = (half_life is not None or self.distance_decay < 1) and not counting.multiply
        margins, scales = Margins(np.empty(0), np.empty(0), 0.0), [np.ones(log.item_count)] * 2
        if self.mask or self.similarity in ("cosine", "jaccard", "lift", "llr"):
            if self.counts_sets:
                margins = set_margins(log, pairing, ageing.events if decays else None)
            else:
                margins = pair_margins(
                    log, lambda block: pairing(block).pair_slices(by_age if decays else None), counting
                )
        if power := _MARGIN_POWERS.get(self.similarity):
            scales = [np.maximum(side, 1e-15) ** power for side in margins[:2]]
            weight *= margins.total if self.similarity == "lift" else 1
        terms = None
        if counting.multiply:
            sides = [replace(weigher.only(kinds), half_life=half_life) for kinds in (triggers, results)]
            terms, scales = TermWeights.fit(log, sides, self.similarity == "bm25")

        def weigh(block: Block) -> Callable[[Block], tuple[Array, Array]] | None:
            return terms.of(block) if terms else by_age if decays else None

        similarity = self._similarity(log, margins, scales[0] * weight, scales[1])
        row_blocks = most_similar(
            log, lambda block: pairing(block).pair_slices(weigh(block)), counting, similarity, self.neighbours
        )
        return NeighbourTable(weigher.only(triggers), row_blocks)

    def _similarity(self, log: Log, margins: Margins, *scales: Array) -> Similarity:
        similarity = Similarity(
            _FORMULAS.get(self.similarity, formulas.SCALED),
            margins,
            scales[0].astype(np.float32),
            scales[1].astype(np.float32),
            float(self.shrinkage),
            self.min_support,
        )
        if self.mask:
            similarity = similarity._replace(least_llr=float(self.mask.threshold), top_llr=self.mask.top or 0)
        if self.same:
            values = column_of(log.catalogue.attributes, self.same, "items", "same")
            similarity = similarity._replace(groups=group_numbers(values))
        return similarity
