"""Scores a given table of (user, item) pairs, and finds their ranks in the users' lists."""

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
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer_chain import ScorerChain


def scored_pairs(pairs: Shards[pa.Table], recommender: ScorerChain, log: Log, rules: Rules, k: int) -> Shards[pa.Table]:
    """Scores the distinct pairs whose user and item are in the log. If `k` is 0, every rank is null."""
    shared = log.blocks.share((recommender.on(log.catalogue.ids), rules, log.known_items))

    def score_block(block: Block, parts: list[UserRows]) -> pa.Table:
        recommender, rules, known = shared.value
        rows = UserRows.of(block.users, parts, block.item_count).rows
        rows = rows.where(np.append(known, False)[np.minimum(rows.columns, block.item_count)])
        with_pairs = np.flatnonzero(np.diff(rows.offsets))
        block, rows = block.take(with_pairs), rows.take(with_pairs)
        rows = sorted_sets(row_numbers(rows.offsets), rows.columns, len(block))
        scorer, scores, ranks = recommender.scorers[recommender.name], rows.values, np.zeros(len(rows.columns))
        if len(block):
            scores = recommender.scores(block, rows, rules)
        if len(block) and k:
            items = np.concatenate([lists.items for lists in recommender.in_parts(block, rules, k)])
            places = np.tile(np.arange(1, items.shape[1] + 1, dtype=np.float32), (len(items), 1))
            ranks = look_up(Ranked(items, places).rows(), rows, block.item_count)
        user_ids, item_ids = (ids.cast(pa.string()) for ids in block.pair_ids(rows, recommender.items))
        # A score of 0 means "no prediction", which must not pass for a rating.
        score = pa.array(scores, pa.float32(), mask=(scores == 0) & isinstance(scorer, RatedFactors))
        rank = pa.array(ranks.astype(np.int32), mask=ranks == 0)
        return pa.table({USER: user_ids, ITEM: item_ids, SCORE: score, RANK: rank})

    return join_by_user(log, log.blocks.map(lambda block: (block.number, block)), pairs, score_block)
