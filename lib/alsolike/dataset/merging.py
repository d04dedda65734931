"""Adds a few newer events to the log that a model was fitted on."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from alsolike.dataset.attributes import Attributes
from alsolike.dataset.block import Block
from alsolike.dataset.cleaned import Cleaned, Events
from alsolike.dataset.cleaning import Chunk
from alsolike.dataset.columns import ITEM, KIND, TIME, USER, VALUE
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Catalogue, Log
from alsolike.dataset.packing import Users, pack
from alsolike.engine.shards import Shards
from alsolike.kernels.sparse import row_numbers

LEAST_OVERLAP = 0.5
"""A log with less than this share of a model's events is taken to be partial."""


def is_partial(new: Log, old: Log) -> bool:
    """Whether `new` lacks most of the events of `old`, apart from those that a lookback has dropped."""
    as_of = old.summary.as_of
    kept = sum(new.history.blocks.map(lambda block: np.count_nonzero(block.time < as_of)).collect())
    start = new.summary.oldest if new.uncut and kept else old.summary.oldest
    return bool(kept < LEAST_OVERLAP * sum(old.blocks.map(lambda block: np.sum(block.time >= start)).collect()))


def merged(new: Log, old: Log, events_per_block: int) -> Log:
    """Both logs as one, where an event in both counts once. `items` and `users` come from `new`, if it has them."""
    as_of = new.summary.as_of
    # Source 1 has the events from before a lookback, which have expired at any later time.
    sources = [Events(new.blocks), Events(new.blocks, lookback=1)]
    chunks = _chunks(old).union(_chunks(new)).keep()
    cleaned = Cleaned(sources, chunks, chunks.map(Chunk.facts).collect(), as_of, as_of)
    catalogue = new.catalogue if new.catalogue.listed is not None else old.catalogue
    log = pack(cleaned, _items(catalogue), _users(new, old), events_per_block).log
    text = catalogue.text and catalogue.text.take(catalogue.ids.find(log.catalogue.ids))
    log = log.with_catalogue(replace(log.catalogue, known_roles=catalogue.known_roles, text=text))
    overlap, users = old.summary.as_of, log.blocks.share(users_of(new))

    def deduplicated(block: Block) -> Block:
        user = row_numbers(block.offsets)
        keys = np.column_stack([user, block.item, block.time, block.kind])
        if VALUE in block.extras:
            keys = np.column_stack([keys, block.extras[VALUE].view(np.int32)])
        in_overlap = np.flatnonzero((users.value.find(block.users)[user] >= 0) & (block.time < overlap))
        keep = np.ones(len(user), bool)
        keep[in_overlap] = False
        keep[in_overlap[np.unique(keys[in_overlap], axis=0, return_index=True)[1]]] = True
        return block.where(keep)

    log = log.with_blocks(log.blocks.map(deduplicated).keep())
    value_columns = new.summary.value_columns | old.summary.value_columns
    return replace(log, summary=replace(log.summary, value_columns=value_columns))


def users_of(log: Log) -> Ids:
    return Ids.join(log.blocks.map(lambda block: block.users).collect())


def _chunks(log: Log) -> Shards[Chunk]:
    items = log.blocks.share(log.catalogue.ids)

    def chunks(block: Block) -> Iterator[Chunk]:
        for source, part in enumerate([block, block.earlier]):
            if part is not None and len(part.item):
                columns = {USER: row_numbers(part.offsets), ITEM: part.item, TIME: part.time, KIND: part.kind}
                yield Chunk(part.users, items.value, part.kinds, columns | part.extras, {}, {}, source)

    return log.blocks.flat_map(chunks)


def _items(catalogue: Catalogue) -> Attributes | None:
    if catalogue.listed is None:
        return None
    listed = np.flatnonzero(catalogue.listed)
    attributes = None if catalogue.attributes is None else catalogue.attributes.take(listed)
    return Attributes.of(Attributes.table_of(catalogue.ids[listed], attributes, 0))


def _users(new: Log, old: Log) -> Users | None:
    """A user's newer row wins. If the two tables differ in their columns, only the newer table is used."""
    found = []
    for priority, log in enumerate([new, old]):
        if log.summary.user_columns:
            tables = log.blocks.map(lambda block, n=priority: Attributes.table_of(block.users, block.attributes, n))  # type: ignore[misc]
            found.append(Users(tables, tables.map(lambda table: table.slice(0, 0)).collect()[0].schema))
    if len(found) == 2 and found[0].schema == found[1].schema:
        return Users(found[0].tables.union(found[1].tables), found[0].schema)
    return found[0] if found else None
