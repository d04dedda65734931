"""A carousel's fitted steps. Neighbours stay partitioned by item, so no process ever holds the whole table."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from alsolike.carousels.association import Association
from alsolike.carousels.item_queries import first_stage_for_items, for_items, item_histories
from alsolike.carousels.likeness import Likeness
from alsolike.carousels.pair_model import PairModel
from alsolike.carousels.plan import CarouselPlan
from alsolike.dataset.block import Block
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Log
from alsolike.dataset.matrix import Ranges, RowBlock
from alsolike.dataset.signals import Signals
from alsolike.engine.shards import Shards
from alsolike.kernels.heaps import NO_ITEM, Ranked
from alsolike.kernels.jit import Array
from alsolike.kernels.pairs import PairSlices
from alsolike.kernels.sparse import CsrMatrix, look_up
from alsolike.models.neighbour_model import NeighbourModel
from alsolike.ranking.first_stage import FeatureSchema, FirstStage
from alsolike.scoring.goal import Goal
from alsolike.scoring.rules import Rules
from alsolike.scoring.scorer import Scorer
from alsolike.scoring.user_lists import UserLists

_BY_KIND = "_by_kind"


@dataclass(frozen=True)
class ItemPartition:
    """One range of trigger items, with all that is needed to make their lists. It never leaves its task."""

    bounds: tuple[int, int]
    items: Ids
    triggers: Block
    scorers: dict[str, Scorer]
    rules: Rules
    first: FirstStage | None
    truth_pairs: list[PairSlices]
    by_kind: dict[str, CsrMatrix]
    """For each association step, the neighbours that only the trigger's kind of product was seen with."""

    def with_rows_by_kind(self, lists: UserLists) -> UserLists:
        """With a source of their own for those rows, so that `bought_together` is never said of a pair that was not."""
        sources, names, listed = lists.sources.copy(), list(lists.source_names), lists.items != NO_ITEM
        for label, unseen in self.by_kind.items():
            own, place = unseen.take(self.items.find(lists.users) - self.bounds[0]), names.index(label)
            is_unseen = np.zeros(listed.shape, bool)
            is_unseen[listed] = look_up(own, Ranked(lists.items, lists.scores).rows(), len(self.items)) > 0
            sources += (sources > place) | ((sources == place) & is_unseen)
            names.insert(place + 1, label + _BY_KIND)
        return replace(lists, sources=sources, source_names=names)


def item_partitions(
    plan: CarouselPlan,
    log: Log,
    goal: Goal,
    rules: Rules,
    schema: FeatureSchema | None,
    truth_pairs: Shards[tuple[int, PairSlices]] | None = None,
) -> Shards[ItemPartition]:
    ranges, newest, steps = Ranges.of_items(log), log.summary.newest, plan.steps
    logs = {step.label: schema.log_for(step, log) if schema else log for step in steps}
    fitted = {step.label: step.fit(logs[step.label], goal) for step in steps if not isinstance(step, NeighbourModel)}
    messages: Shards[Any] = truth_pairs or ranges.each(log).map(lambda number: (number, None))
    weighers, pair_rules = {}, plan.pair_rules(log, rules.boost > 0)
    likeness = next((Likeness.of(logs[step.label]) for step in steps if isinstance(step, PairModel)), None)
    for step in steps:
        if isinstance(step, PairModel) and likeness:
            weighers[step.label] = [step.weigher(log, goal)]
            row_blocks = step.row_blocks(log, goal, likeness, pair_rules)
            messages = messages.union(row_blocks.map(partial(_keyed_by_range, ranges, step.label, 0)))
        elif isinstance(step, NeighbourModel):
            links = step.neighbour_tables(logs[step.label], goal)
            weighers[step.label] = [link.weigher for link in links]
            for link_index, link in enumerate(links):
                keyed = partial(_keyed_by_range, ranges, step.label, link_index)
                messages = messages.union(link.row_blocks.map(lambda row_block: (row_block, None)).map(keyed))
    listed = log.catalogue.listed
    has_list = listed if plan.rule_settings.listed_only and listed is not None else log.known_items
    kind = goal.targets[0]
    rules = replace(rules, barring_kinds=[kind], by_trigger=pair_rules.by_trigger, signals=Signals())
    shared = log.blocks.share((fitted, weighers, rules, log.catalogue.ids, has_list, schema and schema.context(log)))

    def partition(number: int, received: list[Any]) -> ItemPartition:
        fitted, weighers, rules, ids, has_list, context = shared.value
        row_blocks = {(part[0], part[1]): part[2] for part in received if type(part) is tuple}
        scorers: dict[str, Scorer] = {}
        for step in steps:
            if isinstance(step, NeighbourModel):
                link_weighers = weighers[step.label]
                link_blocks = [[row_blocks[step.label, link_index]] for link_index in range(len(link_weighers))]
                scorers[step.label] = step.scorer(link_weighers, link_blocks, len(ids))
            else:
                scorers[step.label] = fitted[step.label]
        scorers = {label: for_items(scorer) for label, scorer in scorers.items()}
        first, end = ranges.bounds(number)
        triggers = item_histories(first + np.flatnonzero(has_list[first:end]), ids, kind, newest)
        depths = {step.label: step.depth for step in steps}
        # The last step gives all triggers the same best sellers, which a ranker would put at the top of every list.
        candidates = dict(list(scorers.items())[: max(len(scorers) - 1, 1)])
        stage = first_stage_for_items(FirstStage(candidates, depths, *context)) if context else None
        truth = [part for part in received if type(part) is PairSlices]
        labels = [step.label for step in steps if isinstance(step, Association)]
        unseen = {
            part[0]: part[2].rows.where(part[3]) for part in received if type(part) is tuple and part[0] in labels
        }
        return ItemPartition((first, end), ids, triggers, scorers, rules, stage, truth, unseen)

    return messages.exchange(ranges.size, lambda piece: [piece], partition)


def _keyed_by_range(
    ranges: Ranges, label: str, link_index: int, rows: tuple[RowBlock, Array | None]
) -> tuple[int, tuple[str, int, RowBlock, Array | None]]:
    return ranges.number_of(rows[0].first), (label, link_index, *rows)
