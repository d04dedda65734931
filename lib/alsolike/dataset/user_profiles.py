"""What the side tables say of users, as blocks without events. So a user who is not in the log has it too."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from alsolike.dataset.attributes import Attributes
from alsolike.dataset.block import Block
from alsolike.dataset.columns import ITEM, USER
from alsolike.dataset.exclusions import excluding
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.user_rows import UserRows
from alsolike.engine.shards import Shards


def user_profiles(log: Log, users: Shards[pa.Table] | None, excluded: Shards[pa.Table] | None) -> Shards[Block] | None:
    """From the fingerprinted `users` table and the pairs of `rules.exclude`. None if there is neither."""
    if (tables := users.union(excluded) if users and excluded else users or excluded) is None:
        return None
    count, index = len(log.summary.block_users), tables.share(log.catalogue.ids)

    def split(table: pa.Table) -> Iterator[tuple[int, UserRows | Attributes]]:
        if table.column_names == [USER, ITEM]:
            return UserRows.by_block(table, index.value, count)
        rows = Attributes.of(table)
        return ((number, Attributes(rows.ids[some], rows.rows[some])) for number, some in rows.ids.split(count))

    def merge(number: int, parts: list[UserRows | Attributes]) -> Block:
        pairs = [part for part in parts if isinstance(part, UserRows)]
        rows = [part.rows for part in parts if isinstance(part, Attributes)]
        ids, _ = Ids.merge([part.users if isinstance(part, UserRows) else part.ids for part in parts])
        attributes = Attributes.of(pa.concat_tables(rows)).aligned(ids) if rows else None
        return replace(
            excluding(Block.without_events(ids, len(index.value)), pairs), number=number, attributes=attributes
        )

    return tables.exchange(count, split, merge).keep()
