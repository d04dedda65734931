"""Word2vec on sequences of items: Prod2Vec, CBOW and Meta-Prod2Vec."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, model_validator

from alsolike.cooccurrence.scopes import Scope
from alsolike.dataset.attribute_encoding import column_of, group_numbers
from alsolike.dataset.block import Block
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import RowBlock
from alsolike.dataset.names import is_among, require_name
from alsolike.dataset.vocabulary import Metadata, Vocabulary
from alsolike.errors import InputError
from alsolike.kernels.dot_products import unit, weighted_means
from alsolike.kernels.hashing import hashed_vectors
from alsolike.kernels.jit import Array
from alsolike.kernels.noise import AliasSampler
from alsolike.kernels.skip_gram import StepBuffers, Windows, train_windows
from alsolike.kernels.sparse import CsrMatrix, positions_in, row_numbers
from alsolike.models.embedding import Embedding, SgdModel
from alsolike.models.sgd import Round, partitioned
from alsolike.models.space import Range, SearchSpace
from alsolike.scoring.goal import Goal, check_dated
from alsolike.scoring.pooled import MeanOfItems, PooledFactors, with_column
from alsolike.settings import Duration

_LAST_RATE = 0.004  # the final learning rate, as a share of the initial one
_EVALRS: dict[str, Any] = {"rank": 300, "window": 40, "min_count": 2, "epochs": 10, "history": 40, "sample": True}
_EVALRS |= {"scoring": "cosine", "confidence": {"half_life": "none"}}


@dataclass(frozen=True)
class _Weights:
    """Rows are all items, with zeros for those that have no vector."""

    inputs: Embedding
    outputs: Array
    log_noise: Array


class Prod2Vec(SgdModel):
    """Skip-gram with negative sampling, where a user's history is a sentence and its items are the words."""

    type: Literal["prod2vec"] = "prod2vec"
    sequences: Literal["history", "session", "basket"] = "history"
    """What counts as a sentence: a user's whole history, a session or a basket. Long ones are not truncated."""
    session_gap: Duration = timedelta(minutes=30)
    """The pause that ends a session."""
    window: int = Field(5, ge=1, le=1000)
    """The maximum context window. For each event, the number of positions on either side is drawn from 1 to this."""
    negatives: int = Field(5, ge=1, le=1000)
    """The number of negative samples for each window."""
    exponent: float = Field(0.75, ge=-2, le=2)
    """Negatives are sampled in proportion to an item's count to this power. Below 0, rare items are favoured."""
    subsample: float = Field(1e-3, ge=0, le=1)
    """Word2vec's subsampling threshold t. If an item has the share f of all events, each is kept with probability
    √(t/f) + t/f. 0 keeps all events."""
    min_count: int = Field(5, ge=1)
    """Items with fewer events than this are left out of training."""
    learning_rate: float = Field(0.025, gt=0, le=1e6)
    """The initial learning rate, which decays linearly to nearly 0."""
    scoring: Literal["cosine", "probability"] = "probability"
    """Items are ranked by their `probability` of occurring near the user's items, or by their `cosine` to them."""
    sample: bool = False
    """Whether a user's `history` items are a random sample of their items, instead of the latest."""

    pooled: ClassVar[bool] = False
    tunable: ClassVar[SearchSpace] = {
        "window": [3, 5, 10, 20],
        "exponent": Range(low=-0.5, high=1.0, log=False),
        "scoring": ["cosine", "probability"],
    }

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        if self.sequences == "session":
            check_dated(f"`{self.label}.sequences: session`", log)

    def check_size(self, log: Log, goal: Goal) -> None:
        self.check_rows(f"{log.item_count:,} items", log.item_count, goal)

    def embed(self, log: Log, goal: Goal) -> Embedding:
        return self._learn(log, goal).inputs

    def fit(self, log: Log, goal: Goal) -> PooledFactors:
        learnt, weigher = self._learn(log, goal), self.weigher(log, goal)
        inputs, mean = learnt.inputs.items, MeanOfItems(self.history, self.sample, self.scoring == "cosine")
        if mean.cosine:
            return PooledFactors.among(unit(inputs), None, weigher, mean)
        # At the optimum, input · output is ln P(item | context) - ln noise(item), up to a constant.
        vectors = with_column(learnt.outputs, learnt.log_noise * inputs.any(axis=1))
        return PooledFactors.among(vectors, with_column(inputs, 1), weigher, mean)

    def _metadata(self, log: Log, trained: Array) -> tuple[Vocabulary, float, Array]:
        """The vocabulary, the weight of the metadata terms, and each item's group for negative sampling."""
        return Metadata().vocabulary(None, [], trained), 0.0, np.zeros(log.item_count, np.int32)

    def _learn(self, log: Log, goal: Goal) -> _Weights:
        weigher = self.training_weigher(log, goal)
        counts = log.sum_by_item(lambda block: (block.item[weigher.events(block) > 0], None))
        vocabulary, weight, groups = self._metadata(log, counts >= self.min_count)
        items = np.flatnonzero(counts >= self.min_count)
        bags = vocabulary.bags(log.catalogue.attributes, log.item_count)
        counts, own, size = counts[items], bags.take(items), len(items) + len(vocabulary.names)
        rarity = (self.subsample or 1) * counts.sum() / counts
        chances = np.minimum(np.sqrt(rarity) + rarity, 1).astype(np.float32)
        heaviest = max(weigher.kinds.get(kind, weigher.other_kinds) for kind in log.summary.kind_events) or 1
        shared = log.blocks.share((positions_in(items, log.item_count), chances))

        def sequences(block: Block) -> CsrMatrix:
            block, offsets = self._sentences(block)
            row_of, chances = shared.value
            rows = CsrMatrix(offsets, block.item, np.minimum(weigher.events(block) / heaviest, 1)).renumbered(row_of)
            return rows._replace(values=rows.values * chances[rows.columns])

        # A token is a target as often as it is drawn from its items' bags.
        drawn = (counts * chances / np.diff(own.offsets).clip(min=1))[row_numbers(own.offsets)]
        token_counts = np.bincount(own.columns, drawn, len(vocabulary.names))
        noise = AliasSampler.of(
            np.r_[counts**self.exponent, token_counts**0.75],
            np.r_[groups[items] + 1, np.zeros(len(token_counts))].astype(np.int32),
        )
        table = np.zeros((2 * size, self.rank), np.float32)
        hashes = np.r_[log.catalogue.ids.hashes[items], ~vocabulary.names.hashes]
        table[:size] = hashed_vectors(hashes, self.rank, self.seed) / np.float32(self.rank)
        common = (own._replace(columns=own.columns + np.int32(len(items))), noise, weight)
        parts = partitioned(log, self.partition_count(log), sequences)
        (table,) = self.trainer(log, float((counts * chances).sum())).train(parts, [table], common, self._step)

        def of_all_items(side: Array) -> Array:
            vectors = weighted_means(bags, side[len(items) :]) * log.known_items[:, None]
            vectors[items] = side[: len(items)]
            return vectors

        inputs, outputs = table[:size, : self.rank], table[size:, : self.rank]
        log_noise = np.zeros(log.item_count)
        log_noise[items] = self.exponent * np.log(counts / self.min_count)
        tokens = (vocabulary, inputs[len(items) :].copy()) if weight else (None, None)
        return _Weights(Embedding(of_all_items(inputs), *tokens), of_all_items(outputs), log_noise)

    def _sentences(self, block: Block) -> tuple[Block, Array]:
        if self.sequences == "history":
            return block, block.offsets
        pairing = Scope(window=self.sequences, session_gap=self.session_gap).pairing(block)
        return pairing.block, pairing.units

    def _step(self, tables: list[Array], row_block: RowBlock, common: Any, round_: Round) -> None:
        bags, noise, weight = common
        windows, offsets = Windows(self.window, self.negatives, self.pooled, weight), row_block.rows.offsets
        first, end = round_.share(row_block.rows.height)
        sequences = row_block.rows._replace(offsets=offsets[first : end + 1])
        rates = self.learning_rate * (1 - (1 - _LAST_RATE) * round_.progress)
        buffers = StepBuffers.of(windows, tables[0].shape[1])
        train_windows(tables[0], sequences, bags, noise, windows, rates, buffers, round_.stream(row_block))


