"""The network of `two_tower` and its training. PyTorch is optional, so it is imported only inside functions."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from alsolike.dataset.matrix import RowBlock
from alsolike.kernels.dot_products import row_norms
from alsolike.kernels.jit import Array
from alsolike.kernels.sparse import CsrMatrix, row_numbers
from alsolike.models.sgd import merged_update
from alsolike.settings import Settings

RECALL_AT = 20

_MAX_VALIDATION_USERS = 2000
_ROWS_AT_ONCE = 65_536
_SCORES_AT_ONCE = 20_000_000


class TrainingSetup(NamedTuple):
    """The settings and data that every training process gets."""

    towers: "Towers"
    rank: int
    seed: int
    users: CsrMatrix
    items: CsrMatrix
    """Bags of features."""
    counts: Array
    """How many users each item has."""


class Trained(NamedTuple):
    users: Array
    items: Array
    recalls: list[float]
    """The validation recall after each epoch. The vectors are from the best epoch."""
    device: str


class _Examples(NamedTuple):
    """One process's users, numbered from `first` on."""

    first: int
    liked: CsrMatrix
    """Each user's items to train on, with their weights."""
    evaluated: Array
    held_out: Array
    """For each user in `evaluated`, one item that was removed from `liked`."""

    @staticmethod
    def of(row_block: RowBlock, max_validation_users: int, random: np.random.Generator) -> "_Examples":
        pairs, sizes = row_block.rows, np.diff(row_block.rows.offsets)
        evaluated = np.flatnonzero(sizes > 2)[:max_validation_users]  # users are in the order of their hashes
        entries, kept = pairs.offsets[evaluated] + random.integers(sizes[evaluated]), np.ones(len(pairs.columns), bool)
        kept[entries] = False
        return _Examples(row_block.first, pairs.where(kept), evaluated, pairs.columns[entries])


class Towers(Settings):
    layers: list[Annotated[int, Field(ge=1, le=8192)]] = Field([], max_length=8)
    """The widths of each tower's hidden layers, with ReLU. Without any, a tower is the mean of its features."""
    scoring: Literal["dot", "cosine", "euclidean"] = "dot"
    """How a user's vector and an item's vector are combined into a score."""
    loss: Literal["softmax", "wmrb"] = "softmax"
    """`softmax` uses in-batch negatives, corrected for their popularity. `wmrb` (weighted margin-rank batch) samples
    negatives from all items."""
    negatives: int = Field(200, ge=1, le=100_000)
    """For `wmrb`, the number of negatives sampled for each batch."""
    temperature: float = Field(0.1, ge=1e-3, le=100)
    """With `scoring: cosine`, cosines are divided by this in training."""
    batch: int = Field(512, ge=2, le=100_000)
    """The batch size, in (user, item) pairs."""
    epochs: int = Field(10, ge=1, le=10_000)
    """The maximum number of passes over the pairs."""
    patience: int = Field(3, ge=1)
    """Training stops after this many epochs without an improvement in validation recall."""
    learning_rate: float = Field(0.1, gt=0, le=1e6)
    """Adagrad's learning rate for the feature embeddings. The hidden layers use a tenth of it."""


