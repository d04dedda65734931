"""The scores of a table's own pairs of user and item, and their places in the lists."""

import numpy as np
import pyarrow as pa

from alsolike.dataset.block import Block
from alsolike.dataset.columns import ITEM, RANK, SCORE, USER
from alsolike.dataset.log import Log
from alsolike.dataset.user_rows import UserRows, join_by_user
from alsolike.engine.shards import Shards
from alsolike.kernels.heaps import Ranked
from alsolike.kernels.sparse import look_up, row_numbers, sorted_sets
from alsolike.scoring.rated_factors import RatedFactors
from alsolike.scoring.recommender import ScorerChain
from alsolike.scoring.rules import Rules


def scored_pairs(pairs: Shards[pa.Table], recommender: ScorerChain, log: Log, rules: Rules, k: int) -> Shards[pa.Table]:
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
