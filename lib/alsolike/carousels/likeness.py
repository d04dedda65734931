"""How alike two items are by the catalogue: categories, attributes, words, meaning, price and id."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alsolike.dataset.attribute_encoding import ColumnTokeniser, group_numbers, idf_weighted, named_sets
from alsolike.dataset.column_roles import profiles
from alsolike.dataset.item_facts import has_prices, log_prices
from alsolike.dataset.item_groups import category_levels, inherited, product_types
from alsolike.dataset.log import Catalogue, Log
from alsolike.engine.codec import packable
from alsolike.kernels.dot_products import score_by_dot_product
from alsolike.kernels.jit import Array
from alsolike.kernels.pair_features import common_prefixes, sparse_dots
from alsolike.kernels.sparse import CsrMatrix, row_numbers

Features = Iterator[tuple[str, Array]]
Bag = tuple[CsrMatrix, int]
"""Each item's weighted tokens, and the number of tokens."""

TITLE, MEANING = "title", "meaning"
SAME_TITLE = 0.5
"""From this cosine on, two titles probably name the same kind of thing."""
_MOST_COLUMNS = 6
_UNKNOWN_PRICE_GAP = 0.7
_CHANCE_PREFIX = 3


@packable("likeness")
@dataclass(frozen=True)
class Likeness:
    levels: list[Array]
    """The categories, broadest first."""
    has_types: bool
    """Whether the last level names types of product."""
    attributes: dict[str, Array]
    """For each other column with shared values, the items' groups."""
    bags: dict[str, Bag]
    """TF-IDF vectors of the title, of tags and of other text, by feature."""
    meaning: Array | None
    """Unit vectors from a text model."""
    prices: Array | None
    """Logarithms, NaN for none."""
    ids: Array
    """uint64: the first bytes in which ids differ. Barcodes and SKUs often start with the maker or the range."""

    @staticmethod
    def of(log: Log) -> "Likeness":
        catalogue, known = log.catalogue, log.known_items
        roles, levels = catalogue.roles, category_levels(catalogue)
        attributes, bags = dict[str, Array](), dict[str, Bag]()
        for name in _describing_columns(catalogue):
            values = inherited(catalogue, name)
            tokeniser = ColumnTokeniser.of(name, values.filter(known), name == roles.title)
            if name in roles.tags:
                bags[f"tags.{name}"] = _tf_idf(ColumnTokeniser(name), values, known)
            elif name == roles.title or (tokeniser.ngrams and len(bags) < _MOST_COLUMNS):
                bags[TITLE if name == roles.title else f"words.{name}"] = _tf_idf(tokeniser, values, known)
            elif not tokeniser.ngrams and len(attributes) < _MOST_COLUMNS:
                attributes[name] = _groups(tokeniser, values)
        return Likeness(
            levels,
            product_types(levels) is not None,
            {name: groups for name, groups in attributes.items() if groups.max() > 0},
            {name: bag for name, bag in bags.items() if len(bag[0].columns)},
            catalogue.text.reduced() if catalogue.text and catalogue.text.vectors.any() else None,
            log_prices(log).astype(np.float32) if has_prices(log) else None,
            _leading_bytes(catalogue.ids.text, known),
        )

    @property
    def category(self) -> Array | None:
        """The finest level that still holds several types of product, if there is one."""
        return self.levels[max(len(self.levels) - 1 - self.has_types, 0)] if self.levels else None

    def features(self, triggers: Array, pairs: CsrMatrix) -> Features:
        """For each entry of pairs[triggers, items]. All are 0 for unrelated items, and about 1 at most."""
        lengths, other = np.diff(pairs.offsets), pairs.columns
        named = {f"category.{number + 1}": level for number, level in enumerate(self.levels)}
        for name, groups in (named | {f"same.{name}": groups for name, groups in self.attributes.items()}).items():
            own = np.where(groups[triggers] < 0, -2, groups[triggers])
            yield name, (groups.take(other) == own.repeat(lengths)).astype(np.float32)
        for name, (vectors, width) in self.bags.items():
            yield name, sparse_dots(vectors, width, triggers, pairs)
        if self.meaning is not None:
            every = np.arange(len(self.meaning), dtype=np.int32)
            yield MEANING, np.maximum(score_by_dot_product(self.meaning[triggers], self.meaning, every, pairs), 0)
        if self.prices is not None:
            gap = np.abs(self.prices.take(other) - self.prices[triggers].repeat(lengths))
            gap[np.isnan(gap)] = _UNKNOWN_PRICE_GAP
            yield "price.range", np.maximum(1 - gap / 2, 0)
            yield "price.point", np.exp(-10 * gap)
        yield "id", np.maximum(common_prefixes(self.ids, triggers, pairs) - _CHANCE_PREFIX, 0) / 4


def _describing_columns(catalogue: Catalogue) -> list[str]:
    """Those that say what an item is like, apart from its categories. The likeliest to matter come first."""
    roles = catalogue.roles
    columns = [] if catalogue.attributes is None else profiles(catalogue.attributes, catalogue.listed)
    columns = [one for one in columns if one.distinct > 1 and one.name not in (*roles.categories, roles.product)]
    named = [one.name for one in columns if one.name in (roles.title, *roles.tags)]
    others = [one for one in columns if not (one.name in named or one.is_link or one.is_named("offer"))]
    others.sort(
        key=lambda one: (not (one.is_named("maker") or one.is_size or one.is_colour), one.is_flag, one.is_number)
    )
    return [*named, *(one.name for one in others)]


def _groups(tokeniser: ColumnTokeniser, values: pa.Array) -> Array:
    if tokeniser.edges is None:
        return group_numbers(values)
    sets, _ = named_sets(tokeniser.tokens(values), len(values))
    groups = np.full(len(values), -1, np.int32)
    groups[row_numbers(sets.offsets)] = sets.columns
    return groups


def _tf_idf(tokeniser: ColumnTokeniser, values: pa.Array, known: Array) -> Bag:
    """A word that no other item has still counts towards the length, so that one shared word is no close match."""
    sets, names = named_sets(tokeniser.tokens(values), len(values))
    sets = sets.where(known[row_numbers(sets.offsets)])
    items_with = np.bincount(sets.columns, minlength=len(names))
    return idf_weighted(sets, items_with, int(known.sum())).where(items_with[sets.columns] > 1), len(names)


def _leading_bytes(ids: pa.Array, known: Array) -> Array:
    ids = ids.cast(pa.large_binary())
    lowest, highest = (each or b"" for each in pc.min_max(ids.filter(known)).as_py().values())
    shared = next(
        (place for place, (low, high) in enumerate(zip(lowest, highest, strict=False)) if low != high), len(lowest)
    )
    leading = pc.binary_slice(ids, shared, shared + 8).to_numpy(zero_copy_only=False)
    return leading.astype("S8").view(">u8").astype(np.uint64)