@dataclass(frozen=True)
class _Tower:
    bags: CsrMatrix
    table: Any
    layers: Any

    @staticmethod
    def of(bags: CsrMatrix, widths: list[int], rank: int, device: str) -> "_Tower":
        from torch import nn

        table, layers = nn.EmbeddingBag(int(bags.columns.max(initial=0)) + 1, rank, mode="sum", sparse=True), []
        nn.init.normal_(table.weight, std=0.3 / np.sqrt(rank))
        for before, after in pairwise([rank, *widths, rank] if widths else []):
            layers += [nn.Linear(before, after), nn.ReLU()]
        return _Tower(bags, table.to(device), nn.Sequential(*layers[:-1]).to(device))

    def __call__(self, rows: Array) -> Any:
        offsets, features, weights = map(self.tensor, self.bags.take(rows))
        return self.layers(self.table(features.long(), offsets[:-1], weights))

    def tensor(self, values: Array) -> Any:
        import torch

        return torch.as_tensor(values, device=self.table.weight.device)

    def of_all(self) -> Any:
        """The vectors of all rows. A row without features gets zeros."""
        import torch

        rows = np.array_split(np.arange(self.bags.height), self.bags.height // _ROWS_AT_ONCE + 1)
        return torch.cat([self(part) for part in rows]) * self.tensor(np.diff(self.bags.offsets) > 0)[:, None]


def train_towers(setup: TrainingSetup, row_block: RowBlock) -> Trained:
    """Trains on one range of users. Under torchrun, the processes merge their weights after each epoch."""
    import torch
    from torch import distributed

    towers, processes = setup.towers, distributed.get_world_size() if distributed.is_initialized() else 1
    process = distributed.get_rank() if processes > 1 else 0
    device = f"cuda:{process % torch.cuda.device_count()}" if torch.cuda.is_available() else "cpu"
    torch.set_num_threads(1)  # sums in another order would make the lists depend on the host's cores
    torch.sparse.check_sparse_tensor_invariants.disable()  # the default, but PyTorch warns unless it is said
    torch.manual_seed(setup.seed)
    users, items = (_Tower.of(bags, towers.layers, setup.rank, device) for bags in (setup.users, setup.items))
    tables, layers = [users.table.weight, items.table.weight], [*users.layers.parameters(), *items.layers.parameters()]
    groups: list[dict[str, Any]] = [{"params": tables}, {"params": layers, "lr": towers.learning_rate / 10}]
    optimiser = torch.optim.Adagrad(groups, towers.learning_rate, initial_accumulator_value=1e-6)
    random, best, recalls = np.random.default_rng([setup.seed, process]), list[Array](), list[float]()
    examples = _Examples.of(row_block, _MAX_VALIDATION_USERS // processes, random)
    for _ in range(towers.epochs):
        starts = [table.detach().clone() for table in tables if processes > 1]
        for loss in _losses(setup, users, items, examples, random):
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        with torch.no_grad():
            if processes > 1:
                _merge(tables, starts, layers, processes)
            vectors = users.of_all(), items.of_all()
            validation = np.array([_hits(towers, *vectors, examples), len(examples.evaluated)])
        hits, evaluated = _summed(validation) if processes > 1 else validation
        recalls.append(float(hits / max(evaluated, 1)))
        finite = all(side.isfinite().all() for side in vectors)
        if recalls[-1] >= max(recalls) or not finite:
            best = [side.cpu().numpy() for side in vectors]
        if not finite or max(recalls[-towers.patience :]) < max(recalls):
            break
    return Trained(best[0], best[1], recalls, device)


def _summed(values: Array) -> Array:
    """Sums over all processes, in place."""
    import torch

    torch.distributed.all_reduce(torch.from_numpy(values))
    return values


def _merge(tables: list[Any], starts: list[Any], layers: list[Any], processes: int) -> None:
    """Embeddings are merged as in `sgd`, since only one process updates each user. Layers are averaged."""
    for table, start in zip(tables, starts, strict=True):
        change = (table - start).cpu().numpy()
        squares = _summed(row_norms(change) ** 2)
        table.copy_(start + start.new_tensor(merged_update(_summed(change), squares)))
    for weights in layers:
        weights.copy_(weights.new_tensor(_summed(weights.detach().cpu().numpy() / processes)))


def _score_terms(towers: Towers, users: Any, items: Any) -> tuple[Any, Any, Any]:
    """(users, items, biases), such that a score is user · item + bias.

    For `euclidean`, that differs from minus half the squared distance only by a constant per user.
    """
    if towers.scoring == "cosine":
        users, items = (side / side.norm(dim=1, keepdim=True).clamp(min=1e-6) for side in (users, items))
        users = users / towers.temperature
    return users, items, items.square().sum(dim=1) * (-0.5 if towers.scoring == "euclidean" else 0)


def _losses(
    setup: TrainingSetup, users: _Tower, items: _Tower, examples: _Examples, random: np.random.Generator
) -> Iterator[Any]:
    """Yields the loss of each batch of one epoch."""
    towers, liked, active = setup.towers, examples.liked, np.flatnonzero(setup.counts)
    user, order = examples.first + row_numbers(liked.offsets), random.permutation(len(liked.columns))
    for first in range(0, len(order), towers.batch):
        pairs = order[first : first + towers.batch]
        item, in_batch = liked.columns[pairs], towers.loss == "softmax"
        others = item if in_batch else random.choice(active, towers.negatives)
        left, right, biases = _score_terms(towers, users(user[pairs]), items(item if in_batch else np.r_[item, others]))
        scores = left @ right[-len(others) :].T + biases[-len(others) :]
        same = items.tensor(item)[:, None] == items.tensor(others)
        if in_batch:
            losses = softmax_losses(scores - scores.new_tensor(np.log(setup.counts[item])), same)
        else:
            own = (left * right[: len(item)]).sum(dim=1) + biases[: len(item)]
            losses = wmrb_losses(own, scores, same, len(active))
        yield (losses * items.tensor(liked.values[pairs])).mean()


def softmax_losses(scores: Any, same: Any) -> Any:
    """scores[pairs, pairs] has the positives on its diagonal. Their duplicates, marked in `same`, are masked."""
    return scores.masked_fill(same.fill_diagonal_(False), -1e9).logsumexp(dim=1) - scores.diagonal()


def wmrb_losses(own: Any, scores: Any, same: Any, items: int) -> Any:
    """ln(1 + N / |Z| × Σ max(0, 1 − own + score)), from own[pairs] and scores[pairs, Z] of a sample of N items."""
    margins = (1 - own[:, None] + scores).relu().masked_fill(same, 0)
    return (items / scores.shape[1] * margins.sum(dim=1)).log1p()


def _hits(towers: Towers, users: Any, items: Any, examples: _Examples) -> int:
    """Counts the held-out items in their user's top RECALL_AT, among the unseen items that have a vector."""
    users, items, biases = _score_terms(towers, users[examples.first + examples.evaluated], items)
    biases, hits, evaluated = biases.masked_fill(~items.any(dim=1), -np.inf), 0, len(examples.evaluated)
    for rows in np.array_split(np.arange(evaluated), evaluated * len(items) // _SCORES_AT_ONCE + 1):
        scores, had = users[rows] @ items.T + biases, examples.liked.take(examples.evaluated[rows])
        scores[row_numbers(had.offsets), had.columns] = -np.inf
        own = scores[np.arange(len(rows)), examples.held_out[rows]]
        hits += int((((scores >= own[:, None]).sum(dim=1) <= RECALL_AT) & own.isfinite()).sum())
    return hits
