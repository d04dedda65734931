"""The scores of a table's own pairs of user and item, and their places in the lists."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from alsolike.data.block import Block
from alsolike.data.columns import ITEM, RANK, SCORE, USER
from alsolike.data.id_columns import as_id_text
from alsolike.data.log import Log
from alsolike.data.user_rows import UserRows, join_by_user
from alsolike.engine.on_spark import OnSpark, on_spark
from alsolike.engine.shards import Shards
from alsolike.kernels.heaps import Ranked
from alsolike.kernels.sparse import look_up, row_numbers, sorted_sets
from alsolike.scoring.rated_factors import RatedFactors
from alsolike.scoring.recommender import Recommender
from alsolike.scoring.rules import Rules

_COLUMNS = {USER: "string", ITEM: "string", SCORE: "float", RANK: "int"}
_ROWS_PER_BATCH = 1_000_000


def with_scores(
    frame: DataFrame,
    ids: tuple[Column, Column],
    names: Sequence[str],
    recommender: Recommender,
    log: Log,
    rules: Rules,
    k: int,
) -> DataFrame:
    """All of the frame's rows, with the score and, given a second name, the rank."""
    frame = frame.localCheckpoint()  # it is read twice, and may not be the same the second time
    user, item = (as_id_text(frame, column) for column in ids)
    tables = scored_pairs(
        OnSpark.of_tables(frame.select(user.alias(USER), item.alias(ITEM))), recommender, log, rules, k
    )
    batches = on_spark(tables.flat_map(lambda table: table.to_batches(_ROWS_PER_BATCH)))
    found = batches.to_frame(
        lambda batch: batch, ", ".join(f"alsolike_{name} {kind}" for name, kind in _COLUMNS.items())
    )
    joined = frame.join(found, (user == F.col(f"alsolike_{USER}")) & (item == F.col(f"alsolike_{ITEM}")), "left")
    added = {name: F.col(f"alsolike_{own}") for name, own in zip(names, (SCORE, RANK), strict=False)}
    return joined.withColumns(added).drop(*found.columns)


def scored_pairs(pairs: Shards[pa.Table], recommender: Recommender, log: Log, rules: Rules, k: int) -> Shards[pa.Table]:
    """The distinct pairs whose user and item the log has. Without `k` no rank is found."""
    shared = log.blocks.share((recommender.on(log.catalogue.ids), rules, log.known_items))

    def answer(block: Block, parts: list[UserRows]) -> pa.Table:
        recommender, rules, known = shared.value
        rows = UserRows.of(block.users, parts, block.item_count).rows
        rows = rows.where(np.append(known, False)[np.minimum(rows.columns, block.item_count)])
        asking = np.flatnonzero(np.diff(rows.offsets))
        block, rows = block.take(asking), rows.take(asking)
        rows = sorted_sets(row_numbers(rows.offsets), rows.columns, len(block))
        scorer, scores, ranks = recommender.sources[recommender.name], rows.values, np.zeros(len(rows.columns))
        if len(block):
            scores = recommender.scores(block, rows, rules)
        if len(block) and k:
            items = np.concatenate([lists.items for lists in recommender.in_parts(block, rules, k)])
            places = np.tile(np.arange(1, items.shape[1] + 1, dtype=np.float32), (len(items), 1))
            ranks = look_up(Ranked(items, places).rows(), rows, block.item_count)
        return pa.table(
            {
                USER: block.users.text.take(row_numbers(rows.offsets)).cast(pa.string()),
                ITEM: recommender.items.text.take(rows.columns).cast(pa.string()),
                # A model says 0 where it has nothing to say, which must not pass for a rating.
                SCORE: pa.array(scores, pa.float32(), mask=(scores == 0) & isinstance(scorer, RatedFactors)),
                RANK: pa.array(ranks.astype(np.int32), mask=ranks == 0),
            }
        )

    return join_by_user(log, log.blocks.map(lambda block: (block.number, block)), pairs, answer)