class Cbow(Prod2Vec):
    """Like `prod2vec`, but the mean of a window predicts its centre item (CBOW), which is several times faster."""

    type: Literal["cbow"] = "cbow"  # type: ignore[assignment]
    preset: Literal["evalrs"] | None = None
    """`evalrs` takes the defaults of the other keys from the baseline recommender of the EvalRS challenge."""

    pooled: ClassVar[bool] = True

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, given: Any) -> Any:
        return _EVALRS | given if isinstance(given, dict) and given.get("preset") == "evalrs" else given


class MetaProd2Vec(Metadata, Prod2Vec):
    """Like `prod2vec`, with vectors for attributes and words too. An item without events is the mean of its tokens."""

    type: Literal["meta_prod2vec"] = "meta_prod2vec"  # type: ignore[assignment]
    metadata_weight: float = Field(1, gt=0, le=100)
    """λ, the weight of the four loss terms that involve metadata."""
    site: str | None = None
    """A column of `items`. Negatives then come from the item's own site, so that sites are not pushed apart."""

    def check(self, log: Log, goal: Goal) -> None:
        super().check(log, goal)
        if not self.columns(log.catalogue.names, self.label):
            raise InputError(f"`{self.label}` needs `items` in the config, with some columns of attributes.")
        if self.site:
            require_name(log.catalogue.names, self.site, "items", f"{self.label}.site")

    def _metadata(self, log: Log, trained: Array) -> tuple[Vocabulary, float, Array]:
        table, columns = log.catalogue.attributes, self.columns(log.catalogue.names, self.label)
        sites = np.zeros(log.item_count, np.int32)
        if self.site:
            sites = group_numbers(column_of(table, self.site, "items", "site")) + 1
            columns = [name for name in columns if not is_among(name, [self.site])]
        return self.vocabulary(table, columns, trained), float(self.metadata_weight), sites
